"""PGM and PPM headers as people write them, which Pillow refuses or reads a byte early."""

import io
import os
import re
from typing import BinaryIO

_GAP = rb"(?:\s|#[^\n\r]*+)++"
_HEADER = re.compile(rb"(P[56])%b(\d++)%b(\d++)%b(\d++)(\s++)" % (_GAP, _GAP, _GAP))
_LONGEST_HEADER = 1 << 16


def with_plain_header(file: BinaryIO) -> BinaryIO:
    """The file itself, or a copy with one byte of white space before the pixels, as the format demands."""
    head = file.read(_LONGEST_HEADER)
    file.seek(0)
    if head[2:3] == b"#":
        return with_plain_header(io.BytesIO(file.read().replace(b"#", b"\n#", 1)))
    if (found := _HEADER.match(head)) is None or len(space := found[5]) == 1:
        return file
    width, height, white = map(int, found.group(2, 3, 4))
    pixels = width * height * (3 if found[1] == b"P6" else 1) * (2 if white > 255 else 1)
    # Dark pixels look like white space too, so the file's length decides.
    room = file.seek(0, os.SEEK_END) - found.start(5) - pixels
    file.seek(-1, os.SEEK_END)
    line = space.find(b"\n") + 1
    length = room if room <= len(space) and not file.read().isspace() else line if line <= room else 1
    file.seek(found.start(5) + max(length, 1))
    return io.BytesIO(head[: found.start(5)] + b"\n" + file.read())
