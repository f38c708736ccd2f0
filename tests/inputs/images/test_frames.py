"""Further frames and pages refer a picture; what only accompanies it does not."""

import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

import mcdcli
from tests.scenes import DIGITS, SURE, put, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")

FORMATS = ["GIF", "TIFF", "PNG", "WEBP", "MPO", "AVIF", "HEIF"]
FIRST, SECOND = (
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)).resize((64, 48))
    for seed in (0, 1)
)


def encoded(format, first, *others, **options):
    data = io.BytesIO()
    if format == "HEIF":
        heif = pytest.importorskip("pillow_heif").from_pillow(first)
        for other in others:
            heif.add_from_pillow(other)
        heif.save(data, **options)
    else:
        first, *others = (each.copy() for each in (first, *others))  # saving leaves its options in them
        first.save(data, format, save_all=True, append_images=others, **options)
    return data.getvalue()


def tiff(*pages):
    """Each page is its values, and tifffile's options."""
    with tifffile.TiffWriter(data := io.BytesIO()) as file:
        for values, options in pages:
            file.write(np.asarray(values), **{"metadata": None} | options)
    return data.getvalue()


def row_of(picture, **settings):
    (row,) = mcdcli.score(DIGITS, [picture], threshold="std=1", **settings).to_pylist()
    return row


def reason_of(picture, **settings):
    return row_of(picture, **settings)["reason"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_further_frame_refers_the_picture_which_keeps_its_figures(format):
    several, alone = row_of(encoded(format, FIRST, SECOND)), row_of(encoded(format, FIRST))
    assert (several["reason"], several["refer"]) == ("partial", True)
    assert several["detail"] == "the model saw only part of it; first of 2 frames"
    assert (alone["reason"], alone["detail"]) == ("", "")
    assert several["mean"] == pytest.approx(alone["mean"], abs=0.05)


@pytest.mark.parametrize("format", ["TIFF", "MPO", "HEIF"])
def test_copies_of_the_first_frame_hide_nothing(format):
    assert reason_of(encoded(format, FIRST, FIRST, FIRST)) == ""
    assert reason_of(encoded(format, FIRST, FIRST, SECOND)) == "partial"


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("second", "options", "reason"),
    [
        (SECOND.resize((16, 12)), {"subfiletype": 1}, ""),
        (FIRST.resize((21, 16)), {}, ""),  # a thumbnail that is not marked as one
        (SECOND.resize((32, 24)), {}, "partial"),
        (SECOND.resize((128, 96)), {}, "partial"),
    ],
)
def test_a_tiffs_thumbnail_is_no_page_but_a_smaller_page_is(second, options, reason, kind):
    one, other = (np.asarray(each).astype(kind) * (np.iinfo(kind).max // 255) for each in (FIRST, second))
    assert reason_of(tiff((one, {}), (other, options))) == reason


@pytest.mark.parametrize("options", [{}, {"subifds": 1}])
def test_a_preview_in_front_of_the_picture_is_only_a_part(options):
    assert reason_of(tiff((FIRST.resize((32, 24)), {"subfiletype": 1} | options), (FIRST, {}))) == "partial"


def test_a_stack_that_one_page_describes_is_counted():
    stack = np.moveaxis(np.asarray(FIRST), 2, 0)
    data = tiff((stack, {"photometric": "minisblack", "truncate": True, "metadata": {"axes": "ZYX"}}))
    assert row_of(data)["detail"].endswith("first of 3 frames")


def test_pages_that_are_channels_are_no_frames():
    stack, grey = np.moveaxis(np.dstack([FIRST, SECOND]), 2, 0), {"photometric": "minisblack"}
    unnamed, named, slices = (
        tiff((values, grey | {"metadata": axes}))
        for values, axes in ((stack, None), (stack[:3], {"axes": "CYX"}), (stack, {"axes": "ZYX"}))
    )
    assert [reason_of(unnamed, bands=bands) for bands in (None, "1,2,3", "1")] == ["partial", "", ""]
    assert (reason_of(named, bands="1,2,3"), reason_of(slices, bands="1")) == ("", "partial")


def test_a_jpegs_previews_and_maps_are_no_frames():
    def typed(data, kind):
        at = data.index(b"MPF\0") + 54 + 16  # the second entry
        return data[:at] + struct.pack("<L", kind) + data[at + 4 :]

    small = SECOND.resize((32, 24))
    for companion in (small, SECOND.convert("L")):
        assert reason_of(encoded("MPO", FIRST, companion)) == ""
    assert reason_of(encoded("MPO", FIRST, SECOND, xmp=b'<rdf:Description hdrgm:GainMapMax="2"/>')) == ""
    assert reason_of(typed(encoded("MPO", FIRST, SECOND), 0x010001)) == ""
    assert reason_of(typed(encoded("MPO", FIRST, small), 0x020002)) == "partial"  # the other eye's view


def test_a_heic_thumbnail_is_no_frame():
    assert reason_of(encoded("HEIF", FIRST, thumbnails=[32])) == ""


def test_a_dicom_film_is_referred_unless_it_stands_still(tmp_path):
    from tests.inputs.images.test_dicom import saved

    one, other = (np.asarray(each.convert("L")) for each in (FIRST, SECOND))
    for frames, reason in (([one, one, other], "partial"), ([one, one], "")):
        assert reason_of(saved(tmp_path / "a.dcm", np.stack(frames), bits=8)) == reason


def test_a_damaged_later_frame_leaves_the_first_its_figures():
    row = row_of(encoded("MPO", FIRST, FIRST)[:-200])
    assert row["reason"] == "partial" and row["mean"] > 0


@pytest.mark.parametrize("format", ["GIF", "TIFF", "PNG", "WEBP"])
def test_an_opened_picture_is_its_file_until_a_frame_is_chosen(format):
    picture = Image.open(io.BytesIO(encoded(format, FIRST, SECOND)))
    assert reason_of(picture) == "partial"
    picture.load()
    assert (reason_of(picture), reason_of(picture.copy()), picture.tell()) == ("partial", "", 0)
    picture.seek(1)
    assert reason_of(picture) == ""


def test_a_blank_first_frame_is_referred_for_its_quality_and_still_counted():
    row = row_of(encoded("TIFF", Image.new("RGB", FIRST.size), SECOND))
    assert row["reason"] == "quality" and row["detail"].endswith("first of 2 frames")


def test_an_incremental_run_keeps_the_referral_and_exits_0(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        put(f"in/{name}.tif", encoded("TIFF", FIRST, SECOND))
    first = cli("score", DIGITS, "in", "--incremental", "-o", "r.csv")
    assert first.exit_code == 0 and "2 of this run's 2 items have further frames" in first.stderr
    put("in/c.png", SURE)
    assert cli("score", DIGITS, "in", "--incremental", "-o", "r.csv", "--threshold", "std=1").exit_code == 0
    assert [row["reason"] for row in rows_of(tmp_path / "r.csv")] == ["partial", "partial", ""]
