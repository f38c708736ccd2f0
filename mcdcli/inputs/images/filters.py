"""Resizing as OpenCV and TensorFlow do it. Unlike Pillow, they do not smooth a picture that they shrink."""

import math
from collections.abc import Callable

import numpy as np

from mcdcli.records import Array

Taps = tuple[Array, Array]  # (new side, K): the old pixels that make each new one, and their weights


def filtered(plane: Array, size: tuple[int, int], name: str) -> Array:
    """(H, W) at this width and height, as float32."""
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
    """The old pixel before each new one's centre, and how far past it that lies."""
    before, past = np.divmod((np.arange(new)[:, None] + 0.5) * (old / new) - 0.5, 1)
    return before, past


def _linear(old: int, new: int) -> Taps:
    before, past = _centres(old, new)
    return before + np.arange(2), np.hstack([1 - past, past])


def _cubic(old: int, new: int) -> Taps:
    """Keys's kernel with a = -0.75; Pillow's has -0.5."""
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
    """In float32, which decides TensorFlow's ties."""
    centres = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * (np.float32(old) / np.float32(new))
    return np.floor(centres), np.ones((new, 1))


FILTERS: dict[str, Callable[[int, int], Taps]] = {
    "opencv-linear": _linear,
    "opencv-area": _area,
    "opencv-cubic": _cubic,
    "tensorflow-bilinear": _linear,
    "tensorflow-nearest": _nearest,
}
