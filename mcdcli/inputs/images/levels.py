"""Which stored values mean black and white; and Pillow's modes as 8-bit grey or RGB."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from mcdcli.inputs.findings import foremost
from mcdcli.types import Array, Finding

STRIP = 256  # rows at a time, so that a large picture is never held as doubles
UNKNOWN_SCALE = "of unknown scale"
_HOT_SHARE = 0.001
_REMEDY = "give the stored values that mean black and white with --levels"


@dataclass
class Remarks:
    """What reading one picture has to say about it."""

    notes: list[str] = field(default_factory=list)
    finding: Finding | None = None  # refers the picture

    def refer(self, subject: str, words: str) -> None:
        self.finding = foremost(self.finding, Finding("quality", words, (subject,)))


def eight_bit(picture: Image.Image) -> Image.Image:
    """Convert to mode L, LA, RGB or RGBA, and keep any transparency."""
    mode = picture.mode
    wanted = "L" if mode in ("1", "L", "LA", "La") else "RGB"
    if mode != "LAB" and picture.has_transparency_data:
        wanted += "A"
    return picture if mode == wanted else picture.convert(wanted)


def opaque(picture: Image.Image, notes: list[str], choice: str | None = None) -> Image.Image:
    """Lay a picture on a page, as a viewer does. The colours under transparent pixels are arbitrary."""
    if picture.mode[-1] != "A":
        return picture
    if choice == "drop" or is_opaque(picture):
        return picture.convert(picture.mode[:-1])
    notes.append(f"transparency laid on {choice or 'white'}")
    page = Image.new(picture.mode[:-1], picture.size, choice or "white")
    page.paste(picture, mask=picture.getchannel("A"))
    return page


def is_opaque(picture: Image.Image) -> bool:
    return bool(picture.getchannel("A").getextrema() == (255, 255))


def stretched(values: Array, low: float, high: float) -> Array:
    """Map low..high to 0..255, as uint8."""
    levels = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), STRIP):
        levels[top : top + STRIP] = np.rint(on_scale(values[top : top + STRIP], low, high))
    return levels


def on_scale(values: Array, black: float, white: float) -> Array:
    """Map black..white to 0..255, without rounding."""
    levels = np.subtract(values, black, dtype=np.float64)
    levels *= 255 / (white - black) if white != black else 0
    clipped: Array = levels.clip(0, 255, out=levels)
    return clipped


def scale_of(
    present: Array, white: int | None, given: tuple[float, ...], remarks: Remarks
) -> tuple[float, float]:
    """Return black and white, for these values of a file whose depth holds up to `white`."""
    low, high = extremes(present)
    if given and white == 255 and given[1] > 2 * white:  # an 8-bit export among the deep originals
        remarks.notes.append("8-bit, so read from 0 to 255 and not by --levels")
    elif given:
        if high - given[1] > given[1] - given[0]:
            remarks.notes.append(f"its values reach {high:.5g}, far beyond --levels, and were clipped")
        return given[0], given[1]
    if white is None or low < 0:
        black, top = _open_scale(low, high)
        remarks.notes.append(
            f"pixels with no fixed scale, read from {black:.4g} (black) to {top:.4g} (white)"
        )
        if (black, top) != (0, 1) and (black or top not in (255, 65535) or high < top / 2):
            remarks.refer(UNKNOWN_SCALE, f"unknown scale: {_REMEDY}")
        return black, top
    if white in (32767, 65535):
        _refer_if_fewer_bits(present, high, white, remarks)
    return 0, white


def extremes(values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite(high - low):
        raise ValueError("it holds NaN or infinite pixels")
    return low, high


def _refer_if_fewer_bits(values: Array, high: float, white: int, remarks: Remarks) -> None:
    """Refer a picture that may hold 10, 12 or 14 bits in its 16, since nothing tells that from a dark one."""
    but = ""
    if high >= 2**14:
        # Hot pixels, and a scale bar in pure white, say nothing of the depth.
        dim = values < 2**14
        if values.size - np.count_nonzero(dim | (values == white)) > values.size * _HOT_SHARE:
            return
        high, but = float(values.max(where=dim, initial=0)), ", but for a few"
    if high > 0:
        bits = next(bits for bits in (8, 10, 12, 14) if high < 2**bits)
        look = "nearly black: " if bits < 14 else ""
        remarks.notes.append(f"{look}its 16-bit levels reach only {high:.0f}{but}")
        remarks.refer(UNKNOWN_SCALE, f"dark: it may hold {bits} bits; {_REMEDY}, such as 0,{2**bits - 1}")


def _open_scale(low: float, high: float) -> tuple[float, float]:
    """Return a customary scale that the values fill well, with room for overshoot; or else their own range."""
    for white in (1, 255, 65535):
        if low >= -0.05 * white and (white / 16 if white > 1 else 0) <= high <= 1.05 * white:
            return 0, white
    return low, high
