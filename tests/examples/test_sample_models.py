import csv
import io

import numpy as np
import pytest
from PIL import Image


def scored(cli, *arguments):
    result = cli("score", *arguments)
    assert result.exit_code == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


@pytest.mark.parametrize("model", ["digits.onnx", "digits.pt"])
def test_only_the_clear_digits_pass(cli, samples, model):
    rows = scored(cli, samples / "digits" / model, samples / "digits" / "images")
    passed = {row["id"]: row["prediction"] for row in rows if row["refer"] == "false"}
    assert len(rows) == 12
    assert passed == {f"clear_{digit}.png": digit for digit in "023578"}


def test_cancer_rows_that_pass_are_right(cli, samples):
    folder = samples / "cancer"
    rows = scored(cli, folder / "cancer.onnx", folder / "patients.csv", "--keep", "label")
    passed = [row for row in rows if row["refer"] == "false"]
    assert 12 <= len(passed) <= 16
    assert all(row["prediction"] == row["label"] for row in passed)


def test_diabetes_intervals_hold_the_labels(cli, samples):
    folder = samples / "diabetes"
    rows = scored(cli, folder / "diabetes.onnx", folder / "patients.csv", "--keep", "label")
    assert np.mean([float(row["lower"]) < float(row["label"]) < float(row["upper"]) for row in rows]) > 0.8
    assert {row["refer"] for row in rows} == {"true", "false"}


def test_visits_are_scored_with_their_gaps(cli, samples):
    folder = samples / "visits"
    rows = scored(cli, folder / "visits.onnx", folder / "visits.csv", "--keep", "label")
    assert any(row["detail"].startswith("missing") and row["mean"] for row in rows)
    assert np.mean([row["prediction"] == row["label"] for row in rows]) >= 0.8


def test_the_samples_stay_small(samples):
    assert sum(path.stat().st_size for path in samples.rglob("*")) < 10_000_000


def test_all_of_mnists_test_images_from_both_formats(cli, samples, shared_data, tmp_path):
    with np.load(shared_data / "mnist" / "mnist.npz") as mnist:
        pixels, labels = mnist["x_test"], mnist["y_test"]
    for at, digit in enumerate(pixels):
        Image.fromarray(digit).save(tmp_path / f"{at:05}.png")
    means = []
    for model in ("digits.onnx", "digits.pt"):
        rows = scored(cli, samples / "digits" / model, tmp_path)
        assert len(rows) == 10_000
        accuracy = np.mean([int(row["prediction"]) == labels[int(row["id"][:5])] for row in rows])
        print(f"{model}: {accuracy:.2%}")
        assert accuracy >= 0.98
        means.append([float(row["mean"]) for row in rows])
    np.testing.assert_allclose(*means, atol=1e-4)
