import io
import sys

import numpy as np
import pytest
from PIL import Image

from mcdcli.inputs.images import decoder
from mcdcli.inputs.images.decoder import open_picture
from tests.inputs.reading import read

RAMP = np.add.outer(np.arange(48) * 2, np.arange(64) * 2).astype(np.uint8)
COLOUR = np.stack([RAMP, RAMP[::-1], 255 - RAMP[:, ::-1]], axis=-1)
# How to store a picture so that each EXIF orientation shows it upright.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def levels(path, shape=(48, 64, 3), **flags):
    return read(path, shape, pixels="raw", **flags)


def encoded(format, picture=None, **options):
    file = io.BytesIO()
    (picture or Image.fromarray(COLOUR)).save(file, format, **options)
    return file.getvalue()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("format", "mode", "options", "noise"),
    [
        ("PNG", "RGB", {}, 0),
        ("PNG", "RGBA", {}, 0),
        ("PNG", "P", {}, 6),
        ("JPEG", "RGB", {"progressive": True}, 2),
        ("JPEG", "CMYK", {}, 2),
        ("TIFF", "RGB", {"compression": "tiff_lzw"}, 0),
        ("TIFF", "CMYK", {}, 0),
        ("WEBP", "RGB", {"lossless": True}, 0),
        ("BMP", "RGB", {}, 0),
        ("GIF", "RGB", {}, 6),
        ("AVIF", "RGB", {}, 3),
        ("JPEG2000", "RGB", {}, 0),
        ("PPM", "RGB", {}, 0),
    ],
)
def test_content_decides_and_a_truncated_file_is_unreadable(tmp_path, format, mode, options, noise):
    data = encoded(format, Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE), **options)
    for name in ("a.JPG", "b", "c.txt"):
        (tmp_path / name).write_bytes(data)
    (tmp_path / "cut.png").write_bytes(data[: len(data) * 3 // 4])
    found = levels(tmp_path)
    assert found.ids == ["a.JPG", "b", "c.txt", "cut.png"] and not found.notes
    assert np.abs(found.x - COLOUR).mean() <= noise
    assert [(at, f.reason, f.transient) for at, f in found.faults.items()] == [(3, "unreadable", False)]


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_copy_that_stopped_in_preallocated_space_is_unreadable(tmp_path, format):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8))
    data = encoded(format, noise)
    (tmp_path / "a.jpg").write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert list(levels(tmp_path).faults) == [0]


def test_a_png_with_a_changed_byte_is_unreadable(tmp_path):
    data = bytearray(encoded("PNG", compress_level=0))
    data[len(data) // 2] ^= 0x80
    (tmp_path / "a.png").write_bytes(data)
    assert "checksum" in levels(tmp_path).details[0]


def test_a_jpeg_with_a_trailer_is_read(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded("JPEG") + b"maker's notes" + bytes(5000))
    assert not levels(tmp_path).faults


@pytest.mark.parametrize(
    ("name", "data", "detail"),
    [
        ("a.png", b"", "empty file"),
        ("a.jpg", b"<html>Not found, sorry</html>", "not an image"),
        ("a.png", b"%!PS-Adobe-3.0 EPSF-3.0\n", "not an image"),
        ("a.png", b"\x89PNG\r\n", "damaged header"),
        ("a.nef", encoded("TIFF"), "raw file"),
    ],
    ids=range(5),
)
def test_a_bad_file_named_directly_is_a_row(tmp_path, name, data, detail):
    (tmp_path / name).write_bytes(data)
    found = levels(tmp_path / name)
    assert detail in found.details[0] and found.x.shape == (0, 48, 64, 3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
def test_every_orientation_comes_upright_unless_told_not_to(tmp_path, format):
    for orientation, store in STORED.items():
        picture = Image.fromarray(np.ascontiguousarray(store(COLOUR)))
        picture.save(tmp_path / str(orientation), format, exif=oriented(orientation))
        as_stored = levels(tmp_path / str(orientation), store(COLOUR).shape, no_exif=True)
        assert np.abs(as_stored.x - store(COLOUR)).mean() < 3, orientation
    assert np.abs(levels(tmp_path).x - COLOUR).mean(axis=(1, 2, 3)).max() < 3


@pytest.mark.parametrize(
    ("format", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")]
)
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, format, dtype):
    Image.fromarray((RAMP.astype(int) * 257).astype(dtype)).save(tmp_path / "a", format)
    np.testing.assert_array_equal(levels(tmp_path, (48, 64)).x[0], RAMP)


def test_deep_pixels_on_a_doubtful_scale_are_noted(tmp_path):
    for name, values in {"a": RAMP / 255, "b": RAMP / 50 - 2, "c": RAMP * np.nan}.items():
        Image.fromarray(values.astype(np.float32)).save(tmp_path / f"{name}.tif")
    Image.fromarray(RAMP.astype(np.uint16)).save(tmp_path / "d.png")
    found = levels(tmp_path, (48, 64))
    np.testing.assert_array_equal(found.x[0], RAMP)
    assert np.abs(found.x[1] - RAMP / RAMP.max() * 255).max() < 0.51
    assert "from 0 (black) to 1 (white)" in found.notes[0] and "from -2 (black)" in found.notes[1]
    assert "NaN" in found.details[2] and "nearly black" in found.notes[3]


def test_transparency_is_laid_on_white_unless_the_model_takes_alpha(tmp_path):
    drawing = np.zeros((48, 64, 4), np.uint8)
    drawing[..., 3] = RAMP
    Image.fromarray(drawing).save(tmp_path / "a.png")
    found = levels(tmp_path, (48, 64))
    np.testing.assert_array_equal(found.x[0], 255 - RAMP)
    assert found.notes == {0: "transparency laid on white"}
    np.testing.assert_array_equal(levels(tmp_path, (48, 64, 4)).x[0], drawing)


@pytest.mark.parametrize("format", ["GIF", "TIFF", "PNG", "WEBP"])
def test_the_first_frame_is_scored_and_noted(tmp_path, format):
    first, *others = (Image.new("RGB", (64, 48), (grey,) * 3) for grey in (40, 120, 200))
    first.save(tmp_path / "a", format, save_all=True, append_images=others, lossless=True)
    found = levels(tmp_path)
    assert found.notes == {0: "first of 3 frames"} and (found.x == 40).all()


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
def test_fast_decode_changes_a_large_jpeg_slightly(tmp_path, resize):
    large = Image.fromarray(np.ascontiguousarray(np.rot90(COLOUR))).resize((771, 1029))
    large.save(tmp_path / "a.jpg", exif=oriented(6))
    exact, fast = (levels(tmp_path, (40, 40, 3), resize=resize, fast_decode=on).x for on in (False, True))
    assert 0 < np.abs(exact - fast).mean() < 1
    assert open_picture(tmp_path / "a.jpg", at_least=150).size == (258, 193)


@pytest.mark.parametrize(
    ("module", "data", "extra"),
    [
        ("pydicom", bytes(128) + b"DICM\2\0\0\0", "dicom"),
        ("pillow_heif", b"\0\0\0\x18ftypheic" + bytes(20), "heic"),
    ],
    ids=["dicom", "heic"],
)
def test_a_missing_extra_gives_a_row_that_names_it(tmp_path, monkeypatch, module, data, extra):
    monkeypatch.setitem(sys.modules, module, None)
    decoder._opener.cache_clear()
    (tmp_path / "scan").write_bytes(data)
    fault = levels(tmp_path).faults[0]
    assert f"pip install 'mcdcli[{extra}]'" in fault.detail and fault.transient
