"""Masks in black and white that were smoothed, or saved as JPEG."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

import mcdcli
from mcdcli.errors import UnreadableError
from mcdcli.segmentation.truth.mask_reader import read_mask
from mcdcli.segmentation.truth.mask_values import MaskValues
from mcdcli.segmentation.truth.options import MaskOptions
from mcdcli.tasks import Segmentation
from tests.segmentation.study import brightness_model, save, write_study


def drawn(side=96, outer=255, inner=255):
    picture = Image.new("L", (side, side))
    draw = ImageDraw.Draw(picture)
    draw.ellipse([side // 6, side // 5, side * 2 // 3, side * 3 // 4], outer)
    draw.ellipse([side // 3, side // 3, side // 2, side // 2], inner)
    return picture


def values_of(path, names=("skin", "lesion"), **flags):
    meanings = MaskValues(MaskOptions(**flags), Segmentation(names))
    mask = read_mask(path, meanings)[0]
    meanings.classes_of(np.unique(mask).tolist())
    return mask


@pytest.mark.parametrize("name", ["m.png", "m.jpg", "m.tif"])
@pytest.mark.parametrize(
    "picture",
    [
        drawn(),
        drawn().filter(ImageFilter.GaussianBlur(3)),
        drawn(384).resize((96, 96), Image.Resampling.LANCZOS).convert("RGB"),
        drawn(24).resize((192, 192), Image.Resampling.BILINEAR),
        Image.new("L", (9, 9)),
    ],
)
def test_soft_edges_are_cut_at_half(tmp_path, picture, name):
    with Image.open(save(tmp_path / name, picture)) as saved:
        expected = np.asarray(saved.convert("L").convert("1", dither=Image.Dither.NONE))
    np.testing.assert_array_equal(values_of(tmp_path / name), expected * 255)


@pytest.mark.parametrize(
    ("name", "picture", "flags"),
    [
        ("m.png", drawn(outer=128), {}),
        ("m.jpg", drawn(outer=128), {}),
        ("m.png", drawn(inner=128).filter(ImageFilter.GaussianBlur(1)), {}),
        ("m.png", drawn(outer=2), {}),
        ("m.png", drawn(outer=254), {}),
        ("m.jpg", drawn(outer=1, inner=1), {}),
        ("m.jpg", drawn(), {"names": ("a", "b", "c")}),
        ("m.png", drawn().filter(ImageFilter.BLUR), {"mask_ignore": (128,)}),
    ],
)
def test_greys_that_may_be_classes_are_refused(tmp_path, name, picture, flags):
    with pytest.raises(UnreadableError, match=r"holds|is a JPEG"):
        values_of(save(tmp_path / name, picture), **flags)


def test_webp_must_be_lossless(tmp_path):
    (picture := drawn(outer=1, inner=1)).save(path := tmp_path / "m.webp", lossless=True)
    np.testing.assert_array_equal(values_of(path), picture)
    picture.save(path)
    with pytest.raises(UnreadableError, match="lossy WebP"):
        values_of(path)


@pytest.mark.parametrize("level", [100, 128])
def test_thin_lines_of_another_class_are_no_soft_edge(tmp_path, level):
    picture = drawn()
    ImageDraw.Draw(picture).line([0, 80, 95, 90], level, width=2)
    with pytest.raises(UnreadableError, match=f"holds {level}"):
        values_of(save(tmp_path / "m.png", picture))


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
def test_jpeg_masks_give_the_figures_of_their_originals(tmp_path):
    model = brightness_model(tmp_path / "m.onnx")
    for at, mask in enumerate(write_study(tmp_path, 6)[1]):
        save(tmp_path / "jpeg" / f"{at:03}.jpg", mask * 255)
    found, expected = (
        mcdcli.evaluate(model, tmp_path / "images", tmp_path / each) for each in ("jpeg", "masks")
    )
    assert found["one_pass"] == expected["one_pass"]
