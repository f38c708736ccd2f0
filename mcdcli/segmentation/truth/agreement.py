"""An image's pixels against its mask, reduced to a few sums."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdcli.metrics.outcomes import CONFIDENCE_BINS, Outcomes, bin_of, brier_loss, log_loss
from mcdcli.sampling.figures import ROUNDING
from mcdcli.segmentation.areas import Counted, dice_of, iou_of
from mcdcli.types import Array


@dataclass(frozen=True)
class Agreement:
    """Sums over the pixels of N images with P classes. The parts of a mask add up."""

    true: Array  # (N, P), also where the model did not look
    predicted: Array  # (N, P)
    shared: Array  # (N, P)
    unseen: Array  # (N, P) the true ones that a crop left out
    losses: Array  # (N, 2) the log loss and the Brier score
    # (N, 2, bins, 3): of all pixels that were seen, and of those called foreground, for each bin of
    # confidence: how many, their confidence, and how many are right.
    bins: Array
    counted: Array  # (N, P) bool: the same in every row

    @classmethod
    def empty(cls, count: int, counted: Counted) -> Self:
        by_class = (np.zeros((count, len(counted))) for _ in range(4))
        bins = np.zeros((count, 2, CONFIDENCE_BINS, 3))
        return cls(*by_class, np.zeros((count, 2)), bins, np.tile(counted, (count, 1)))  # type: ignore[call-arg]

    def add(self, at: int, truth: int, total: int, under: Array, answers: Array, means: Array) -> None:
        """Add an image's `total` pixels of one class, of which `under` (h, w) lie under the model's cells.

        Those have the classes `answers` (h, w) and the probabilities `means` (h, w, P).
        """
        cells = np.flatnonzero(under)
        weights, answers = under.ravel()[cells].astype(np.float64), answers.ravel()[cells]
        means, truths = means.reshape(-1, means.shape[-1])[cells], np.full(len(cells), truth)
        called = np.bincount(answers, weights, means.shape[-1])
        self.true[at, truth] += total
        self.predicted[at] += called
        self.shared[at, truth] += called[truth]
        self.unseen[at, truth] += total - weights.sum()
        self.losses[at] += [(weights * loss(means, truths)).sum() for loss in (log_loss, brier_loss)]
        confidence = means[np.arange(len(cells)), answers]
        places = bin_of(confidence) + self.counted[at, answers] * CONFIDENCE_BINS
        for part, values in enumerate((weights, weights * confidence, weights * (answers == truth))):
            background, foreground = np.bincount(places, values, 2 * CONFIDENCE_BINS).reshape(2, -1)
            self.bins[at, :, :, part] += [background + foreground, foreground]

    def plus(self, other: Self) -> Self:
        return type(self)(**{name: each + getattr(other, name) for name, each in vars(self).items()})

    @property
    def dice(self) -> Array:
        return dice_of(self.shared, self.true, self.predicted, self.counted)

    def falls_short(self, min_dice: float) -> Array:
        return np.asarray(self.dice < min_dice - ROUNDING)

    def outcomes(self, min_dice: float) -> Outcomes:
        """Return each image's outcome. All weigh the same, whatever their size."""
        seen = np.maximum(self.bins[:, 0, :, 0].sum(axis=1), 1)
        averaged = {"dice": self.dice, "iou": iou_of(self.shared, self.true, self.predicted, self.counted)}
        averaged |= {"nll": self.losses[:, 0] / seen, "brier": self.losses[:, 1] / seen}
        return Outcomes(
            self.falls_short(min_dice) * 1.0, averaged, pixel_bins=self.bins / seen[:, None, None, None]
        )


def expected_shortfall(answers: Array, means: Array, weights: Array, counted: Counted) -> float:
    """Return 1 less the Dice that one pass's probabilities (h, w, P) expect of its classes (h, w).

    Where it finds nothing, return the highest probability of anything.
    """
    answers, weights, means = answers.ravel(), weights.ravel(), means.reshape(-1, means.shape[-1])
    called = np.bincount(answers, weights, means.shape[-1])
    if not (called * counted).any():
        return float(1 - means[weights > 0, 0].min(initial=1))
    shared = np.bincount(answers, weights * means[np.arange(len(answers)), answers], means.shape[-1])
    return float(1 - dice_of(shared, called, np.einsum("c,cp->p", weights, means) * (called > 0), counted))
