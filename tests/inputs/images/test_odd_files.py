"""Pictures that are sound, in files that are not quite so."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image

from mcdcli.inputs.images.decoder import open_picture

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
