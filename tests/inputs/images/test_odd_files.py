"""Pictures that are sound, in files that are not quite so."""

import io
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from mcdcli.inputs.images.decoder import open_picture
from tests.inputs.images.test_bands import levels

PIXELS = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("profile", "checksum"),
    [
        (b"p\0\0" + zlib.compress(bytes(2 << 20)), 0),
        (b"p\0\1abc", 0),
        (b"", 0),
        (b"p\0\0" + zlib.compress(b"a"), 1),
    ],
    ids=["large", "unknown compression", "empty", "wrong checksum"],
)
def test_a_pngs_colour_profile_is_passed_over(profile, checksum):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "PNG")
    chunk = (
        len(profile).to_bytes(4) + b"iCCP" + profile + (zlib.crc32(b"iCCP" + profile) ^ checksum).to_bytes(4)
    )
    data = file.getvalue()[:33] + chunk + file.getvalue()[33:]
    with pytest.raises((OSError, ValueError)):
        Image.open(io.BytesIO(data))
    np.testing.assert_array_equal(open_picture(data), PIXELS)


@pytest.mark.filterwarnings("ignore:Expected explicit VR")
def test_a_dicom_file_that_misstates_its_encoding():
    pydicom = pytest.importorskip("pydicom")
    path = pydicom.data.get_testdata_file("SC_rgb_jpeg.dcm", download=False)
    np.testing.assert_array_equal(open_picture(path), pydicom.dcmread(path).pixel_array)


def test_an_interlaced_png_keeps_its_sixteen_bits(tmp_path):
    values = np.array([[[40000, 50001, 60002]]], np.uint16)
    data = imagecodecs.png_encode(values)
    header = data[12:28] + b"\1"  # one pixel is laid out the same either way
    (tmp_path / "a.png").write_bytes(data[:12] + header + zlib.crc32(header).to_bytes(4) + data[33:])
    np.testing.assert_allclose(levels(tmp_path / "a.png").x[0][0, 0], values[0, 0] / 257, atol=1e-3)
