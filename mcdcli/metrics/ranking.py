"""How well a score sorts N items, under R sets of weights at once: (R, N) -> (R,)."""

import numpy as np

from mcdcli.types import Array


def ratio(above: Array, below: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.where(below > 0, above / below, np.nan))


class Ranking:
    """Items from the lowest score to the highest. Ties form one group, so their order never matters."""

    def __init__(self, scores: Array) -> None:
        self.scores = scores
        self._order = np.argsort(scores, kind="stable")
        _, self._group, sizes = np.unique(scores, return_inverse=True, return_counts=True)
        self._starts = np.cumsum(sizes) - sizes

    def ranks(self) -> Array:
        """Return each item's rank, from 0 to 1."""
        return np.asarray(self._starts[self._group] / len(self.scores))

    def sums(self, weights: Array) -> Array:
        """Return the weight of each group of ties: (R, N) -> (R, G)."""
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

    def average_precision(self, is_high: Array, weights: Array) -> Array:
        """The area under the precision-recall curve, as a sum of steps."""
        high, every = self.sums(weights * is_high)[:, ::-1], self.sums(weights)[:, ::-1]
        precision = high.cumsum(axis=1) / np.maximum(every.cumsum(axis=1), 1e-300)
        return ratio(np.einsum("rg,rg->r", high, precision), high.sum(axis=1))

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
