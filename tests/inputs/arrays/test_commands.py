"""Arrays give the figures of the same items as a table or as pictures, in every command."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mcdcli
from tests.scenes import CANCER, DIGITS, IMAGES, PATIENTS, assert_same_rows, rows_of

ROWS = rows_of(PATIENTS)
IDS, LABELS = (np.array([row[name] for row in ROWS]) for name in ("id", "label"))
X = np.array([[float(cell) for name, cell in row.items() if name not in ("id", "label")] for row in ROWS])
FOLLOW = ("-o", "out.csv", "--incremental", "--settle", "0")


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


@pytest.fixture
def run(cli):
    def succeed(*arguments):
        done = cli(*arguments)
        assert done.exit_code == 0, done.stderr
        return done

    return succeed


def test_score_and_report(run):
    np.savez_compressed("x.npz", x=X, id=IDS, label=LABELS)
    run("score", CANCER, "x.npz", "--keep", "label", "-o", "out.csv")
    assert_same_rows(
        rows_of(Path("out.csv")), rows_of(run("score", CANCER, PATIENTS, "--keep", "label").stdout)
    )
    run("report", "out.csv", "-o", "page.html")
    referred = [row["id"] for row in rows_of(Path("out.csv")) if row["refer"] == "true"]
    assert referred and all(id in Path("page.html").read_text() for id in referred)


@pytest.mark.parametrize("model", [DIGITS, DIGITS.with_suffix(".pt")])
def test_pictures_in_python(model):
    pictures = [np.asarray(Image.open(path)) for path in sorted(IMAGES.glob("*.png"))]
    np.save("x.npy", pictures)
    for at, picture in enumerate(pictures):
        np.save(f"in/{at:02}.npy", picture)
    expected = mcdcli.score(model, IMAGES, include="*.png")
    for inputs in ("x.npy", Path("in"), sorted(Path("in").iterdir())):
        found = mcdcli.score(model, inputs)
        assert found["reason"] == expected["reason"]
        np.testing.assert_allclose(found["std"], expected["std"], atol=1e-6)


def test_labels_from_an_array_a_file_or_each_items_own(run, cli):
    def accuracy(inputs, labels):
        found = json.loads(run("evaluate", CANCER, inputs, "--labels", labels, "--json").stdout)
        return json.dumps(found["measures"], sort_keys=True)[:60]

    np.save("x.npy", X), np.save("y.npy", LABELS), np.savez("both.npz", features=X, y=LABELS)
    np.savez("named.npz", x=X, id=IDS), np.savez("labels.npz", id=IDS[::-1], label=LABELS[::-1])
    for id, values, label in zip(IDS, X, LABELS, strict=True):
        np.savez(f"in/{id}.npz", x=values, label=label)
    expected = accuracy(PATIENTS, "label")
    for given in (("x.npy", "y.npy"), ("both.npz", "y"), ("named.npz", "labels.npz"), ("in", "label")):
        assert accuracy(*given) == expected
    np.save("y.npy", np.append(LABELS, LABELS))
    assert (
        f"{2 * len(X)} labels for {len(X)} items"
        in cli("evaluate", CANCER, "x.npy", "--labels", "y.npy").stderr
    )
    assert "by position" in cli("evaluate", CANCER, "in", "--labels", "y.npy").stderr
