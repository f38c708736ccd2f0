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
    """Name the encoding of a whole file."""
    if (form := json.detect_encoding(data)) != "utf-8":
        return form
    if b"\0" in data:
        raise ValueError(
            "cannot read a binary file, or UTF-16 with no byte order mark; save the text as UTF-8"
        )
    return form if is_utf8(data) else WINDOWS
