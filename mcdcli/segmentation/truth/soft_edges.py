"""Masks in black and white whose edges were smoothed, by a brush, a resize or JPEG."""

import numpy as np

from mcdcli.segmentation.truth.mask_values import FULL
from mcdcli.types import Array

_HALF = 128
_NOISE = 16  # levels: JPEG moves black and white by less, away from an edge
_FEWEST_LEVELS = 3
_FLAT = 12  # levels, across three pixels
_MOST_FLAT = 0.05  # of the grey pixels
_MOST_EQUAL = 0.2  # of all between black and white; an edge's faint tails are often equal


def hardened(mask: Array, is_jpeg: bool) -> Array | None:
    """Cut a mask (H, W) of uint8 at half. None if its greys form areas, and so may be classes of their own."""
    is_between = (mask > 0) & (mask < FULL)
    if not is_between.any():
        return mask
    if mask.max() < _HALF or not (is_jpeg or (mask[is_between] > _NOISE).any()):  # class numbers
        return None
    if not is_jpeg and len(np.unique(mask[is_between])) < _FEWEST_LEVELS:  # thin lines of another class
        return None
    padded, (height, width) = np.pad(mask, 1, "reflect"), mask.shape
    low, high = mask.copy(), mask.copy()
    for top, left in np.ndindex(3, 3):
        beside = padded[top : top + height, left : left + width]
        np.minimum(low, beside, out=low)
        np.maximum(high, beside, out=high)
    is_grey = (mask > _NOISE) & (mask < FULL - _NOISE)
    if (high - low <= _FLAT)[is_grey].sum() > _MOST_FLAT * is_grey.sum():
        return None
    if not is_jpeg and (high == low)[is_between].mean() > _MOST_EQUAL:
        return None
    return np.where(mask >= _HALF, np.uint8(FULL), np.uint8(0))
