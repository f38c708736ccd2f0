"""Which encoding a text was saved in."""

import math


def encoding_of(data: bytes) -> str:
    """Guess the encoding. Only UTF-16 and UTF-32 are full of zeros. Windows-1252 reads any bytes, so it comes last."""
    if data.isascii() and 0 not in data:  # nearly always, and the import would slow every start
        return "utf_8"
    from charset_normalizer import from_bytes

    wide = data.count(0) * 8 > len(data)
    data = data[: len(data) // 2 * 2] if wide or data[:1] in b"\xff\xfe" else data  # a shell may add a byte
    among = ["utf_32", "utf_16", *(("utf_16_le", "utf_16_be") if wide else ("utf_8", "cp1252"))]
    matches = from_bytes(data, cp_isolation=among, threshold=math.inf, preemptive_behaviour=False)
    ranked = sorted(matches, key=lambda match: (match.encoding == "cp1252", match.chaos))
    return ranked[0].encoding if ranked else "cp1252"
