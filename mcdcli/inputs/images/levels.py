"""Any of Pillow's modes as 8-bit grey or RGB, where `convert` alone would clip or drop something."""

import numpy as np
from PIL import Image

from mcdcli.records import Array

_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0


def eight_bit(picture: Image.Image, notes: list[str]) -> Image.Image:
    """Mode L, LA, RGB or RGBA."""
    mode = picture.mode
    if mode[0] == "I" or mode == "F":
        return _from_deep_grey(picture, notes)
    wanted = "L" if mode in ("1", "L", "LA", "La") else "RGB"
    if mode != "LAB" and picture.has_transparency_data:
        wanted += "A"
    return picture if mode == wanted else picture.convert(wanted)


def opaque(picture: Image.Image, notes: list[str]) -> Image.Image:
    """As a viewer shows it. The colours under transparent pixels are arbitrary, and often black."""
    if picture.mode[-1] != "A":
        return picture
    alpha = picture.getchannel("A")
    if alpha.getextrema() == (255, 255):
        return picture.convert(picture.mode[:-1])
    notes.append("transparency laid on white")
    page = Image.new(picture.mode[:-1], picture.size, "white")
    page.paste(picture, mask=alpha)
    return page


def stretched(values: Array, low: float, high: float) -> Array:
    """low..high -> 0..255 uint8, in strips, so that a large picture is never held as floats."""
    levels = np.empty(values.shape, np.uint8)
    factor = 255 / (high - low) if high != low else 0
    for top in range(0, len(values), 256):
        strip = (values[top : top + 256].astype(np.float64) - low) * factor
        levels[top : top + 256] = np.rint(strip).clip(0, 255)
    return levels


def _from_deep_grey(picture: Image.Image, notes: list[str]) -> Image.Image:
    values = np.asarray(picture)
    tags = getattr(picture, "tag_v2", {})
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise ValueError("it holds NaN or infinite pixels")
    # A picture in memory has no file to give its depth.
    bits = tags.get(_BITS_PER_SAMPLE, (32 if picture.mode == "I" and not picture.format else 16,))[0]
    if picture.mode == "F" or bits == 32 or low < 0:
        black, white = _open_scale(low, high)
        notes.append(f"pixels with no fixed scale, read from {black:.4g} (black) to {white:.4g} (white)")
    else:
        black, white = 0, 2**bits - 1
        if bits == 16 and 0 < high < 4096:
            notes.append(f"nearly black: its 16-bit levels reach only {high:.0f}")
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        black, white = white, black
    grey = Image.fromarray(stretched(values, black, white))
    if isinstance(key := picture.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != key))
    return grey


def _open_scale(low: float, high: float) -> tuple[float, float]:
    """A customary scale that the values fill well, with room for a resampler's overshoot; else their own."""
    for white in (1, 255, 65535):
        if low >= -0.05 * white and (white / 16 if white > 1 else 0) <= high <= 1.05 * white:
            return 0, white
    return low, high
