"""Read a mask as the whole numbers that it stores. Each failure is an UnreadableError that continues its name."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mcdcli.errors import UnreadableError, is_our_bug
from mcdcli.inputs.file_types import HEAD_BYTES, MAX_PIXELS, image_format, read_head
from mcdcli.inputs.images.png import without_profile
from mcdcli.inputs.images.raster import Raster
from mcdcli.segmentation.truth.mask_values import MaskValues, through_palette
from mcdcli.segmentation.truth.options import COLOUR
from mcdcli.segmentation.truth.soft_edges import hardened
from mcdcli.types import Array

_FORMATS = ("PNG", "GIF", "BMP", "PPM", "WEBP", "JPEG")
_ORIENTATION = 0x0112
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


class _Stored(NamedTuple):
    values: Array
    orientation: int = 1
    has_palette: bool = False
    is_jpeg: bool = False


def read_mask(given: Any, meanings: MaskValues) -> tuple[Array, int]:
    """Return a mask (H, W) as it is stored, but for soft edges; and its own EXIF orientation.

    A colour is COLOUR + 0xRRGGBB, and a grey is its level.
    """
    try:
        if isinstance(given, Image.Image):
            stored = _of_picture(given, meanings)
        elif not isinstance(given, Path):
            stored = _Stored(np.asarray(given))
        elif given.suffix.lower() == ".npy":
            stored = _Stored(np.load(given, mmap_mode="r", allow_pickle=False))
        elif given.suffix.lower() in (".tif", ".tiff"):
            stored = _of_tiff(given, meanings)
        else:
            with given.open("rb") as file:
                if (head := file.read(HEAD_BYTES))[8:16] == b"WEBPVP8 ":
                    raise UnreadableError(
                        "is a lossy WebP, which changes the values; save the original as PNG"
                    )
                is_png = image_format(head) == "PNG"
                with Image.open(without_profile(file) if is_png else file, formats=_FORMATS) as picture:
                    stored = _of_picture(picture, meanings)
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # decoders raise many kinds
        if is_our_bug(error):
            raise
        words = getattr(error, "strerror", None) or "it is damaged, or not what its suffix says"
        raise UnreadableError(f"cannot be read ({words}); save it again as PNG") from error
    return _with_hard_edges(_whole(_one_plane(stored.values)), stored, meanings), stored.orientation


def _with_hard_edges(mask: Array, stored: _Stored, meanings: MaskValues) -> Array:
    may_be_soft = meanings.may_be_soft and mask.dtype == np.uint8 and not stored.has_palette
    if may_be_soft and (hard := hardened(mask, stored.is_jpeg)) is not None:
        return hard
    if stored.is_jpeg:
        raise UnreadableError(
            "is a JPEG, which smears the values at every edge, and so suits only a mask in black and white for "
            "two classes; save the original as PNG"
        )
    return mask


def flattened_jpegs(masks: Mapping[str, Any], bright: Iterable[str]) -> list[str]:
    """Return a fault for each JPEG among some masks, unless one of those is `bright`, and so shows their scale."""
    if any(_is_jpeg(masks[name]) for name in bright):
        return []
    fault = "is a JPEG and all black, as JPEG leaves a mask of 0 and 1; save the original as PNG"
    return [f"{name} {fault}" for name, mask in masks.items() if _is_jpeg(mask)]


def _is_jpeg(given: Any) -> bool:
    if isinstance(given, Path):
        return image_format(read_head(str(given))) == "JPEG"
    return isinstance(given, Image.Image) and given.format == "JPEG"


def turned(mask: Array, orientation: int) -> Array:
    raster = Raster(mask, None)
    raster.turn(orientation)
    return raster.values


def _orientation(tag: Any) -> int:
    return int(tag) if tag in range(2, 9) else 1


def _admit(pixels: int, frames: int = 1) -> None:
    if pixels > MAX_PIXELS:
        raise UnreadableError(f"has more than the limit of {MAX_PIXELS:,} pixels")
    if frames > 1:
        raise UnreadableError(f"has {frames} pages; save one, with each pixel's class")


def _of_picture(picture: Image.Image, meanings: MaskValues) -> _Stored:
    _admit(picture.width * picture.height, getattr(picture, "n_frames", 1))
    values = np.asarray(picture)
    if picture.mode == "P":
        palette = np.array(picture.getpalette() or (), np.uint8).reshape(-1, 3)
        values = through_palette(values, palette, meanings, is_stored=picture.format is not None)
    orientation = _orientation(picture.getexif().get(_ORIENTATION))
    return _Stored(values, orientation, picture.mode == "P", picture.format == "JPEG")


def _of_tiff(path: Path, meanings: MaskValues) -> _Stored:
    """Read a TIFF with tifffile. Pillow would invert its bilevel files, and knows no 64-bit ones."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        _admit(page.imagewidth * page.imagelength, sum(not each.aspage().is_reduced for each in file.pages))
        values = page.asarray()
        if page.colormap is not None and values.ndim == 2:
            palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            values = through_palette(values.astype(np.uint16), palette.astype(np.uint8), meanings, True)
        elif values.dtype == bool and page.tags.valueof(_PHOTOMETRIC) == _WHITE_IS_ZERO:
            # tifffile stores true as 1, and calls that black. Other programs mean what they show.
            values = values if file.is_shaped or page.software.startswith("tifffile") else ~values
        elif page.axes.startswith("S"):
            values = np.moveaxis(values, 0, -1)
        return _Stored(values, _orientation(page.tags.valueof(_ORIENTATION)), page.colormap is not None)


def _one_plane(values: Array) -> Array:
    shape = values.shape
    while values.ndim > 2 and 1 in (values.shape[0], values.shape[-1]):
        values = values[..., 0] if values.shape[-1] == 1 else values[0]
    if values.ndim == 2:
        _admit(values.size)
        return values
    if (
        values.ndim == 3
        and values.shape[2] in (2, 4)
        and values.dtype == np.uint8
        and values[..., -1].max() != 1
    ):
        if values[..., -1].min() < 255:
            raise UnreadableError("has transparent pixels, which are no class; flatten it on black")
        return _one_plane(values[..., :-1])
    if values.ndim != 3 or values.shape[2] != 3 or values.dtype != np.uint8:
        raise UnreadableError(
            f"is shaped {'x'.join(map(str, shape)) or 'as one value'}; save one plane, with each pixel's class"
        )
    red, green, blue = np.moveaxis(values, -1, 0)
    if (grey := (red == green) & (green == blue)).all():
        return np.asarray(red)
    colours = COLOUR + (red.astype(np.int64) << 16 | green.astype(np.int64) << 8 | blue)
    return np.asarray(np.where(grey, red, colours))


def _whole(values: Array) -> Array:
    if values.dtype.kind == "b":
        return np.asarray(values != 0).view(np.uint8)  # Pillow's true is 255
    if values.dtype.kind not in "iuf":
        raise UnreadableError("holds no numbers; save each pixel's class")
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == np.rint(values))).all():
        raise UnreadableError("holds fractions or NaN, which are no class; save each pixel's class")
    return np.asarray(values)
