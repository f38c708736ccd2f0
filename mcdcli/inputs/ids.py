"""A file's path as an item's id, and back."""

import os
import re
from collections.abc import Sequence

from mcdcli.inputs.signatures import IMAGE_SUFFIXES, suffix_of


def id_of(path: str) -> str:
    """Bytes that are not UTF-8 are spelled \\xNN, whatever the locale."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def path_of(id: str) -> str:
    """The inverse of `id_of`."""
    if id.isascii() and "\\x" not in id:
        return id
    spelled = re.sub(rb"\\x([89a-f][0-9a-f])", lambda byte: bytes.fromhex(byte[1].decode()), id.encode())
    return os.fsdecode(spelled)


def look_like_pictures(ids: Sequence[str]) -> bool:
    return any(suffix_of(each) in IMAGE_SUFFIXES for each in ids[:20])
