"""Which cell of the model's output lies over each pixel of the source picture."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.types import Array, Shape

UNSEEN = -1  # of a source pixel that a crop left out


@dataclass(frozen=True)
class Grid:
    """An output of h × w cells over an upright source of H × W pixels."""

    shape: Shape  # h, w
    rows: Array  # (H,) the output's row under the middle of each of the source's, or UNSEEN
    columns: Array  # (W,)

    @classmethod
    def stretched(cls, shape: Shape, source: Shape) -> Self:
        """Lay the whole output over the whole source."""
        rows, columns = (
            _cells(size, size, 0, size, cells) for size, cells in zip(source, shape, strict=True)
        )
        return cls(shape, rows, columns)

    @classmethod
    def placed(cls, shape: Shape, placement: Array, output_frame: str | None) -> Self:
        """Lay the output where the source was resized and cropped to. For `placement`, see `Items.placements`."""
        axes = []
        for (source, scaled, margin, frame), cells in zip(placement.tolist(), shape, strict=True):
            if output_frame == "centre" and cells < frame:
                margin, frame = margin + (frame - cells) // 2, cells
            axes.append(_cells(source, scaled, margin, frame, cells))
        return cls(shape, *axes)

    @property
    def source(self) -> Shape:
        return len(self.rows), len(self.columns)

    def weights(self) -> Array:
        """Count (h, w) the source's pixels that each cell stands for. Padding stands for none."""
        down, across = (
            np.bincount(cells[cells != UNSEEN], minlength=size)
            for cells, size in zip((self.rows, self.columns), self.shape, strict=True)
        )
        return np.outer(down, across).astype(np.float64)

    def laid(self, values: Array, unseen: float) -> Array:
        """Spread the cells' values (h, w) over the source's pixels (H, W)."""
        bordered = np.pad(values, (0, 1), constant_values=unseen)  # where UNSEEN points
        return np.asarray(bordered.take(self.columns, axis=1).take(self.rows, axis=0))

    def counted(self, marked: Array) -> Array:
        """Count the marked pixels (H, W) under each cell (h, w)."""
        for cells, size in zip((self.rows, self.columns), self.shape, strict=True):
            seen = np.flatnonzero(cells != UNSEEN)
            sums = np.zeros((size, marked.shape[1]), np.int32)
            if len(seen):
                which, starts = np.unique(cells[seen], return_index=True)
                sums[which] = np.add.reduceat(marked[seen[0] : seen[-1] + 1], starts, axis=0, dtype=np.int32)
            marked = sums.T
        return marked

    def resampled(self, size: Shape) -> Self:
        """Return the grid over a copy of the source that has this height and width."""
        to_source = Grid.stretched(self.source, size)
        return type(self)(self.shape, self.rows[to_source.rows], self.columns[to_source.columns])


def _cells(source: int, scaled: int, margin: int, frame: int, cells: int) -> Array:
    """Return the cell over each pixel of one side, in whole numbers, so that no rounding moves one on an edge."""
    middles = (2 * np.arange(source, dtype=np.int64) + 1) * scaled - 2 * source * margin
    found = middles * cells // (2 * source * frame)
    return np.where((found >= 0) & (found < cells), found, UNSEEN).astype(np.int32)


def _is_no_stride(side: int, cells: int) -> bool:
    """Tell whether an output is smaller than the input in a way that no stride, rounded either way, explains."""
    return cells < side and abs(side / round(side / cells) - cells) >= 1


def grids_of(shape: Shape, count: int, placements: Array | None, output_frame: str | None) -> list[Grid]:
    """Return each item's grid. For items that are no pictures, the output's own cells are the pixels."""
    if placements is None or not count:
        return [Grid.stretched(shape, shape)] * count
    frame = placements[0, :, 3].tolist()
    if output_frame is None and all(map(_is_no_stride, frame, shape)):
        raise UsageError(
            f"The model answers for {shape[0]}x{shape[1]} of its {frame[0]}x{frame[1]} pixels, and does not say "
            "which. If its convolutions have no padding, give --output-frame centre; if they have, "
            "--output-frame whole."
        )
    return [Grid.placed(shape, each, output_frame) for each in placements[:count]]
