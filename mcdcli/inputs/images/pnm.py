"""PGM and PPM headers: those that Pillow refuses or reads a byte early, and further ones that it overlooks."""

import io
import os
import re
from typing import BinaryIO

import numpy as np

from mcdcli.inputs.images.frames import all_alike
from mcdcli.types import Array

_GAP = rb"(?:\s|#[^\n\r]*+)++"
_HEADER = re.compile(rb"(P[56])%b(\d++)%b(\d++)%b(\d++)(\s++)" % (_GAP, _GAP, _GAP))
_LONGEST_HEADER = 1 << 16


def with_plain_header(file: BinaryIO) -> BinaryIO:
    """Return the file, or a copy with one byte of white space before the pixels, as the format demands."""
    head = file.read(_LONGEST_HEADER)
    file.seek(0)
    if head[2:3] == b"#":
        return with_plain_header(io.BytesIO(file.read().replace(b"#", b"\n#", 1)))
    if (found := _HEADER.match(head)) is None or len(space := found[5]) == 1:
        return file
    # Dark pixels look like white space too, so the file's length decides.
    room = file.seek(0, os.SEEK_END) - found.start(5) - _pixel_bytes(found)
    file.seek(-1, os.SEEK_END)
    line = space.find(b"\n") + 1
    length = room if room <= len(space) and not file.read().isspace() else line if line <= room else 1
    file.seek(found.start(5) + max(length, 1))
    return io.BytesIO(head[: found.start(5)] + b"\n" + file.read())


def frames_in_pnm(file: BinaryIO) -> int:
    """Count the pictures that follow one another, as a camera's stream leaves them; 1 if all are alike."""
    frames = []
    while found := _HEADER.match(head := file.read(_LONGEST_HEADER)):
        file.seek(found.start(5) + 1 - len(head), os.SEEK_CUR)
        frames.append((file.tell(), _pixel_bytes(found)))
        if sum(frames[-1]) >= file.seek(0, os.SEEK_END):
            break
        file.seek(sum(frames[-1]))
    is_still = len(frames) <= 1 or all_alike(_bytes_at(file, *each) for each in frames)
    file.seek(0)
    return 1 if is_still else len(frames)


def _bytes_at(file: BinaryIO, start: int, count: int) -> Array:
    file.seek(start)
    return np.frombuffer(file.read(count), np.uint8)


def _pixel_bytes(header: re.Match[bytes]) -> int:
    width, height, white = map(int, header.group(2, 3, 4))
    return width * height * (3 if header[1] == b"P6" else 1) * (2 if white > 255 else 1)
