"""How far an item lies from ordinary ones: the Mahalanobis distance of the trunk's output."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from mcdcli.checks.check import Check
from mcdcli.errors import McdcliError, warn
from mcdcli.models.stages import in_runs
from mcdcli.sampling.referral import rounded_up
from mcdcli.sampling.sampler import Sampled
from mcdcli.tasks import Task
from mcdcli.types import Array

MAX_WIDTH = 1024  # the covariance then takes 4 MB, and a distance a million multiplications
FOLDS = 10
_LEAST_SHRINKAGE = 1e-3  # units that never fired must not make the covariance singular


class Novelty(Check):
    name, flag, needs, reason = "novelty", "novelty", "features", "novel"
    advice = (
        "Unlike the items that the model was calibrated on.",
        "Do not rely on its answer, however sure it looks.",
    )
    tells_foreign = "The distance of the model's features"

    def __init__(self, mean: Array, covariance: Array) -> None:
        # Rounded as the file stores them, so that calibration and scoring get the same distances.
        self.mean, self.covariance = mean.astype(np.float32), covariance.astype(np.float32)
        self._whiten = np.linalg.inv(np.linalg.cholesky(self.covariance.astype(np.float64))).T

    @classmethod
    def items_wanted(cls, count: int, flags: Any) -> int:
        return max(count // 3, math.ceil(1 / flags.novelty))

    @staticmethod
    def signals(sampled: Sampled) -> Array:
        assert sampled.features is not None
        return in_runs(sampled.features, MAX_WIDTH)

    @classmethod
    def fit(cls, sampled: Sampled, task: Task, truth: Array | None, flags: Any) -> tuple["Novelty", Array]:
        usable = np.isfinite(sampled.signals[cls.name]).all(axis=1)
        features, held_out = sampled.signals[cls.name][usable], np.full(len(sampled), np.nan)
        if flags is None:
            return fit_novelty(features), held_out
        if len(features) < 4 or not np.ptp(features, axis=0).any():
            raise McdcliError("The model's features are the same for all these items; leave out --novelty.")
        if (len(features) + 1) * (rate := flags.novelty) < 1 - 1e-9:
            warn(
                f"--novelty {rate:g} needs {2 * math.ceil(1 / rate):,} items; with these, about "
                f"{1 / (len(features) + 1):.1%} of ordinary items will be referred as novel, not {rate * 100:g}%."
            )
        novelty, held_out[usable] = fit_novelty(features), held_out_distances(features)
        # A little above, so that float rounding cannot tip copies of the item that set the limit.
        novelty.limit = rounded_up(novelty_limit(held_out[usable], rate) * (1 + 1e-5))
        return novelty, held_out

    def save(self) -> dict[str, Array]:
        return {"mean": self.mean, "covariance": self.covariance}

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["mean"], arrays["covariance"])

    def measure(self, sampled: Sampled) -> Array:
        return self.distance(sampled.signals[self.name])

    def distance(self, features: Array) -> Array:
        """Return the (B,) distances of (B, D) features; NaN where a feature is no number."""
        with np.errstate(all="ignore"):
            white = (in_runs(features.astype(np.float64), len(self.mean)) - self.mean) @ self._whiten
            return np.asarray(np.sqrt(np.einsum("bd,bd->b", white, white)))


def fit_novelty(features: Array) -> Novelty:
    """Fit to (N, D) ordinary items. N may be far below D."""
    features = in_runs(features.astype(np.float64), MAX_WIDTH)
    mean = features.mean(axis=0)
    return Novelty(mean, shrunk_covariance(features - mean))


def shrunk_covariance(centred: Array) -> Array:
    """Return Ledoit and Wolf's blend of the sample covariance of (N, D) and a multiple of the identity."""
    count, width = centred.shape
    sample = centred.T @ centred / count
    target = np.eye(width) * max(np.trace(sample) / width, 1e-20)
    gap = ((sample - target) ** 2).sum()
    noise = (((centred**2).sum(axis=1) ** 2).mean() - (sample**2).sum()) / count
    shrinkage = min(max(noise / gap, _LEAST_SHRINKAGE), 1) if gap else 1
    return np.asarray((1 - shrinkage) * sample + shrinkage * target)


def held_out_distances(features: Array) -> Array:
    """Return each item's distance under a fit that did not see it.

    An item that a covariance saw lies much nearer than a new one does, above all where N is below D.
    """
    fold = np.arange(len(features)) % FOLDS
    distances = np.empty(len(features))
    for each in np.unique(fold):
        distances[fold == each] = fit_novelty(features[fold != each]).distance(features[fold == each])
    return distances


def novelty_limit(held_out: Array, rate: float) -> float:
    """Return what a new ordinary item exceeds at most at this rate; with too few, their largest distance."""
    rank = math.ceil(round((len(held_out) + 1) * (1 - rate), 9))
    return float(np.sort(held_out)[min(rank, len(held_out)) - 1])
