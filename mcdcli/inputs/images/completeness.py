"""Damage that the decoders pass over, returning a picture with a blank or garbled part."""

import os
import struct
import zlib
from typing import BinaryIO

_STEP = 1 << 20


def damage(file: BinaryIO, kind: str) -> str | None:
    """Say what is wrong with a file of this format, if anything shows."""
    check = {"PNG": _png, "HEIF": _boxes, "AVIF": _boxes}.get(kind)
    found = check(file) if check else None
    file.seek(0)
    return found


def _png(file: BinaryIO) -> str | None:
    """Check the pixel data's checksums, which Pillow's decoder does not.

    `Image.verify` would need a second open, and refuses whole pictures whose last chunk is missing.
    """
    file.seek(8)
    while len(header := file.read(8)) == 8 and header[4:].isalpha() and header[4:] != b"IEND":
        left = int.from_bytes(header[:4])
        if header[4:] != b"IDAT":
            file.seek(left + 4, os.SEEK_CUR)
            continue
        checksum = zlib.crc32(b"IDAT")
        while left and (data := file.read(min(left, _STEP))):
            checksum, left = zlib.crc32(data, checksum), left - len(data)
        if left or file.read(4) != checksum.to_bytes(4):
            return "truncated or damaged: its pixel data fail their checksum"
    return None


def _boxes(file: BinaryIO) -> str | None:
    """Find a truncated HEIF or AVIF file, whose missing tiles libheif leaves blank."""
    end, at = file.seek(0, os.SEEK_END), 0
    while at + 16 <= end:
        file.seek(at)
        size, name, long_size = struct.unpack(">I4sQ", file.read(16))
        size = long_size if size == 1 else size
        if name in (b"mdat", b"meta") and at + size > end:
            return f"truncated: {end:,} of at least {at + size:,} bytes"
        if size < 8:
            break
        at += size
    return None
