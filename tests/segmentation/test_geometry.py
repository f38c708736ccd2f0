"""From the model's output back to the source, against the picture itself as the judge."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps
from sklearn.metrics import f1_score

import mcdcli
from mcdcli.errors import McdcliWarning, UsageError
from mcdcli.segmentation.grid import Grid
from tests.segmentation.study import brightness_model, overlap, save

# The flags, the source's shape, and the part of it that the model sees.
RESIZINGS = {
    "stretch": ({}, (96, 192), np.s_[:, :]),
    "pad": ({"resize": "pad"}, (48, 96), np.s_[:, :]),
    "pad, upright": ({"resize": "pad"}, (96, 64), np.s_[:, :]),
    "crop": ({"resize": "crop"}, (96, 160), np.s_[:, 32:128]),
    "resize-to": ({"resize": "crop", "resize_to": 32}, (160, 128), np.s_[32:128, 16:112]),
}


def blocks(shape, seed=0):
    """Large enough that the model's cells lie within them, however it is resized."""
    small = np.random.default_rng(seed).integers(2, size=(shape[0] // 8, shape[1] // 16), dtype=np.uint8)
    return small.repeat(8, axis=0).repeat(16, axis=1)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("how", RESIZINGS)
def test_a_model_that_copies_its_picture_gives_back_what_it_saw(tmp_path, how, stride):
    flags, shape, seen = RESIZINGS[how]
    model, flags = brightness_model(tmp_path / "m.onnx", stride=stride), flags | {"interpolation": "box"}
    for seed in range(2):
        save(tmp_path / f"images/{seed}.png", blocks(shape, seed) * 255)
        save(tmp_path / f"masks/{seed}.png", blocks(shape, seed))
    rows = mcdcli.score(model, "images", areas=True, maps="maps", maps_size="source", **flags)
    expected = np.zeros((2, *shape), np.uint8)
    for seed in range(2):
        expected[seed][seen] = blocks(shape, seed)[seen]
        np.testing.assert_array_equal(Image.open(f"maps/{seed}.png.prediction.png"), expected[seed])
        assert Image.open(f"maps/{seed}.png.uncertainty.png").size == shape[::-1]
        with np.load(f"maps/{seed}.png.npz") as maps:
            laid = maps["prediction"][np.ix_(maps["rows"], maps["columns"])]
            np.testing.assert_array_equal(laid[seen], expected[seed][seen])
            assert (maps["rows"] >= 0).sum() * (maps["columns"] >= 0).sum() == expected[seed][seen].size
    assert rows["area_lesion"].to_pylist() == expected.sum(axis=(1, 2)).tolist()
    assert (np.add(rows["area_lesion"], rows["area_skin"]) == expected[0][seen].size).all()
    found = mcdcli.evaluate(model, "images", "masks", **flags)
    dice = np.mean([overlap(f1_score, expected[seed], blocks(shape, seed)) for seed in range(2)])
    assert found["dice"] == pytest.approx(dice) and (dice < 0.9) == ("crop" in flags.values())
    assert ("counts as missed" in str(found["warnings"])) == (dice < 1)


def test_what_the_model_finds_in_the_padding_does_not_count(tmp_path):
    """Black is foreground here, and so is the padding."""
    model = brightness_model(tmp_path / "m.onnx")
    save(tmp_path / "a.png", np.full((12, 24), 255, np.uint8))
    rows = mcdcli.score(model, "a.png", areas=True, resize="pad", positive="skin").to_pylist()
    assert (rows[0]["area_positive"], rows[0]["area_negative"]) == (0, 12 * 24)


def test_an_output_of_the_centre_alone(tmp_path):
    model, picture = brightness_model(tmp_path / "m.onnx", margin=4), blocks((48, 48)) * 255
    save(tmp_path / "a.png", picture)
    with pytest.raises(UsageError, match="--output-frame centre"):
        mcdcli.score(model, "a.png")
    with warnings.catch_warnings(action="error", category=McdcliWarning):
        mcdcli.score(
            model, "a.png", maps="maps", maps_size="source", output_frame="centre", interpolation="box"
        )
    expected = np.pad(picture[8:-8, 8:-8] > 0, 8)
    np.testing.assert_array_equal(Image.open("maps/a.png.prediction.png"), expected)


def test_pictures_in_memory_are_drawn_at_their_own_size(model):
    picture = Image.fromarray(np.full((30, 70), 40, np.uint8))
    mcdcli.score(model, [picture], maps="maps", maps_size="source")
    np.testing.assert_allclose(Image.open("maps/1.uncertainty.png"), np.full((30, 70, 3), 30), atol=1)


@pytest.mark.parametrize("seed", range(20))
def test_counting_under_the_cells_is_the_reverse_of_laying_them(seed):
    random = np.random.default_rng(seed)
    placement = np.column_stack([random.integers(1, 40, (2, 2)), random.integers(-9, 9, 2), [12, 18]])
    grid = Grid.placed((6, 9), placement, None)
    marked, cells = random.random(grid.source) < 0.5, grid.laid(np.arange(54).reshape(6, 9), 54)
    for found, which in ((grid.counted(marked), cells[marked]), (grid.weights(), cells.ravel())):
        np.testing.assert_array_equal(found.ravel(), np.bincount(which, minlength=55)[:54])


def turned_study(folder, orientations, shape=(48, 96)):
    """Pictures that EXIF turns, with masks in upright/ and in stored/."""
    for at, orientation in enumerate(orientations):
        stored, exif = Image.fromarray(blocks(shape, at) * 255), Image.Exif()
        exif[0x0112] = orientation
        path = save(folder / f"images/{at}.png", stored, exif=exif)
        save(folder / f"stored/{at}.png", stored)
        save(folder / f"upright/{at}.png", np.asarray(ImageOps.exif_transpose(Image.open(path))))


def test_the_shape_of_a_mask_tells_whether_it_is_upright(model, tmp_path):
    turned_study(tmp_path, [1, 5, 6, 7, 8])
    for masks in ("upright", "stored", "images"):  # the last have the EXIF tag themselves
        shutil.copytree(masks, "masks", dirs_exist_ok=True)
        found = mcdcli.evaluate(model, "images", "masks", interpolation="box")
        assert (found["dice"], found["warnings"]) == (1, [])
    assert mcdcli.evaluate(model, "images", "stored", interpolation="box", no_exif=True)["dice"] == 1


def test_where_the_shape_does_not_tell_a_flag_does(model, tmp_path):
    turned_study(tmp_path, [2, 3, 4])
    with pytest.raises(UsageError, match="--mask-orientation"):
        mcdcli.evaluate(model, "images", "upright")
    for how in ("upright", "stored"):
        found = mcdcli.evaluate(model, "images", how, interpolation="box", mask_orientation=how)
        assert (found["dice"], found["warnings"]) == (1, [])
    turned_study(tmp_path, [6, 3])
    with pytest.raises(UsageError, match="--mask-orientation stored"):
        mcdcli.evaluate(model, "images", "stored")


@pytest.mark.parametrize("kind", ["avif", "heic", "tif", "deep.png", "deep.tif", "bytes", "loaded"])
def test_a_stored_mask_follows_its_picture_in_any_format(model, tmp_path, kind):
    turned_study(tmp_path, [3, 6])
    files, masks = sorted(Path("images").iterdir()), [Image.open(f"stored/{at}.png") for at in range(2)]
    if kind in ("bytes", "loaded"):
        inputs = [each.read_bytes() if kind == "bytes" else Image.open(each).copy() for each in files]
    else:
        inputs, masks = "other", "stored"
        Path(inputs).mkdir()
        for file in files:
            picture, path = Image.open(file), f"other/{file.stem}.{kind.removeprefix('deep.')}"
            exif, levels = picture.getexif().tobytes(), np.asarray(picture)
            if kind == "heic":
                pillow_heif.from_pillow(Image.fromarray(levels)).save(path, quality=100, exif=exif)
            else:
                Image.fromarray(levels * np.uint16(257) if "deep" in kind else levels).save(path, exif=exif)
    assert mcdcli.evaluate(model, inputs, masks, interpolation="box", mask_orientation="stored")["dice"] == 1
    with pytest.raises(UsageError, match="--mask-orientation stored"):
        mcdcli.evaluate(model, inputs, masks)
