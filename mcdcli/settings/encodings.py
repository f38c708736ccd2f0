"""Which encoding a text was saved in.

Nothing is guessed from statistics, which misread short texts. `json.detect_encoding` tells the form of Unicode from
a byte order mark, or from the zeros in the first character. What is then no valid UTF-8 is Windows-1252.
"""

import json

WINDOWS = "cp1252"


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def encoding_of(data: bytes) -> str:
    """Name the encoding of a whole file, or raise a ValueError that says what the file is."""
    form = json.detect_encoding(data)
    if not form.startswith("utf-8"):
        return form
    if b"\0" in data:
        raise ValueError("it is binary, or UTF-16 with no byte order mark")
    if is_utf8(data):
        return form
    if form == "utf-8-sig":
        raise ValueError("it begins as UTF-8, and goes on in another encoding")
    return WINDOWS
