"""The labels that a reviewer is offered, and the keys that they answer to."""

import re
from dataclasses import dataclass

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
    record, names = results.record, list(results.record.readout.names)
    if results.task in ("regression", "multilabel"):
        return _in_order(names if len(names) > 1 or results.task == "multilabel" else [])
    seen = set(results.texts("top_class" if "top_class" in results.own else "prediction")) - {""}
    if settings.classes and (strange := sorted(seen - set(settings.classes))):
        raise UsageError(
            f"The results hold the class {strange[0]!r}, which --classes lacks. Give those that score used."
        )
    if settings.classes:
        return _in_order(list(settings.classes))
    return _in_order(names, record.complete, record.ordered)


def _in_order(names: list[str], complete: bool = True, ordered: bool = True) -> Choices:
    """Digits answer to their own key, and other classes to their place from 0, as grades are counted."""
    keys = {name: str(at) if ordered and at < 10 else "" for at, name in enumerate(names) if name}
    are_digits = all(re.fullmatch(r"[0-9]", name) for name in keys)
    return Choices(list(keys), complete, list(keys if are_digits else keys.values()))
