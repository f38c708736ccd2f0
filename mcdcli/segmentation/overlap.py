"""Dice and IoU of an image, from pixel counts (..., K) for each class. The first class is the background."""

import numpy as np

from mcdcli.records import Array


def dice_of(shared: Array, one: Array, other: Array) -> Array:
    """(..., K) -> (...): the mean over the classes that either has, and 1 where neither has any."""
    return _over_classes(2 * shared, one + other)


def iou_of(shared: Array, one: Array, other: Array) -> Array:
    return _over_classes(shared, one + other - shared)


def _over_classes(above: Array, below: Array) -> Array:
    """A class that is absent from both is left out: among many classes, its 1 would hide every mistake."""
    above, below = above[..., 1:], below[..., 1:]
    present = (below > 0).sum(axis=-1)
    total = (above / np.maximum(below, 1)).sum(axis=-1)
    return np.where(present > 0, total / np.maximum(present, 1), 1.0)
