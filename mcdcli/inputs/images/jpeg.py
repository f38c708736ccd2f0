"""Damage to a JPEG, which libjpeg passes over: it fills what is missing with grey, and Pillow drops its warnings.

Nearly any bytes that are lost or overwritten make a scan's codes come to too few blocks, or to too many. So libjpeg
gets a sequential file's codes in two pieces, and no marker after them. It must need the second piece, and must not
ask for a third. Where they come out right, the picture is whole, even without its end marker. Of other files,
such as progressive ones, only the markers can be checked.
"""

import io
import os
import re
from functools import cache
from typing import Any, BinaryIO, NamedTuple

from PIL import Image

from mcdcli.errors import UnreadableError
from mcdcli.inputs.images.raster import Size

_BASELINE, _EXTENDED, _PROGRESSIVE, _HUFFMAN_TABLES = 0xC0, 0xC1, (0xC2, 0xCA), 0xC4
_FIRST_RESTART, _END, _SCAN, _RESTART_INTERVAL = 0xD0, 0xD9, 0xDA, 0xDD
_FRAMES = {*range(0xC0, 0xD0)} - {_HUFFMAN_TABLES, 0xC8, 0xCC}
_METADATA = {*range(0xE0, 0xF0), 0xFE}
_SEGMENTS = {*range(0xC0, 0xD0), *range(0xDA, 0xDE), *_METADATA}  # the markers that a length follows
_MARKER = re.compile(rb"\xff[^\x00\xff]")
# What writers put after the codes: perhaps a needless restart, and then the end, the height or a comment.
_CLOSING = re.compile(rb"(\xff[\xd0-\xd7])?\xff+[\xd9\xdc\xfe]")
_PADDING = b"\x00\xff"
_READ_AHEAD = b"\xff\x00" * 9  # libjpeg looks up to eight bytes beyond its last block
# Some cameras leave a few bytes after the last block, or code a further row of blocks.
_SPARE_BYTES, _SPARE_ROWS = 256, 16
_SPARE_IF_UNCLOSED = 8  # bytes; any more may be another file's, which a cut one has run into
_MOST_METADATA, _MOST_PER_PIXEL = 1 << 26, 16  # bytes
_PLAIN_SAMPLING = ([(1, 1)], *([luma, (1, 1), (1, 1)] for luma in [(1, 1), (2, 1), (2, 2)]))


class Jpeg(NamedTuple):
    """The parts of a file's first picture."""

    data: bytes
    segments: list[bytes]  # each with its marker and length; no metadata
    size: Size
    start: int  # of the last scan's codes
    end: int
    is_sequential: bool  # one scan of Huffman codes, as nearly all photographs are

    def bare(self) -> bytearray:
        """Return a sequential file without metadata, thumbnails or anything after its codes."""
        codes = memoryview(self.data)[self.start : self.end]
        return bytearray().join([b"\xff\xd8", *self.segments, codes, b"\xff\xd9"])


def read_jpeg(file: BinaryIO, pixels: int = 0) -> Jpeg:
    """Find a JPEG's parts without decoding it. Unless it is sequential, require every scan and the end marker."""
    length = min(file.seek(0, os.SEEK_END), _MOST_METADATA + _MOST_PER_PIXEL * pixels)  # a film may follow it
    file.seek(0)
    data = file.read(length)
    segments: list[bytes] = []
    at, start, end, restarts, frame = 2, 0, 0, False, b""
    while found := _MARKER.search(data, at):
        here = found.start()
        marker = data[here + 1]
        # Decoders skip stray bytes, which are harmless only in the header.
        if start and (data[at:here].strip(_PADDING) or not (marker in _SEGMENTS or marker == _END)):
            raise _damaged("its pixel data hold a stray marker")
        if start and marker == _END:
            if _lacks_scans(frame, segments):
                raise _damaged("some of its scans are missing")
            return Jpeg(data, segments, _size(frame), start, end, False)
        at = here + 2
        if marker not in _SEGMENTS:
            continue
        at += int.from_bytes(data[at : at + 2])
        if marker in _METADATA:
            continue
        segments.append(segment := data[here:at])
        if marker in _FRAMES:
            frame = segment
        elif marker == _RESTART_INTERVAL:
            restarts = any(segment[4:])
        elif marker == _SCAN:
            size, end = _size(frame), _end_of_scan(data, at, restarts)
            has_every_colour = segment[4:5] == frame[9:10]
            if not start and has_every_colour and frame[1] in (_BASELINE, _EXTENDED):
                return Jpeg(data, segments, size, at, end, True)
            start, at = at, end
    raise _damaged("it has no end marker")


def _size(frame: bytes) -> Size:
    size = int.from_bytes(frame[7:9]), int.from_bytes(frame[5:7])
    if len(frame) < 10 or 0 in size:
        raise _damaged("its header gives no size")
    return size


def _end_of_scan(data: bytes, start: int, restarts: bool) -> int:
    """Find the first marker that is not a restart in its turn."""
    for count, found in enumerate(_MARKER.finditer(data, start)):
        if not restarts or found[0][1] != _FIRST_RESTART + count % 8:
            return found.start()
    return len(data)


def _lacks_scans(frame: bytes, segments: list[bytes]) -> bool:
    """Tell whether a picture lacks a colour or, if it is progressive, some bit of a coefficient."""
    missing, bits_to_come = 64 * frame[9], 0
    for scan in (each for each in segments if each[1] == _SCAN and len(each) > 7):
        first, last, bits = scan[-3:] if frame[1] in _PROGRESSIVE else (0, 63, 0)
        coefficients, (refines, bits_left_out) = scan[4] * (last - first + 1), divmod(bits, 16)
        if refines:
            bits_to_come -= coefficients
        else:
            missing -= coefficients
            bits_to_come += coefficients * bits_left_out
    return missing > 0 or bits_to_come > 0


def _split(jpeg: Jpeg) -> int:
    """Return where the second piece of the codes starts. It holds all that may be left over, and any padding."""
    data, start, end = jpeg.data, jpeg.start, jpeg.end
    is_closed = _CLOSING.match(data, end)
    if not is_closed and data.endswith(bytes(8), 0, end):  # libjpeg would make blocks of them
        raise _damaged("it ends in zeros, as an unfinished copy does")
    if data[end - 1] in _PADDING:
        end = len(data[:end].rstrip(_PADDING))
    spare = max(_SPARE_BYTES, (end - start) * _SPARE_ROWS // jpeg.size[1])
    return max(start, end - (spare if is_closed else _SPARE_IF_UNCLOSED))


def load_jpeg(stored: Any, jpeg: Jpeg) -> None:
    """Decode a JPEG that Pillow has opened. Refuse a sequential one that has too few blocks, or too many."""
    if not (cause := _load(stored, jpeg)):
        return
    if not _pillow_takes_pieces():
        words = f"Pillow {Image.__version__} cannot check a JPEG for damage; install an earlier version"
        raise UnreadableError(words, transient=True)
    raise _damaged(cause)


def _load(stored: Any, jpeg: Jpeg) -> str | None:
    """Decode the very bytes that were checked, and say what is wrong with them, if anything."""
    pieces = [jpeg.data]  # arithmetic codes cannot be read in parts
    if jpeg.is_sequential:
        split = _split(jpeg)
        pieces = [jpeg.data[:split], jpeg.data[split : jpeg.end] + _READ_AHEAD]

    def read(_: int) -> bytes:
        if not pieces:
            raise EOFError  # given no bytes, Pillow would go on under LOAD_TRUNCATED_IMAGES
        return pieces.pop(0)

    stored.load_read = read
    try:
        stored.load()
    except EOFError:
        return "its pixel data end before the picture does"
    return "its pixel data go on after the picture's end" if pieces else None


@cache
def _pillow_takes_pieces() -> bool:
    """Tell whether a whole file loads. Pillow makes no promise about `load_read`, and the files are not to blame."""
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG")
    return not _load(Image.open(file), read_jpeg(file))


def would_load(jpeg: Jpeg) -> bool:
    """Tell whether `load_jpeg` takes a sequential JPEG. In grey and at an eighth, little but its codes is read.

    Pillow's decoder is called directly, since all that Pillow does around it holds Python's lock.
    """
    size = -(-jpeg.size[0] // 8), -(-jpeg.size[1] // 8)
    decoder = Image._getdecoder("L", "jpeg", ("L", "", 8, 0))
    decoder.setimage(Image.new("L", size, None).im, (0, 0, *size))
    used, _ = decoder.decode(memoryview(jpeg.data)[: _split(jpeg)])
    return bool(used >= 0 and decoder.decode(jpeg.data[used : jpeg.end] + _READ_AHEAD) == (-1, 0))


def has_plain_codes(jpeg: Jpeg) -> bool:
    """Tell whether it is baseline, in one scan, with Huffman tables of its own."""
    markers = {each[1] for each in jpeg.segments}
    names_all_coefficients = jpeg.segments[-1].endswith(b"\x00\x3f\x00")  # some phones write zeros
    return jpeg.is_sequential and names_all_coefficients and markers >= {_BASELINE, _HUFFMAN_TABLES}


def has_plain_colours(stored: Any) -> bool:
    """Tell whether a JPEG that Pillow has opened is grey, or YCbCr in 4:4:4, 4:2:2 or 4:2:0."""
    names = [each[0] for each in stored.layer]
    is_ycbcr = names == [1, 2, 3] and stored.info.get("adobe_transform", 1) == 1
    return (len(names) == 1 or is_ycbcr) and [each[1:3] for each in stored.layer] in _PLAIN_SAMPLING


def _damaged(cause: str) -> UnreadableError:
    return UnreadableError(f"truncated or damaged: {cause}; copy it again, or save it anew if it looks whole")
