"""Damage to a JPEG, which libjpeg passes over: it fills what is missing with grey, and Pillow drops its warnings.

Nearly any bytes that are lost or overwritten make a scan's codes come to too few blocks, or to too many. So libjpeg
gets a scan in two pieces, without its end marker. It must need the second piece, and must not ask for a third.
"""

import os
import re
from dataclasses import dataclass
from typing import Any, BinaryIO

from PIL import Image

from mcdcli.errors import UnreadableError

_BASELINE, _EXTENDED, _PROGRESSIVE, _HUFFMAN_TABLES = 0xC0, 0xC1, (0xC2, 0xCA), 0xC4
_END, _SCAN, _RESTART_INTERVAL = 0xD9, 0xDA, 0xDD
_FRAMES = {*range(0xC0, 0xD0)} - {_HUFFMAN_TABLES, 0xC8, 0xCC}
_METADATA = {*range(0xE0, 0xF0), 0xFE}
_SEGMENTS = {*range(0xC0, 0xD0), *range(0xDA, 0xDE), *_METADATA}  # the markers that a length follows
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_MARKER_BUT_RESTART = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_RESTARTS_IN_TURN = bytes(range(0xD0, 0xD8))
_PADDING = b"\x00\xff"
_READ_AHEAD = b"\xff\x00" * 9  # libjpeg looks up to eight bytes beyond its last block
_SPARE_BYTES, _SPARE_ROWS = (
    256,
    16,
)  # some cameras leave a few bytes after the last block, or code a further row
_MOST_METADATA, _MOST_PER_PIXEL = 1 << 26, 16  # bytes
_PLAIN_SAMPLING = ([(1, 1)], *([luma, (1, 1), (1, 1)] for luma in [(1, 1), (2, 1), (2, 2)]))


@dataclass(frozen=True)
class Jpeg:
    """The parts of a file's first picture."""

    data: bytes
    segments: list[bytes]  # each with its marker and length; no metadata
    size: tuple[int, int]
    start: int  # of the last scan's codes
    end: int
    is_sequential: bool  # one scan of Huffman codes, as nearly all photographs are

    def split(self) -> int:
        """Return where the second piece of the scan starts. Padding is not counted as left over."""
        end = self.end
        if self.data[end - 1] in _PADDING:
            end = len(self.data[:end].rstrip(_PADDING))
        spare = max(_SPARE_BYTES, (end - self.start) * _SPARE_ROWS // self.size[1])
        return max(self.start, end - spare)

    def bare(self) -> bytearray:
        """Return a sequential file without metadata, thumbnails or anything after its end."""
        codes = memoryview(self.data)[self.start : self.end]
        return bytearray().join([b"\xff\xd8", *self.segments, codes, b"\xff\xd9"])


def read_jpeg(file: BinaryIO, pixels: int = 0) -> Jpeg:
    """Find a JPEG's parts without decoding it. Refuse it if a marker or a scan is out of place."""
    length = min(file.seek(0, os.SEEK_END), _MOST_METADATA + _MOST_PER_PIXEL * pixels)  # a film may follow it
    file.seek(0)
    data = file.read(length)
    segments: list[bytes] = []
    at, start, end, restarts = 2, 0, 0, False
    while found := _MARKER.search(data, at):
        here = found.start()
        marker = data[here + 1]
        # Decoders skip stray bytes, which are harmless only in the header.
        if start and (data[at:here].strip(b"\xff") or not (marker in _SEGMENTS or marker == _END)):
            raise _damaged("its pixel data hold a stray marker")
        if start and marker == _END:
            return _with_every_scan(data, segments, start, end)
        at = here + 2
        if marker in _SEGMENTS:
            at += int.from_bytes(data[at : at + 2])
            if marker not in _METADATA:
                segments.append(data[here:at])
        if marker == _RESTART_INTERVAL:
            restarts = any(segments[-1][4:])
        elif marker == _SCAN:
            start, end = at, (at := _end_of_scan(data, at, restarts))
    raise _damaged("it has no end marker")


def _end_of_scan(data: bytes, start: int, restarts: bool) -> int:
    if not (found := (_MARKER_BUT_RESTART if restarts else _MARKER).search(data, start)):
        return len(data)
    if restarts:
        numbers = b"".join(_RESTART.findall(data, start, found.start()))
        if not (_RESTARTS_IN_TURN * len(numbers)).startswith(numbers):
            raise _damaged("its restart markers are out of turn")
    return found.start()


def _with_every_scan(data: bytes, segments: list[bytes], start: int, end: int) -> Jpeg:
    """Refuse a picture that lacks a colour or, if it is progressive, some bit of a coefficient."""
    frame = next((each for each in segments if each[1] in _FRAMES), b"")
    if len(frame) < 10 or not all(size := (int.from_bytes(frame[7:9]), int.from_bytes(frame[5:7]))):
        raise _damaged("its header gives no size")
    scans = [each for each in segments if each[1] == _SCAN and len(each) > 7]
    missing, coarse = 64 * frame[9], 0  # coefficients; and bits of them that are yet to come
    for scan in scans:
        first, last, bits = scan[-3:] if frame[1] in _PROGRESSIVE else (0, 63, 0)
        count = scan[4] * (last - first + 1)
        if bits >> 4:
            coarse -= count
        else:
            missing, coarse = missing - count, coarse + count * bits
    if missing > 0 or coarse > 0:
        raise _damaged("some of its scans are missing")
    return Jpeg(data, segments, size, start, end, len(scans) == 1 and frame[1] in (_BASELINE, _EXTENDED))


def load_jpeg(stored: Any, jpeg: Jpeg) -> None:
    """Decode a JPEG that Pillow has opened. Refuse a sequential one that has too few blocks, or too many."""
    if not jpeg.is_sequential:
        stored.load()
        return
    split = jpeg.split()
    pieces = [jpeg.data[split : jpeg.end] + _READ_AHEAD, jpeg.data[:split]]

    def read(_: int) -> bytes:
        if not pieces:
            raise _damaged("its pixel data end before the picture does")
        return pieces.pop()

    stored.load_read = read
    stored.load()
    if pieces:
        raise _damaged("its pixel data go on after the picture's end")


def would_load(jpeg: Jpeg) -> bool:
    """Tell whether `load_jpeg` takes a sequential JPEG. In grey and at an eighth, little but its codes is read.

    Pillow's decoder is called directly, since all that Pillow does around it holds Python's lock.
    """
    size = -(-jpeg.size[0] // 8), -(-jpeg.size[1] // 8)
    decoder = Image._getdecoder("L", "jpeg", ("L", "", 8, 0))
    decoder.setimage(Image.new("L", size, None).im, (0, 0, *size))
    used, _ = decoder.decode(memoryview(jpeg.data)[: jpeg.split()])
    return bool(used >= 0 and decoder.decode(jpeg.data[used : jpeg.end] + _READ_AHEAD) == (-1, 0))


def has_plain_codes(jpeg: Jpeg) -> bool:
    """Tell whether it is baseline, in one scan, with Huffman tables of its own."""
    markers = [each[1] for each in jpeg.segments]
    return jpeg.is_sequential and markers[-1] == _SCAN and _BASELINE in markers and _HUFFMAN_TABLES in markers


def has_plain_colours(stored: Any) -> bool:
    """Tell whether a JPEG that Pillow has opened is grey, or YCbCr in 4:4:4, 4:2:2 or 4:2:0."""
    names = [each[0] for each in stored.layer]
    is_ycbcr = names == [1, 2, 3] and stored.info.get("adobe_transform", 1) == 1
    return (len(names) == 1 or is_ycbcr) and [each[1:3] for each in stored.layer] in _PLAIN_SAMPLING


def _damaged(cause: str) -> UnreadableError:
    return UnreadableError(f"truncated or damaged: {cause}; copy it again, or save it anew if it looks whole")
