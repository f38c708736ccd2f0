"""Damage to a JPEG, which libjpeg passes over: it fills what is missing with grey, and Pillow drops its warnings."""

import os
import re
from dataclasses import dataclass
from typing import Any, BinaryIO

from PIL import Image

from mcdcli.errors import UnreadableError

_BASELINE, _EXTENDED, _HUFFMAN_TABLES = 0xC0, 0xC1, 0xC4
_END, _SCAN, _RESTART_INTERVAL = 0xD9, 0xDA, 0xDD
_METADATA = frozenset([*range(0xE0, 0xF0), 0xFE])
_SEGMENTS = _METADATA | {*range(0xC0, 0xD0), *range(0xDA, 0xDE)}  # markers that a length follows
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_MARKER_BUT_RESTART = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_RESTARTS_IN_TURN = bytes(range(0xD0, 0xD8))
_READ_AHEAD = b"\xff\x00" * 16  # libjpeg looks some bytes beyond its last block
_SPARE_BYTES, _SPARE_ROWS = (
    256,
    16,
)  # some cameras leave a few bytes after the last block, or code a further row
_PLAIN_SAMPLING = ([(1, 1)], *([luma, (1, 1), (1, 1)] for luma in [(1, 1), (2, 1), (2, 2)]))
_MOST_METADATA, _MOST_PER_PIXEL = 1 << 26, 16  # bytes; a film may follow the picture


@dataclass(frozen=True)
class Jpeg:
    """The parts of a file's first picture."""

    data: bytes
    segments: list[tuple[int, bytes]]  # markers and contents, without metadata
    coded: slice  # of the last scan
    spare: int  # how many of those bytes may be left over

    @property
    def is_sequential(self) -> bool:
        """Tell whether it is one scan of Huffman codes, as nearly all photographs are."""
        markers = [marker for marker, _ in self.segments]
        return markers.count(_SCAN) == 1 and (_BASELINE in markers or _EXTENDED in markers)

    def bare(self) -> bytearray:
        """Return a sequential file without metadata, thumbnails or anything after its end."""
        parts = [b"\xff\xd8"]
        for marker, content in self.segments:
            parts += bytes([0xFF, marker]), (len(content) + 2).to_bytes(2), content
            if marker == _SCAN:
                break
        return bytearray().join([*parts, memoryview(self.data)[self.coded], b"\xff\xd9"])


def read_jpeg(file: BinaryIO, stored: Image.Image) -> Jpeg:
    """Find the parts of a JPEG that Pillow has just opened. Refuse it if a marker or a scan is out of place."""
    length = min(file.seek(0, os.SEEK_END), _MOST_METADATA + _MOST_PER_PIXEL * stored.width * stored.height)
    file.seek(0)
    data = file.read(length)
    segments, at, coded, restarts = [], 2, None, False
    while found := _MARKER.search(data, at):
        marker, start = data[found.start() + 1], found.end()
        # Decoders skip stray bytes, which are harmless only in the header.
        if coded and (data[at : found.start()].strip(b"\xff") or not (marker in _SEGMENTS or marker == _END)):
            raise _damaged("its pixel data hold a stray marker")
        if coded and marker == _END:
            _check_scans([content for marker, content in segments if marker == _SCAN], stored)
            spare = max(_SPARE_BYTES, (coded.stop - coded.start) * _SPARE_ROWS // stored.height)
            return Jpeg(data, segments, coded, spare)
        at = start + int.from_bytes(data[start : start + 2]) if marker in _SEGMENTS else start
        if marker in _SEGMENTS and marker not in _METADATA:
            segments.append((marker, data[start + 2 : at]))
        if marker == _RESTART_INTERVAL:
            restarts = any(data[start + 2 : at])
        elif marker == _SCAN:
            coded = slice(at, at := _end_of_scan(data, at, restarts))
    raise _damaged("it has no end marker")


def _end_of_scan(data: bytes, start: int, restarts: bool) -> int:
    found = (_MARKER_BUT_RESTART if restarts else _MARKER).search(data, start)
    end = found.start() if found else len(data)
    if restarts and found:
        numbers = b"".join(_RESTART.findall(data, start, end))
        if not (_RESTARTS_IN_TURN * len(numbers)).startswith(numbers):
            raise _damaged("its restart markers are out of turn")
    return end


def _check_scans(scans: list[bytes], stored: Image.Image) -> None:
    """Refuse a picture that lacks a colour or, if it is progressive, some bit of a coefficient."""
    missing, coarse = 64 * len(stored.getbands()), 0  # coefficients; and bits of them that are yet to come
    for scan in (each for each in scans if len(each) > 3):
        first, last, bits = scan[-3:] if "progressive" in stored.info else (0, 63, 0)
        count = scan[0] * (last - first + 1)
        if bits >> 4:
            coarse -= count
        else:
            missing, coarse = missing - count, coarse + count * bits
    if missing > 0 or coarse > 0:
        raise _damaged("some of its scans are missing")


def load_jpeg(stored: Image.Image, jpeg: Jpeg) -> None:
    """Decode an opened JPEG. Refuse a sequential one whose codes come to too few blocks, or to too many.

    That is what nearly any lost or overwritten bytes lead to. libjpeg is not shown the end marker, so that it must
    ask for more in the first case; and in the second it never asks for the last piece.
    """
    if not jpeg.is_sequential:
        stored.load()
        return
    data, start, end = jpeg.data, jpeg.coded.start, jpeg.coded.stop
    unpadded = len(data[:end].rstrip(b"\0\xff"))
    last = max(start, unpadded - jpeg.spare)
    pieces = [data[last:end] + _READ_AHEAD, data[:last]]

    def read(_: int) -> bytes:
        if not pieces:
            raise _damaged("its pixel data end before the picture does")
        return pieces.pop()

    stored.load_read = read  # type: ignore[attr-defined]
    stored.load()
    if pieces:
        raise _damaged("its pixel data go on after the picture's end")


def _damaged(cause: str) -> UnreadableError:
    return UnreadableError(f"truncated or damaged: {cause}; copy it again, or save it anew if it looks whole")


def is_plain(stored: Any, jpeg: Jpeg) -> bool:
    """Tell whether every decoder reads it alike: baseline, with its own tables, in grey or the usual YCbCr."""
    markers, names = {marker for marker, _ in jpeg.segments}, [each[0] for each in stored.layer]
    return (
        jpeg.is_sequential
        and markers >= {_BASELINE, _HUFFMAN_TABLES}
        and [each[1:3] for each in stored.layer] in _PLAIN_SAMPLING
        # Other colours are marked in one of these two ways.
        and (len(names) == 1 or (names == [1, 2, 3] and stored.info.get("adobe_transform", 1) == 1))
    )
