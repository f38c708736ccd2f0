"""The labels that a reviewer is offered, and the keys that they answer to."""

import re
from dataclasses import dataclass

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.labels.segmentation.verdicts import VERDICTS
from mcdcli.results.table import Results
from mcdcli.settings import Settings


@dataclass(frozen=True)
class Choices:
    classes: list[str]
    complete: bool  # false where they are only those that the model happened to predict
    keys: list[str]  # for each class a digit, or nothing


def choices_for(results: Results, settings: Settings) -> Choices:
    """A class gets a key only if it would have the same one on any other day's page."""
    if results.task == "segmentation":
        return _in_order(list(VERDICTS))
    if results.task in ("regression", "multilabel"):
        return _in_order(results.per_class)
    seen = set(results.texts("top_class" if "top_class" in results.own else "prediction")) - {""}
    if settings.classes and (strange := sorted(seen - set(settings.classes))):
        raise UsageError(
            f"The results hold the class {strange[0]!r}, which --classes lacks. Give those that score used."
        )
    if known := settings.classes or (results.record and results.record.readout.names) or results.per_class:
        return _in_order(list(known))
    two = results.task == "binary" and "top_class" not in results.own
    if seen and all(re.fullmatch(r"0|[1-9][0-9]{0,3}", name) for name in seen):
        # Classes with no names of their own count from 0.
        filled = [str(at) for at in range(max(1, *map(int, seen)) + 1)]
        if not two or len(filled) == 2:
            return _in_order(filled, two)
    names = sorted(seen, key=lambda name: (name == results.positive_class, name))
    complete = two and len(seen) == 2
    if _are_digits(names):
        return Choices(names, complete, names)
    return Choices(names, complete, [_binary_key(results, name) if two else "" for name in names])


def _are_digits(names: list[str]) -> bool:
    return all(re.fullmatch(r"[0-9]", name) for name in names)


def _in_order(names: list[str], complete: bool = True) -> Choices:
    """Digits answer to their own key, and other classes to their place from 0, as grades are counted."""
    places = [str(at) if at < 10 else "" for at in range(len(names))]
    return Choices(names, complete, names if _are_digits(names) else places)


def _binary_key(results: Results, name: str) -> str:
    """`mean` is the probability of the second class, so the figures tell which one a name is."""
    if results.positive_class is not None:
        return "1" if name == results.positive_class else "0"
    return "0" if (np.abs(results.figures("mean")[results.predictions == name] - 0.5) > 1e-3).any() else ""
