"""Quality metrics of N items under R sets of weights at once: (R, N) -> (R,).

A row of ones gives the plain figure, and a row of counts one bootstrap resample. Undefined figures are NaN.
"""

from dataclasses import dataclass

import numpy as np

from mcdcli.records import Array

ECE_BINS = 15


def ratio(above: Array, below: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.where(below > 0, above / below, np.nan))


def mean(values: Array, weights: Array) -> Array:
    return ratio(weights @ values.astype(np.float64), weights.sum(axis=1))


class Ranking:
    """Items from the lowest score to the highest. Ties form one group, so their order never matters."""

    def __init__(self, scores: Array) -> None:
        self.scores = scores
        self._order = np.argsort(scores, kind="stable")
        _, self._group, sizes = np.unique(scores, return_inverse=True, return_counts=True)
        self._starts = np.cumsum(sizes) - sizes

    def sums(self, weights: Array) -> Array:
        """(R, N) -> (R, G), the weight of each group."""
        ordered = weights.take(self._order, axis=1)
        if len(self._starts) == len(self._order):
            return ordered
        return np.add.reduceat(ordered, self._starts, axis=1)

    def kept(self, weights: Array, share: float) -> Array:
        """The weights left when this share, the highest scores, is referred; a tie is split evenly."""
        counts = self.sums(weights)
        total = counts.sum(axis=1, keepdims=True)
        room = total - np.floor(total * share + 0.5) - (counts.cumsum(axis=1) - counts)
        part = np.clip(room / np.maximum(counts, 1), 0, 1)
        return np.asarray(weights * part.take(self._group, axis=1))

    def auroc(self, is_high: Array, weights: Array) -> Array:
        """The chance that an item marked `is_high` outscores one that is not; a tie counts half."""
        high, low = self.sums(weights * is_high), self.sums(weights * ~is_high)
        wins = np.einsum("rg,rg->r", high, low.cumsum(axis=1) - low / 2)
        return ratio(wins, high.sum(axis=1) * low.sum(axis=1))

    def areas(self, loss: Array, weights: Array) -> tuple[Array, Array]:
        """AURC and AUGRC, for whole-number weights.

        AURC: the mean over k of the mean loss of the k most certain items.
        AUGRC: the area under the loss that is not referred, as a share of all items, against coverage.
        """
        counts, losses = self.sums(weights), self.sums(weights * loss)
        upto, lost = counts.cumsum(axis=1), losses.cumsum(axis=1)
        total, each = upto[:, -1], losses / np.maximum(counts, 1)
        harmonic = np.concatenate([[0], np.cumsum(1 / np.arange(1, total.max() + 1))])
        # Inside a group the loss grows by `each` an item, so the sum of its running means has a closed form.
        steps = np.diff(harmonic[upto.astype(np.intp)], axis=1, prepend=0)
        aurc = (lost[:, -1] + np.einsum("rg,rg->r", lost - upto * each, steps)) / total
        return aurc, np.einsum("rg,rg->r", counts, lost - losses / 2) / total**2

    def risk_curve(self, loss: Array) -> Array:
        """(N,): the mean loss of the 1, 2, ... N most certain items."""
        each = np.bincount(self._group, loss) / np.bincount(self._group)
        return np.asarray(each[self._group[self._order]].cumsum() / np.arange(1, len(loss) + 1))


def _bin_of(confidence: Array) -> Array:
    return np.asarray(np.clip(np.ceil(confidence * ECE_BINS) - 1, 0, ECE_BINS - 1).astype(np.intp))


def expected_calibration_error(confidence: Array, right: Array, weights: Array) -> Array:
    """The mean gap between confidence and accuracy, over equally wide bins of confidence."""
    gaps = Ranking(_bin_of(confidence)).sums(weights * (confidence - right))
    return ratio(np.abs(gaps).sum(axis=1), weights.sum(axis=1))


@dataclass(frozen=True)
class Reliability:
    """The bins of `expected_calibration_error` that hold items."""

    confidence: Array
    accuracy: Array
    items: Array


def reliability(confidence: Array, right: Array) -> Reliability:
    _, bins, items = np.unique(_bin_of(confidence), return_inverse=True, return_counts=True)
    return Reliability(np.bincount(bins, confidence) / items, np.bincount(bins, right) / items, items)


def log_loss(class_mean: Array, truth: Array) -> Array:
    """(N, K) probabilities and (N,) classes -> (N,). Finite even where the true class got exactly 0."""
    given = class_mean[np.arange(len(truth)), truth]
    return np.asarray(0 - np.log(np.maximum(given, np.finfo(np.float64).eps)))


def brier_loss(class_mean: Array, truth: Array) -> Array:
    """(N,): the squared error summed over the classes; with two classes, that of the positive one."""
    given = class_mean[np.arange(len(truth)), truth]
    summed = np.maximum(np.einsum("nk,nk->n", class_mean, class_mean) - 2 * given + 1, 0)
    return np.asarray(summed / 2 if class_mean.shape[1] == 2 else summed)


def log_likelihood(passes: Array, variance: Array, truth: Array) -> Array:
    """(N,): the log density of the truth (N, L) under an equal mixture of one normal per pass (T, N, L)."""
    variance = np.maximum(variance, 1e-100)
    each = -0.5 * ((passes - truth) ** 2 / variance + np.log(2 * np.pi * variance)).sum(axis=-1)
    top = each.max(axis=0)
    return np.asarray(top + np.log(np.exp(each - top).mean(axis=0)))
