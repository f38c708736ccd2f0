"""Scientific TIFFs, which Pillow misreads: deep, planar, with many bands, or with channels as pages."""

import logging
import math
import re
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, PLANARCONFIG, TiffFile

from mcdcli.errors import UnreadableError
from mcdcli.inputs.images.raster import Admit, Raster, plain_raster
from mcdcli.inputs.images.tiff_frames import frames_in_tiff
from mcdcli.types import Array

_PHOTOMETRIC, _ORIENTATION, _NO_DATA = 262, 274, 42113
_BITS, _DESCRIPTION, _SAMPLES, _PLANAR = 258, 270, 277, 284
_ONE_BAND = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE)
_MOST_BANDS_AS_COLUMNS = 16
_MOST_SUBFILES = 32  # masks and overviews follow the first page closely
_BEYOND_PILLOW = {COMPRESSION[name] for name in ("JPEG2000", "JPEGXL", "JPEGXR", "LERC", "PNG", "WEBP")}
_REMEDY = "save it as a grey, RGB or multi-band TIFF"

# Trouble with a file belongs in its row, not on standard error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read_tiff(file: BinaryIO, admit: Admit, exif: bool, last_band: int) -> tuple[Raster | None, int]:
    """Read the first frame, and count the frames. The frame is None for an ordinary picture, which Pillow reads.

    Pages that the file does not call channels are frames, unless `last_band` can only mean one of them.
    """
    # OME's metadata can name any other file, and an item is one file.
    with TiffFile(file, name="picture.tif", offset=0, _multifile=False) as tiff:
        if not tiff.pages:
            raise UnreadableError("cannot decode: truncated or damaged header")
        first: Any = tiff.pages.first
        series = _first_series(tiff)
        as_rows = series is not None and _has_rows_as_pages(tiff, series)
        pages = list(series) if as_rows else _channel_pages(tiff, series, last_band)
        kinds = [
            tiff.pages.get(at).aspage().subfiletype for at in range(min(len(tiff.pages), _MOST_SUBFILES))
        ]
        if any(kind & FILETYPE.MASK for kind in kinds):
            raise UnreadableError("a TIFF with a mask of its own; export it with a no-data value or alpha")
        if _ends_early(tiff):
            raise UnreadableError("truncated: some of its pages lie beyond the end of the file")
        if len(pages) == 1 and _is_ordinary(first):
            admit((first.imagewidth, first.imagelength))
            return None, _frames(tiff, series, pages, last_band)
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
        return raster, _frames(tiff, series, pages, last_band)


def _frames(tiff: TiffFile, series: Any, pages: list[Any], last_band: int) -> int:
    """Count the frames. Where --bands picks among unnamed pages, those that it leaves out are channels too."""
    is_picked = last_band and tiff.pages.first.samplesperpixel == 1 and _page_axes(tiff, series) in ("I", "Q")
    return frames_in_tiff(tiff, series, len(series) if is_picked else len(pages))


def _page_axes(tiff: TiffFile, series: Any) -> str:
    """Return the letters of the axes that the pages lie along."""
    return "" if series is None else str(series.axes[: -len(tiff.pages.first.shape)])


def _ends_early(tiff: TiffFile) -> bool:
    """Tell whether a link between pages is broken. tifffile and Pillow stop there quietly, and lose the rest."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    link = int.from_bytes(
        tiff.filehandle.read(tiff.tiff.offsetsize), "big" if tiff.byteorder == ">" else "little"
    )
    return link != 0 and all(page.offset != link for page in tiff.pages)  # one that leads back loses nothing


def _first_series(tiff: TiffFile) -> Any:
    """Return how the metadata arranges the pages, unless an editor copied it into a picture that it misfits."""
    first = tiff.pages.first
    if not (tiff.is_ome or tiff.is_imagej or tiff.is_shaped or len(tiff.pages) > 1):
        return None
    is_lone_colour = len(tiff.pages) == 1 and first.photometric == PHOTOMETRIC.RGB
    if is_lone_colour and tiff.filehandle.size < 2 * first.nbytes:  # no room for a second frame
        return None
    try:
        series = tiff.series[0]
    except Exception:  # its parsers raise many kinds
        if len(tiff.pages) > 1:
            raise
        return None
    return None if is_lone_colour and not series.is_truncated else series


def _has_rows_as_pages(tiff: TiffFile, series: Any) -> bool:
    """Tell whether each page is a row, as tifffile stores (H, W, bands) unless told that bands are samples."""
    page = tiff.pages.first.shape
    if not tiff.is_shaped or len(series.shape) != 3 or len(page) != 2:
        return False
    height, width, bands = series.shape
    if series.axes != "QYX":
        return bool(series.axes.startswith("YX") and len(series) == height and page == (width, bands))
    if bands > _MOST_BANDS_AS_COLUMNS and (height == width != bands or 2 * bands <= min(height, width)):
        raise UnreadableError(
            f"its {height} x {width} x {bands} values may be frames or bands; save it with its axes named, "
            'as by metadata={"axes": "YXC"}'
        )
    return bool(bands <= _MOST_BANDS_AS_COLUMNS and bands < min(height, width))


def _channel_pages(tiff: TiffFile, series: Any, last_band: int) -> list[Any]:
    first = tiff.pages.first
    across = _page_axes(tiff, series)
    if series is not None:
        at = max(across.find("C"), across.find("S"))
        if at >= 0 and (count := series.shape[at]) > 1:
            step = math.prod(series.shape[at + 1 :]) // first.size
            if len(series) <= (count - 1) * step:
                raise UnreadableError(f"it lacks pages for some of its {count} channels; export it again")
            return [series[number * step] for number in range(count)]
        if "C" not in series.axes and last_band != 1 and _channels_named(tiff) > first.samplesperpixel:
            raise UnreadableError(
                "some of its channels are missing, or in other files; export it as one file, "
                "or score this page alone with --bands 1"
            )
    if first.samplesperpixel == 1 and last_band > 1:
        if {"Z", "T"} & set(across):
            raise UnreadableError(
                "--bands picks channels, and its pages are slices or times; label them as channels"
            )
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
    if not _is_readable(page):
        if planar and (not shallow or page.photometric == PHOTOMETRIC.CIELAB):
            raise UnreadableError(f"a planar TIFF whose colours are not RGB; {_REMEDY}")
        return True
    plain = page.samplesperpixel == (3 if _is_colour(page) else 1) and _no_data(page) is None
    by_pillow = page.compression not in _BEYOND_PILLOW and not (
        page.parent.is_bigtiff and page.parent.byteorder == ">"
    )
    return bool(shallow and plain and by_pillow and not planar)


def _is_readable(page: Any) -> bool:
    """Tell whether a page's values can be used without Pillow's conversion of colours."""
    return _is_colour(page) or page.photometric in _ONE_BAND


def _is_colour(page: Any) -> bool:
    from_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return bool(
        page.photometric == PHOTOMETRIC.RGB or (from_jpeg and page.planarconfig == PLANARCONFIG.CONTIG)
    )


def _no_data(page: Any) -> float | None:
    with suppress(ValueError):  # some programs write "None"
        return float(str(page.tags.valueof(_NO_DATA, "")).replace(",", "."))
    return None


def _values(page: Any, file_size: int) -> Array:
    """Read a page as (H, W, samples), or refuse an incomplete one, which tifffile would fill with zeros."""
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
    if page.photometric == PHOTOMETRIC.PALETTE and one_page:
        return _from_palette(values, page)
    bits = int(np.max(page.bitspersample))
    white = 2 ** (bits - (values.dtype.kind == "i")) - 1 if values.dtype.kind != "f" and bits <= 16 else None
    colour = one_page and _is_colour(page)
    # By the tag itself, since tifffile takes its absence to mean that white is zero.
    inverted = page.tags.valueof(_PHOTOMETRIC) == PHOTOMETRIC.MINISWHITE
    raster = Raster(values, white, colour, inverted=inverted, no_data=_no_data(page))
    if one_page and values.shape[2] == (4 if colour else 2):
        # Old writers leave the tag out of an RGBA file.
        extra = page.extrasamples[0] if len(page.extrasamples) else colour and EXTRASAMPLE.UNASSALPHA
        if extra:
            raster.alpha = "premultiplied" if extra == EXTRASAMPLE.ASSOCALPHA else "straight"
    return raster


def _from_palette(values: Array, page: Any) -> Raster:
    """Look up a palette's colours. A second sample is alpha. No colour can mark no data, so -1 does."""
    numbers, table = values[..., 0].astype(np.uint16), page.colormap.T
    colours = (table >> 8 if table.max() > 255 else table).astype(np.int16)[numbers]
    colours[numbers == _no_data(page)] = -1
    raster = plain_raster(np.dstack([colours, values[..., 1:2]]), 255)
    raster.no_data = -1
    return raster


def refuse_if_misread(picture: Any) -> None:
    """Refuse a picture that Pillow has loaded from a TIFF, if its tags show that something was lost."""
    tags = picture.tag_v2
    samples, bits = tags.get(_SAMPLES, 1), np.max(tags.get(_BITS, 1))
    garbled = samples > 1 and bits > 8 and tags.get(_PLANAR) == PLANARCONFIG.SEPARATE
    named = re.search(r"(?:^channels=|SizeC=.)(\d+)", str(tags.get(_DESCRIPTION, "")), re.M)
    one_channel = samples == 1 and not picture.tell() and named and int(named[1]) > 1
    if garbled or one_channel or samples > len(picture.getbands()) or _NO_DATA in tags:
        raise UnreadableError(
            "Pillow has loaded only part of what this TIFF means; give its path or its bytes"
        )
