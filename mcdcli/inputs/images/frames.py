"""Whether a file holds further pictures, beside the one that the model is given.

Thumbnails, overviews, depth maps and gain maps are no further pictures, and nor are exact copies of the first.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from mcdcli.types import Array

_MOST_COMPARED = 1 << 28  # values; a longer film is not searched for a change
_COMPARED_SIDE, _LIKE = 16, 0.95  # a thumbnail's correlation with its picture, both at this size
_MP_ENTRIES, _MP_FRAMES = 0xB002, "Multi-Frame"
_MP_MAPS = (b"hdrgm:", b"HDRGainMap", b"AuxiliaryImageType", b"urn:iso:std:iso:ts:21496", b"depthData")


def all_alike(frames: Iterable[Array]) -> bool:
    """Tell whether all frames equal the first. One that cannot be decoded does not."""
    with suppress(Exception):  # decoders raise many kinds, and the first frame is still worth its figures
        rest = iter(frames)
        first = next(rest)
        some = islice(rest, _MOST_COMPARED // first.size)
        return all(np.array_equal(each, first) for each in some) and next(rest, None) is None
    return False


def is_reduced_copy(small: Array, whole: Array) -> bool:
    """Tell whether (h, w, bands) shows what (H, W, bands) does, as a thumbnail with no mark of one would."""
    (height, width), (full_height, full_width) = small.shape[:2], whole.shape[:2]
    has_its_shape = abs(height * full_width - width * full_height) <= max(full_height, full_width)
    if not has_its_shape or height * width >= full_height * full_width:
        return False
    one, other = _coarse(small), _coarse(whole)
    if not (np.ptp(one) and np.ptp(other)):
        return bool(np.array_equal(one, other))
    return bool(np.corrcoef(one, other)[0, 1] >= _LIKE)


def _coarse(values: Array) -> Array:
    grey = Image.fromarray(values.mean(axis=2, dtype=np.float32))
    return np.asarray(grey.resize((_COMPARED_SIDE, _COMPARED_SIDE), Image.Resampling.BOX)).ravel()


def frames_in(opened: Any) -> int:
    """Count the frames of a file that Pillow has just opened; 1 if they add nothing. It is left at any frame."""
    numbers = list(range(opened.n_frames))
    if opened.format == "MPO":
        with suppress(Exception):
            numbers = [0, *(at for at in numbers[1:] if not _is_companion(opened, at))]
    return 1 if len(numbers) == 1 or all_alike(_frames(opened, numbers)) else len(numbers)


def _frames(opened: Any, numbers: Iterable[int]) -> Iterator[Array]:
    size = opened.size
    for number in numbers:
        opened.seek(number)
        if opened.size != size:  # and so it was never held against the limit
            raise ValueError("a frame of another size")
        is_deep = opened.mode[0] in "IF"
        yield np.asarray(opened if is_deep else opened.convert("RGBA"))


def _is_companion(opened: Any, number: int) -> bool:
    """Tell whether a further picture of a JPEG is a preview or a map. Maps have no type of their own."""
    kind = opened.mpinfo[_MP_ENTRIES][number]["Attribute"]["MPType"]
    if kind.startswith(_MP_FRAMES):
        return False
    opened.seek(0)
    size, mode = opened.size, opened.mode
    opened.seek(number)
    is_smaller = opened.width < size[0] and opened.height < size[1]
    is_map = any(mark in content for _, content in opened.applist for mark in _MP_MAPS)
    return "Thumbnail" in kind or is_smaller or is_map or (opened.mode == "L" and mode != "L")
