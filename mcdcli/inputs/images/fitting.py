"""Pictures brought to the model's size, pixel for pixel as torchvision's transforms do it."""

from PIL import Image

from mcdcli.inputs.encoders.pixels import ImageEncoder
from mcdcli.inputs.limits import MAX_PIXELS


def scaled_size(size: tuple[int, int], encoder: ImageEncoder) -> tuple[int, int]:
    """Width and height after resizing, before any cut or padding."""
    width, height = size
    to_height, to_width = encoder.size
    if encoder.settings.resize == "stretch":
        return to_width, to_height
    if encoder.settings.resize_to:
        to_width = to_height = encoder.settings.resize_to
    wider = width * to_height > height * to_width
    if wider == (encoder.settings.resize == "crop"):
        return max(1, to_height * width // height), to_height
    return to_width, max(1, to_width * height // width)


def fitted(picture: Image.Image, stored_size: tuple[int, int], encoder: ImageEncoder) -> Image.Image:
    """`stored_size` is the upright picture's size in the file, which a reduced decode has rounded."""
    size = scaled_size(stored_size, encoder)
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError("too long and thin for --resize crop")
    if picture.size != size:
        picture = picture.resize(size, Image.Resampling[encoder.settings.interpolation.upper()])
    height, width = encoder.size
    if size == (width, height):
        return picture
    left, top = _margin(size[0], width), _margin(size[1], height)
    return picture.crop((left, top, left + width, top + height))  # black beyond the edges


def _margin(side: int, wanted: int) -> int:
    return round((side - wanted) / 2) if side >= wanted else -((wanted - side) // 2)
