"""Scientific TIFFs, which Pillow misreads: deep, planar, with many bands, or with channels as pages."""

import logging
import math
import re
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFile

from mcdcli.errors import UnreadableError
from mcdcli.inputs.images.raster import Admit, Raster
from mcdcli.records import Array

_PHOTOMETRIC, _ORIENTATION, _NO_DATA = 262, 274, 42113
_MOST_BANDS_AS_COLUMNS = 16
_BEYOND_PILLOW = {COMPRESSION[name] for name in ("JPEG2000", "JPEGXL", "LERC", "PNG", "WEBP")}
_REMEDY = "save it as a grey, RGB or multi-band TIFF"

# Trouble with a file belongs in its row, not on standard error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read_tiff(file: BinaryIO, admit: Admit, exif: bool, last_band: int) -> tuple[Raster, int] | None:
    """The first frame and the number of frames, or None for an ordinary picture, which Pillow reads.

    Pages that the file does not call channels are frames, unless `last_band` can only mean one of them.
    """
    # OME's metadata can name any other file, and an item is one file.
    with TiffFile(file, name="picture.tif", offset=0, _multifile=False) as tiff:
        if not tiff.pages:
            raise UnreadableError("cannot decode: truncated or damaged header")
        first: Any = tiff.pages.first
        as_rows = _has_rows_as_pages(tiff)
        pages = list(tiff.series[0]) if as_rows else _channel_pages(tiff, last_band)
        if len(pages) == 1 and _is_ordinary(first):
            return None
        if _ends_early(tiff):
            raise UnreadableError("truncated: some of its pages lie beyond the end of the file")
        if first.dtype is None or first.dtype.kind not in "buif" or first.imagedepth > 1:
            raise UnreadableError(f"a TIFF of volumes, or of numbers that are no levels; {_REMEDY}")
        if as_rows:
            admit((first.imagelength, len(pages)), first.imagewidth)
        else:
            admit((first.imagewidth, first.imagelength), len(pages) * first.samplesperpixel)
        parts = [_values(page, tiff.filehandle.size) for page in pages]
        values = np.stack(parts)[..., 0] if as_rows else np.dstack(parts)
        raster = _described(values, first, len(pages) == 1)
        raster.turn(first.tags.valueof(_ORIENTATION, 1) if exif else 1)
        return raster, len(tiff.pages) // len(pages)


def _ends_early(tiff: TiffFile) -> bool:
    """tifffile stops quietly at a broken link between pages, and the lost ones may have been channels."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _has_rows_as_pages(tiff: TiffFile) -> bool:
    """So tifffile stores an (H, W, bands) array, unless it is told that the bands are samples."""
    if not tiff.is_shaped or len(tiff.series[0].shape) != 3 or len(tiff.pages.first.shape) != 2:
        return False
    axes, (height, width, bands) = tiff.series[0].axes, tiff.series[0].shape
    if axes == "QYX":  # unnamed
        return bands <= _MOST_BANDS_AS_COLUMNS and bands < min(height, width)
    return (
        axes.startswith("YX") and len(tiff.series[0]) == height and tiff.pages.first.shape == (width, bands)
    )


def _channel_pages(tiff: TiffFile, last_band: int) -> list[Any]:
    first = tiff.pages.first
    if tiff.is_ome or tiff.is_imagej or tiff.is_shaped or len(tiff.pages) > 1:
        series = tiff.series[0]
        count = dict(zip(series.axes, series.shape, strict=True)).get("C", 1)
        if count > 1 and series.size > first.size and "C" not in series.axes[-len(first.shape) :]:
            step = math.prod(series.shape[series.axes.index("C") + 1 :]) // first.size
            if len(series) <= (count - 1) * step:
                raise UnreadableError(f"it lacks pages for some of its {count} channels; export it again")
            return [series[at * step] for at in range(count)]
        if count == 1 and last_band != 1 and _channels_named(tiff) > first.samplesperpixel:
            raise UnreadableError(
                "some of its channels are missing, or in other files; export it as one file, "
                "or score this page alone with --bands 1"
            )
    if first.samplesperpixel == 1 and last_band > 1:
        pages = [tiff.pages[at] for at in range(min(last_band, len(tiff.pages)))]
        return [page for page in pages if page.shape == first.shape]
    return [first]


def _channels_named(tiff: TiffFile) -> int:
    if found := re.search(r"SizeC=.(\d+)", tiff.ome_metadata or ""):
        return int(found[1])
    return int((tiff.imagej_metadata or {}).get("channels", 1))


def _is_ordinary(page: Any) -> bool:
    planar = page.planarconfig == PLANARCONFIG.SEPARATE and page.samplesperpixel > 1
    shallow = np.max(page.bitspersample) <= 8 and page.sampleformat == 1
    if page.photometric not in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
        if planar and not shallow:
            raise UnreadableError(f"a deep, planar TIFF whose colours are not RGB; {_REMEDY}")
        return True
    plain_bands = 3 if page.photometric == PHOTOMETRIC.RGB else 1
    plain = page.samplesperpixel == plain_bands and not planar and _NO_DATA not in page.tags
    return bool(shallow and plain and page.compression not in _BEYOND_PILLOW)


def _values(page: Any, file_size: int) -> Array:
    """(H, W, samples). tifffile would fill whatever is missing with zeros."""
    if page is None:
        raise UnreadableError("some of its channels are missing, or in other files; export it as one file")
    tags, ends = page.keyframe, np.add(page.dataoffsets, page.databytecounts)
    if len(ends) < math.prod(tags.chunked) or ends.max() > file_size:
        raise UnreadableError("truncated: some of its pixels lie beyond the end of the file")
    if not all(page.databytecounts) and _NO_DATA not in tags.tags:
        raise UnreadableError("unfinished: some of its strips or tiles were never written")
    values: Array = page.asarray(maxworkers=1).reshape(tags.shaped)  # planes, depth, H, W, samples
    return values[0, 0] if len(values) == 1 else np.moveaxis(values[:, 0, :, :, 0], 0, 2)


def _described(values: Array, page: Any, one_page: bool) -> Raster:
    bits = int(np.max(page.bitspersample))
    white = 2**bits - 1 if values.dtype.kind != "f" and bits <= 16 else None
    colour = one_page and page.photometric == PHOTOMETRIC.RGB
    # By the tag itself, since tifffile takes its absence to mean that white is zero.
    raster = Raster(values, white, colour, inverted=page.tags.valueof(_PHOTOMETRIC) == PHOTOMETRIC.MINISWHITE)
    if one_page and values.shape[2] == (4 if colour else 2):
        # Old writers leave the tag out of an RGBA file.
        extra = page.extrasamples[0] if len(page.extrasamples) else colour and EXTRASAMPLE.UNASSALPHA
        if extra:
            raster.alpha = "premultiplied" if extra == EXTRASAMPLE.ASSOCALPHA else "straight"
    if no_data := str(page.tags.valueof(_NO_DATA, "")).strip():
        raster.no_data = float(no_data.replace(",", "."))
    return raster
