"""The parts of a JPEG's first picture, as its markers lay them out. Nothing is decoded here."""

import math
import os
import re
from typing import BinaryIO, NamedTuple

from mcdcli.errors import UnreadableError
from mcdcli.inputs.images.raster import Size

START, END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _EXTENDED, _PROGRESSIVE, _LOSSLESS = 0xC0, 0xC1, (0xC2, 0xCA), (0xC3, 0xC7, 0xCB, 0xCF)
_HUFFMAN_TABLES, _SCAN, _RESTART_INTERVAL = 0xC4, 0xDA, 0xDD
_FRAMES = {*range(0xC0, 0xD0)} - {_HUFFMAN_TABLES, 0xC8, 0xCC}
_METADATA = {*range(0xE0, 0xF0), 0xFE}
_SEGMENTS = {*range(0xC0, 0xD0), *range(0xDA, 0xDE), *_METADATA}  # the markers that a length follows
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_END_OF_CODES = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # restart markers stand among them
_CLOSINGS = (END, b"\xff\xdc", b"\xff\xfe")  # some writers put the height or a comment first
_ALL_COEFFICIENTS = b"\x00\x3f\x00"  # ends a sequential scan's header; some phones write zeros
_MOST_METADATA, _MOST_PER_PIXEL = 1 << 26, 16  # bytes


class Jpeg(NamedTuple):
    """A file, and what its header says."""

    data: bytes
    segments: list[bytes]  # up to the first scan's codes, each with its marker and length; no metadata
    frame: bytes  # the one of them that gives the coding, size and colours
    start: int  # of the first scan's codes

    @property
    def size(self) -> Size:
        return int.from_bytes(self.frame[7:9]), int.from_bytes(self.frame[5:7])

    @property
    def is_sequential(self) -> bool:
        """Tell whether it is one scan of Huffman codes, as nearly all photographs are."""
        return self.frame[1] in (_BASELINE, _EXTENDED) and self.segments[-1][4:5] == self.frame[9:10]

    @property
    def is_lossless(self) -> bool:
        return self.frame[1] in _LOSSLESS

    @property
    def has_plain_sampling(self) -> bool:
        """Tell whether it is grey, 4:4:4, 4:2:2 or 4:2:0."""
        return self.frame[11::3] in (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")

    @property
    def has_plain_codes(self) -> bool:
        """Tell whether it is baseline, in one scan, with Huffman tables of its own."""
        has_parts = {each[1] for each in self.segments} >= {_BASELINE, _HUFFMAN_TABLES}
        return self.is_sequential and has_parts and self.segments[-1].endswith(_ALL_COEFFICIENTS)


class Scan(NamedTuple):
    header: bytes
    codes: bytes
    restart_interval: int  # in groups of blocks; 0 if there are no restart markers


class Body(NamedTuple):
    bare: bytearray  # a file of its own, without metadata, stray bytes or anything after the codes
    scans: list[Scan]
    end: int  # of the last scan's codes in the file
    is_closed: bool  # by a marker that a writer puts there


def read_jpeg(file: BinaryIO, pixels: int = 0) -> Jpeg:
    length = min(file.seek(0, os.SEEK_END), _MOST_METADATA + _MOST_PER_PIXEL * pixels)  # a film may follow it
    file.seek(0)
    data = file.read(length)
    segments, start = _up_to_codes(data, len(START), is_header=True)
    frame = next((each for each in segments if each[1] in _FRAMES), b"")
    if len(frame) < 10:
        raise damaged("its header gives no size")
    return Jpeg(data, segments, frame, start)


def body_of(jpeg: Jpeg) -> Body:
    """Find the codes. Unless the picture is sequential, require every scan and the end marker."""
    data, segments, at = jpeg.data, jpeg.segments, jpeg.start
    parts, scans, interval = [START], [], 0
    while True:
        *tables, header = segments
        if jpeg.frame[1] in (_BASELINE, _EXTENDED):
            header = header[:-3] + _ALL_COEFFICIENTS
        for each in tables:
            interval = int.from_bytes(each[4:6]) if each[1] == _RESTART_INTERVAL else interval
        end = found.start() if (found := _END_OF_CODES.search(data, at)) else len(data)
        codes = data[at:end].rstrip(b"\xff")  # any marker may be padded so
        scans.append(Scan(header, codes, interval))
        parts += [*tables, header, codes]
        if jpeg.is_sequential:
            return Body(bytearray().join([*parts, END]), scans, end, data.startswith(_CLOSINGS, end))
        segments, at = _up_to_codes(data, end, is_header=False)
        if not segments:
            if _lacks_scans(jpeg.frame, scans):
                raise damaged("some of its scans are missing")
            return Body(bytearray().join([*parts, END]), scans, end, True)


def _up_to_codes(data: bytes, at: int, is_header: bool) -> tuple[list[bytes], int]:
    """Return the segments before the next scan's codes, and where those start. At the end marker there are none."""
    segments = []
    while found := _MARKER.search(data, at):
        here = found.start()
        marker = data[here + 1]
        # Decoders skip stray bytes, which are harmless only in the header.
        if not is_header:
            if data[at:here].strip(b"\x00\xff") or not (marker in _SEGMENTS or found[0] == END):
                raise damaged("its pixel data hold a stray marker")
            if found[0] == END:
                return [], here
        at = here + 2 + (int.from_bytes(data[here + 2 : here + 4]) if marker in _SEGMENTS else 0)
        if marker not in _METADATA:
            segments.append(data[here:at])
        if marker == _SCAN:
            return segments, at
    raise damaged("it has no end marker")


def _lacks_scans(frame: bytes, scans: list[Scan]) -> bool:
    """Tell whether a picture lacks a colour or, if it is progressive, some bit of a coefficient."""
    missing, bits_to_come = 64 * frame[9], 0
    for scan in (each.header for each in scans if len(each.header) > 7):
        first, last, bits = scan[-3:] if frame[1] in _PROGRESSIVE else _ALL_COEFFICIENTS
        coefficients, (refines, bits_left_out) = scan[4] * (last - first + 1), divmod(bits, 16)
        if refines:
            bits_to_come -= coefficients
        else:
            missing -= coefficients
            bits_to_come += coefficients * bits_left_out
    return missing > 0 or bits_to_come > 0


def has_every_restart(jpeg: Jpeg, scan: Scan) -> bool:
    """Tell whether a scan's restart markers come in turn, and are enough for its blocks."""
    markers = _MARKER.findall(scan.codes)
    if any(marker[1] % 8 != count % 8 for count, marker in enumerate(markers)):
        return False
    return (
        not scan.restart_interval
        or _groups_of_blocks(jpeg, scan) <= (len(markers) + 1) * scan.restart_interval
    )


def _groups_of_blocks(jpeg: Jpeg, scan: Scan) -> int:
    """Count a scan's MCUs. Where it holds one colour, each is a single block of that."""
    sampling = {
        name: divmod(both, 16) for name, both in zip(jpeg.frame[10::3], jpeg.frame[11::3], strict=False)
    }
    own = sampling.get(scan.header[5], (1, 1)) if scan.header[4:5] == b"\1" else (1, 1)
    block = 1 if jpeg.is_lossless else 8
    finest = [max([1, *(each[axis] for each in sampling.values())]) for axis in (0, 1)]
    return math.prod(-(-jpeg.size[axis] * own[axis] // (block * finest[axis])) for axis in (0, 1))


def damaged(cause: str) -> UnreadableError:
    return UnreadableError(f"truncated or damaged: {cause}; copy it again, or save it anew if it looks whole")
