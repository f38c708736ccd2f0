"""A promise is shown only over rows that its policy scored, and the task comes from a record."""

import shutil
from pathlib import Path

import pytest

import mcdcli
from mcdcli.results.origin import open_results
from mcdcli.settings import Settings
from tests.clinic import NOT_FEATURES, any_of, by_case
from tests.labelled_study import make_study, regression_study, said
from tests.scenes import DIGITS, DOUBTFUL, SURE, policy_for, put, rows_of

PROMISE = "With 95% confidence, at most 5% of the items that are not referred get a wrong answer."


@pytest.fixture
def policy(tmp_path):
    put(tmp_path / "in/a.png", SURE)
    return policy_for(DIGITS, tmp_path / "policy.toml", promise=PROMISE, threshold=["std=0.123"])


@pytest.fixture
def shown(cli, tmp_path, policy):
    def run(results=tmp_path / "r.csv", config=policy):
        done = cli("report", results, "--config", config, "-o", tmp_path / "page.html")
        assert done.exit_code == 0, said(done)
        is_shown = "With 95% confidence" in (tmp_path / "page.html").read_text()
        assert is_shown != ("promise is left out" in said(done))
        return is_shown

    return run


@pytest.mark.parametrize("state", [(), ("--incremental",)], ids=["plain", "incremental"])
@pytest.mark.parametrize(
    ("flags", "applies"),
    [
        ("--threshold std=0.123", True),
        ("--threshold std=0.123 --per-pass --spot-check 0.5 --threads 1", True),
        ("", False),
        ("--threshold std=0.9", False),
        ("--threshold std=0.123 -T 7", False),
        ("--threshold std=0.123 --seed 1", False),
        ("--threshold std=0.123 --pixels raw", False),
        ("--threshold std=0.123 --refer-class 4", False),
    ],
)
def test_the_record_decides_even_where_nothing_was_referred(cli, tmp_path, shown, flags, applies, state):
    cli("score", DIGITS, tmp_path / "in", "-o", tmp_path / "r.csv", *flags.split(), *state)
    assert shown() == applies


def test_another_model(cli, tmp_path, shown):
    cli(
        "score",
        DIGITS.with_suffix(".pt"),
        tmp_path / "in",
        "-o",
        tmp_path / "r.csv",
        "--threshold",
        "std=0.123",
    )
    assert not shown()


def test_a_record_says_nothing_of_other_rows(cli, tmp_path, policy, shown):
    cli("score", DIGITS, tmp_path / "in", "-o", tmp_path / "r.csv", "--config", policy)
    assert shown()
    (tmp_path / "r.csv").write_text(cli("score", DIGITS, tmp_path / "in", "--seed", 5).stdout)
    assert not shown()
    (tmp_path / "r.csv.record").write_text("[1")
    assert not shown()


def test_results_with_no_record_get_no_promise(cli, tmp_path, policy, shown):
    """Their rows show neither the model nor any drift."""
    rows = cli("score", DIGITS, DIGITS.parent / "images", "--config", policy).stdout
    assert "> 0.123" in rows and not shown(put(tmp_path / "r.csv", rows))


@pytest.mark.parametrize("target", [("--coverage", 0.9), ("--max-error", 0.3, "--tolerance", 5)])
def test_an_audit_refuses_an_inferred_record_that_contradicts_the_policy(cli, tmp_path, target):
    study, config = regression_study(tmp_path / "s", "noise-std = 1"), tmp_path / "p.toml"
    cli("calibrate", study.model, study.table, "--labels", "truth", *target, "-o", config)
    for flags, status in ((("--config", config), 0), ((*NOT_FEATURES, "--threshold", "std=0.5"), 2)):
        rows = cli("score", study.model, study.table, "--keep", "truth", *flags).stdout
        done = cli("audit", put(tmp_path / "r.csv", rows), "--config", config, "--labels", "truth")
        assert done.exit_code == status
        assert ("not all scored with this policy" if status else "whichever rule") in said(done)


def test_the_task_is_not_guessed(cli, tmp_path):
    """Rows that are all sure of one class look the same under two classes and three."""
    study = make_study(tmp_path, 3, lambda y, random: 0, 'classes = ["x", "y", "z"]')
    put(tmp_path / "t.csv", "a,b,c,d\n90,90,90,90\n")
    cli("score", study.model, tmp_path / "t.csv", "--threshold", "entropy=0.7", "-o", tmp_path / "r.csv")
    results = open_results(tmp_path / "r.csv", Settings())
    assert (results.task.name, results.thresholds) == ("multiclass", {"entropy": 0.7})
    assert results.record.task.names == ("x", "y", "z")


def test_a_record_of_format_1_still_opens():
    results = open_results(Path(__file__).with_name("format_1") / "results.csv", Settings())
    assert (results.record.task.names, results.thresholds) == (("benign", "malignant"), {"std": 0.2})


def test_one_row_a_case(cli, clinic, tmp_path):
    rows = [clinic.rows[0] | {"patient": ""}, *clinic.rows[1:199], clinic.rows[199] | {"a": ""}]
    table, results = clinic.write(tmp_path / "t.csv", rows), tmp_path / "r.csv"
    cli("score", clinic.model, table, *NOT_FEATURES, "--case", "patient", "--spot-check", 0.2, "-o", results)
    assert "of 101 cases" in said(cli("report", results, "-o", tmp_path / "cases.csv"))
    first, second, *found = rows_of(tmp_path / "cases.csv")
    assert list(first) == ["case", "items", "prediction", "refer", "reason", "detail"]
    assert [(row["case"], row["items"]) for row in (first, second)] == [("p0_L", "1"), ("p0", "1")]
    for row, (name, items) in zip(found, by_case(rows_of(results)[2:]).items(), strict=True):
        reason = next((r for r in ("invalid", "uncertain", "spot_check") if any_of(items, "reason", r)), "")
        answer = next(each for each in ("ill", "", "well") if any_of(items, "prediction", each))
        assert list(row.values())[:5] == [name, "2", answer, str(bool(reason)).lower(), reason]
        assert all(f"{item['id']}: {item['detail']}" in row["detail"] for item in items if item["detail"])
    assert {row["reason"] for row in found} == {"", "invalid", "uncertain", "spot_check"}


def test_cases_can_be_named_afterwards(cli, clinic, tmp_path):
    results, cases = tmp_path / "r.csv", tmp_path / "cases.csv"
    cli("score", clinic.model, clinic.table, *NOT_FEATURES, "--keep", "patient", "-o", results)
    assert "names no cases" in said(cli("report", results, "-o", cases))
    assert "no such column" in said(cli("report", results, "-o", cases, "--case", "ward"))
    assert "is for the page" in said(
        cli("report", results, "-o", cases, "--case", "patient", "--sort", "std")
    )
    mcdcli.report(results, cases, case="patient")
    shutil.move(cases, by_column := tmp_path / "by_column.csv")
    mcdcli.report(results, cases, case_pattern="(.*)_")
    assert rows_of(cases) == rows_of(by_column) and len(rows_of(cases)) == 1200


@pytest.mark.parametrize(
    ("name", "status"),
    [("p.pdf", 2), ("p.xlsx", 2), ("p.html.gz", 2), ("p.HTM", 0), ("p.html.new", 0), ("p", 0)],
)
def test_report_refuses_a_suffix_that_it_does_not_write(cli, tmp_path, policy, name, status):
    cli("score", DIGITS, tmp_path / "in", "-o", tmp_path / "r.csv")
    assert cli("report", tmp_path / "r.csv", "-o", tmp_path / name).exit_code == status
    assert (tmp_path / name).exists() == (not status)


def test_an_eye_that_was_archived_before_a_rescore_still_refers_its_patient(cli, tmp_path):
    inbox, results, cases = tmp_path / "in", tmp_path / "r.csv", tmp_path / "cases.csv"
    for name, picture in (("a_L", DOUBTFUL), ("a_R", SURE), ("b_L", DOUBTFUL), ("c_L", SURE)):
        put(inbox / f"{name}.png", picture)
    cron = "score", DIGITS, inbox, "-o", results, "--incremental", "--case-pattern", r"(\w)_[LR]"
    cli(*cron)
    for name in ("a_L", "b_L"):
        (inbox / f"{name}.png").unlink()
    cli(*cron, "--rescore")
    words = said(cli("report", results, "-o", cases))
    assert [(row["case"], row["items"], row["refer"]) for row in rows_of(cases)] == [
        ("a", "2", "true"),
        ("c", "1", "false"),
    ]
    assert "a_L.png, could not be found" in words and "b_L.png, are left out" in words


def test_the_default_threshold_vouches_for_no_prediction_sets(cli, clinic, tmp_path, shown):
    policies = {coverage: tmp_path / f"{coverage}.toml" for coverage in (0.9, 0.99)}
    for coverage, file in policies.items():
        flags = "--labels", "truth", "--coverage", coverage, "-o", file
        cli("calibrate", clinic.model, clinic.table, *NOT_FEATURES, *flags)
    rows = cli(
        "score", clinic.model, clinic.table, "--config", policies[0.9], "--threshold", "std=0.1"
    ).stdout
    assert "std 0." in rows and not shown(put(tmp_path / "r.csv", rows), policies[0.99])
