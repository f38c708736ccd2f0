import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mcdcli
from tests.examples.conftest import EXAMPLES
from tests.labelled_study import rows_of
from tests.review.clinic import reported


def test_from_pictures_to_a_reviewed_queue(example, small_mnist, tmp_path, cli):
    # With fewer steps nearly every outline is bad, and no threshold can be certified.
    flags = "--data", str(small_mnist), "--steps", "200", "--images", "60"
    example("segmentation.train").main([str(tmp_path), *flags])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    line = [EXAMPLES / "segmentation" / "workflow.sh", tmp_path, "0.99"]
    done = subprocess.run(line, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    results, reviewed = (rows_of((tmp_path / name).read_text()) for name in ("results.csv", "reviewed.csv"))
    assert [row["id"] for row in reviewed] == [row["id"] for row in results if row["refer"] == "true"] != []
    assert reported(cli, tmp_path / "results.csv", "--reviewed", tmp_path / "reviewed.csv")["referred"] == []
    assert "items picked for a spot check" in done.stdout
    dice = [example("segmentation.stand_in_review").dice_of(tmp_path, row["id"]) for row in results]
    found = mcdcli.evaluate(tmp_path / "unet.pt", tmp_path / "test/images", tmp_path / "test/masks")
    assert found["dice"] == pytest.approx(np.mean(dice)) and found["dice"] > 0.3
