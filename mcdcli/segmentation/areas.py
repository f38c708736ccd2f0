"""Measure each class's area, the Dice and IoU of two outlines, and how far the passes stray from their mean.

Pixel counts are (..., K), one for each class. The first class is the background.
"""

import tempfile
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from mcdcli.segmentation.grid import Grid
from mcdcli.types import Array

_HELD_BYTES = 4 << 20


class Outlines:
    """Each pass's class for every pixel, which must wait until the mean is known.

    They are compressed, and beyond a few megabytes go to a temporary file, so memory stays flat in T.
    """

    def __init__(self, classes: int) -> None:
        self._classes, self._type = classes, np.min_scalar_type(classes - 1)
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
        count, classes = len(grids), self._classes
        weights = np.concatenate([np.zeros(0), *(grid.weights().ravel() for grid in grids)])
        offsets = np.repeat(np.arange(count) * classes, len(weights) // max(count, 1))

        def areas(answers: Array, weights: Array) -> Array:
            return np.bincount(answers + offsets, weights, count * classes).reshape(count, classes)

        area, passes = areas(predicted, weights).astype(np.float64), sum(each for each, _ in self._chunks)
        gaps, squares, dice = np.zeros_like(area), np.zeros_like(area), np.zeros(count)
        for answers in self._passes():
            own = areas(answers, weights)
            gaps, squares = gaps + (own - area), squares + (own - area) ** 2
            dice += dice_of(areas(answers, weights * (answers == predicted)), own, area)
        return area, np.sqrt(np.maximum(squares / passes - (gaps / passes) ** 2, 0)), 1 - dice / passes


def dice_of(shared: Array, one: Array, other: Array) -> Array:
    """Return the mean Dice over the classes that either has, and 1 where neither has any."""
    return _over_classes(2 * shared, one + other)


def iou_of(shared: Array, one: Array, other: Array) -> Array:
    return _over_classes(shared, one + other - shared)


def _over_classes(above: Array, below: Array) -> Array:
    """Average a ratio over the classes. One that is absent from both is left out, or it would hide mistakes."""
    above, below = above[..., 1:], below[..., 1:]
    present = (below > 0).sum(axis=-1)
    total = (above / np.maximum(below, 1)).sum(axis=-1)
    return np.where(present > 0, total / np.maximum(present, 1), 1.0)
