"""PNG, PNM and JPEG 2000 files whose stored values Pillow would cut to 8 bits, or rescale."""

import logging
from typing import Any, BinaryIO

import numpy as np

from mcdcli.inputs.images.raster import Admit, Raster, plain_raster

_CODESTREAM, _DEPTH_AT = b"\xff\x4f\xff\x51", 42  # JPEG 2000: its start, and the first band's depth

# libpng warns of every interlaced file, and reads it rightly.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def read_deep(file: BinaryIO, opened: Any, admit: Admit) -> Raster | None:
    """Read the stored values of a picture that Pillow has `opened`; None where Pillow reads all there is."""
    reader = {"PNG": _png, "PPM": _pnm, "JPEG2000": _jpeg2000}.get(opened.format)
    return reader(file, opened, admit) if reader and opened.tile else None


def _png(file: BinaryIO, opened: Any, admit: Admit) -> Raster | None:
    args = opened.tile[0].args  # since Pillow 13, a tuple if the file is interlaced
    if (args if isinstance(args, str) else args[0]) not in ("RGB;16B", "RGBA;16B", "LA;16B"):
        return None
    from imagecodecs import png_decode

    admit(opened.size, len(opened.mode))
    opened.load()  # its orientation may follow its pixels
    file.seek(0)
    return plain_raster(png_decode(file.read()), 65535)


def _pnm(file: BinaryIO, opened: Any, admit: Admit) -> Raster | None:
    tile = opened.tile[0]
    white = tile.args[-1] if tile.codec_name in ("ppm", "ppm_plain") and opened.mode != "1" else 0
    if white <= 255:
        return None
    shape = opened.height, opened.width, len(opened.getbands())
    admit(opened.size, shape[2])
    file.seek(tile.offset)
    count = shape[0] * shape[1] * shape[2]
    if tile.codec_name == "ppm":
        values = np.frombuffer(file.read(2 * count), ">u2")
    else:
        text = b" ".join(line.partition(b"#")[0] for line in file.read().splitlines())
        values = np.fromstring(text, np.uint16, sep=" ")[:count]
    if len(values) < count:
        raise ValueError("image file is truncated")
    return plain_raster(values.reshape(shape), white)


def _jpeg2000(file: BinaryIO, opened: Any, admit: Admit) -> Raster | None:
    if opened.mode not in ("I;16", "LA", "RGB", "RGBA"):
        return None
    file.seek(0)
    data = file.read()
    depth = data[data.index(_CODESTREAM) + _DEPTH_AT]  # one less than the bits; the top bit means signed
    if not 8 <= depth < 16:
        return None
    from imagecodecs import jpeg2k_decode

    admit(opened.size, len(opened.getbands()))
    return plain_raster(jpeg2k_decode(data), 2 ** (depth + 1) - 1)
