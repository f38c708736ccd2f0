"""What a trunk computes on its way: the inputs of a few of its layers, pooled to one row an item."""

import math
from collections.abc import Sequence

import numpy as np

from mcdcli.models.description import Layer
from mcdcli.types import Array, Shape

MOST_STAGES = 4
STAGE_WIDTH = 256


def stage_layers(layers: Sequence[Layer], usable: Sequence[bool]) -> list[int]:
    """Return the indices of evenly spaced layers, from the first. The trunk's own output follows as the last stage."""
    places = [at for at, layer in enumerate(layers) if usable[at] and layer.kind != "recurrent"]
    count = min(len(places), MOST_STAGES)
    return [places[step * len(places) // count] for step in range(count)]


def stage_layout(item: Shape) -> tuple[Shape, bool]:
    """Return the shape in which one item's tensor is pooled, and whether its channels come last."""
    shape = tuple(size for size in item if size > 1) or (1,)
    # Channels come first, unless the first two sizes form the square, or this is a sequence.
    if len(shape) == 2:
        return ((1, *shape), False) if len(item) > 2 else (shape, True)
    return shape, len(shape) == 3 and (shape[0] == shape[1] != shape[2] or shape[2] <= 4 < shape[0])


def grid_side(channels: int, space: int) -> int:
    """Return how many cells each of `space` axes keeps. With few channels, the layout tells most."""
    return max(int((STAGE_WIDTH / channels) ** (1 / space)), 1) if space else 0


def pooled_stage(tensor: Array) -> Array:
    """Pool (B, ...) to (B, D) float32."""
    shape, channels_last = stage_layout(tensor.shape[1:])
    values = tensor.reshape(len(tensor), *shape).astype(np.float32, copy=False)
    if channels_last:
        values = np.moveaxis(values, -1, 1)
    space = values.ndim - 2
    cells = grid_side(values.shape[1], space)
    for _ in range(space):  # each turn averages the last axis, and moves it forward
        rows = in_runs(values.reshape(-1, values.shape[-1]), cells)
        values = np.moveaxis(rows.reshape(*values.shape[:-1], rows.shape[1]), -1, 2)
    return in_runs(values.reshape(len(tensor), math.prod(values.shape[1:])), STAGE_WIDTH)


def in_runs(values: Array, width: int) -> Array:
    """Narrow (B, D) to (B, at most `width`), by averaging runs of neighbours."""
    if (count := values.shape[1]) <= width:
        return values
    starts = np.arange(width) * count // width
    return np.asarray(
        np.add.reduceat(values, starts, axis=1) / np.diff(starts, append=count).astype(values.dtype)
    )
