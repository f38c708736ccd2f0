"""Pictures brought to the model's size: by default, pixel for pixel as torchvision's transforms do it."""

import numpy as np
from PIL import Image

from mcdcli.inputs.encoding.pixels import ImageEncoder
from mcdcli.inputs.file_types import MAX_PIXELS
from mcdcli.inputs.images.filters import FILTERS, KERNELS, filtered, resampled


def scaled_size(size: tuple[int, int], encoder: ImageEncoder) -> tuple[int, int]:
    """Return the width and height after resizing, before any cut or padding."""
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
    """Resize a picture, before any cut or padding.

    `stored_size` is the upright picture's size in the file, which a reduced decode has rounded.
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
    """Cut or pad a picture to the model's size."""
    size, (height, width) = picture.size, encoder.size
    if size == (width, height):
        return picture
    left, top = _margin(size[0], width, encoder), _margin(size[1], height, encoder)
    return picture.crop((left, top, left + width, top + height))  # black beyond the edges


def placement_of(stored_size: tuple[int, int], encoder: ImageEncoder) -> list[tuple[int, int, int, int]]:
    """Return what `resized` and `framed` do to a picture, in the form of `Items.placements`."""
    sides = zip(stored_size[::-1], scaled_size(stored_size, encoder)[::-1], encoder.size, strict=True)
    return [(source, scaled, _margin(scaled, frame, encoder), frame) for source, scaled, frame in sides]


def _margin(side: int, wanted: int, encoder: ImageEncoder) -> int:
    half = (side - wanted) / 2
    return int(half) if half < 0 or encoder.settings.crop_rounding == "down" else round(half)
