"""Masks as people save them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import mcdcli
from mcdcli.errors import UsageError
from tests.labelled_study import write_csv
from tests.scenes import DIGITS, IMAGES
from tests.segmentation.study import as_input, brightness_model, save, write_study

COUNT = 6


def with_palette(mask, colours):
    picture = Image.fromarray(mask)
    picture.putpalette(colours)
    return picture


def coloured(mask):
    return np.array([(0, 0, 0), (255, 0, 0), (0, 200, 0)], np.uint8)[mask]


SAVINGS = {
    "0 and 255": lambda path, mask: save(path, mask * 255),
    "one bit": lambda path, mask: save(path, mask > 0),
    "palette": lambda path, mask: save(path, with_palette(mask, [0, 0, 0, 128, 0, 0])),
    "grey palette": lambda path, mask: save(path, Image.fromarray(mask * 255).convert("P")),
    "RGB": lambda path, mask: save(path, Image.fromarray(mask * 255).convert("RGB")),
    "RGBA": lambda path, mask: save(path, Image.fromarray(mask).convert("RGBA")),
    "16 bits": lambda path, mask: save(path, mask.astype(np.uint16) * 65535),
    "GIF": lambda path, mask: save(path.with_suffix(".gif"), mask * 255),
    "BMP": lambda path, mask: save(path.with_suffix(".BMP"), mask * 255),
    "TIFF": lambda path, mask: save(path.with_suffix(".tif"), mask, compression="tiff_lzw"),
    "TIFF of one bit": lambda path, mask: save(path.with_suffix(".tif"), mask > 0),
    "TIFF of booleans": lambda path, mask: tifffile.imwrite(path.with_suffix(".tif"), mask > 0),
    "TIFF whose white is 0": lambda path, mask: tifffile.imwrite(
        path.with_suffix(".tif"), mask == 0, photometric="miniswhite", software="MATLAB", metadata=None
    ),
    "TIFF with a palette": lambda path, mask: save(
        path.with_suffix(".tif"), with_palette(mask, [0, 0, 0, 255, 255, 255])
    ),
    "a palette with no colours": lambda path, mask: save(path, with_palette(mask, [0] * 6)),
    "0 and 1 behind an optimiser": lambda path, mask: save(path, with_palette(1 - mask, [1, 1, 1, 0, 0, 0])),
    "TIFF of 64 bits": lambda path, mask: tifffile.imwrite(path.with_suffix(".tiff"), mask.astype(np.int64)),
    "npy": lambda path, mask: np.save(path.with_suffix(".npy"), mask > 0),
    "npy of floats": lambda path, mask: np.save(path.with_suffix(".npy"), mask[None].astype(np.float32)),
    "an ending": lambda path, mask: save(path.with_stem(f"{path.stem}_mask"), mask),
    "the whole name": lambda path, mask: save(path.with_name(f"{path.name}.png"), mask),
}


def saved(masks, saving=save, folder="other"):
    shutil.rmtree(folder, ignore_errors=True)
    Path(folder).mkdir()
    for at, mask in enumerate(masks):
        saving(Path(folder, f"{at:03}.png"), mask)
    return folder


def figures(model, masks, inputs="images", **flags):
    found = mcdcli.evaluate(model, inputs, masks, passes=4, **flags)
    return found["items"], round(found["dice"], 9), round(found["ece"], 9)


@pytest.fixture
def masks(tmp_path):
    return write_study(tmp_path, COUNT, (20, 30))[1]


def test_every_way_of_saving_gives_the_same_figures(model, masks):
    expected = figures(model, "masks")
    assert expected[0] == COUNT and 0.5 < expected[1] < 1
    for name, saving in SAVINGS.items():
        assert figures(model, saved(masks, saving)) == expected, name


def test_the_predicted_masks_serve_as_masks(model, masks):
    mcdcli.score(model, "images", maps="maps", maps_size="source", passes=4)
    Path("maps/loop").symlink_to(".")
    found = mcdcli.evaluate(model, "images", "maps", passes=4)
    assert (found["items"], found["dice"], found["unmatched_labels"]["count"]) == (COUNT, 1, 0)


def test_masks_in_memory(model, masks):
    expected, files = figures(model, "masks"), sorted(Path("images").iterdir())
    assert figures(model, masks, [Image.open(each) for each in files]) == expected
    assert (
        figures(model, list(map(Image.fromarray, masks)), [each.read_bytes() for each in files]) == expected
    )
    assert figures(model, {each.name: mask for each, mask in zip(files, masks, strict=True)}) == expected
    for labels, words in (("masks", "no names"), (masks[1:], "5 masks for 6")):
        with pytest.raises(UsageError, match=words):
            figures(model, labels, [Image.open(each) for each in files])


def test_arrays_as_inputs(tmp_path):
    model, (pictures, masks) = brightness_model(tmp_path / "m.onnx", stride=2), write_study(tmp_path, COUNT)
    expected = figures(model, "masks")
    model.with_suffix(".toml").write_text('task = "segmentation"')
    np.save("x.npy", as_input(pictures))
    np.save("y.npy", masks)
    saved(as_input(pictures), lambda path, x: np.save(path.with_suffix(".npy"), x), "arrays")
    assert figures(model, "y.npy", "x.npy") == pytest.approx(expected) == figures(model, "masks", "arrays")
    with pytest.raises(UsageError, match="go by position"):
        figures(model, "y.npy", "arrays")


def test_arrays_are_asked_too_where_a_smaller_output_lies(tmp_path):
    model, (pictures, masks) = brightness_model(tmp_path / "m.onnx", margin=3), write_study(tmp_path, COUNT)
    expected = figures(model, "masks", output_frame="centre")
    model.with_suffix(".toml").write_text('task = "segmentation"')
    np.save("x.npy", as_input(pictures))
    assert figures(model, masks, "x.npy", output_frame="centre") == pytest.approx(expected)
    with pytest.raises(UsageError, match="give --output-frame centre"):
        figures(model, masks, "x.npy")


def test_values_and_colours_of_ones_own(tmp_path):
    model, (_, masks) = brightness_model(tmp_path / "m.onnx", 3), write_study(tmp_path, COUNT, classes=3)
    expected, colours = figures(model, "masks"), "#000000,#ff0000,#00c800"
    assert figures(model, saved(np.uint8([0, 128, 255])[masks]), mask_values="0,128,255") == expected
    assert figures(model, saved(map(coloured, masks)), mask_values=colours) == expected
    reordered = [with_palette(2 - mask, coloured([2, 1, 0]).tobytes()) for mask in masks]
    assert figures(model, saved(reordered), mask_values=colours) == expected
    with pytest.raises(UsageError, match="each of the model's 3 classes"):
        figures(model, "masks", mask_values="0,1")
    with pytest.raises(UsageError, match="No mask holds anything but skin"):
        figures(model, saved((masks > 0) * np.uint8(255)))
    assert figures(model, "other", positive="lesion,scar") == figures(model, "masks", positive="lesion,scar")


def as_gif(path, mask):
    """Pillow drops the palette's unused entries, and renumbers the rest."""
    save(path.with_suffix(".gif"), mask)


def test_a_renumbered_palette_does_not_change_the_classes(tmp_path):
    model, (_, masks) = brightness_model(tmp_path / "m.onnx", 3), write_study(tmp_path, COUNT, classes=3)
    masks[:3][masks[:3] == 1] = 0
    expected, painted = (
        figures(model, saved(masks)),
        [with_palette(each, coloured([0, 1, 2]).tobytes()) for each in masks],
    )
    assert figures(model, saved(masks, as_gif)) == expected
    assert figures(model, saved(np.uint8([0, 128, 255])[masks], as_gif), mask_values="0,128,255") == expected
    assert (
        figures(model, saved(with_palette(each, [0] * 3 + [255] * 3 + [128] * 3) for each in masks))
        == expected
    )
    with pytest.raises(UsageError, match="2 colours for 3 classes"):
        figures(model, saved(painted, as_gif))
    assert figures(model, "other", mask_values="#000000,#ff0000,#00c800") == expected


@pytest.mark.parametrize("flags", [{}, {"mask_ignore": 255}])
def test_a_renumbered_palette_keeps_what_is_ignored(model, masks, flags):
    masks[:, :10], masks[0, 10:] = 255, 0
    expected = figures(model, saved(masks), **flags)
    assert figures(model, saved(masks, as_gif), **flags) == expected
    masks[1, :10] = 0
    expected, colours = figures(model, saved(masks), **flags), [0] * 3 + [255] * 3
    assert (
        figures(model, saved(with_palette(each, colours + [0] * 762) for each in masks), **flags) == expected
    )
    held = {f"{at:03}.png": with_palette(each, colours) for at, each in enumerate(masks)}
    assert figures(model, held, **flags) == expected


def test_with_positive_any_class_number_shows_that_255_is_ignored(tmp_path):
    model, (_, masks) = brightness_model(tmp_path / "m.onnx", 3), write_study(tmp_path, COUNT, classes=3)
    with pytest.raises(UsageError, match="--mask-ignore 255"):
        figures(model, saved(np.uint8([0, 1, 255])[masks]), positive="scar")


def test_nothing_found_where_there_is_nothing_is_right(model, masks, tmp_path):
    saved(np.random.default_rng(0).integers(60, size=masks.shape, dtype=np.uint8), folder="images")
    with pytest.warns(match="nothing here shows whether the model finds anything"):
        found = mcdcli.evaluate(model, "images", saved(masks * 0), html="e.html")
    assert (found["dice"], found["iou"], found["mistakes"], found["foreground_ece"]) == (1, 1, 0, None)
    with pytest.raises(UsageError, match="nothing here shows whether the model finds anything"):
        mcdcli.calibrate(model, "images", saved(masks * 0), max_error=0.5, output="p.toml")


def test_255_is_ignored_beside_class_numbers_even_in_a_mask_that_has_none(model, masks):
    masks[:, :10], masks[0, 10:] = 255, 0
    expected = figures(model, saved(np.where(masks == 255, 7, masks)), mask_ignore=7)
    assert figures(model, saved(masks)) == expected == figures(model, "other", mask_ignore=255)
    assert "255 is ignored" in mcdcli.evaluate(model, "images", "other")["notes"][-1]
    assert figures(model, "other", mask_ignore="none") != expected
    assert figures(model, "other", mask_ignore="none") == pytest.approx(figures(model, saved(masks > 0)))


def test_two_conventions_in_one_folder(model, masks):
    expected = figures(model, "masks")
    masks[0] *= 255
    with pytest.raises(UsageError, match=r"other/000.png, so what 255 means is unclear.*--mask-ignore none"):
        figures(model, saved(masks))
    masks[1:3] *= 255
    with pytest.raises(UsageError, match="what 255 means is unclear"):
        figures(model, saved(masks))
    assert figures(model, saved(masks), mask_ignore="none") == expected


@pytest.mark.parametrize(
    ("saving", "words"),
    [
        (
            lambda path, mask: save(path, mask[1:]),
            "is 30 wide and 19 high, but 002.png is 30 wide and 20 high",
        ),
        (lambda path, mask: save(path, mask.T), "is turned"),
        (
            lambda path, mask: save(path, mask * 3),
            r"holds 3, but the model's classes \(skin, lesion\) are 0 to 1",
        ),
        (lambda path, mask: save(path, coloured(mask)), "holds #ff0000"),
        (lambda path, mask: save(path, mask * np.arange(30, dtype=np.uint8)), "hard edges"),
        (lambda path, mask: save(path, np.dstack([mask * 0 + 255, mask * 255])), "transparent"),
        (lambda path, mask: save(path, with_palette(1 - mask, [255] * 3 + [0] * 3)), "begins with white"),
        (lambda path, mask: save(path, with_palette(1 - mask, [255] + [0] * 5)), "begins with #ff0000"),
        (
            lambda path, mask: save(path.with_suffix(".tif"), with_palette(1 - mask, [255] * 3 + [0] * 3)),
            "begins with white",
        ),
        (lambda path, mask: save(path.with_suffix(".jpg"), mask), "is a JPEG"),
        (lambda path, mask: save(path.with_suffix(".jpg"), mask * 9), "is a JPEG"),
        (lambda path, mask: path.write_bytes(b""), "cannot be read"),
        (lambda path, mask: np.save(path.with_suffix(".npy"), mask / 2), "fractions"),
        (lambda path, mask: np.save(path.with_suffix(".npy"), np.array([mask, mask])), "shaped 2x20x30"),
        (lambda path, mask: np.save(path.with_suffix(".npy"), mask.astype(object)), "cannot be read"),
        (lambda path, mask: tifffile.imwrite(path.with_suffix(".tif"), np.array([mask, mask])), "2 pages"),
        (lambda path, mask: (save(path, mask), save(path.with_suffix(".tif"), mask)), "keep one"),
    ],
)
def test_a_bad_mask_is_named(model, masks, saving, words):
    Path("masks/002.png").unlink()
    saving(Path("masks/002.png"), masks[2])
    with pytest.raises(UsageError, match=rf"masks/002\.\w+.* {words}|masks/002\.\w+ {words}"):
        figures(model, "masks")


def test_a_fault_of_all_masks_ends_the_run_early(model, tmp_path):
    saved(write_study(tmp_path, 300)[1] * 9)
    done = []
    with pytest.raises(UsageError, match="there may be more"):
        figures(model, "other", progress=lambda count, _: done.append(count))
    assert not done


def test_masks_go_by_their_subfolders(model, masks, tmp_path):
    expected = figures(model, "masks")
    for at in range(COUNT):
        for part in ("images", "masks"):
            Path(f"tree/{part}/{at % 2}").mkdir(parents=True, exist_ok=True)
            shutil.copy(f"{part}/{at:03}.png", f"tree/{part}/{at % 2}/{at // 2}.png")
    assert figures(model, "tree/masks", "tree/images") == expected
    assert figures(model, "tree/masks", ["tree/images/0", "tree/images/1"]) == expected
    with pytest.raises(UsageError, match="Each mask fits several images"):
        figures(model, "tree/masks/0", "tree/images")
    shutil.copytree("masks", "images/masks")
    assert figures(model, "images/masks") == expected
    with pytest.raises(UsageError, match="No mask matches"):
        figures(model, "tree/images", "tree/images")


def test_two_folders_and_a_table_of_pictures(model, masks, tmp_path):
    expected = figures(model, "masks")
    write_csv(
        tmp_path / "t.csv", [["id", "file"], *([f"p{at}", f"images/{at:03}.png"] for at in range(COUNT))]
    )
    Path("more").mkdir()
    shutil.move("masks/000.png", "more/p0.png")
    assert figures(model, ["masks", "more"], "t.csv", image_column="file") == expected


@pytest.mark.parametrize("folder", ["__MACOSX", "@eaDir", "$Recycle.Bin"])
def test_a_systems_own_folder_holds_no_masks(model, masks, folder):
    shutil.copytree("masks", Path("masks", folder))
    assert not mcdcli.evaluate(model, "images", "masks")["unmatched_labels"]["ids"]


def test_what_has_no_partner_is_counted(model, masks):
    shutil.move("masks/000.png", "masks/stray.png")
    Path("images/001.png").write_bytes(b"")
    save(Path("masks/002.png"), masks[2] * 0 + 9)
    found = mcdcli.evaluate(model, "images", "masks", mask_ignore=9)
    left_out = [found[name]["ids"] for name in ("unmatched_labels", "unlabelled_items", "unscored_items")]
    assert left_out == [["masks/stray.png"], ["000.png", "002.png"], ["001.png"]] and found["items"] == 3


def test_a_class_that_fills_the_masks_is_refused_until_the_background_is_named(model, masks):
    filled = saved((masks == 0).astype(np.uint8))
    with pytest.raises(UsageError, match="call it background in --classes"):
        figures(model, filled)
    assert figures(model, filled, classes="background,organ") == figures(model, filled, positive="lesion")


def test_a_background_that_is_not_the_first_class_is_refused(model, masks):
    with pytest.raises(
        UsageError, match=r"seems to be background. Name the classes that count with --positive"
    ):
        figures(model, "masks", classes="lesion,background")


def test_masks_and_their_flags_are_for_segmentation(model, masks):
    with pytest.raises(UsageError, match="--labels folders"):
        mcdcli.evaluate(DIGITS, IMAGES, "masks")
    with pytest.raises(UsageError, match="--min-dice is for segmentation masks"):
        mcdcli.evaluate(DIGITS, IMAGES, "folders", min_dice=0.5)
    with pytest.raises(UsageError, match="--mask-ignore is for segmentation masks"):
        mcdcli.calibrate(model, "images", refer_rate=0.5, mask_ignore="none", output="p.toml")
    with pytest.raises(UsageError, match="needs a mask for each image"):
        mcdcli.evaluate(model, "images", "folders")


def test_a_black_jpeg_is_empty_only_beside_a_bright_one(model, masks):
    masks[0] = 0
    expected = figures(model, saved(masks))
    for at, mask in enumerate(masks):
        save(Path(f"bright/{at:03}.jpg"), mask * 255)
        save(Path(f"black/{at:03}.jpg"), mask * 0)
    assert figures(model, "bright") == expected
    with pytest.raises(UsageError, match="is a JPEG and all black"):
        figures(model, "black")
