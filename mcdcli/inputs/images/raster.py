"""A picture's values as its file stores them, with what the file says that they mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from PIL import Image

from mcdcli.types import Array

Size = tuple[int, int]  # width, height

_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0
_TURNS: dict[int, Callable[[Array], Array]] = {
    2: lambda values: values[:, ::-1],
    3: lambda values: values[::-1, ::-1],
    4: lambda values: values[::-1],
    5: lambda values: values.swapaxes(0, 1),
    6: lambda values: np.rot90(values, -1),
    7: lambda values: values[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90,
}


class Admit(Protocol):
    def __call__(self, size: Size, bands: int = 0) -> None:
        """May refuse a size before anything is decoded. `bands` counts those of a raster."""


@dataclass
class Raster:
    values: Array  # (H, W, bands)
    white: int | None  # the most that its depth can hold; None where that says nothing of the scale
    colour: bool = False  # the first three bands are red, green and blue
    alpha: Literal["straight", "premultiplied"] | None = None  # in the last band, after grey or colour alone
    inverted: bool = False  # the lowest value is white
    no_data: float | None = None
    orientation: int = 1  # by which it was turned

    @property
    def size(self) -> Size:
        return self.values.shape[1], self.values.shape[0]

    def turn(self, orientation: int) -> None:
        """Make the values upright, from an EXIF orientation."""
        if orientation in _TURNS:
            self.values, self.orientation = _TURNS[orientation](self.values), int(orientation)


def plain_raster(values: Array, white: int | None) -> Raster:
    """Make a raster of grey or RGB values, either of which may have alpha."""
    values = np.atleast_3d(values)
    bands = values.shape[2]
    return Raster(values, white, bands >= 3, "straight" if bands in (2, 4) else None)


def is_deep(picture: Image.Image) -> bool:
    return picture.mode[0] == "I" or picture.mode == "F"


def raster_of(picture: Image.Image) -> Raster:
    """Make a raster of a deep grey picture, or of one in mode L, LA, RGB or RGBA."""
    values = np.asarray(picture)
    if not is_deep(picture):
        return plain_raster(values, 255)
    tags = getattr(picture, "tag_v2", {})
    # A picture in memory has no file to give its depth.
    bits = tags.get(_BITS_PER_SAMPLE, (32 if picture.mode == "I" and not picture.format else 16,))[0]
    white = None if picture.mode == "F" or bits == 32 else 2**bits - 1
    if white and isinstance(key := picture.info.get("transparency"), int):
        values = np.dstack([values, (values != key).astype(values.dtype) * white])
    raster = plain_raster(values, white)
    raster.inverted = tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    return raster
