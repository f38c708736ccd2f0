"""Resizing as other libraries do it. Unlike Pillow, OpenCV and TensorFlow do not smooth a picture that they shrink."""

import math
from collections.abc import Callable

import numpy as np

from mcdcli.types import Array

Taps = tuple[Array, Array]  # (new side, K): the old pixels that make each new one, and their weights
_BAND = 16  # new rows to a product of matrices; longer bands are mostly zeros


def filtered(plane: Array, size: tuple[int, int], name: str) -> Array:
    """Resize an (H, W) plane to this width and height, as float32."""
    taps = FILTERS[name]
    if taps is _area and (size[0] > plane.shape[1] or size[1] > plane.shape[0]):
        taps = _area_enlarging  # for both axes, if either grows
    for side in reversed(size):
        places, weights = taps(len(plane), side)
        places, weights = places.astype(np.intp).clip(0, len(plane) - 1), weights.astype(np.float32)
        total = np.zeros((side, plane.shape[1]), np.float32)
        for at in range(places.shape[1]):
            total += plane[places[:, at]] * weights[:, at, None]
        plane = total.T
    return plane


def _centres(old: int, new: int) -> tuple[Array, Array]:
    """Return the old pixel before each new one's centre, and how far past it that lies."""
    before, past = np.divmod((np.arange(new)[:, None] + 0.5) * (old / new) - 0.5, 1)
    return before, past


def _linear(old: int, new: int) -> Taps:
    before, past = _centres(old, new)
    return before + np.arange(2), np.hstack([1 - past, past])


def _cubic(old: int, new: int) -> Taps:
    """Return the taps of Keys's kernel with a = -0.75; Pillow's has -0.5."""
    before, past = _centres(old, new)
    gap = np.abs(np.arange(-1, 3) - past)
    near, far = (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (((gap - 5) * gap + 8) * gap - 4)
    return before + np.arange(-1, 3), np.where(gap <= 1, near, far)


def _area(old: int, new: int) -> Taps:
    scale = old / new
    start = np.arange(new)[:, None] * scale
    places = np.floor(start) + np.arange(math.ceil(scale) + 1)
    return places, (np.minimum(places + 1, start + scale) - np.maximum(places, start)).clip(0) / scale


def _area_enlarging(old: int, new: int) -> Taps:
    at, growth = np.arange(new)[:, None], new / old
    before = np.floor(at * (1 / growth))  # rounded as OpenCV rounds it
    past = (at + 1 - (before + 1) * growth).astype(np.float32).clip(0) % 1
    return before + np.arange(2), np.hstack([1 - past, past])


def _nearest(old: int, new: int) -> Taps:
    """Pick the nearest pixels in float32, which decides TensorFlow's ties."""
    centres = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * (np.float32(old) / np.float32(new))
    return np.floor(centres), np.ones((new, 1))


FILTERS: dict[str, Callable[[int, int], Taps]] = {
    "opencv-linear": _linear,
    "opencv-area": _area,
    "opencv-cubic": _cubic,
    "tensorflow-bilinear": _linear,
    "tensorflow-nearest": _nearest,
}


def _triangle(gap: Array) -> Array:
    return (1 - gap).clip(0)


def _pillows_cubic(gap: Array) -> Array:
    near, far = (1.5 * gap - 2.5) * gap**2 + 1, -0.5 * (((gap - 5) * gap + 8) * gap - 4)
    return np.where(gap < 1, near, np.where(gap < 2, far, 0))


KERNELS: dict[str, tuple[Callable[[Array], Array], int]] = {  # each with its radius
    "torchvision-bilinear": (_triangle, 1),
    "torchvision-bicubic": (_pillows_cubic, 2),
}


def resampled(levels: Array, size: tuple[int, int], name: str) -> Array:
    """Resize (H, W) bytes as torchvision does. The width goes first, and is rounded.

    torchvision has Pillow's method with coarser weights. The level that this moves here and there shifts a
    ResNet's probabilities by up to 0.007.
    """
    across = _down_the_rows(levels.T, size[0], name)
    return _down_the_rows(across.T, size[1], name)


def _down_the_rows(levels: Array, new: int, name: str) -> Array:
    if new == len(levels):
        return levels
    places, weights, bits = _whole_taps(len(levels), new, name)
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


def _whole_taps(old: int, new: int, name: str) -> tuple[Array, Array, int]:
    """Return the (new, K) old rows, their 16-bit weights (0 past the edge), and the weights' bits of fraction."""
    (kernel, radius), scale = KERNELS[name], old / new
    centres, support = scale * (np.arange(new)[:, None] + 0.5), radius * max(scale, 1)
    first, end = ((centres + side + 0.5).astype(np.intp).clip(0, old) for side in (-support, support))
    places = first + np.arange(2 * math.ceil(support) + 1)
    weights = kernel(np.abs(places - centres + 0.5) / max(scale, 1)) * (places < end)
    weights /= weights.sum(axis=1, keepdims=True)
    bits = next((n for n in range(22) if weights.max() * (2 << n) + 0.5 >= 1 << 15), 22)
    return places, np.trunc(weights * (1 << bits) + np.copysign(0.5, weights)), bits
