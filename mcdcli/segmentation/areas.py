"""Measure each class's area, the Dice and IoU of two outlines, and how far the passes stray from their mean.

Pixel counts are (..., K), one for each class. Only those that are `counted` (..., K) enter a Dice or an IoU.
"""

import tempfile
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from mcdcli.segmentation.grid import Grid
from mcdcli.types import Array

Counted = Sequence[bool] | Array
_HELD_BYTES = 4 << 20


class Outlines:
    """Each pass's class for every pixel, which must wait until the mean is known.

    They are compressed, and beyond a few megabytes go to a temporary file, so memory stays flat in T.
    """

    def __init__(self, counted: Counted) -> None:
        self._counted, self._type = counted, np.min_scalar_type(len(counted) - 1)
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
        self._chunks: list[tuple[int, int]] = []  # passes and bytes

    def close(self) -> None:
        self._file.close()

    def add(self, answers: Array) -> None:
        """Store the classes (C, B·h·w) of C more passes."""
        packed = zlib.compress(answers.astype(self._type).tobytes(), 1)
        self._chunks.append((len(answers), self._file.write(packed)))

    def _passes(self) -> Iterator[Array]:
        self._file.seek(0)
        for count, size in self._chunks:
            answers = np.frombuffer(zlib.decompress(self._file.read(size)), self._type)
            yield from answers.reshape(count, len(answers) // count)

    def against(self, predicted: Array, grids: Sequence[Grid]) -> tuple[Array, Array, Array]:
        """Compare the passes with the mean.

        Return the areas (B, K) of the mean's classes (B·h·w,), the passes' std of those, and `dice_spread` (B,).
        """
        count, classes = len(grids), len(self._counted)
        weights = np.concatenate([np.zeros(0), *(grid.weights().ravel() for grid in grids)])
        offsets = np.repeat(np.arange(count) * classes, len(weights) // max(count, 1))

        def areas(answers: Array, weights: Array) -> Array:
            return np.bincount(answers + offsets, weights, count * classes).reshape(count, classes)

        area, passes = areas(predicted, weights).astype(np.float64), sum(each for each, _ in self._chunks)
        gaps, squares, dice = np.zeros_like(area), np.zeros_like(area), np.zeros(count)
        for answers in self._passes():
            own = areas(answers, weights)
            gaps, squares = gaps + (own - area), squares + (own - area) ** 2
            dice += dice_of(areas(answers, weights * (answers == predicted)), own, area, self._counted)
        return area, np.sqrt(np.maximum(squares / passes - (gaps / passes) ** 2, 0)), 1 - dice / passes


def dice_of(shared: Array, one: Array, other: Array, counted: Counted) -> Array:
    """Return the mean Dice over the classes that either has, and 1 where neither has any."""
    return _over_classes(2 * shared, one + other, counted)


def iou_of(shared: Array, one: Array, other: Array, counted: Counted) -> Array:
    return _over_classes(shared, one + other - shared, counted)


def _over_classes(above: Array, below: Array, counted: Counted) -> Array:
    """Average a ratio over the classes. One that is absent from both is left out, or it would hide mistakes."""
    above, below = above * counted, below * counted
    present = (below > 0).sum(axis=-1)
    total = (above / np.maximum(below, 1)).sum(axis=-1)
    return np.where(present > 0, total / np.maximum(present, 1), 1.0)
