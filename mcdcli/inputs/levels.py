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
    if picture.mode == "F":
        # Resampling overshoots a little.
        white = 1 if high <= 1.1 else 255
        fits = -0.1 * white <= low and high <= 1.1 * white
        notes.append(f"floating-point pixels read as 0..{white}")
    else:
        bits = tags.get(_BITS_PER_SAMPLE, (16,))[0]
        white = 255 if bits == 32 and high <= 255 else 2 ** min(bits, 16) - 1
        fits = low >= 0 and high <= white
        if bits == 32:
            notes.append(f"32-bit pixels read as 0..{white}")
        elif white == 65535 and 0 < high < 4096:
            notes.append(f"nearly black: its 16-bit levels reach only {high:.0f}")
    if not fits:
        raise ValueError(
            f"its pixels run from {low:g} to {high:g}, on no known scale; save it with 8 or 16 bits"
        )
    inverted = tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    grey = Image.fromarray(stretched(values, *((white, 0) if inverted else (0, white))))
    if isinstance(key := picture.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != key))
    return grey
