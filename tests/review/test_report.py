"""What goes onto the review page. The other files here open it in a browser."""

import json
import re
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.labelled_study import binary_study, make_study, rows_of, said, sampled_class, write_csv


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    study = binary_study(tmp_path_factory.mktemp("binary"), 120)
    with study.model.with_suffix(".toml").open("a") as settings:
        settings.write('features = "a,b,c,d"\n')
    return study


@pytest.fixture
def score(cli, tmp_path):
    def run(study, *flags, name="results.csv"):
        assert cli("score", study.model, study.table, "-o", tmp_path / name, *flags).exit_code == 0
        return tmp_path / name

    return run


@pytest.fixture
def report(cli, tmp_path):
    def run(results, *flags):
        result = cli("report", results, "-o", tmp_path / "review.html", *flags)
        assert result.exit_code == 0 and not result.stdout, said(result)
        html = (tmp_path / "review.html").read_text()
        data = json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])
        tabs = {name: [data["items"]["id"][at] for at in tab] for name, tab in data["tabs"].items()}
        return data | tabs | {"said": said(result), "html": html}

    return run


def test_every_format_gives_the_same_queue(binary, score, report):
    pages = [
        report(score(binary, "--per-pass", "--keep", "a", name=f"r.{suffix}"))
        for suffix in ("csv", "tsv", "jsonl", "parquet")
    ]
    assert len(pages[0]["referred"]) > 10
    for page in pages:
        assert (page["task"], page["classes"], page["positive_class"], page["passes"]) == (
            "binary",
            ["well", "ill"],
            "ill",
            20,
        )
        assert (page["referred"], page["items"]["row"]) == (pages[0]["referred"], pages[0]["items"]["row"])


def test_the_order_follows_the_measure_that_referred(binary, score, report):
    results = score(binary, "--threshold", "entropy=0.4")
    referred = [row for row in rows_of(results.read_text()) if row["refer"] == "true"]
    for flags, measure in (([], "entropy"), (["--sort", "std"], "std")):
        assert report(results, *flags)["referred"] == [
            r["id"] for r in sorted(referred, key=lambda r: -float(r[measure]))
        ]


def test_a_positive_that_is_referred_for_its_class_is_confident_only_below_the_threshold(
    binary, score, report
):
    results = score(binary, "--refer-class", "ill", "--threshold", 0.15)
    ill = [row for row in rows_of(results.read_text()) if row["prediction"] == "ill"]
    page = report(results)
    assert (
        set(page["positives"])
        == {row["id"] for row in ill if float(row["std"]) <= 0.15}
        < {row["id"] for row in ill}
    )
    assert {row["id"] for row in ill} < set(page["referred"])


def test_grades_are_offered_as_labels(tmp_path, score, report):
    study = make_study(
        tmp_path / "study", 4, sampled_class, 'features = "a,b,c,d"\nclasses = "no,mild,bad,worse"', 100
    )
    page = report(score(study, "--positive", "bad,worse"), "--config", study.model.with_suffix(".toml"))
    assert (page["classes"], page["classes_complete"]) == (["no", "mild", "bad", "worse"], True)
    assert page["positives"]
    results = score(study)
    assert report(results)["task"] == "multiclass" and "Confident positives" not in report(results)["html"]
    sure = {
        r["id"]
        for r in rows_of(results.read_text())
        if r["prediction"] in ("bad", "worse") and r["refer"] == "false"
    }
    assert set(report(results, "--positive", "bad,worse")["positives"]) == sure


def test_since_current_and_reviewed(binary, score, report, tmp_path):
    rows = rows_of(score(binary, "--threshold", 0).read_text())[:4]
    ago = [f"{datetime.now(UTC) - timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}" for hours in (100, 30, 10, 1)]
    timed = [[*row.values(), at, "true"] for row, at in zip(rows, ago, strict=True)]
    results = write_csv(
        tmp_path / "timed.csv",
        [[*rows[0], "scored_at", "current"], [*rows[3].values(), ago[0], "false"], *timed],
    )
    page = report(results)
    assert sorted(page["referred"]) == ["p0", "p1", "p2", "p3"] and "1 older referral" in page["said"]
    assert sorted(report(results, "--since", "24h")["referred"]) == ["p2", "p3"]
    assert sorted(report(results, "--since", ago[1])["referred"]) == ["p1", "p2", "p3"]
    # p3 was taken again after its review.
    export = write_csv(
        tmp_path / "a.csv", [["id", "label", "reviewed_at"], ["p0", "ill", ago[2]], ["p3", "ill", ago[2]]]
    )
    plain = write_csv(tmp_path / "b.csv", [["id", "label"], ["p1", "ill"], ["p1", "well"], ["p2", ""]])
    assert sorted(report(results, "--reviewed", export, "--reviewed", plain)["referred"]) == ["p2", "p3"]


def test_the_results_of_an_incremental_run(binary, score, report):
    results = score(binary, "--incremental", "--settle", 0)
    assert report(results, "--since", "1h")["referred"] == report(score(binary, name="once.csv"))["referred"]


def test_a_promise_is_shown_only_over_its_own_results(binary, score, report, cli, tmp_path):
    cli("calibrate", binary.model, binary.table, "--refer-rate", 0.3, "-o", tmp_path / "policy.toml")
    config = "--config", tmp_path / "policy.toml"
    assert "at most 30% of items are referred" in report(score(binary, *config), *config)["html"]
    other = report(score(binary), *config)
    assert "at most 30%" not in other["html"] and "not all scored with this policy" in other["said"]


def test_pictures_that_are_missing_or_beyond_the_budget_are_said_to_be(samples, report, cli, tmp_path):
    images, results = (
        shutil.copytree(samples / "digits/images", tmp_path / "images"),
        tmp_path / "results.csv",
    )
    cli("score", samples / "digits/digits.onnx", images, "--threshold", 0, "-o", results)
    assert "Add --images" in report(results)["said"]
    page = report(results, "--images", images, "--picture-size", 20, "--picture-budget", 0.002)
    assert 0 < len(page["pictures"]) < 12 == len(page["referred"]) and sum(map(len, page["pictures"])) <= 2000
    assert f"Only the first {len(page['pictures'])} of 12" in page["said"]
    (images / "clear_0.png").unlink()
    assert "1 of 12 pictures are not in" in report(results, "--images", images)["said"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--since", "24h"], "score --incremental"),
        (["--since", "last week"], "takes a time"),
        (["--images", "nope"], "not a folder"),
        (["--classes", "a,b"], "which --classes lacks"),
        (["--positive", "sick"], "know only well, ill"),
    ],
)
def test_wrong_usage(binary, score, cli, tmp_path, flags, words):
    result = cli("report", score(binary), "-o", tmp_path / "review.html", *flags)
    assert result.exit_code == 2 and words in said(result), said(result)


def test_a_suffix_that_is_not_written_is_refused(binary, score, cli, tmp_path):
    results = score(binary)
    for name in ("review.pdf", "review.json", "review.xlsx", "review.html.gz"):
        result = cli("report", results, "-o", tmp_path / name)
        assert result.exit_code == 2 and "-o review.html" in said(result), said(result)
        assert not (tmp_path / name).exists()


def test_other_files_are_neither_read_as_results_nor_overwritten(binary, score, cli, tmp_path):
    assert "not a results file" in said(cli("report", binary.table, "-o", tmp_path / "review.html"))
    results = score(binary)
    assert "overwrite" in said(cli("report", results, "-o", results))


def test_an_index_is_not_taken_for_the_ids_of_reviewed_items(cli, tmp_path):
    study, results, done = binary_study(tmp_path, 10), tmp_path / "r.csv", tmp_path / "done.csv"
    cli("score", study.model, study.table, "--ignore-columns", "truth", "-o", results)
    done.write_text(",label\n0,ill\n1,well\n")
    result = cli("report", results, "--reviewed", done, "-o", tmp_path / "r.html")
    assert result.exit_code == 2 and "pandas' index" in said(result)
