"""Under --incremental, a daily table whose ids count its rows gives yesterday's numbers to other patients."""

import numpy as np
import pytest

from tests.labelled_study import FEATURES, make_study, rows_of, said, write_csv
from tests.review.clinic import downloaded, marks, reported

SETTINGS = 'task = "binary"\noutput-kind = "logits"\nfeatures = "a,b,c,d"\nclasses = "well,ill"'
CELLS = np.random.default_rng(0).normal(size=(9, 4)).round(3).tolist()


@pytest.fixture
def score(cli, tmp_path):
    """Scores these patients, numbered from 1, and refers them all. Gives the results file."""
    model = make_study(tmp_path, 1, lambda *_: 0, SETTINGS, 1).model
    table, results = tmp_path / "t.csv", tmp_path / "r.csv"

    def score(patients, *flags, prefix="", cells=CELLS):
        rows = [[f"{prefix}{at}", *cells[each], 0.5, f"p{each}"] for at, each in enumerate(patients, 1)]
        write_csv(table, [["id", *FEATURES, "e", "who"], *rows])
        rule = "--refer-class", "well,ill", "--keep", "who"
        done = cli("score", model, table, "-o", results, "--incremental", "--settle", 0, *rule, *flags)
        assert done.exit_code == 0, said(done)
        return results

    return score


def waiting(data):
    return sorted(dict(data["items"]["row"])["who"])


def test_a_referral_waits_until_it_is_graded(cli, score, visit, tmp_path):
    score([0, 1, 2])
    data = reported(cli, results := score([3, 4]))
    assert waiting(data) == ["p0", "p1", "p2", "p3", "p4"] and "left out" not in data["said"]
    page, names = visit(data["path"]), dict(data["items"]["row"])["who"]
    page.keyboard.press("1")
    assert sum(map(bool, marks(page))) == 1
    labels, graded = downloaded(page, tmp_path), names[data["tabs"]["referred"][0]]
    score([5, 6, 7])
    left = waiting(reported(cli, results, "--reviewed", labels))
    assert left == [f"p{each}" for each in range(8) if f"p{each}" != graded]


@pytest.mark.parametrize(
    ("patients", "flags"),
    [([3, 0, 1, 2], ()), ([1, 2, 0], ()), ([0, 1, 2], ("--seed", 1)), ([0, 1, 2], ("--features", "a,b,c,e"))],
)
def test_a_row_that_moved_or_was_rescored_waits_once(cli, score, patients, flags):
    score([0, 1, 2])
    results = score(patients, *flags, *(["--rescore"] if flags else []))
    assert waiting(reported(cli, results)) == [f"p{each}" for each in sorted(patients)]


def test_where_rows_coincide_only_those_that_a_grade_can_tell_apart_wait(cli, score):
    coarse = [[each % 2, 0, 0, 1] for each in (0, 1, 0, 1, 1, 0, 0, 1, 1)]
    for patients in ([0, 1, 2], [3, 4, 5], [6, 7, 8]):
        data = reported(cli, score(patients, cells=coarse))
    assert waiting(data) == ["p3", "p6", "p7", "p8"] and "5 older referrals are left out" in data["said"]


def test_a_row_with_an_id_of_its_own_is_replaced(cli, score):
    score([0, 1], prefix="n")
    assert waiting(reported(cli, score([2, 1], prefix="n"))) == ["p1", "p2"]


def test_a_case_outlasts_its_row_number(cli, score, tmp_path):
    score([0, 1, 2], "--case", "who")
    assert cli("report", score([3, 4], "--case", "who"), "-o", tmp_path / "cases.csv").exit_code == 0
    cases = rows_of((tmp_path / "cases.csv").read_text())
    assert {each["case"]: each["refer"] for each in cases} == {f"p{each}": "true" for each in range(5)}
