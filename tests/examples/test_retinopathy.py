import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.examples.conftest import EXAMPLES
from tests.scenes import assert_same_rows


def rows_of(path):
    with path.open(newline="") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def test_no_photograph_is_both_trained_and_tested_on(example, shared_data):
    training, test = example("retinopathy.train").read_splits(shared_data / "idrid")
    assert (len(training), len(test)) == (407, 103)
    assert len({path.read_bytes() for path, _ in training + test}) == 510


def test_from_photographs_to_a_reviewed_queue(example, idrid, tmp_path, monkeypatch):
    train = example("retinopathy.train")
    training, test = train.read_splits(idrid / "idrid")
    monkeypatch.setattr(train, "read_splits", lambda folder: (training[::4], test[::8]))
    monkeypatch.setattr(train, "CALIBRATION_SHARE", 0.7)
    train.main([str(tmp_path), "--data", str(idrid), "--others", "20"])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [EXAMPLES / "retinopathy" / "clinic.sh", tmp_path, "0.6"],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

    results = rows_of(tmp_path / "results.csv")
    referred = {name for name, row in results.items() if row["refer"] == "true"}
    others = {name for name in referred if name.startswith("not_retina/")}
    assert len(results) == 13 + 20
    assert len(others) >= 0.95 * 20
    assert rows_of(tmp_path / "reviewed.csv").keys() == referred - others
    for name, from_torchscript in rows_of(tmp_path / "first_scores.csv").items():
        for column in ("mean", "std"):
            assert float(from_torchscript[column]) == pytest.approx(
                float(results[f"test/{name}"][column]), abs=1e-4
            )
    assert (tmp_path / "remaining.html").is_file()
    picks = {
        name for name, row in rows_of(tmp_path / "spot_checked.csv").items() if row["spot_check"] == "true"
    }
    assert picks and picks <= rows_of(tmp_path / "spot_reviewed.csv").keys()
    assert f"This rests on the {len(picks)} items picked for a spot check" in done.stdout
    assert "This rests on all 13 items" in done.stdout

    example("retinopathy.clinic").main([str(tmp_path), "0.6"])
    from_python = rows_of(tmp_path / "python_results.csv")
    assert list(from_python) == [str(number) for number in range(1, 34)]
    assert_same_rows(
        [row | {"id": name} for name, row in zip(results, from_python.values(), strict=True)],
        list(results.values()),
    )
