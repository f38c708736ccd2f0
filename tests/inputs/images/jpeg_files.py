"""JPEGs of many kinds, and ways to damage them."""

import io
import re

import numpy as np
from PIL import Image

END = b"\xff\xd9"
CODINGS = {
    "baseline": {},
    "optimised": {"optimize": True, "subsampling": 0},
    "restarts": {"restart_marker_blocks": 2},
    "progressive": {"progressive": True},
}
# Each takes a file's bytes, and a place within its pixel data.
DAMAGE = {
    "cut": lambda data, at: data[:at],
    "cut and closed": lambda data, at: data[:at] + END,
    "cut, then other data": lambda data, at: data[:at] + b"minutes of a meeting " * 2000,
    "zeroed": lambda data, at: data[:at] + bytes(4096) + data[at + 4096 :],
    "erased": lambda data, at: data[:at] + b"\xff" * 4096 + data[at + 4096 :],
    "lost": lambda data, at: data[:at] + data[at + 4096 :],
    "doubled": lambda data, at: data[: at + 4096] + data[at:],
    "overwritten": lambda data, at: data[:at] + np.random.default_rng(0).bytes(512) + data[at + 512 :],
    "stray end": lambda data, at: data[:at] + END + data[at + 2 :],
    "stray restart": lambda data, at: data[:at] + b"\xff\xd0" + data[at + 2 :],
    "stray comment": lambda data, at: data[:at] + b"\xff\xfe\0\4" + data[at + 4 :],
}


def jpeg(mode="RGB", size=(310, 240), format="JPEG", **options):
    noise = np.random.default_rng(0).integers(0, 256, (24, 30, 3), np.uint8)
    picture, file = Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC).convert(mode), io.BytesIO()
    picture.save(file, format, **{"quality": 85} | options)
    return file.getvalue()


def damaged(coding):
    data = jpeg(**CODINGS[coding])
    return {name: change(data, len(data) // 3) for name, change in DAMAGE.items()}


def without(data, marker):
    """Remove a header's segments of one kind."""
    while (at := data.find(marker, 0, data.index(b"\xff\xda"))) > 0:
        data = data[:at] + data[at + 2 + int.from_bytes(data[at + 2 : at + 4]) :]
    return data


def scans_of(data):
    """Return where each scan starts and ends."""
    return [each.span() for each in re.finditer(rb"\xff\xda.*?(?=\xff[^\0])", data, re.DOTALL)]
