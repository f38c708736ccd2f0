"""Resizing as torchvision does it to a tensor of bytes, and so as transformers does.

It is Pillow's method with coarser weights. The level that this moves here and there shifts a ResNet's
probabilities by up to 0.007.
"""

import math
from collections.abc import Callable

import numpy as np

from mcdcli.records import Array

_BAND = 16  # new lines to a product of matrices; longer bands are mostly zeros


def _triangle(gap: Array) -> Array:
    return (1 - gap).clip(0)


def _cubic(gap: Array) -> Array:
    near, far = (1.5 * gap - 2.5) * gap**2 + 1, -0.5 * (((gap - 5) * gap + 8) * gap - 4)
    return np.where(gap < 1, near, np.where(gap < 2, far, 0))


KERNELS: dict[str, tuple[Callable[[Array], Array], int]] = {  # each with its reach
    "torchvision-bilinear": (_triangle, 1),
    "torchvision-bicubic": (_cubic, 2),
}


def resampled(levels: Array, size: tuple[int, int], name: str) -> Array:
    """(H, W) bytes at this width and height. The width goes first, and is rounded."""
    across = _down_the_rows(levels.T, size[0], name)
    return _down_the_rows(across.T, size[1], name)


def _down_the_rows(levels: Array, new: int, name: str) -> Array:
    if new == len(levels):
        return levels
    places, weights, bits = _taps(len(levels), new, name)
    found = np.empty((new, levels.shape[1]), np.uint8)
    for start in range(0, new, _BAND):
        rows = slice(start, start + _BAND)
        first, end = places[rows].min(), places[rows].max() + 1
        band = np.zeros((len(places[rows]), end - first))
        np.put_along_axis(band, places[rows] - first, weights[rows], axis=1)
        old = levels[first:end].astype(np.float64)  # holds these whole numbers exactly
        sums = band[:, : len(old)] @ old
        found[rows] = (sums / (1 << bits) + 0.5).clip(0, 255)
    return found


def _taps(old: int, new: int, name: str) -> tuple[Array, Array, int]:
    """(new, K) old rows, with weights of 0 past the edge; and the bits of fraction that 16 bits leave them."""
    (kernel, reach), scale = KERNELS[name], old / new
    centres, support = scale * (np.arange(new)[:, None] + 0.5), reach * max(scale, 1)
    first, end = ((centres + side + 0.5).astype(np.intp).clip(0, old) for side in (-support, support))
    places = first + np.arange(2 * math.ceil(support) + 1)
    weights = kernel(np.abs(places - centres + 0.5) / max(scale, 1)) * (places < end)
    weights /= weights.sum(axis=1, keepdims=True)
    bits = next((n for n in range(22) if weights.max() * (2 << n) + 0.5 >= 1 << 15), 22)
    return places, np.trunc(weights * (1 << bits) + np.copysign(0.5, weights)), bits
