"""How many frames a TIFF holds, given the pages that were read as its first."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from tifffile import FILETYPE, TiffFile

from mcdcli.inputs.images.frames import all_alike, is_reduced_copy
from mcdcli.types import Array

_MOST_LOOKED_AT = 64  # pages; thumbnails and overviews follow the first closely
_OLD_SUBFILE_TYPE, _OLD_REDUCED = 255, 2


def frames_in_tiff(tiff: TiffFile, series: Any, per_frame: int) -> int:
    """Count the frames, of `per_frame` pages each; 1 if they add nothing to the first."""
    first: Any = tiff.pages.first
    if _is_marked_reduced(first) and first.subifds:  # a preview, with the picture proper beneath it
        return 1 + len(first.subifds)
    beneath = islice(first.pages or (), _MOST_LOOKED_AT)
    if hidden := sum(not _is_overview(page, first) for page in beneath):
        return 1 + hidden
    if series is not None and series.is_truncated:  # one page describes them all, as in ImageJ's large stacks
        return int(series.size // (first.size * per_frame))
    if len(tiff.pages) <= per_frame:
        return 1
    further = range(1, min(len(tiff.pages), _MOST_LOOKED_AT))
    overviews = {at for at in further if _is_overview(tiff.pages.get(at).aspage(), first)}
    numbers = [at for at in range(len(tiff.pages)) if at not in overviews]
    if len(numbers) <= per_frame or (per_frame == 1 and all_alike(_pages(tiff, numbers))):
        return 1
    return -(-len(numbers) // per_frame)


def _is_marked_reduced(page: Any) -> bool:
    is_marked = page.subfiletype & FILETYPE.REDUCEDIMAGE
    return bool(is_marked or page.tags.valueof(_OLD_SUBFILE_TYPE) == _OLD_REDUCED)


def _is_overview(page: Any, first: Any) -> bool:
    if _is_marked_reduced(page):
        return True
    if (
        page.imagewidth >= first.imagewidth
        or page.imagelength >= first.imagelength
        or page.size > 4 * first.size
    ):
        return False
    with suppress(Exception):  # a page that cannot be decoded may show anything
        return is_reduced_copy(_values(page), _values(first))
    return False


def _pages(tiff: TiffFile, numbers: Sequence[int]) -> Iterator[Array]:
    first: Any = tiff.pages.first
    for number in numbers:
        page: Any = tiff.pages.get(number).aspage()
        if page.shape != first.shape or not np.array_equal(page.colormap, first.colormap):
            raise ValueError("a page of another size or palette")
        yield _values(page)


def _values(page: Any) -> Array:
    """Read a page as (H, W, samples)."""
    values: Array = page.asarray(maxworkers=1).reshape(page.shaped)  # planes, depth, H, W, samples
    return np.moveaxis(values[:, 0], 0, 2).reshape(page.imagelength, page.imagewidth, -1)
