"""States whose defaults have changed. Never regenerate the fixtures: they stand for users' files."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.scenes import assert_same_rows, put, rows_of

OUTPUT = Path("r.csv")
UNCOMPARED = ("scored_at", "row_digest")


@pytest.fixture
def resume(cli, tmp_path, monkeypatch):
    def unpack(name, *arguments):
        monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("released") / name, tmp_path / name))
        with closing(sqlite3.connect("r.csv.state")) as database:
            database.executescript(Path("state.sql").read_text())

        def run(*flags, status=0):
            done = cli(
                "score", "model.onnx", *arguments, *flags, "-o", OUTPUT, "--incremental", "--settle", 0
            )
            assert done.exit_code == status, done.stderr
            return done

        return run, rows_of(Path("expected.csv"))

    return unpack


def test_a_segmentation_keeps_its_rule_and_is_no_longer_called_background(resume):
    run, (old,) = resume("outline", "in")
    put("in/b.png", Path("in/a.png").read_bytes())
    assert "1 new item" in run().stderr
    assert old["prediction"] == "skin"
    wanted = [old | {"prediction": "lesion", "id": name} for name in ("a.png", "b.png")]
    assert_same_rows(rows_of(OUTPUT), wanted, but=UNCOMPARED)
    assert "--areas was off and is now on" in run("--areas", status=2).stderr
    run("--rescore")
    assert rows_of(OUTPUT)[-1]["area_lesion"] == "16"


def test_a_state_of_format_1_keeps_its_default_rule_under_a_cutoff(resume):
    run, old = resume("cutoff", "t.csv", "--cutoff", 0.8)
    put("t.csv", Path("t.csv").read_text() + "again,-0.25\n")
    assert not run("-q").stderr and old[0]["detail"].startswith("least_confidence")
    assert_same_rows(rows_of(OUTPUT), [*old, old[0] | {"id": "again"}], but=(*UNCOMPARED, "borderline"))
    run("--rescore")
    assert {row["id"]: row["refer"] for row in rows_of(OUTPUT)} == {
        "below": "false",
        "far": "true",
        "again": "false",
    }


def test_a_model_that_was_taken_for_a_classifier_goes_on_as_one(resume):
    run, old = resume("bare", "t.csv", "--ignore-columns", "site")
    put("t.csv", Path("t.csv").read_text() + "new,1,2,3,4,north\n")
    assert "1 new item" in run().stderr
    assert_same_rows(rows_of(OUTPUT)[:-1], old, but=UNCOMPARED)
    assert "Nothing new" in run("--task", "multiclass").stderr
    assert "--task was not set and is now regression" in run("--task", "regression", status=2).stderr
    assert "--task multiclass or --task regression" in run("--rescore", status=2).stderr
    assert "Nothing new" in run().stderr


def test_rows_of_a_site_that_was_let_through_are_referred(resume):
    run, old = resume("sites", "t.csv", "--config", "policy.toml", "--print-referrals")
    put("t.csv", "".join(Path("t.csv").read_text().splitlines(keepends=True)[:-1]))  # r5 was archived
    printed = run().stdout
    now = {row["id"]: row for row in rows_of(OUTPUT) if row["current"] == "true"}
    assert [float(now[row["id"]]["mean"]) for row in old] == pytest.approx(
        [float(row["mean"]) for row in old], abs=1e-5
    )
    assert [row["reason"] for row in old] == ["", "", "uncertain", "", "", "uncertain"]
    assert [row["reason"] for row in now.values()] == ["", "range", "uncertain", "range", "", "uncertain"]
    assert (now["r1"]["site"], now["r5"]["site"]) == ("east", "") and "r1\t" in printed
    assert not run("-q").stdout
