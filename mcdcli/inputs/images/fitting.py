"""Pictures brought to the model's size, pixel for pixel as torchvision's transforms do it."""

from PIL import Image

from mcdcli.inputs.encoders.pixels import Recipe
from mcdcli.inputs.limits import MAX_PIXELS


def scaled_size(size: tuple[int, int], recipe: Recipe) -> tuple[int, int]:
    """Width and height after resizing, before any cut or padding."""
    width, height = size
    to_height, to_width = recipe.size
    if recipe.resize == "stretch":
        return to_width, to_height
    if recipe.resize_to:
        to_width = to_height = recipe.resize_to
    wider = width * to_height > height * to_width
    if wider == (recipe.resize == "crop"):
        return max(1, to_height * width // height), to_height
    return to_width, max(1, to_width * height // width)


def fitted(picture: Image.Image, stored_size: tuple[int, int], recipe: Recipe) -> Image.Image:
    """`stored_size` is the upright picture's size in the file, which a reduced decode has rounded."""
    size = scaled_size(stored_size, recipe)
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError("too long and thin for --resize crop")
    if picture.size != size:
        picture = picture.resize(size, Image.Resampling[recipe.interpolation.upper()])
    height, width = recipe.size
    if size == (width, height):
        return picture
    left, top = _margin(size[0], width), _margin(size[1], height)
    return picture.crop((left, top, left + width, top + height))  # black beyond the edges


def _margin(side: int, wanted: int) -> int:
    return round((side - wanted) / 2) if side >= wanted else -((wanted - side) // 2)
