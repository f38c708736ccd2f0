"""What the check of quality needs of a picture: its lowest and highest level, and a small grey copy."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from mcdcli.types import BLANK_SPAN, Array, Items

GREY_SIDE = 224
_CAPTIONED_FROM = 200  # pixels of height


def caption_rows(height: int, source_height: int) -> int:
    """Return how many rows to leave out at the top and at the bottom of a resized picture.

    Cameras burn names and dates in there, sharp and white whatever the picture shows.
    """
    return height // 8 + 1 if source_height >= _CAPTIONED_FROM and height >= 8 else 0


def level_extremes(levels: Array, margin: int) -> Array:
    """Return (G, 2) for (G, H, W, C) levels: each picture's lowest and highest, in its widest channel.

    `margin` is their `caption_rows`.
    """
    rows = levels[:, margin : levels.shape[1] - margin]
    # NumPy is quick only where its inner loop is long, which one over the channels is not.
    low = rows.min(axis=1).transpose(0, 2, 1).copy().min(axis=2)
    high = rows.max(axis=1).transpose(0, 2, 1).copy().max(axis=2)
    widest = np.arange(len(levels)), (high - low).argmax(axis=1)
    return np.column_stack([low[widest], high[widest]])


def picture_extremes(picture: Image.Image, margin: int) -> Array:
    """Return one picture's `level_extremes`, or else any two levels that show it not to be blank.

    In a photograph a few pixels of the middle row mostly do, which spares copying it out of Pillow.
    """
    if margin:
        row: list[Any] = [picture.getpixel((picture.width * at // 8, picture.height // 2)) for at in range(8)]
        for band in zip(*row, strict=True) if isinstance(row[0], tuple) else [row]:
            if max(band) - min(band) > BLANK_SPAN:
                return np.array([min(band), max(band)])
    return level_extremes(np.atleast_3d(np.asarray(picture))[None], margin).ravel()


def grey_size(size: tuple[int, int]) -> tuple[int, int]:
    return min(size[0], GREY_SIDE), min(size[1], GREY_SIDE)


def serves_for_grey(smaller: tuple[int, int], whole: tuple[int, int]) -> bool:
    """Tell whether a resized picture still has as many pixels as the grey copy, which saves time."""
    size = grey_size(whole)
    return size[0] <= smaller[0] <= whole[0] and size[1] <= smaller[1] <= whole[1]


def grey_copy(whole: Image.Image, smaller: Image.Image) -> Image.Image:
    """Return a grey copy of at most GREY_SIDE pixels a side, without its `caption_rows`."""
    source = smaller if serves_for_grey(smaller.size, whole.size) else whole
    grey = source.convert("L").resize(grey_size(whole.size), Image.Resampling.BILINEAR, reducing_gap=3)
    margin = caption_rows(grey.height, whole.height)
    return grey.crop((0, margin, grey.width, grey.height - margin))


def with_levels(items: Items, levels: Array, greys: bool) -> Items:
    """Add pictures, their extremes and any grey copies to items, from (G, H, W, C) uint8."""
    return replace(
        items,
        pictures=levels,
        extremes=level_extremes(levels, caption_rows(levels.shape[1], levels.shape[1])),
        greys=list(map(_grey, levels)) if greys else None,
    )


def _grey(levels: Array) -> Array:
    picture = Image.fromarray(levels[..., :3] if levels.shape[-1] > 2 else levels[..., 0])
    return np.asarray(grey_copy(picture, picture))
