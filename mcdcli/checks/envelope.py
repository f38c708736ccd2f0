"""Limits on several quantities at once, which ordinary items leave at no more than a given rate.

Each side of each quantity is measured in units of its own tail, so that a long tail does not use up the rate.
One limit on the largest such excess then holds the rate for 3 quantities or for 3,000.
"""

import math
from dataclasses import dataclass

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.errors import warn
from mcdcli.types import Array

FEWEST_ITEMS = 8
MOST_ITEMS = 5000
_FOLDS = 10
_TAIL, _FEWEST_IN_TAIL = 0.1, 15
_LEAST_EXCESS = 1.25  # above 1, so that the rarer value of a binary column is never out
_GROSS = 6  # about five standard deviations
_CONFIDENCE = 0.7  # the share of samples for which the rate holds


@dataclass(frozen=True)
class _Tails:
    """The upper tails of F quantities; (F,) each."""

    start: Array
    unit: Array  # 0 for a quantity that never varied
    known_from: Array  # how many values the unit rests on

    def excess(self, values: Array) -> Array:
        """Return -log of the chance of going so far into an exponential tail, whose unit is itself uncertain."""
        with np.errstate(all="ignore"):
            steps = np.where(values > self.start, (values - self.start) / self.unit, 0)
        return np.asarray(self.known_from * np.log1p(steps / self.known_from))

    def limits(self, excess: float) -> Array:
        """Return the values at which the tails reach this `excess`."""
        steps = self.known_from * np.expm1(np.minimum(excess / self.known_from, 50))
        return np.asarray(self.start + steps * self.unit)


def ordinary(values: Array, least_units: Array | float, gap: float) -> Array:
    """Flag the rows of (N, F), all but those few that lie `gap` times as far out as the rest.

    A sample of real items holds some bad ones, and the worst would otherwise set every limit.
    """
    middle, upper = np.quantile(values, [0.5, 0.8], axis=0)
    scale = np.where(upper > middle, upper - middle, values.std(axis=0))
    far = ((values - middle) / np.maximum(scale, np.maximum(least_units, 1e-300))).max(axis=1)
    top = np.sort(far)[::-1][: math.ceil(len(far) * _TAIL) + 1]
    (gaps,) = np.nonzero((top[:-1] > gap * top[1:]) & (top[:-1] > _GROSS))
    if len(gaps):
        warn(
            f"The input checks did not learn from {gaps[-1] + 1:,} of their {len(far):,} items, which lie far "
            "beyond the rest. Score the items with the policy to see them."
        )
    return np.asarray(far < top[gaps[-1]] if len(gaps) else np.ones(len(far), bool))


def upper_limits(values: Array, least_units: Array | float, rate: float, cases: Cases | None = None) -> Array:
    """Return (F,) limits from (N, F) ordinary items. A quantity's unit is at least its `least_units`."""
    values = values[:MOST_ITEMS].astype(np.float64)
    inside = min(max(round(len(values) * _TAIL), _FEWEST_IN_TAIL), len(values) * 2 // 5)
    fold, held_out = _folds(len(values), cases), np.empty_like(values)
    for each in np.unique(fold):  # an item lies nearer to tails that have seen its case than a new one does
        held_out[fold == each] = _tails(values[fold != each], least_units, inside).excess(
            values[fold == each]
        )
    # Where constant columns often turn out to vary, as rare flags do, being constant so far says nothing.
    surprised = np.isinf(held_out).any(axis=1)
    trusts_constants = surprised.mean() <= rate / 2
    largest = np.where(np.isinf(held_out), 0, held_out).max(axis=1)
    rest = rate - surprised.mean() * trusts_constants
    tails = _tails(values, least_units, inside)
    limits = tails.limits(max(_exceeded_at(largest, rest), _LEAST_EXCESS))
    return np.asarray(limits if trusts_constants else np.where(tails.unit > 0, limits, np.inf))


def _folds(count: int, cases: Cases | None) -> Array:
    """Give each item a fold. A case stays in one, unless that leaves too few items to fit the tails on."""
    if cases is not None and np.bincount(fold := cases.of_item[:count] % _FOLDS).max() * 2 < count:
        return fold
    return np.arange(count) % _FOLDS


def _tails(values: Array, least_units: Array | float, inside: int) -> _Tails:
    """Fit each quantity's tail to its highest `inside` values."""
    ordered = np.sort(values, axis=0)
    start = ordered[-inside - 1]
    beyond = ordered[-inside:] - start
    # The few furthest count as the next one does, so that a typing error does not widen its column.
    outliers = np.minimum((beyond > 0).sum(axis=0) // 5, math.ceil(inside / 20))
    beyond = np.minimum(beyond, np.take_along_axis(beyond, -1 - outliers[None], axis=0))
    seen = (beyond > 0).sum(axis=0)
    unit = beyond.sum(axis=0) / np.maximum(seen, 1)
    # Nothing beyond the start: the quantity is bounded there, as a count is at 0.
    unit = np.where(unit > 0, unit, np.minimum(start - ordered[0], 4 * values.std(axis=0)) / 20)
    return _Tails(
        start, np.maximum(unit, least_units), np.where((seen > 0) & (unit > least_units), seen, inside)
    )


def _exceeded_at(scores: Array, rate: float) -> float:
    """Return what new scores exceed at most at this rate. Beyond the sample, the tail is taken as exponential."""
    from scipy.special import bdtr

    ordered, count = np.sort(scores)[::-1], len(scores)
    allowed = int((bdtr(np.arange(count), count, rate) <= 1 - _CONFIDENCE).sum()) - 1
    if allowed >= 0:
        return float(ordered[allowed])
    top = ordered[: max(count // 5, 3) + 1]
    needed = math.log(1 - _CONFIDENCE) / math.log1p(-rate)
    return float(ordered[0] + max((top[:-1] - top[-1]).mean(), 1) * math.log(needed / count))
