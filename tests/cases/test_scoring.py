"""Cases and spot checks in `score`."""

import hashlib

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcdcli
from mcdcli.cases.grouping import Cases
from tests.clinic import NOT_FEATURES, by_case
from tests.labelled_study import said
from tests.scenes import DIGITS, DOUBTFUL, SURE, assert_same_rows, column, put, rows_of


@pytest.fixture
def score(cli, clinic):
    def run(*flags, table=clinic.table, status=0):
        result = cli("score", clinic.model, table, *NOT_FEATURES, *flags)
        assert result.exit_code == status, said(result)
        return result

    return run


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["", "a", "b", "c"]), min_size=1, max_size=12), st.randoms())
def test_grouping_agrees_with_a_dictionary(names, random):
    members = {}
    for at, name in enumerate(names):
        members.setdefault(name or at, []).append(at)
    cases, values, members = (
        Cases.named(names),
        np.array([random.random() for _ in names]),
        [*members.values()],
    )
    assert cases.highest(values).tolist() == [max(values[each]) for each in members]
    assert cases.mean(values) == pytest.approx([values[each].mean() for each in members])
    assert all(item in each for item, each in zip(cases.one_of_each(), members, strict=True))
    chosen = np.array(random.sample(range(len(members)), random.randint(1, len(members))))
    items = cases.items_of(chosen)
    assert items.tolist() == [item for case in chosen for item in members[case]]
    assert cases.among(items).highest(values[items]).tolist() == cases.highest(values)[chosen].tolist()


@pytest.mark.parametrize("flags", [("--case", "patient"), ("--case-pattern", "^(p[0-9]+)_")])
def test_a_case_adds_a_column_and_changes_no_other(score, clinic, flags):
    plain, rows = rows_of(score("--keep", "site").stdout), rows_of(score("--keep", "site", *flags).stdout)
    assert list(rows[0]) == [*list(plain[0])[:-2], "case", "row_digest", "site"]
    assert [row.pop("case") for row in rows] == [row["patient"] for row in clinic.rows]
    assert rows == plain


def test_folders_are_cases_and_an_item_outside_them_is_its_own(cli, tmp_path):
    for name in ("2024/p1/left.png", "2024/p1/right.png", "2025/p1/left.png", "stray.png"):
        put(tmp_path / name, SURE)
    result = cli("score", DIGITS, tmp_path, "--case", "folders")
    assert column(result.stdout, "case") == ["2024/p1", "2024/p1", "2025/p1", ""]
    assert "1 item had no case" in result.stderr and "warning" not in result.stderr
    assert (
        "warning: 4 items had no case" in cli("score", DIGITS, tmp_path, "--case-pattern", "(x)", "-q").stderr
    )


def test_a_gap_joins_no_strangers(score, clinic, tmp_path):
    rows = [
        row | {"patient": name} for row, name in zip(clinic.rows, ["NA", "NA", " p1", "p1", ""], strict=False)
    ]
    found = score("--case", "patient", table=clinic.write(tmp_path / "t.csv", rows))
    assert column(found.stdout, "case") == ["", "", "p1", "p1", ""]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--case ward", "ward"),
        ("--case folders", "is for images"),
        ("--case-pattern p[0-9]+", "needs brackets"),
        ("--case-pattern (", "is none"),
        ("--case patient --case-pattern (p)", "give one"),
        ("--spot-check 5", "such as 0.05"),
        ("--print-class ill", "--print-referrals"),
    ],
)
def test_wrong_flags(score, flags, words):
    assert words in said(score(*flags.split(), status=2))


def test_spot_checks_are_a_uniform_share_and_refer_only_what_nothing_else_does(score):
    plain, result = rows_of(score().stdout), score("--spot-check", 0.2)
    rows = rows_of(result.stdout)
    for before, row in zip(plain, rows, strict=True):
        if row["spot_check"] == "true" and before["refer"] == "false":
            before |= {"refer": "true", "reason": "spot_check", "detail": row["detail"]}
        assert row == before | {"spot_check": row["spot_check"]}
    for reason in (("uncertain",), ("", "spot_check")):
        picked = [row["spot_check"] == "true" for row in rows if row["reason"] in reason]
        assert np.mean(picked) == pytest.approx(0.2, abs=3 * (0.16 / len(picked)) ** 0.5)
    reasons = [row["reason"] for row in rows]
    assert f"{reasons.count('uncertain'):,} referred" in result.stderr
    assert f"{reasons.count('spot_check'):,} more picked for a spot check" in result.stderr


def test_picks_depend_on_the_seed_and_the_id_alone(score, clinic, tmp_path):
    def picks(*flags, **options):
        return {row["id"] for row in rows_of(score(*flags, **options).stdout) if row["spot_check"] == "true"}

    some, others = picks("--spot-check", 0.1), clinic.write(tmp_path / "t.csv", clinic.rows[::-1])
    assert some == picks("--spot-check", 0.1, "--threshold", "std=0.01", "--only-referred", table=others)
    assert some < picks("--spot-check", 0.2)
    assert len(some & picks("--spot-check", 0.1, "--seed", 1)) < len(some) / 4
    # Stored results and labels depend on this very hash.
    draws = {name: hashlib.blake2b(f"0:{name}".encode(), digest_size=4).digest() for name in clinic.truth}
    assert some == {name for name, draw in draws.items() if int.from_bytes(draw) < 0.1 * 2**32}


def test_a_second_eye_in_a_later_run_joins_its_case_and_its_spot_check(score, clinic, tmp_path):
    flags, output, table = ("--case", "patient", "--spot-check", 0.3), tmp_path / "r.csv", tmp_path / "t.csv"
    lefts, rights = clinic.rows[:200:2], clinic.rows[1:200:2]
    for rows in (lefts, lefts + rights):
        score(*flags, "--incremental", "--settle", 0, "-o", output, table=clinic.write(table, rows))
    found = rows_of(output)
    assert list(found[0])[-5:] == ["case", "spot_check", "row_digest", "scored_at", "current"]
    assert_same_rows(found, rows_of(score(*flags, table=table).stdout), but=("scored_at", "current"))
    assert {tuple(row["spot_check"] for row in case) for case in by_case(found).values()} == {
        ("true", "true"),
        ("false", "false"),
    }


def test_spot_checks_and_cases_from_ids_can_be_added_without_scoring_again(score, clinic, tmp_path):
    output, table = tmp_path / "r.csv", clinic.write(tmp_path / "t.csv", clinic.rows[:200])
    cron = "--incremental", "--settle", 0, "-o", output, "--print-referrals"
    score(*cron, table=table)
    flags = "--case-pattern", "(.*)_", "--spot-check", 0.3
    printed = score(*cron, *flags, table=table).stdout.splitlines()
    rows = rows_of(output)
    assert_same_rows(rows, rows_of(score(*flags, table=table).stdout), but=("scored_at", "current"))
    assert (
        [line.split("\t")[0] for line in printed]
        == [r["id"] for r in rows if r["reason"] == "spot_check"]
        != []
    )
    assert "--rescore" in said(score(*cron, "--case", "patient", table=table, status=2))


def test_a_kept_column_called_case_stays_where_it_is(score, clinic, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text(clinic.write(table, clinic.rows[:4]).read_text().replace("site", "case"))
    score("--keep", "case", "--incremental", "--settle", 0, "-o", tmp_path / "r.csv", table=table)
    assert list(rows_of(tmp_path / "r.csv")[0])[-3:] == ["case", "scored_at", "current"]
    both = rows_of(score("--keep", "case", "--case", "patient", table=table).stdout)[0]
    assert (both["input_case"], both["case"]) == ("south", "p0")


def test_python_gives_the_same_columns(score, clinic):
    table = mcdcli.score(clinic.model, clinic.table, features="a,b,c,d", case="patient", spot_check=0.1)
    rows = rows_of(score("--case", "patient", "--spot-check", 0.1).stdout)
    assert table["spot_check"].to_pylist() == [row["spot_check"] == "true" for row in rows]
    assert table["case"].to_pylist() == [row["case"] for row in rows]


def test_print_class_mails_each_sure_item_once(cli, tmp_path):
    def mail(*flags):
        result = cli(
            "score", DIGITS, tmp_path / "in", "--incremental", "-o", tmp_path / "r.csv", "-q", *flags
        )
        assert result.exit_code == 0, said(result)
        return [line.split("\t")[:3] for line in result.stdout.splitlines()]

    cron = "--print-referrals", "--print-class", "0"
    put(tmp_path / "in/a.png", SURE), put(tmp_path / "in/b.png", DOUBTFUL)
    assert mail(*cron) == [["a.png", "0", ""], ["b.png", "0", "uncertain"]]
    assert mail(*cron) == mail(*cron, "--rescore") == []
    put(tmp_path / "in/c.png", SURE), put(tmp_path / "in/d.png", DOUBTFUL)
    assert mail() == []  # by hand
    assert mail(*cron, "--threshold", "std=0.9") == [["c.png", "0", ""], ["d.png", "0", ""]]
    put(tmp_path / "in/e.png", SURE)
    assert mail("--print-referrals", "--print-class", "3,4", "--threshold", "std=0.9") == []
    wrong = cli(
        "score", DIGITS, tmp_path / "in", "--incremental", "-o", tmp_path / "r.csv", *cron[:2], "zero"
    )
    assert wrong.exit_code == 2 and "the classes are 0, 1" in wrong.stderr


def test_spot_checks_need_ids(score, clinic):
    scorer = mcdcli.Scorer(clinic.model, spot_check=0.2)
    with pytest.warns(UserWarning, match="same places in every run"):
        scorer.score_inputs(pa.table({name: [0.0] for name in "abcd"}))
    with pytest.raises(mcdcli.UsageError, match="use score_inputs"):
        scorer.score(np.zeros((1, 4)))
    assert "no ids" not in score("--spot-check", 0.2).stderr
