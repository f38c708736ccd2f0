"""A raster's bands as the planes that a model takes, each on the scale 0..255."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from mcdcli.errors import UnreadableError
from mcdcli.inputs.images.levels import STRIP, Remarks, extremes, on_scale, scale_of
from mcdcli.inputs.images.raster import Raster
from mcdcli.settings import Settings
from mcdcli.types import Array

_LUMA = np.array([19595, 38470, 7471]) / 65536  # Pillow's weights
_MOST_FILLED = 0.1  # of a picture, before its score says more of the filling than of the data
_MOST_BLACK = 0.5  # a round picture's corners are a fifth


def planes_of(
    raster: Raster, channels: int | None, deep: bool, settings: Settings, remarks: Remarks
) -> list[Image.Image]:
    """Return a plane for each channel, or one alone for grey.

    With `deep` they have mode F where 8 bits would lose something, and else L.
    `channels` is None for a person's eyes, which take whatever there is.
    """
    bands, has_alpha = _chosen(raster, channels, settings.bands, remarks)
    values = raster.values if bands == list(range(raster.values.shape[2])) else raster.values[..., bands]
    gaps = _gaps(values, raster.no_data, remarks)
    black, white = scale_of(values if gaps is None else values[~gaps], raster.white, settings.levels, remarks)
    deep = deep and (values.dtype.itemsize > 1 or (black, white) != (0, 255))
    # Where 8 bits must do, 16-bit colour keeps its high byte, as in Pillow and OpenCV.
    high_byte = not deep and raster.colour and (black, white) == (0, 65535)
    if raster.inverted:
        black, white = white, black
    # Zero is the black border that models know. Any other mark would be a bright or a dark spot.
    filling = values.mean((0, 1), np.float64, where=~gaps) if gaps is not None and raster.no_data else None
    keeps_alpha = has_alpha and channels in (2, 4)
    full = _opaque_value(raster, settings.alpha, keeps_alpha, remarks) if has_alpha else None

    planes: list[Image.Image] = []
    for top in range(0, len(values), STRIP):
        rows = slice(top, top + STRIP)
        stored = (
            values[rows] if gaps is None or filling is None else np.where(gaps[rows], filling, values[rows])
        )
        levels = np.floor(stored / 256) if high_byte else on_scale(stored, black, white)
        alpha = on_scale(raster.values[rows, :, -1:], 0, full) if full else None
        if alpha is not None and not keeps_alpha:
            levels = _laid_on(settings.alpha, levels, alpha, raster.alpha == "premultiplied")
        if len(bands) == 3 and channels in (1, 2):
            levels = ((levels if deep else np.rint(levels)) * _LUMA).sum(axis=2, keepdims=True)
        if alpha is not None and keeps_alpha:
            levels = np.dstack([levels] * (3 if channels == 4 and len(bands) == 1 else 1) + [alpha])
        levels = levels.clip(0, 255).astype(np.float32) if deep else _rounded(levels)
        planes = planes or [Image.new("F" if deep else "L", raster.size) for _ in range(levels.shape[2])]
        for at, plane in enumerate(planes):
            plane.paste(Image.fromarray(levels[..., at]), (0, top))
    return planes


def shown(planes: Sequence[Image.Image]) -> Image.Image:
    """Merge the first three planes as RGB, or else return the first as grey."""
    used = planes[: 3 if len(planes) >= 3 else 1]
    bands = [
        each if each.mode == "L" else each.point(lambda level: level + 0.5).convert("L") for each in used
    ]
    return Image.merge("RGB", bands) if len(bands) == 3 else bands[0]


def _laid_on(page: str | None, levels: Array, alpha: Array, premultiplied: bool) -> Array:
    covered: Array = levels if premultiplied else levels * (alpha / 255)
    return covered if page == "black" else covered + (255 - alpha)


def _rounded(levels: Array) -> Array:
    rounded: Array = np.rint(levels).clip(0, 255).astype(np.uint8)
    return rounded


def _chosen(
    raster: Raster, channels: int | None, asked: Sequence[int], remarks: Remarks
) -> tuple[list[int], bool]:
    """Return the bands that hold data, and whether the last band serves as transparency."""
    count = raster.values.shape[2]
    if asked:
        if max(asked) > count:
            raise UnreadableError(f"--bands asks for band {max(asked)}, and it has only {count}")
        return [band - 1 for band in asked], False
    if count == channels:
        return list(range(count)), False
    data = count - bool(raster.alpha)
    used = 3 if data >= 3 else 1
    fits = (raster.colour or data == 1) and (channels in (1, 3) or raster.alpha)
    if channels and not fits:
        remedy = "choose them with --bands" if count > channels else "export it with all of them"
        raise UnreadableError(f"the model takes {channels} of its bands, and it has {count}; {remedy}")
    if used < data:
        remarks.notes.append(f"first {used} of {count} bands; --bands chooses others")
    return list(range(used)), bool(raster.alpha)


def _gaps(values: Array, mark: float | None, remarks: Remarks) -> Array | None:
    """Flag the values that the file marks as no data."""
    if mark is None:
        return None
    if np.isnan(mark):
        gaps: Array = np.isnan(values)
    elif values.dtype.kind == "f" and abs(mark) > 1e38:  # the lowest float, written with too few digits
        gaps = values * np.sign(mark).astype(values.dtype) > 1e38
    else:
        gaps = values == mark
    if values.dtype == np.uint8:  # one band at 0 or 255 is just a strong colour
        gaps &= gaps.all(axis=2, keepdims=True)
    if not gaps.any():
        return None
    if gaps.all(axis=(0, 1)).any() and (mark or gaps.all()):
        raise UnreadableError(f"a whole band is marked as no data ({mark:g})")
    fate = ", and was filled with the mean" if mark else ""
    remarks.notes.append(f"{100 * gaps.mean():.3g}% is marked as no data ({mark:g}){fate}")
    if gaps.mean() > (_MOST_FILLED if mark else _MOST_BLACK):
        remarks.refer("short of data", "blank in part: crop it to where it has data")
    return gaps


def _opaque_value(raster: Raster, choice: str | None, kept: bool, remarks: Remarks) -> float | None:
    """Return the value of alpha that means opaque, or None if alpha plays no part."""
    if choice == "drop":
        return None
    low, high = extremes(raster.values[..., -1])
    full = raster.white or next((top for top in (1, 255, 65535) if high <= top), high)
    if kept:
        return full
    if low >= full:
        return None
    others = "1,2,3" if raster.colour else "1"
    remedy = "" if choice else f" (if the last band is data, add --alpha drop or --bands {others})"
    remarks.notes.append(f"transparency laid on {choice or 'white'}{remedy}")
    return full
