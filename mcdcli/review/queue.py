"""From a results table to what a reviewer works through: which rows, and in what order."""

import hashlib
from dataclasses import dataclass

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.checks.registry import all_checks, input_reasons
from mcdcli.errors import UsageError
from mcdcli.results.table import Results
from mcdcli.review.referral_explanations import UNSCORED
from mcdcli.review.retakes import Retakes
from mcdcli.review.reviewed import TO_RETAKE
from mcdcli.sampling.referral import exceeds
from mcdcli.settings import Settings
from mcdcli.types import FURTHER_MEASURES, MEASURES, Array


@dataclass(frozen=True)
class Queue:
    """The rows of the results that each tab lists."""

    referred: Array  # most uncertain first, with the spot checks and the rest of each case
    positives: Array | None  # the surest first, with the rest of each case; None if the task has none
    retakes: Array  # the unusable pictures of `referred`, and then those that are awaited from earlier pages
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
    results: Results, waiting: Array, done: Array, sure: Array | None, retakes: Retakes, sort: str | None
) -> Queue:
    """Order the `waiting` rows (N,). Each brings the rest of its case, with those that are `done` (N,) last."""
    measure = sort or next(iter(results.thresholds), "std")
    if measure not in results.own:
        known = ", ".join(name for name in MEASURES + FURTHER_MEASURES if name in results.own)
        raise UsageError(f"These results have no column {measure}; --sort takes {known}.")
    uncertainty = np.nan_to_num(results.figures(measure), nan=np.inf)
    # Of an item that was not scored, or that a check caught, the figures say nothing.
    checked = list(check_advice())
    rank = np.where(np.isin(results.reasons, UNSCORED), 0, np.where(np.isin(results.reasons, checked), 1, 2))
    is_new = np.isin(np.arange(len(results)), [*retakes.replacements, *retakes.newcomers])
    order = np.lexsort((-uncertainty, np.where(is_new, np.minimum(rank, 1), rank)))
    wanted, sure_now = (results.referred & waiting) | is_new, waiting & (False if sure is None else sure)
    picked = _blind(results, wanted | sure_now, results.standing & ~done)
    referred = order[(wanted & ~picked)[order]]
    referred = _by_case(results, _with_picks(results, referred, np.flatnonzero(picked)), done)
    # A pick among the positives would give the model's answer away.
    positives = None
    if sure is not None:
        surest = np.argsort(
            results.figures("dice_spread") if results.area_classes else -results.figures("mean"),
            kind="stable",
        )
        positives = _by_case(results, surest[(sure_now & ~picked)[surest]], done)
    poor = [
        row
        for row in referred[~done[referred]].tolist()
        if results.reasons[row] in TO_RETAKE and row not in retakes.replaced
    ]
    awaited = sorted(retakes.awaited, key=lambda row: np.nan_to_num(retakes.awaited[row], nan=np.inf))
    # What was graded earlier may not have shown its answer, or may hint at that of a pick beside it.
    listed = np.isin(
        np.arange(len(results)), [*referred, *awaited, *(() if positives is None else positives)]
    )
    beside = Cases.named(results.cases).whole(picked) if results.cases and done[referred].any() else picked
    blind = picked | (listed & (results.spot_checks | beside))
    return Queue(referred, positives, np.array([*dict.fromkeys(poor + awaited)], np.intp), measure, blind)


def _blind(results: Results, listed: Array, unseen: Array) -> Array:
    """Mark the spot checks and the rest of their cases: the answer for one eye would hint at the other's.

    A pick that is not `listed` (N,) itself may still come along with its case.
    """
    if results.cases is None or not results.spot_checks.any():
        return np.asarray(results.spot_checks & listed)
    cases = Cases.named(results.cases)
    shown = listed | (unseen & cases.whole(listed))
    return np.asarray(shown & cases.whole(results.spot_checks & shown))


def _with_picks(results: Results, rows: Array, picks: Array) -> Array:
    """Insert each pick at a place that depends on its id alone. The hash is not the one that picked it."""
    digests = (hashlib.sha256(f"place {name!a}".encode()).digest() for name in results.texts("id", picks))
    shares = np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])
    order = np.argsort(shares, kind="stable")
    return np.insert(rows, (shares[order] * (len(rows) + 1)).astype(np.intp), picks[order])


def _by_case(results: Results, rows: Array, done: Array) -> Array:
    """Group rows so that a case stands where its first row did, followed by the others, the `done` ones last."""
    if (cases := results.cases) is None:
        return rows
    groups: dict[str | int, list[int]] = {}
    for row in rows.tolist():
        groups.setdefault(cases[row] or row, []).append(row)
    others = np.setdiff1d(np.flatnonzero(results.standing), rows, assume_unique=True)
    for row in others[np.argsort(done[others], kind="stable")].tolist():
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
