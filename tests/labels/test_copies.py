import json

import numpy as np
import pytest
from onnx import helper
from PIL import Image

from mcdcli.labels.copies import beyond_chance, near_copies, originals
from tests.labelled_study import FEATURES, binary_study, said, save_model, write_csv


@pytest.fixture
def photos(tmp_path):
    """The model calls bright pictures ill, and is always right."""

    def make(distinct, copies):
        nodes = [
            helper.make_node("Flatten", ["x"], ["flat"]),
            helper.make_node("Dropout", ["flat", "rate"], ["dropped"]),
            helper.make_node("Gemm", ["dropped", "w", "b"], ["y"]),
        ]
        weights = {"rate": 0.1, "w": np.full((192, 1), 0.05), "b": np.array([-4.8])}
        model = save_model(tmp_path / "model.onnx", nodes, weights, [3, 8, 8], [1])
        settings = 'pixels = "unit"\ntask = "binary"\noutput-kind = "logits"\nclasses = ["well", "ill"]\n'
        model.with_suffix(".toml").write_text(settings)
        random = np.random.default_rng(0)
        for name, low in (("well", 0), ("ill", 190)):
            (folder := tmp_path / "photos" / name).mkdir(parents=True)
            for at in range(distinct):
                picture = Image.fromarray(random.integers(low, low + 60, (8, 8, 3), np.uint8))
                for copy in range(copies):
                    picture.save(folder / f"{at}-{copy}.{'bmp' if copy % 2 else 'png'}")
        return model, tmp_path / "photos"

    return make


@pytest.mark.parametrize(("distinct", "copies", "status"), [(5, 12, 1), (60, 1, 0)])
@pytest.mark.parametrize("target", [("--max-miss", 0.05, "--labels", "folders"), ("--refer-rate", 0.05)])
def test_copies_earn_no_guarantee(cli, photos, tmp_path, distinct, copies, status, target):
    flags = ("--measure", "std", "--input-checks", 0, "-q", "-o", tmp_path / "p.toml")
    result = cli("calibrate", *photos(distinct, copies), *target, *flags)
    assert result.exit_code == status, said(result)
    assert ("110 of 120 are left out as copies" in said(result)) == (copies > 1)


def test_evaluate_counts_a_picture_once_and_tells_of_labels_that_differ(cli, photos):
    model, folder = photos(5, 2)
    (folder / "well/stray.png").write_bytes((folder / "ill/0-0.png").read_bytes())
    result = cli("evaluate", model, folder, "--labels", "folders", "--json", "-q")
    found = json.loads(result.stdout)
    assert (found["items"], found["copies"]["count"], found["unlabelled_items"]["count"]) == (10, 11, 0)
    assert "1 of them have another label" in said(result)


def test_a_labelled_copy_stands_for_the_rest_and_unread_items_for_themselves():
    found = originals(np.array([7, 0, 7, 0, 8, 7]), np.array([0, 1, 1, 1, 0, 1], bool))
    assert found.tolist() == [2, 1, 2, 3, 4, 2]


@pytest.mark.parametrize("copies", [1, 2, 12])
def test_evaluate_counts_copied_rows_once(cli, tmp_path, copies):
    study = binary_study(tmp_path, 10)
    rows = [[*x, label] for x, label in zip(study.x, study.labels, strict=True)]
    table = write_csv(tmp_path / "x.csv", [[*FEATURES, "label"], *rows * copies])
    result = cli("evaluate", study.model, table, "--labels", "label", "--json", "-q")
    assert json.loads(result.stdout)["items"] == 10
    assert ("Identical rows count once" in said(result)) == (copies > 1)


@pytest.mark.parametrize("count", [40, 2000])
def test_coarse_rows_may_repeat(count):
    random = np.random.default_rng(0)
    for rows in (
        random.integers(0, 2, (count, 10)),
        np.eye(2)[random.integers(0, 2, count)],
        np.eye(12)[random.integers(0, 12, count)],
        np.stack([random.integers(20, 80, count), random.integers(0, 2, count)], axis=1),
        random.normal(25, 4, (count, 1)).round(1),
    ):
        distinct, times = np.unique(rows.astype(float), axis=0, return_counts=True)
        assert not beyond_chance(times, distinct)
        assert beyond_chance(times * 12, distinct) == (len(distinct) >= 10)


def test_uneven_copies_of_coarse_rows_are_beyond_chance():
    random = np.random.default_rng(0)
    rows = np.unique(random.integers(0, 5, (40, 5)).astype(float), axis=0)
    assert beyond_chance(random.integers(8, 16, len(rows)), rows)


def test_one_common_row_is_honest_but_not_where_it_is_most_of_the_table():
    rows = np.random.default_rng(0).normal(size=(200, 5))
    times = np.ones(200, int)
    assert not beyond_chance(np.r_[100, times[1:]], rows)
    assert beyond_chance(np.r_[900, times[1:]], rows)
    assert not beyond_chance(np.r_[900, times[1:]], np.r_[np.zeros((1, 5)), rows[1:]])
    assert beyond_chance(np.r_[[6] * 10, times[10:]], rows)  # a rare class, oversampled


def test_standardised_coarse_rows_may_repeat():
    rows = np.random.default_rng(0).integers(0, 30, (2000, 2))
    distinct, times = np.unique((rows - rows.mean(axis=0)) / rows.std(axis=0), axis=0, return_counts=True)
    assert not beyond_chance(times, distinct)


def test_samples_of_mammography_are_honest(shared_data):
    rows = np.loadtxt(shared_data / "tables/mammography.csv", delimiter=",", skiprows=1)[:, :-1]
    for count in (60, 500, len(rows)):
        sample = np.random.default_rng(count).permutation(rows)[:count]
        distinct, times = np.unique(sample, axis=0, return_counts=True)
        assert times.max() > count / 5 and not beyond_chance(times, distinct)
        assert near_copies(sample, np.arange(count)) is None


def test_pictures_that_were_saved_again_earn_no_guarantee(cli, photos, tmp_path):
    model, folder = photos(30, 1)
    flags = "--refer-rate", 0.2, "--input-checks", 0, "-o", tmp_path / "p.toml"
    for path in sorted(folder.glob("*/*.png")):
        pixels = np.array(Image.open(path))
        pixels[::4, ::4] += 1
        Image.fromarray(pixels).save(path.with_name(f"{path.stem}-again.png"))
    assert "have a near-copy" in said(cli("calibrate", model, folder, *flags))
    assert cli("calibrate", model, folder, *flags, "--case-pattern", r"(.*/\d+)-0").exit_code == 0
