"""From a results table to what a reviewer works through: which rows, in what order, with which choices."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcdcli.checks.registry import all_checks, input_checks
from mcdcli.errors import UsageError
from mcdcli.records import FURTHER_MEASURES, MEASURES, Array
from mcdcli.results.reader import figure_columns, further_measures
from mcdcli.results.table import Results
from mcdcli.sampling.referral import default_thresholds, exceeds
from mcdcli.settings import Settings

UNSCORED = ("unreadable", "invalid", "nonfinite")
MOST_PASSES = 40  # drawn for one item; more are thinned to evenly spaced ranks


@dataclass(frozen=True)
class Queue:
    referred: Array  # rows of the results, most uncertain first
    positives: Array | None  # rows, the surest first; None where the task has no positives
    measure: str
    classes: list[str]
    classes_complete: bool  # false where they are only those that the model happened to predict


def check_advice() -> dict[str, tuple[str, str]]:
    """By reason."""
    advice = {name: check.advice for name, check in input_checks().items()}
    return advice | {check.reason: check.advice for check in all_checks().values() if check.reason}


def make_queue(
    results: Results, waiting: Array, settings: Settings, positive: tuple[str, ...], sort: str | None
) -> Queue:
    """`waiting` (N,) marks the rows that may be shown."""
    measure = sort or next(iter(results.thresholds), "std")
    if measure not in results.own:
        known = ", ".join(name for name in MEASURES + FURTHER_MEASURES if name in results.own)
        raise UsageError(f"These results have no column {measure}; --sort takes {known}.")
    doubt = np.nan_to_num(results.figures(measure), nan=np.inf)
    # Of an item that was not scored, or that a check caught, the figures say nothing.
    checked = list(check_advice())
    rank = np.where(np.isin(results.reasons, UNSCORED), 0, np.where(np.isin(results.reasons, checked), 1, 2))
    order = np.lexsort((-doubt, rank))
    classes, complete = _classes(results, settings)
    positives = None
    if (is_positive := _predicted_positive(results, positive, classes)) is not None:
        sure = ~results.referred | ((results.reasons == "class") & ~_uncertain(results, settings))
        surest = np.argsort(-results.figures("mean"), kind="stable")
        positives = surest[(is_positive & sure & waiting)[surest]]
    return Queue(order[(results.referred & waiting)[order]], positives, measure, classes, complete)


def _uncertain(results: Results, settings: Settings) -> Array:
    """`reason` gives only the first cause, so an item referred for its class may be uncertain as well."""
    limits = (
        settings.threshold
        if settings.threshold is not None
        else results.thresholds or default_thresholds("borderline" in results.own)
    )
    above = [
        exceeds(results.figures(name), limit) for name, limit in dict(limits).items() if name in results.own
    ]
    return np.asarray(np.any([np.zeros(len(results), bool), *above], axis=0))


def _predicted_positive(results: Results, positive: tuple[str, ...], classes: list[str]) -> Array | None:
    if not positive:
        return results.predictions == results.positive_class if results.task == "binary" else None
    if results.task == "regression":
        raise UsageError("--positive names classes, and these results are of a regression; remove it.")
    if unknown := [name for name in positive if name not in (*classes, *results.predictions)]:
        raise UsageError(
            f"--positive names {unknown[0]!r}, but these results know only {', '.join(classes[:12])}. "
            "Correct it, or list all the classes with --classes."
        )
    if results.task == "multilabel":
        return np.array([not set(positive).isdisjoint(each.split(";")) for each in results.predictions], bool)
    top = results.texts("top_class") if "top_class" in results.own else results.predictions
    return np.asarray(np.isin(top, positive) | np.isin(results.predictions, positive))


def _classes(results: Results, settings: Settings) -> tuple[list[str], bool]:
    if results.task in ("regression", "multilabel"):
        return results.per_class, True
    seen = set(results.texts("top_class" if "top_class" in results.own else "prediction")) - {""}
    if settings.classes and (strange := sorted(seen - set(settings.classes))):
        raise UsageError(
            f"The results hold the class {strange[0]!r}, which --classes lacks. Give those that score used."
        )
    if settings.classes or results.per_class:
        return list(settings.classes or results.per_class), True
    two = results.task == "binary" and "top_class" not in results.own
    if seen and all(re.fullmatch(r"0|[1-9][0-9]{0,3}", name) for name in seen):
        # Classes with no names of their own count from 0.
        filled = [str(at) for at in range(max(1, *map(int, seen)) + 1)]
        if not two or len(filled) == 2:
            return filled, two
    return sorted(seen, key=lambda name: (name == results.positive_class, name)), two and len(seen) == 2


def page_items(results: Results, rows: Array) -> dict[str, Any]:
    """These rows as lists by column, which is far smaller and quicker to load than an object a row."""
    texts = [n for n in ("id", "prediction", "top_class", "target", "reason", "detail") if n in results.own]
    figures = figure_columns(results.own) + further_measures(results.own)
    items: dict[str, Any] = {name: results.texts(name, rows) for name in texts}
    digits = 6 if results.task == "regression" else 4
    items |= {name: _short(results.figures(name)[rows], digits) for name in figures}
    if "scored_at" in results.table.column_names:
        items["scored_at"] = results.texts("scored_at", rows)
    if results.pass_columns:
        passes = np.sort(np.stack([results.figures(name)[rows] for name in results.pass_columns], axis=1))
        ranks = np.unique(np.linspace(0, passes.shape[1] - 1, MOST_PASSES).round().astype(int))
        items["passes"] = _short(passes[:, ranks], 6) if digits == 6 else _listed(passes[:, ranks].round(3))
    return items | {"row": [[name, results.texts(name, rows)] for name in results.kept]}


def _short(values: Array, digits: int) -> Any:
    with np.errstate(all="ignore"):
        scale = 10 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), 0, 22)
        return _listed(np.round(values * scale) / scale)


def _listed(values: Array) -> Any:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
