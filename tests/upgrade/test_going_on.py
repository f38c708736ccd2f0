"""What an upgraded output must not do: announce old referrals anew, or go on with a wrong reading."""

from pathlib import Path

import onnx
import pytest
from PIL import Image

from tests.scenes import rows_of, tiny_model
from tests.upgrade.test_states import OUTPUT, resume  # noqa: F401

INCREMENTAL = ("-o", OUTPUT, "--incremental", "--settle", 0)


def test_a_group_column_is_filled_in_without_scoring_rows_again(resume):  # noqa: F811
    run, old = resume("sites", "t.csv", "--config", "policy.toml", "--print-referrals")
    printed = run().stdout
    assert [line.split("\t")[0] for line in printed.splitlines()] == ["r1", "r3"]  # of the unseen site
    assert [row["id"] for row in rows_of(OUTPUT)] == [row["id"] for row in old]
    assert [row["site"] for row in rows_of(OUTPUT)] == [row["site"] for row in rows_of(Path("t.csv"))]


@pytest.fixture
def red(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.new("RGB", (4, 4), "red").save("in/red.png")
    model = onnx.load(tiny_model("model.onnx", [3, 4, 4]))
    onnx.helper.set_model_props(model, {"Image.BitmapPixelFormat": "Bgr8"})
    onnx.save(model, "model.onnx")
    Path("model.toml").write_text(
        'task = "segmentation"\noutput-kind = "logits"\npixels = "unit"\nlayout = "nchw"\n'
    )
    return ("score", "model.onnx", "in", *INCREMENTAL)


def test_an_output_does_not_go_on_reading_red_as_blue(cli, red):
    assert cli(*red, "--declared", "ignore").exit_code == 0
    refused = cli(*red)
    assert refused.exit_code == 2 and "--rescore" in refused.stderr
    assert cli(*red, "--declared", "ignore").exit_code == 0
    assert cli(*red, "--rescore").exit_code == cli(*red).exit_code == 0
    assert [row["prediction"] for row in rows_of(OUTPUT) if row["current"] == "true"] == ["2"]


def test_a_cutoff_that_did_nothing_can_be_dropped(cli, red):
    Path("idle.toml").write_text("cutoff = 0.3\n")
    assert "1 new item" in cli(*red, "--config", "idle.toml").stderr
    Image.new("RGB", (4, 4), "blue").save("in/blue.png")
    assert "1 new item" in cli(*red).stderr
