"""From a results table to what a reviewer works through: which rows, and in what order."""

import hashlib
from dataclasses import dataclass

import numpy as np

from mcdcli.checks.registry import all_checks, input_reasons
from mcdcli.errors import UsageError
from mcdcli.results.table import Results
from mcdcli.review.referral_explanations import UNSCORED
from mcdcli.sampling.referral import exceeds
from mcdcli.settings import Settings
from mcdcli.types import FURTHER_MEASURES, MEASURES, Array

_TO_RETAKE = ("unreadable", "quality")


@dataclass(frozen=True)
class Queue:
    """The rows of the results that each tab lists."""

    referred: Array  # most uncertain first, with the spot checks and the rest of each case
    positives: Array | None  # the surest first; None where the task has no positives
    retakes: Array  # those of `referred` that are no usable picture; the page holds back ungraded picks
    measure: str
    blind: Array  # (N,) bool: the spot checks, and the rest of their cases


def check_advice() -> dict[str, tuple[str, str]]:
    """Return each check's advice to the reviewer, by its reason."""
    advice = {name: check.advice for name, check in input_reasons().items()}
    return advice | {check.reason: check.advice for check in all_checks().values() if check.reason}


def sure_positives(
    results: Results, settings: Settings, positive: tuple[str, ...], classes: list[str]
) -> Array | None:
    """Mark (N,) the confident positives. None where the task has no positives."""
    if (is_positive := _predicted_positive(results, positive, classes)) is None:
        return None
    sure = ~results.referrals | ((results.reasons == "class") & ~_uncertain(results, settings))
    return np.asarray(is_positive & sure)


def make_queue(
    results: Results, waiting: Array, unseen: Array, sure: Array | None, sort: str | None
) -> Queue:
    """Order the `waiting` rows (N,). Those that are `unseen` (N,) may come along with their case."""
    measure = sort or next(iter(results.thresholds), "std")
    if measure not in results.own:
        known = ", ".join(name for name in MEASURES + FURTHER_MEASURES if name in results.own)
        raise UsageError(f"These results have no column {measure}; --sort takes {known}.")
    uncertainty = np.nan_to_num(results.figures(measure), nan=np.inf)
    # Of an item that was not scored, or that a check caught, the figures say nothing.
    checked = list(check_advice())
    rank = np.where(np.isin(results.reasons, UNSCORED), 0, np.where(np.isin(results.reasons, checked), 1, 2))
    order, picked = np.lexsort((-uncertainty, rank)), _blind(results, waiting, unseen)
    referred = order[(results.referred & waiting & ~picked)[order]]
    referred = _by_case(results, _with_picks(results, referred, np.flatnonzero(picked)), unseen)
    # A pick among the positives would give the model's answer away.
    positives = None
    if sure is not None:
        surest = np.argsort(
            results.figures("dice_spread") if results.area_classes else -results.figures("mean"),
            kind="stable",
        )
        positives = _by_case(results, surest[(sure & waiting & ~picked)[surest]], None)
    retakes = referred[np.isin(results.reasons[referred], _TO_RETAKE)]
    return Queue(referred, positives, retakes, measure, picked)


def _blind(results: Results, waiting: Array, unseen: Array) -> Array:
    """Mark the spot checks and the rest of their cases: the answer for one eye would hint at the other's."""
    picked: Array = results.spot_checks & waiting
    if results.cases is None or not picked.any():
        return picked
    names = {results.cases[row] for row in np.flatnonzero(picked).tolist()} - {""}
    return np.asarray(picked | (unseen & np.array([name in names for name in results.cases])))


def _with_picks(results: Results, rows: Array, picks: Array) -> Array:
    """Insert each pick at a place that depends on its id alone. The hash is not the one that picked it."""
    digests = (hashlib.sha256(f"place {name!a}".encode()).digest() for name in results.texts("id", picks))
    shares = np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])
    order = np.argsort(shares, kind="stable")
    return np.insert(rows, (shares[order] * (len(rows) + 1)).astype(np.intp), picks[order])


def _by_case(results: Results, rows: Array, unseen: Array | None) -> Array:
    """Group rows so that a case stands where its first row did, followed by any `unseen` others."""
    if (cases := results.cases) is None:
        return rows
    groups: dict[str | int, list[int]] = {}
    for row in rows.tolist():
        groups.setdefault(cases[row] or row, []).append(row)
    if unseen is not None:
        for row in np.setdiff1d(np.flatnonzero(unseen), rows).tolist():
            if cases[row] in groups:
                groups[cases[row]].append(row)
    return np.array([row for group in groups.values() for row in group], np.intp)


def _uncertain(results: Results, settings: Settings) -> Array:
    """Mark the rows above a threshold. `reason` gives only the first cause, which may be the class."""
    limits = (
        settings.threshold
        if settings.threshold is not None
        else results.thresholds or results.default_thresholds
    )
    above = [
        exceeds(results.figures(name), limit) for name, limit in dict(limits).items() if name in results.own
    ]
    return np.asarray(np.any([np.zeros(len(results), bool), *above], axis=0))


def _predicted_positive(results: Results, positive: tuple[str, ...], classes: list[str]) -> Array | None:
    task = results.task
    if not positive:
        return results.predictions == results.positive_class if task.has_positives else None
    if not task.predicts_classes:
        raise UsageError("--positive names classes, and these results are of a regression; remove it.")
    positive = tuple(map(task.name_at, positive))
    if unknown := [name for name in positive if name not in (*classes, *results.predictions)]:
        raise UsageError(
            f"--positive names {unknown[0]!r}, but these results know only {', '.join(classes[:12])}. "
            "Correct it, or list all the classes with --classes."
        )
    if task.per_pixel and np.isfinite(results.figures("mean")).any() and not any(results.predictions):
        raise UsageError("These results do not say what was found, so --positive finds nothing; score again.")
    if task.lists_classes and "top_class" not in results.own:
        return np.array([not set(positive).isdisjoint(each.split(";")) for each in results.predictions], bool)
    top = results.texts("top_class") if "top_class" in results.own else results.predictions
    return np.asarray(np.isin(top, positive) | np.isin(results.predictions, positive))
