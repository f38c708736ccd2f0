"""Pictures brought to the model's size: by default, pixel for pixel as torchvision's transforms do it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from mcdcli.inputs.encoders.pixels import ImageEncoder
from mcdcli.inputs.images.filters import FILTERS, KERNELS, filtered, resampled
from mcdcli.inputs.limits import MAX_PIXELS
from mcdcli.records import BLANK_SPAN, Array

GREY_SIDE = 224
_CAPTIONED_FROM = 200  # pixels of height


def scaled_size(size: tuple[int, int], encoder: ImageEncoder) -> tuple[int, int]:
    """Width and height after resizing, before any cut or padding."""
    width, height = size
    to_height, to_width = encoder.size
    if encoder.settings.resize == "stretch":
        return to_width, to_height
    if encoder.settings.resize_to:
        to_width = to_height = encoder.settings.resize_to
    if encoder.settings.resize == "squash":
        return to_width, to_height
    wider = width * to_height > height * to_width
    if wider == (encoder.settings.resize == "crop"):
        return max(1, to_height * width // height), to_height
    return to_width, max(1, to_width * height // width)


def resized(picture: Image.Image, stored_size: tuple[int, int], encoder: ImageEncoder) -> Image.Image:
    """`stored_size` is the upright picture's size in the file, which a reduced decode has rounded.

    OpenCV's and TensorFlow's filters take one plane at a time, and no filter may be given alpha.
    """
    size = scaled_size(stored_size, encoder)
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError("too long and thin for --resize crop")
    if picture.size == size:
        return picture
    name = encoder.settings.interpolation
    if name in KERNELS and picture.mode in ("L", "RGB"):
        planes = (resampled(np.asarray(each), size, name) for each in picture.split())
        return Image.merge(picture.mode, list(map(Image.fromarray, planes)))
    if name not in FILTERS:
        return picture.resize(size, Image.Resampling[name.removeprefix("torchvision-").upper()])
    levels = filtered(np.asarray(picture), size, name)
    # OpenCV answers in the picture's own type, and TensorFlow in floats.
    if picture.mode == "F" or (name == "tensorflow-bilinear" and encoder.takes_fractions):
        return Image.fromarray(levels)
    return Image.fromarray((levels + 0.5).clip(0, 255).astype(np.uint8))


def framed(picture: Image.Image, encoder: ImageEncoder) -> Image.Image:
    """Cut or padded to the model's size."""
    size, (height, width) = picture.size, encoder.size
    if size == (width, height):
        return picture
    left, top = _margin(size[0], width, encoder), _margin(size[1], height, encoder)
    return picture.crop((left, top, left + width, top + height))  # black beyond the edges


def placement_of(stored_size: tuple[int, int], encoder: ImageEncoder) -> list[tuple[int, int, int, int]]:
    """What `resized` and `framed` do to a picture, in the form of `Items.placements`."""
    sides = zip(stored_size[::-1], scaled_size(stored_size, encoder)[::-1], encoder.size, strict=True)
    return [(source, scaled, _margin(scaled, frame, encoder), frame) for source, scaled, frame in sides]


def _margin(side: int, wanted: int, encoder: ImageEncoder) -> int:
    half = (side - wanted) / 2
    return int(half) if half < 0 or encoder.settings.crop_rounding == "down" else round(half)


def caption_rows(height: int, whole: Image.Image) -> int:
    """Cameras burn names and dates into the top and bottom of a picture, sharp and white whatever it shows."""
    return height // 8 + 1 if whole.height >= _CAPTIONED_FROM and height >= 8 else 0


def far_apart(smaller: Image.Image, whole: Image.Image) -> tuple[int, int] | None:
    """Two levels that show a photograph not to be blank. A few pixels mostly do, which spares reading all."""
    if not caption_rows(smaller.height, whole):
        return None
    found: list[Any] = [smaller.getpixel((smaller.width * at // 8, smaller.height // 2)) for at in range(8)]
    for band in zip(*found, strict=True) if isinstance(found[0], tuple) else [found]:
        if max(band) - min(band) > BLANK_SPAN:
            return min(band), max(band)
    return None


def extremes_of(parts: Sequence[Image.Image], whole: Image.Image) -> tuple[int, int]:
    """The lowest and highest level in the widest channel of `parts`, which are resized from `whole`."""
    bands = [(max(low, 0), min(high, 255)) for part in parts for low, high in _by_band(part, whole)]
    low, high = max(bands, key=lambda band: band[1] - band[0])
    return round(min(low, 255)), round(max(high, 0))


def _by_band(part: Image.Image, whole: Image.Image) -> Iterable[tuple[float, float]]:
    margin = caption_rows(part.height, whole)
    if not margin:
        found: Any = part.getextrema()
        return found if isinstance(found[0], tuple) else [found]
    # Pillow's copies would use up the spare blocks that other threads' photographs need.
    rows = np.atleast_3d(np.asarray(part))[margin:-margin]
    # One axis at a time is many times quicker than both at once.
    return zip(rows.min(axis=0).min(axis=0).tolist(), rows.max(axis=0).max(axis=0).tolist(), strict=True)


def extremes_of_each(levels: Array, margin: int) -> Array:
    """(G, H, W, C) whole levels -> (G, 2), as `extremes_of` gives them. `margin` is their `caption_rows`."""
    rows = levels[:, margin : levels.shape[1] - margin]
    # NumPy is quick only where its inner loop is long, which one over the channels is not.
    low = rows.min(axis=1).transpose(0, 2, 1).copy().min(axis=2)
    high = rows.max(axis=1).transpose(0, 2, 1).copy().max(axis=2)
    widest = np.arange(len(levels)), (high - low).argmax(axis=1)
    return np.column_stack([low[widest], high[widest]])


def grey_copy(whole: Image.Image, smaller: Image.Image) -> Image.Image:
    """At most GREY_SIDE pixels a side, with no padding. `smaller` saves time if it still has as many."""
    size = min(whole.width, GREY_SIDE), min(whole.height, GREY_SIDE)
    enough = size[0] <= smaller.width <= whole.width and size[1] <= smaller.height <= whole.height
    grey = (smaller if enough else whole).convert("L").resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
    margin = caption_rows(grey.height, whole)
    return grey.crop((0, margin, grey.width, grey.height - margin))
