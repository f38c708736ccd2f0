"""TIFFs whose tags or metadata are unusual, stale or in doubt."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import mcdcli
from tests.inputs.images.test_bands import BYTES, DEEP, GREY, RGB, first, levels, no_data
from tests.scenes import DIGITS


def written(folder, values, **options):
    tifffile.imwrite(folder / "a.tif", values, **options)
    return folder / "a.tif"


def test_a_scale_bar_does_not_hide_twelve_bits(tmp_path):
    values = DEEP[..., 0] >> 4
    values[-1, :10] = 65535
    assert "0,4095" in levels(written(tmp_path, values), 1).findings[0]
    assert levels(written(tmp_path, np.where(values > 2000, 65535, 0).astype("u2")), 1).findings == [None]


def test_signed_levels_fill_the_range_that_they_have(tmp_path):
    values = (DEEP[..., :1] >> 1).astype(np.int16)
    found = levels(written(tmp_path, values[..., 0]), 1)
    np.testing.assert_allclose(found.x[0], values / 32767 * 255, atol=1e-4)
    assert "--levels" in levels(written(tmp_path, values[..., 0] >> 3), 1).findings[0]


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"description": '<?xml version="1.0"?><OME><Image></OME>', "metadata": None},
        {"description": '{"shape": [7, 7, "x"]}', "metadata": None},
        {"description": '{"shape": [3, 99, 99]}', "metadata": None},
        {"bigtiff": True, "byteorder": ">"},
        {"compression": "jpegxr", "compressionargs": {"level": 1.0}},
        no_data("None"),
    ],
)
def test_an_ordinary_picture_in_an_odd_file(tmp_path, options, bands):
    path = written(tmp_path, np.ascontiguousarray(BYTES[..., :bands].squeeze()), **options)
    np.testing.assert_array_equal(levels(path, bands).x[0], BYTES[..., :bands])


def test_an_editors_copy_of_imagejs_metadata_is_ignored(tmp_path):
    path = written(tmp_path, BYTES[..., :3], description="ImageJ=1.53\nimages=4\nchannels=4\n", metadata=None)
    np.testing.assert_array_equal(levels(path).x[0], BYTES[..., :3])


@pytest.mark.parametrize("kind", ["u1", "u2"])
def test_a_palette_with_no_data(tmp_path, kind):
    table = np.zeros((3, np.iinfo(kind).max + 1), np.uint16)
    table[:, :3] = np.array([[10, 20, 30], [50, 60, 70], [255, 255, 255]]).T * 257
    numbers = np.ones((20, 24), kind)
    numbers[0] = 2
    found = levels(written(tmp_path, numbers, colormap=table, photometric="palette", **no_data("2")))
    np.testing.assert_allclose(found.x[0], np.broadcast_to([50, 60, 70], (20, 24, 3)), atol=1e-4)


def test_no_data_in_a_jpeg_compressed_file(tmp_path):
    values = np.full((32, 32, 3), 100, np.uint8)
    values[:16] = 255
    found = levels(written(tmp_path, values, compression="jpeg", **no_data("255"), **RGB), 3, (32, 32))
    assert found.findings[0].startswith("blank") and np.abs(found.x[0] - 100).max() < 3


def test_a_picture_that_is_mostly_black_for_want_of_data_is_referred(tmp_path):
    values = BYTES[..., :3].copy()
    values[:15] = 0
    assert levels(written(tmp_path, values, **no_data("0"))).findings[0].startswith("blank")


def test_pages_named_as_samples_are_bands(tmp_path):
    path = written(tmp_path, first(BYTES)[:5], metadata={"axes": "SYX"}, **GREY)
    assert "--bands" in levels(path).details[0]
    np.testing.assert_array_equal(levels(path, bands="5,1,2").x[0], BYTES[..., [4, 0, 1]])


@pytest.mark.parametrize(
    ("values", "options", "flags", "words"),
    [
        (first(BYTES), {"imagej": True, "metadata": {"axes": "ZYX"}}, {"bands": "1,2,3"}, "slices or times"),
        (np.zeros((40, 40, 30), np.uint8), GREY, {"bands": "1,2,3"}, "frames or bands"),
        (first(BYTES)[:3], {"photometric": "cielab", "planarconfig": "separate"}, {}, "not RGB"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, values, options, flags, words):
    assert words in levels(written(tmp_path, values, **options), **flags).details[0]


def test_overviews_are_no_frames_and_a_mask_is_named(tmp_path):
    path = written(tmp_path, DEEP[..., 0], metadata=None)
    tifffile.imwrite(path, DEEP[::2, ::2, 0], subfiletype=1, append=True, metadata=None)
    assert not levels(path, 1).notes
    tifffile.imwrite(path, BYTES[..., 0] > 9, subfiletype=4, photometric="mask", append=True, metadata=None)
    assert "mask" in levels(path, 1).details[0]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (first(DEEP)[:3], RGB | {"planarconfig": "separate"}),
        (first(BYTES)[:3], {"imagej": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_a_picture_that_pillow_has_misread_is_not_scored(tmp_path, values, options):
    with Image.open(written(tmp_path, values, **options)) as picture:
        picture.load()
        (row,) = mcdcli.score(DIGITS, [picture]).to_pylist()
    assert row["reason"] == "unreadable" and "path or its bytes" in row["detail"]


def test_a_broken_link_between_pages_is_refused_but_not_one_that_leads_back(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.eye(8, dtype=np.uint8), metadata=None, byteorder="<")
    with tifffile.TiffFile(path) as tiff:
        data, at, own = path.read_bytes(), tiff.pages.next_page_offset, tiff.pages.first.offset
    for link, faults in ((own, []), (len(data), [0])):
        path.write_bytes(data[:at] + link.to_bytes(4, "little") + data[at + 4 :])
        assert list(levels(path).faults) == faults
