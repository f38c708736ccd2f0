"""Which row of the results, and which item of an evaluation, a downloaded grade goes to."""

import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from mcdcli.errors import McdcliWarning
from mcdcli.labels.file import LabelFile
from mcdcli.labels.matcher import ResultsMatcher, RunMatcher
from mcdcli.results.origin import open_results
from mcdcli.settings import Settings
from tests.labelled_study import regression_study, said, write_csv
from tests.review.clinic import CLOSE, DISAGREE, downloaded, marks, reported, written
from tests.scenes import DIGITS, IMAGES

INCREMENTAL = "--incremental", "--settle", 0
THEN, NOW = "2001-01-01T00:00:00Z", "2002-01-01T00:00:00Z"


def export(path, *rows):
    return write_csv(
        path, [["id", "label", "version", "review_queue"], *([*row, "referred"] for row in rows)]
    )


def label_rows(results, labels):
    return ResultsMatcher(results, None).match(labels).rows.tolist()


def test_a_superseded_row_keeps_its_grade_and_is_warned_of_only_if_unseen(cli, visit, tmp_path):
    old, new = {"scored_at": THEN, "current": False}, {"scored_at": NOW, "current": True}
    rows = [("a", DISAGREE, old), ("a", CLOSE, new), ("b", [0.99] * 5, old), ("b", [0.01] * 5, new)]
    results = written(tmp_path / "r.csv", rows)
    data = reported(cli, results)
    assert "1 older referral is left out" in data["said"] and "1 older positive is left out" in data["said"]
    assert "1 older referral and 1 older positive." in visit(data["path"]).inner_text("#superseded")
    labels = export(tmp_path / "l.csv", ["a", "ill", "mean=0.5 std=0.1979"])
    assert label_rows(open_results(results, Settings()), LabelFile(labels)) == [0, -1, -1, -1]
    data = reported(cli, results, "--reviewed", labels)
    assert data["referred"] == ["a"] and "older referral" not in data["said"]


def test_a_row_that_is_invalid_anew_does_not_inherit_a_grade(binary, cli, visit, tmp_path):
    table, results = tmp_path / "t.csv", tmp_path / "r.csv"

    def scored(cell):
        table.write_text(f"id,a,b,c,d\np,{cell},,3,4\nq,1,2,3,4\n")
        assert cli("score", binary.model, table, "--threshold", 9, "-o", results, *INCREMENTAL).exit_code == 3
        return reported(cli, results, "--classes", "well,ill")["path"]

    page = visit(scored(1))
    page.keyboard.press("1")
    labels = downloaded(page, tmp_path)
    assert reported(cli, results, "--reviewed", labels)["referred"] == []
    assert marks(visit(scored(2))) == [""]
    assert reported(cli, results, "--reviewed", labels)["referred"] == ["p"]


def test_kept_cells_tell_apart_rows_whose_figures_cannot(cli, visit, tmp_path):
    def results(age):
        return written(tmp_path / "r.csv", [("p", [1.0] * 5, {"age": age})])

    page = visit(reported(cli, results(50), "--classes", "well,ill")["path"])
    page.keyboard.press("1")
    labels = LabelFile(downloaded(page, tmp_path))
    assert marks(visit(reported(cli, results(51), "--classes", "well,ill")["path"])) == [""]
    assert label_rows(open_results(results(51), Settings()), labels) == [-1]
    for wanted in (lambda _: True, lambda _: False):  # audit reads no kept columns
        assert label_rows(open_results(results(50), Settings(), wanted), labels) == [0]


def test_a_policy_with_no_threshold_on_purpose_is_not_warned_of(cli, tmp_path):
    study, results, policy = (
        regression_study(tmp_path, "noise-std = 3"),
        tmp_path / "r.csv",
        tmp_path / "p.toml",
    )
    cli("calibrate", study.model, study.table, "--labels", "truth", "--coverage", 0.9, "-o", policy)
    cli("score", study.model, study.table, "--config", policy, "-o", results)
    assert "no threshold" in reported(cli, results)["said"]
    assert "warning" not in reported(cli, results, "--config", policy)["said"]


def test_a_grade_follows_its_picture_to_another_model(clinic, visit, tmp_path):
    clinic.score()
    page = visit(clinic.report()["path"])
    page.keyboard.type("02")
    labels = downloaded(page, tmp_path)
    clinic.score("--dropout", 0.1)
    assert sorted(marks(visit(clinic.report()["path"]))) == ["", "0", "2"]
    assert clinic.report("--reviewed", labels)["referred"] == ["c.png"]


def test_a_changed_row_is_noticed_only_among_unchanged_ones(tmp_path):
    rows = ([name, "ill", f"mean=0.{at} std=0.1"] for at, name in enumerate("abc", 1))
    labels, figures = (
        LabelFile(export(tmp_path / "l.csv", *rows)),
        np.array([[0.1, 0.1], [0.2, 0.1], [0.7, 0.1]]),
    )
    with pytest.warns(McdcliWarning, match="such as that of c: the item has changed"):
        rows, *left_out = RunMatcher("abc", None, figures=figures).match(labels)
    assert rows.tolist() == [0, 1, -1] and left_out == [[], [], ["c"]]
    assert RunMatcher("abc", None, figures=figures / 2).match(labels).rows.tolist() == [
        0,
        1,
        2,
    ]  # another model


def test_a_shared_id_is_not_guessed_at(tmp_path):
    labels = LabelFile(export(tmp_path / "l.csv", ["a", "ill", "mean=0.1 std=0.1 row=2/2"]))
    assert RunMatcher("aba", None).match(labels).rows.tolist() == [-1, -1, 0]
    with pytest.warns(McdcliWarning, match="cannot be told from others"):
        assert RunMatcher("aaa", None).match(labels).rows.tolist() == [-1] * 3


@pytest.mark.parametrize("version", ["seen", "mean=high", "row=3/2"])
def test_a_damaged_version_is_refused(cli, tmp_path, version):
    results, labels = (
        written(tmp_path / "r.csv", [("a", CLOSE, {})]),
        export(tmp_path / "l.csv", ["a", "ill", version]),
    )
    result = cli("report", results, "--reviewed", labels, "-o", tmp_path / "r.html")
    assert result.exit_code == 1 and "not as the review page wrote it" in said(result)


def test_the_state_file_knows_a_replacement_from_a_touch(clinic, monkeypatch):
    monkeypatch.setattr("mcdcli.results.record._PATIENCE", 0.05)
    clinic.score(*INCREMENTAL)
    clinic.put("a.png", "ambiguous_4")
    os.utime(clinic.photos / "a.png", (1e9, 1e9))
    clinic.put("b.png", "ambiguous_2")
    data = clinic.report()
    assert "1 of 3 pictures have changed" in data["said"] and "a.png" in data["said"]
    with closing(sqlite3.connect(f"{clinic.results}.state", isolation_level=None)) as running:
        running.execute("BEGIN EXCLUSIVE")
        assert clinic.report()["referred"] == data["referred"]


def test_a_copy_of_the_whole_folder_replaces_nothing(clinic, tmp_path):
    shutil.copytree(IMAGES, clinic.photos, dirs_exist_ok=True)
    clinic.score()
    clinic.photos = shutil.copytree(clinic.photos, tmp_path / "copy")
    assert "changed" not in clinic.report()["said"]


@pytest.fixture
def manifest(clinic, tmp_path):
    rows = [[name, f"photos/{file}.png"] for name, file in zip("xyx", "abc", strict=True)]
    return write_csv(tmp_path / "list.csv", [["visit", "path"], *rows])


@pytest.mark.parametrize(
    ("scoring", "reporting"),
    [
        ("", ""),
        ("--id-column visit --keep path", ""),
        ("--id-column visit --keep path", "--images ."),
        ("--id-column visit", "--images list.csv --id-column visit"),
    ],
)
def test_a_manifests_pictures_are_found(clinic, manifest, visit, monkeypatch, scoring, reporting):
    clinic.score()
    expected = clinic.report()["pictures"]
    monkeypatch.chdir(manifest.parent)
    column = "--image-column", "path"
    clinic.run("score", DIGITS, manifest, *column, *scoring.split(), "--threshold", 0, "-o", clinic.results)
    data = reported(clinic.cli, clinic.results, *column, *reporting.split())
    assert data["pictures"] == expected and "warning" not in data["said"]
    assert visit(data["path"]).get_attribute(".picture img", "src") == expected[0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--image-column path", "score with --keep path"),
        ("--images list.csv", "add --image-column"),
        ("--images list.csv --image-column path", "its column of ids with --id-column"),
        ("--images list.csv --image-column file", "file"),
        ("--images photos --id-column visit", "--id-column is for a table"),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(clinic, manifest, monkeypatch, flags, words):
    monkeypatch.chdir(manifest.parent)
    clinic.run("score", DIGITS, manifest, "--image-column", "path", "--id-column", "visit", "-o", "r.csv")
    result = clinic.cli("report", "r.csv", *flags.split(), "-o", "r.html")
    assert result.exit_code == 2 and words in said(result), said(result)
