"""A JPEG's pixels, unless it is damaged. libjpeg fills what is missing with grey, and Pillow drops its warnings.

Nearly any bytes that are lost or overwritten make a scan's codes come to too few blocks, or to too many. simplejpeg
is the same libjpeg, and raises its first warning. Whole files can draw one too, so that is then looked into.
"""

import re
from contextlib import suppress
from typing import Any

import pyarrow as pa
import simplejpeg
from PIL import Image

from mcdcli.inputs.images.jpeg_parts import END, Body, Jpeg, body_of, damaged, has_every_restart
from mcdcli.inputs.images.raster import Size

_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_NO_SAMPLING = "Could not determine subsampling"  # of a rare kind, and also for any error in the header
# Bytes that some cameras leave after the last block, and after that of a scan or restart interval.
_SPARE_AT_END, _SPARE_WITHIN = 128, 8
_READ_AHEAD = 12  # bytes that libjpeg leaves out of that count, and a last code or two of zeros
_LAYOUTS = {"L": ("GRAY", pa.uint8()), "RGB": ("RGBX", pa.uint32())}  # as Pillow holds a pixel


def load_jpeg(stored: Any, jpeg: Jpeg, at_least: Size | None) -> Image.Image:
    """Decode a JPEG that Pillow has opened, to the pixels that Pillow would give. It may come reduced."""
    if at_least and not jpeg.is_lossless:  # libjpeg cannot reduce it, and would overrun the buffer
        stored.draft(None, at_least)
    if not jpeg.is_sequential:
        body_of(jpeg)  # libjpeg does not warn of a scan that is missing whole
    if stored.mode in _LAYOUTS:
        (width, height), (layout, pixel) = stored.size, _LAYOUTS[stored.mode]
        with suppress(ValueError):
            levels = simplejpeg.decode_jpeg(jpeg.data, layout, min_height=height, min_width=width)
            # Pillow's other ways to take an RGB picture copy it, which costs a third as much again.
            shared = pa.Array.from_buffers(pixel, width * height, [None, pa.py_buffer(levels)])
            return Image.fromarrow(shared, stored.mode, stored.size)
    # Unlike `stored.load`, this heeds no LOAD_TRUNCATED_IMAGES, and needs no end marker in the file.
    data, options = jpeg.data[: checked(jpeg).end] + END, stored.tile[0].args + stored.decoderconfig
    return Image.frombytes(stored.mode, stored.size, data, "jpeg", options)


def checked(jpeg: Jpeg) -> Body:
    """Refuse a damaged JPEG. Its bare form is tried, so that no warning about its header can hide another."""
    body = body_of(jpeg)
    words = _warning(body.bare, jpeg)
    if not body.is_closed and (words or body.scans[-1].codes.endswith(bytes(8))):  # zeros too pass for codes
        raise damaged("it has no end marker")
    if words and not _is_harmless(words, jpeg, body):
        raise damaged("its header is not valid" if _NO_SAMPLING in words else words.rpartition(": ")[2])
    if words and not all(has_every_restart(jpeg, scan) for scan in body.scans):  # it hid any later warning
        raise damaged("some of its restart markers are missing")
    return body


def _warning(data: bytearray, jpeg: Jpeg) -> str:
    """Return libjpeg's error or first warning. In grey and at an eighth, little but the codes is read."""
    try:
        if jpeg.is_lossless:  # which it can neither reduce nor make grey
            simplejpeg.decode_jpeg(data, "GRAY" if jpeg.frame[9] == 1 else "RGB")
        else:
            simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return ""


def _is_harmless(words: str, jpeg: Jpeg, body: Body) -> bool:
    if not (found := _LEFT_OVER.search(words)):
        return _NO_SAMPLING in words and not jpeg.has_plain_sampling  # then only its markers are checked
    count, codes = int(found[1]), body.scans[-1].codes
    if found[2] == "d9":
        # Zeros that are left over are padding. Any others were made into blocks, in place of codes that are lost.
        if -_READ_AHEAD <= count - (len(codes) - len(codes.rstrip(b"\0"))) <= _SPARE_AT_END:
            return True
    elif count <= _SPARE_WITHIN:
        return True
    # Some cameras code a further row of blocks, such as 1,088 rows for 1,080.
    frame, height = jpeg.frame, jpeg.size[1]
    taller = frame[:5] + (height + -height % 16).to_bytes(2) + frame[7:]
    return not _warning(body.bare.replace(frame, taller, 1), jpeg)


def has_plain_colours(stored: Any) -> bool:
    """Tell whether a JPEG that Pillow has opened is grey or YCbCr."""
    names = [each[0] for each in stored.layer]
    return len(names) == 1 or (names == [1, 2, 3] and stored.info.get("adobe_transform", 1) == 1)
