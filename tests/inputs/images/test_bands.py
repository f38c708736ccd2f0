"""Deep and multi-band pictures."""

import base64
import csv
import io
import re

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from mcdcli.inputs.images.decoder import open_picture
from mcdcli.settings import load_settings
from mcdcli.types import InputSpec
from tests.inputs.images.test_images import STORED
from tests.inputs.reading import read
from tests.scenes import DIGITS

DEEP = np.random.default_rng(0).integers(0, 65536, (20, 24, 6), np.uint16)
BYTES = (DEEP >> 8).astype(np.uint8)
RGB, GREY = {"photometric": "rgb"}, {"photometric": "minisblack"}


def first(values):
    return np.moveaxis(values, -1, 0)


def levels(path, channels=3, size=(20, 24), **flags):
    return read(path, (*size, channels), pixels="raw", layout="nhwc", **flags)


def no_data(mark):
    return {"extratags": [(42113, "s", 0, mark)]}


@pytest.fixture
def tiff(tmp_path):
    def write(values, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **options)
        return tmp_path / "a.tif"

    return write


@pytest.mark.parametrize("stored", [BYTES, DEEP, (DEEP / 65535).astype(np.float32)], ids=["8", "16", "float"])
@pytest.mark.parametrize(
    ("arrange", "options"),
    [
        (np.asarray, RGB),
        (np.asarray, RGB | {"compression": "lzw", "byteorder": ">", "tile": (16, 16)}),
        (np.asarray, GREY | {"planarconfig": "contig"}),
        (np.asarray, RGB | {"compression": "lerc"}),
        (np.asarray, GREY | {"metadata": {"axes": "YXC"}}),
        (first, RGB | {"planarconfig": "separate"}),
        (first, GREY | {"planarconfig": "separate", "compression": "zlib", "bigtiff": True}),
        (first, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (first, GREY | {"ome": True, "metadata": {"axes": "CYX"}}),
        (first, GREY | {"metadata": {"axes": "CYX"}}),
        (first, RGB | {"planarconfig": "separate", "metadata": {"axes": "CYX"}}),
    ],
)
def test_every_layout_gives_the_same_picture_at_full_depth(tiff, stored, arrange, options):
    path = tiff(arrange(stored[..., :3]), **options)
    found = levels(path)
    expected = BYTES if stored is BYTES else DEEP / 257
    np.testing.assert_allclose(found.x[0], expected[..., :3], atol=1e-4)
    assert found.findings == [None] and found.pictures[0].dtype == np.uint8
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert list(levels(path).faults) == [0]


@pytest.mark.parametrize(("kind", "axes"), [("imagej", "ZCYX"), ("ome", "ZCYX"), ("ome", "CZYX")])
def test_a_stack_gives_all_channels_of_its_first_frame(tiff, kind, axes):
    stack = first(BYTES).reshape(2, 3, 20, 24)
    stack = stack if axes == "ZCYX" else stack.swapaxes(0, 1)
    found = levels(tiff(stack, metadata={"axes": axes}, **GREY, **{kind: True}))
    np.testing.assert_array_equal(found.x[0], BYTES[..., :3])
    assert found.notes == {0: "first of 2 frames"}


def test_unnamed_pages_are_frames_unless_bands_are_asked_for(tiff):
    path = tiff(first(BYTES), **GREY)
    assert levels(path).notes == {0: "first of 6 frames"}
    np.testing.assert_array_equal(levels(path, bands="5,1,2").x[0], BYTES[..., [4, 0, 1]])


@pytest.mark.parametrize("options", [GREY | {"planarconfig": "contig"}, {}], ids=["samples", "rows as pages"])
def test_bands_are_chosen_and_never_guessed(tiff, options):
    path = tiff(BYTES, **options)
    assert "--bands" in levels(path).details[0] and "--bands" in levels(path, 1).details[0]
    assert "only 6" in levels(path, bands="1,2,7").details[0]
    np.testing.assert_array_equal(levels(path, bands="6,2,1").x[0], BYTES[..., [5, 1, 0]])
    np.testing.assert_array_equal(levels(path, bands=4).x[0], BYTES[..., [3, 3, 3]])
    np.testing.assert_array_equal(
        read(path, (6, 20, 24), pixels="raw", bands="1,2,3,4,5,6").x[0], first(BYTES)
    )
    seen = open_picture(path, settings=load_settings(None, None, {"bands": "6,2,1"}))
    np.testing.assert_array_equal(seen, BYTES[..., [5, 1, 0]])


@pytest.mark.parametrize("extra", ["unspecified", "unassalpha", "assocalpha"])
def test_a_fourth_band_is_resized_as_data(tiff, extra):
    found = levels(tiff(BYTES[..., :4], extrasamples=[extra], **RGB), 4, (7, 9))
    bands = [Image.fromarray(band).resize((9, 7), Image.Resampling.BILINEAR) for band in first(BYTES)[:4]]
    np.testing.assert_array_equal(found.x[0], np.dstack(bands))


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("filter", ["bilinear", "lanczos", "nearest", "torchvision-bicubic", "opencv-area"])
def test_a_last_channel_is_resized_alone_like_the_others(tmp_path, filter, channels, resize):
    values, flags = BYTES[..., :channels].copy(), {"interpolation": filter, "resize": resize}
    values[:10, :, -1] = 0
    alone = []
    for band in range(channels):
        Image.fromarray(values[..., band]).save(tmp_path / "grey.png")
        alone.append(levels(tmp_path / "grey.png", 1, (7, 11), **flags).x[0])
    paths = [tmp_path / name for name in ("a.png", "a.jp2", "b.tif", "a.webp")[: 2 + channels // 2]]
    for path in paths:
        Image.fromarray(values).save(path, lossless=True, exact=True)
    found = levels(paths, channels, (7, 11), **flags)
    np.testing.assert_array_equal(found.x, [np.dstack(alone)] * len(paths))
    assert not found.notes and not any(found.findings)


def test_no_band_is_dropped_or_invented_in_silence(tiff, tmp_path):
    found = levels(tiff(BYTES[..., :4], extrasamples=["unspecified"], **RGB))
    np.testing.assert_array_equal(found.x[0], BYTES[..., :3])
    assert "3 of 4 bands" in found.notes[0]
    assert "it has 3" in levels(tiff(DEEP[..., :3], **RGB), 4).details[0]
    assert levels(tiff(BYTES[..., :3], **RGB), 4).findings[0].startswith("missing channel")


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_what_becomes_of_alpha(tiff, tmp_path, name):
    tiff(BYTES[..., :4], extrasamples=["unassalpha"], **RGB)
    Image.fromarray(BYTES[..., :4]).save(tmp_path / "a.png")
    colour, alpha = BYTES[..., :3], BYTES[..., 3:4] / 255
    for flags, expected in [
        ({}, colour * alpha + 255 * (1 - alpha)),
        ({"alpha": "black"}, colour * alpha),
        ({"alpha": "drop"}, colour),
        ({"bands": "1,2,3"}, colour),
    ]:
        assert np.abs(levels(tmp_path / name, **flags).x[0] - expected).max() <= 0.51
    assert "--alpha drop or --bands 1,2,3" in levels(tmp_path / "a.tif").notes[0]


def test_colour_becomes_grey_as_in_pillow(tiff):
    found = levels(tiff(first(BYTES)[:3], planarconfig="separate", **RGB), 1)
    np.testing.assert_array_equal(found.x[0, ..., 0], Image.fromarray(BYTES[..., :3]).convert("L"))


def pnm(values, white=65535):
    return b"P%d 24 20 %d\n" % (6 if values.shape[2] == 3 else 5, white) + values.astype(">u2").tobytes()


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.jpeg2k_encode, pnm])
def test_other_deep_formats_keep_their_depth(tmp_path, encode, bands):
    (tmp_path / "a").write_bytes(encode(np.ascontiguousarray(DEEP[..., :bands])))
    np.testing.assert_allclose(levels(tmp_path, bands).x[0], DEEP[..., :bands] / 257, atol=1e-4)
    assert (
        np.abs(read(tmp_path, InputSpec((20, 24, bands), "uint8")).x[0] - DEEP[..., :bands] / 257).max() < 1
    )


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_fewer_bits_in_sixteen_are_referred_until_levels_are_given(tiff, bits, bands):
    values, white = DEEP[..., :bands] >> (16 - bits), 2**bits - 1
    path = tiff(values.squeeze())
    (finding,) = levels(path, bands).findings
    assert finding.startswith("dark") and "--levels" in finding and f"0,{white}" in finding
    found = levels(path, bands, levels=(0, white))
    np.testing.assert_allclose(found.x[0], values / white * 255, atol=1e-4)
    assert found.findings == [None] and not found.notes


def test_levels_that_do_not_suit_a_picture_are_noted(tiff):
    found = levels(tiff(BYTES[..., :3]), levels="0,4095")
    np.testing.assert_array_equal(found.x[0], BYTES[..., :3])
    assert "8-bit" in found.notes[0] and "clipped" in levels(tiff(DEEP[..., :3]), levels="0,4095").notes[0]
    found = levels(tiff(BYTES[..., :3]), levels="0,51")
    np.testing.assert_array_equal(found.x[0], BYTES[..., :3].clip(0, 51) * 5)


def test_channels_in_other_files_are_neither_opened_nor_made_up(tiff):
    planes = "".join(
        f'<TiffData FirstC="{at}" IFD="0" PlaneCount="1"><UUID FileName="{name}.tif">urn:uuid:{at}</UUID></TiffData>'
        for at, name in enumerate("abc")
    )
    sizes = 'SizeX="24" SizeY="20" SizeC="3" SizeZ="1" SizeT="1"'
    pixels = f'<Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{planes}</Pixels>'
    text = f'<?xml version="1.0"?><OME UUID="urn:uuid:0"><Image>{pixels}</Image></OME>'
    path = tiff(BYTES[..., 0], description=text, metadata=None)
    assert "other files" in levels(path).details[0]
    np.testing.assert_array_equal(levels(path, 1, bands=1).x[0], BYTES[..., :1])


def test_a_depth_that_the_file_states_is_in_no_doubt(tmp_path):
    values = DEEP[..., :1] >> 4
    (tmp_path / "a.pgm").write_bytes(pnm(values, 4095))
    tifffile.imwrite(tmp_path / "b.tif", values[..., 0], bitspersample=12)
    for flags in ({}, {"levels": "0,4095"}):
        found = levels(tmp_path, 1, **flags)
        np.testing.assert_allclose(found.x, [values / 4095 * 255] * 2, atol=1e-4)
        assert found.findings == [None, None]


@pytest.mark.parametrize(("low", "high"), [(-3, 2), (0, 10_000), (0, 20_000), (0, 30), (0, 100)])
def test_floats_on_no_customary_scale_are_referred(tiff, low, high):
    path = tiff((DEEP[..., 0] / 65535 * (high - low) + low).astype(np.float32))
    assert "--levels" in levels(path, 1).findings[0]
    np.testing.assert_allclose(levels(path, 1, levels=(low, high)).x[0], DEEP[..., :1] / 257, atol=1e-3)


def test_a_pictures_levels_do_not_depend_on_its_neighbours(tiff, tmp_path):
    Image.fromarray(BYTES[..., :3]).save(tmp_path / "0.png")
    (tmp_path / "1.png").touch()
    tiff(DEEP[..., :3] >> 4)
    found = levels(tmp_path)
    np.testing.assert_array_equal(found.x[0], BYTES[..., :3])
    assert found.findings[0] is None and "--levels" in found.findings[1]


@pytest.mark.parametrize("mark", ["-9999", "nan", "-3.40282e+38"])
def test_no_data_sets_neither_the_scale_nor_the_score(tiff, mark):
    values = (DEEP[..., 0] / 65535).astype(np.float32)
    values[0] = np.finfo(np.float32).min if "e" in mark else float(mark)
    found = levels(tiff(values, **no_data(mark)), 1)
    np.testing.assert_allclose(found.x[0, 1:], DEEP[1:, :, :1] / 257, atol=1e-4)
    np.testing.assert_allclose(found.x[0, 0], found.x[0, 1:].mean(), atol=1e-3)
    assert "5% is marked as no data" in found.notes[0] and found.findings == [None]
    values[:10] = values[0]
    assert levels(tiff(values, **no_data(mark)), 1).findings[0].startswith("blank")
    values[:] = values[0]
    assert "no data" in levels(tiff(values, **no_data(mark)), 1).details[0]


def test_a_black_border_of_no_data_stays_black(tiff):
    values = BYTES[..., :3].copy()
    values[:5] = 0
    np.testing.assert_array_equal(levels(tiff(values, **no_data("0"))).x[0], values)


@pytest.mark.parametrize("orientation", STORED)
def test_a_deep_tiff_comes_upright(tiff, orientation):
    path = tiff(STORED[orientation](DEEP[..., :3]), extratags=[(274, "H", 1, orientation)], **RGB)
    np.testing.assert_allclose(levels(path).x[0], DEEP[..., :3] / 257, atol=1e-4)


def test_white_is_zero_only_if_the_file_says_so(tiff):
    path = tiff(DEEP[..., 0], photometric="miniswhite", byteorder="<")
    np.testing.assert_allclose(levels(path, 1).x[0], 255 - DEEP[..., :1] / 257, atol=1e-4)
    path.write_bytes(path.read_bytes().replace(b"\x06\x01\x03\x00", b"\x07\x01\x03\x00", 1))  # another tag
    np.testing.assert_allclose(levels(path, 1).x[0], DEEP[..., :1] / 257, atol=1e-4)


def test_a_doubtful_scale_is_a_referred_row_with_figures(tiff, cli):
    path = tiff(DEEP[..., 0] >> 4)
    for flags, doubted in [((), True), (("--levels", "0,4095"), False)]:
        (row,) = csv.DictReader(io.StringIO(cli("score", DIGITS, path, *flags).stdout))
        assert (row["reason"] == "quality") == ("--levels" in row["detail"]) == doubted and row["mean"]


@pytest.mark.parametrize(
    "header",
    [
        "\n24\n20\n255\n",
        "\t24\t20\t255\t",
        "\r\n24  20\r\n255\n",
        "\n24 # w\n20 255\n",
        f"\n#{'x' * 400}\n24 20 255\n",
        "\r\n24 20\r\n255\r\n",
        "\n24 20\n255 \n",
        "\n24 20\n255\n\n",
        "#made here\n24 20\n255\n",
    ],
    ids=range(9),
)
@pytest.mark.parametrize("magic", ["P2", "P5"])
def test_a_pgm_header_may_hold_any_white_space(tmp_path, magic, header):
    grey = BYTES[..., :1]
    body = grey.tobytes() if magic == "P5" else "\n".join(map(str, grey.ravel())).encode()
    (tmp_path / "a.pgm").write_bytes((magic + header).encode() + body)
    np.testing.assert_array_equal(levels(tmp_path / "a.pgm", 1).x[0], grey)


@pytest.mark.parametrize("white", [255, 4095, 65535])
@pytest.mark.parametrize("after", [b"", b"\n"])
@pytest.mark.parametrize("space", [b"\n", b" ", b"\r\n"])
def test_pixels_that_look_like_white_space_are_pixels(tmp_path, space, after, white):
    values = np.full((20, 24, 1), 9 if white == 255 else 0x0909)
    values[5:] = white
    body = values.astype("u1" if white == 255 else ">u2").tobytes()
    (tmp_path / "a.pgm").write_bytes(b"P5 24 20 %d" % white + space + body + after)
    np.testing.assert_allclose(levels(tmp_path / "a.pgm", 1).x[0], values / white * 255, atol=1e-4)


def test_a_column_named_p2_is_still_a_table(tmp_path):
    (tmp_path / "a.csv").write_text("P2\n24\n20\n255\n")
    assert read(tmp_path / "a.csv", (1,)).x.ravel().tolist() == [24, 20, 255]


def test_the_review_page_shows_the_bands_and_levels_that_were_scored(cli, tmp_path):
    values = np.zeros((28, 28, 4), np.uint16)
    values[..., 3] = 2048
    tifffile.imwrite(tmp_path / "a.tif", values, planarconfig="contig", **GREY)
    (tmp_path / "s.toml").write_text('pixels = "unit"\nbands = [4]\nlevels = [0, 4095]\n')
    results, page, config = tmp_path / "r.csv", tmp_path / "r.html", ("--config", tmp_path / "s.toml")
    assert cli("score", DIGITS, tmp_path / "a.tif", *config, "-o", results).exit_code == 0
    assert cli("report", results, "--images", tmp_path, *config, "-o", page).exit_code == 0
    thumbnail = base64.b64decode(re.search(r"data:image/\w+;base64,([\w+/=]+)", page.read_text())[1])
    np.testing.assert_allclose(np.asarray(Image.open(io.BytesIO(thumbnail)).convert("L")), 128, atol=2)
