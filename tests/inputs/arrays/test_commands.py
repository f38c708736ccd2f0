"""Arrays give the figures of the same items as a table or as pictures, in every command."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mcdcli
from tests.scenes import CANCER, DIGITS, IMAGES, PATIENTS, assert_same_rows, column, put, rows_of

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
    expected = rows_of(run("score", CANCER, PATIENTS, "--keep", "label").stdout)
    assert_same_rows(rows_of(Path("out.csv")), expected, but=["row_digest"])  # it covers the columns' names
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
    np.save("hot.npy", np.eye(2)[(LABELS == "malignant").astype(int)])
    assert accuracy("x.npy", "hot.npy") == expected
    assert "by position" in cli("evaluate", CANCER, "in", "--labels", "y.npy").stderr


def test_a_policy_keeps_the_scaling_and_learns_ranges(run):
    random = np.random.default_rng(0)
    np.save("x.npy", random.uniform(X.min(axis=0), X.max(axis=0), (160, 30)))
    run("calibrate", CANCER, "x.npy", "--refer-rate", "0.3", "-o", "p.toml")
    slipped = X.copy()
    slipped[2, 0] *= 1000
    np.save("new.npy", slipped)
    found = rows_of(run("score", CANCER, "new.npy", "--config", "p.toml").stdout)
    expected = rows_of(run("score", CANCER, PATIENTS, "--config", "p.toml").stdout)
    assert found[2]["reason"] == "range" and found[2]["detail"].startswith(list(ROWS[0])[1])
    expected = [row | {"id": str(at)} for at, row in enumerate(expected, 1)]
    assert_same_rows(found[3:], expected[3:], but=["row_digest"])
    np.save("in/a.npy", slipped[2])
    for _ in range(2):
        run("score", CANCER, "in", "--config", "p.toml", *FOLLOW)
    assert column(Path("out.csv"), "reason") == ["range"]


@pytest.mark.parametrize("named", [False, True])
def test_incremental_files(run, cli, named):
    def again():
        return cli("score", CANCER, *(sorted(Path("in").iterdir()) if named else ["in"]), *FOLLOW)

    assert named or again().exit_code == 0
    np.save("in/a.npy", X[0]), np.save("in/b.npy", X[1]), put("in/c.npy", b"\x93NUMPY")
    assert again().exit_code == 3 and again().exit_code == 0
    np.save("in/c.npy", X[2])
    assert "1 scored" in again().stderr
    rows = [row for row in rows_of(Path("out.csv")) if row["current"] == "true"]
    expected = rows_of(run("score", CANCER, PATIENTS).stdout)[:3]
    assert [float(row["std"]) for row in rows] == pytest.approx(
        [float(row["std"]) for row in expected], abs=1e-6
    )


def test_a_followed_folder_keeps_its_kind(run):
    np.save("in/a.npy", X[0])
    run("score", CANCER, "in", *FOLLOW)
    Path("in/a.npy").unlink()
    put("in/plot.png", (IMAGES / "clear_0.png").read_bytes())
    assert "1 non-array" in run("score", CANCER, "in", *FOLLOW).stderr
    assert "1 scored" in run("score", DIGITS, "in", *FOLLOW, "--rescore").stderr
    run("score", DIGITS, "in", *FOLLOW[2:], "-o", "digits.csv")
    Path("in/plot.png").unlink()
    np.save("in/mask.npy", np.zeros((28, 28)))
    run("score", DIGITS, "in", *FOLLOW[2:], "-o", "digits.csv")
    assert column(Path("digits.csv"), "id") == ["plot.png"]


def test_incremental_stack(run, cli):
    for count, new in ((5, 5), (8, 3)):
        np.savez("x.npz", x=X[:count], id=IDS[:count])
        assert f"{new} scored" in run("score", CANCER, "x.npz", *FOLLOW).stderr
    assert column(Path("out.csv"), "id") == IDS[:8].tolist()
    np.save("x.npy", X)
    refused = cli("score", CANCER, "x.npy", *FOLLOW[2:], "-o", "other.csv")
    assert refused.exit_code == 2 and "call it id" in refused.stderr


def test_foreign_items_may_be_stored_another_way(run):
    np.savez("x.npz", a=X, b=X * 2, name=IDS, y=LABELS), np.save("in/far.npy", X[0] * 3)
    flags = ("--input", f"{mcdcli.Scorer(CANCER)._pipeline.model.specs[0].name}=a", "--id-column", "name")
    found = run("evaluate", CANCER, "x.npz", "--labels", "y", *flags, "--ood", "in", "--json")
    assert json.loads(found.stdout)["ood"]["items"] == 1


@pytest.mark.parametrize("scale", [1, 255])
def test_the_review_page_shows_a_stored_picture(run, scale):
    picture = np.array(Image.open(IMAGES / "ambiguous_0.png"))
    picture[0, :2] = 0, 255
    np.save("in/a.npy", picture[None] / scale)
    run(
        "score",
        DIGITS,
        "in",
        "--pixels",
        "unit" if scale == 1 else "raw",
        "--threshold",
        "0",
        "-o",
        "out.csv",
    )
    run("report", "out.csv", "--images", "in", "-o", "page.html")
    (data,) = re.findall(r"data:image/png;base64,([\w+/=]{99,})", Path("page.html").read_text())
    np.testing.assert_array_equal(Image.open(io.BytesIO(base64.b64decode(data))), picture)
