"""A model that was trained with do_reduce_labels has no background, so its first class counts as any other."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import mcdcli
from mcdcli.segmentation.drawing import outline_layer
from mcdcli.segmentation.grid import grids_of
from tests.review.clinic import reported, texts
from tests.scenes import column, put

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = ["lesion", "tissue", "bone"]
FLAGS = {"task": "segmentation", "classes": NAMES}


class ByColour(nn.Module):
    """Red, green and blue are its classes. Dropout may lose the red."""

    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(0.2)

    def forward(self, x):
        return torch.cat([self.drop(x[:, :1]) * 9 - 1, x[:, 1:] * 9 - 0.5], 1)


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    """Each mask has a small lesion, which the second picture does not show."""
    monkeypatch.chdir(tmp_path)
    free = {"x": {0: "batch"}}
    example = (torch.zeros(2, 3, 16, 16),)
    torch.onnx.export(
        ByColour().train(), example, "m.onnx", input_names=["x"], dynamic_axes=free, dynamo=False,
        training=torch.onnx.TrainingMode.PRESERVE, do_constant_folding=False,
    )  # fmt: skip
    processor = {"image_processor_type": "SegformerImageProcessor", "size": 16, "do_normalize": False}
    put("preprocessor_config.json", json.dumps(processor | {"do_reduce_labels": True}))
    Path("photos").mkdir()
    Path("masks").mkdir()
    truth = np.ones((16, 16), np.uint8)
    truth[:2, :2] = 0
    for name, shown in (("found", truth), ("missed", np.ones_like(truth))):
        Image.fromarray(np.eye(3, dtype=np.uint8)[shown] * 255).save(f"photos/{name}.png")
        Image.fromarray(truth + 1).save(f"masks/{name}.png")


def scored(**flags):
    return mcdcli.score("m.onnx", "photos", **FLAGS | flags).to_pandas()


def test_the_first_class_is_predicted_and_its_doubt_is_measured():
    own, usual = scored(), scored(classes=["background", *NAMES[1:]])
    assert list(own["prediction"]) == ["lesion;tissue", "tissue"] and set(usual["prediction"]) == {"tissue"}
    assert own["dice_spread"][0] > 0.02 > usual["dice_spread"][0]


def test_a_missed_first_class_is_a_mistake():
    found = mcdcli.evaluate("m.onnx", "photos", "masks", **FLAGS)
    assert found["mistakes"] == 1
    assert found["dice"] == pytest.approx((1 + 2 * 252 / (252 + 256) / 2) / 2)
    assert found["classes"]["lesion"] == {"items": 2, "dice": 0.5, "iou": 0.5}


def test_a_drawn_prediction_is_read_back_as_its_mask(cli):
    flags = ("--task", "segmentation", "--maps", "maps", "--maps-size", "source")
    assert cli("score", "m.onnx", "photos", *flags).exit_code == 0
    (drawn,) = Path("maps").rglob("found*.prediction.png")
    np.testing.assert_array_equal(Image.open(drawn), Image.open("masks/found.png"))


def test_the_first_class_is_outlined():
    (grid,) = grids_of((4, 4), 1, None, None)
    assert np.any(outline_layer(np.zeros((4, 4), int), grid, has_background=False))
    assert not np.any(outline_layer(np.zeros((4, 4), int), grid))


def test_a_policy_and_a_state_keep_the_reading_that_they_began_with(cli):
    run = ("score", "m.onnx", "photos", "--task", "segmentation", "--classes", ",".join(NAMES))
    state = ("-o", "r.csv", "--incremental", "--settle", 0)
    for name, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)):
        Image.fromarray(pixels).save(f"photos/more{name}.png")
    assert cli("calibrate", *run[1:], "--refer-rate", 0.5, "-o", "p.toml").exit_code == 0
    assert cli(*run, *state).exit_code == 0
    put("preprocessor_config.json", Path("preprocessor_config.json").read_text().replace("true", "false"))
    assert column(cli(*run, "--config", "p.toml").stdout, "prediction")[0] == "lesion;tissue"
    Image.open("photos/missed.png").save("photos/new.png")
    assert "reads the model differently" in cli(*run, *state).stderr


def test_the_page_shows_the_first_class(cli, visit):
    Path("photos/missed.png").unlink()
    mcdcli.score("m.onnx", "photos", **FLAGS, maps="maps", threshold="std=0", output="r.csv")
    page = visit(reported(cli, Path("r.csv").absolute(), "--images", "photos", "--maps", "maps")["path"])
    assert texts(page, ".says b") == ["lesion", "tissue"]
    assert texts(page, "#class-colours span")[:2] == ["lesion", "tissue"]
