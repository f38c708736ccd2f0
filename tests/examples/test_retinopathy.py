import csv
import json
import os
import subprocess
import sys
from pathlib import Path

from PIL import Image

from tests.examples.conftest import EXAMPLES
from tests.scenes import assert_same_rows


def rows_of(path):
    with path.open(newline="") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def test_no_photograph_is_both_trained_and_tested_on(example, shared_data):
    training, test = example("retinopathy.prepare").read_splits(shared_data / "idrid")
    assert (len(training), len(test)) == (407, 103)
    assert len({path.read_bytes() for path, _ in training + test}) == 510


def test_from_photographs_to_a_reviewed_queue(example, idrid, tmp_path, monkeypatch):
    prepare = example("retinopathy.prepare")
    training, test = prepare.read_splits(idrid / "idrid")
    # From so few photographs, adapt shows a gain only if most are plainly healthy or plainly ill.
    counts = enumerate((60, 2, 2, 30, 31))
    few = [each for grade, count in counts for each in [one for one in training if one[1] == grade][:count]]
    monkeypatch.setattr(prepare, "read_splits", lambda folder: (few, test[::8]))
    prepare.main([str(tmp_path), "--data", str(idrid), "--others", "20"])
    # Small pictures keep this quick.
    config = json.loads((config_file := tmp_path / "resnet18" / "config.json").read_text())
    config["pretrained_cfg"]["input_size"] = [3, 64, 64]
    config_file.write_text(json.dumps(config))
    for file in tmp_path.glob("*/IDRiD_*.jpg"):
        with Image.open(file) as picture:
            picture.thumbnail((192, 192))
            picture.save(file, quality=95)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [EXAMPLES / "retinopathy" / "clinic.sh", tmp_path, "0.5", "0.4"],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

    assert "from 75 labelled items. 50 more are set aside" in done.stderr
    assert done.stderr.count("Left out: 75 of the items") == 2
    assert "What can be promised at each workload" in done.stdout

    results = rows_of(tmp_path / "results.csv")
    assert not any(row.get("learnt") for row in results.values())
    referred = {name for name, row in results.items() if row["refer"] == "true"}
    others = {name for name in referred if name.startswith("not_retina/")}
    assert len(results) == 13 + 20
    assert len(others) >= 0.95 * 20
    assert rows_of(tmp_path / "reviewed.csv").keys() == referred - others
    assert (tmp_path / "remaining.html").is_file()
    picks = {
        name for name, row in rows_of(tmp_path / "spot_checked.csv").items() if row["spot_check"] == "true"
    }
    assert picks and picks <= rows_of(tmp_path / "spot_reviewed.csv").keys()
    assert f"This rests on the {len(picks)} items picked for a spot check" in done.stdout
    assert "This rests on all 13 items" in done.stdout

    example("retinopathy.clinic").main([str(tmp_path), "0.5", "0.4"])
    assert (tmp_path / "python_model.onnx").read_bytes() == (tmp_path / "retinopathy.onnx").read_bytes()
    from_python = rows_of(tmp_path / "python_results.csv")
    assert list(from_python) == [str(number) for number in range(1, 34)]
    assert_same_rows(
        [row | {"id": name} for name, row in zip(results, from_python.values(), strict=True)],
        list(results.values()),
    )
