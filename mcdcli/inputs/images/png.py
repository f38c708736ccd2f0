"""A PNG file without its colour profile, which is never applied."""

import io
import os
from typing import BinaryIO


def without_profile(file: BinaryIO) -> BinaryIO:
    """Cut out the profile, if there is one. Pillow refuses the whole picture for one that is large or damaged."""
    start = file.seek(8)
    while len(header := file.read(8)) == 8 and header[4:].isalpha() and header[4:] != b"IDAT":
        end = file.seek(int.from_bytes(header[:4]) + 4, os.SEEK_CUR)
        if header[4:] == b"iCCP":
            rest = file.read()
            file.seek(0)
            return io.BytesIO(file.read(start) + rest)
        start = end
    file.seek(0)
    return file
