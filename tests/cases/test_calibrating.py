"""Cases, groups, sets and spot checks in `calibrate` and `evaluate`."""

import json
import re
import tomllib

import numpy as np
import pytest
from scipy import stats

from benchmarks import strata as simulated
from mcdcli.calibration.sample import Split
from mcdcli.cases.grouping import Strata
from tests.clinic import NOT_FEATURES, any_of, by_case, export
from tests.labelled_study import make_study, regression_study, said, sampled_class, write_csv
from tests.scenes import DIGITS, assert_same_rows, put, put_digits, rows_of

TRIALS = 60


@pytest.fixture
def policy(tmp_path):
    return tmp_path / "policy.toml"


@pytest.fixture
def calibrate(cli, clinic, policy):
    def run(*flags, labels=("--labels", "truth"), table=clinic.table, status=0):
        result = cli("calibrate", clinic.model, table, *NOT_FEATURES, *labels, "-o", policy, *flags)
        assert result.exit_code == status, said(result)
        return said(result)

    return run


@pytest.fixture
def scored(cli, clinic, policy):
    return lambda *flags: rows_of(
        cli("score", clinic.model, clinic.table, "--config", policy, "--keep", "truth,site", *flags).stdout
    )


def missed_and_ill(rows):
    ill = [case for case in by_case(rows).values() if any_of(case, "truth", "ill")]
    return sum(
        not any_of(case, "prediction", "ill") and not any_of(case, "refer", "true") for case in ill
    ), len(ill)


@pytest.mark.parametrize("scenario", simulated.SCENARIOS, ids=lambda scenario: scenario.name)
def test_a_promise_is_broken_no_more_often_than_its_confidence_allows(scenario):
    trials = 10 if scenario.ignored else TRIALS
    certified, broken, _ = simulated.simulate(scenario, trials)
    assert certified > 0.6
    assert broken > 0.5 if scenario.ignored else broken <= stats.binom.ppf(0.995, trials, 0.05) / trials


def test_no_case_lies_on_both_sides_of_the_split():
    names, every = (
        [str(each) for each in np.random.default_rng(0).integers(300, size=1000)],
        np.ones(1000, bool),
    )
    strata = Strata.of(every, names, None)
    spent = np.arange(len(strata.cases)) % 10 == 0
    split = Split.drawn(strata, every, 100, seed=0, spent=spent)
    fit, tested = ({names[at] for at in items} for items in (split.fit_items, strata.among(split.tested)[0]))
    assert len(fit) == 100 and not fit & tested and fit | tested == set(names)
    assert not spent[split.tested].any()


def test_the_promise_and_its_evidence_count_cases(calibrate, scored, policy):
    words = calibrate("--max-miss", 0.05, "--measure", "std", "--input-checks", 0, "--case", "patient")
    assert "at most 5% of all positive cases are called negative" in words and "two eyes" not in words
    missed, ill = missed_and_ill(rows := scored())
    assert f"{missed} missed among the {ill} positives" in words
    assert stats.binom.cdf(missed, ill, 0.05) <= 0.05 < stats.binom.cdf(missed + 1, ill, 0.05)
    assert f"{sum(any_of(case, 'refer', 'true') for case in by_case(rows).values())} of 1,200" in words
    assert rows[0]["case"] == "p0"
    assert tomllib.loads(policy.read_text())["policy"]["items-a-case"] == 2


def test_twins_earn_no_more_than_one_of_them(calibrate, clinic, tmp_path):
    ill = [row for row in clinic.rows[::2] if row["truth"] == "ill"][:40]
    well = [row for row in clinic.rows[::2] if row["truth"] == "well"][:10]
    rows = [
        row | {"id": f"{row['id']}{eye}", "a": row["a"] + eye / 1e3} for row in ill + well for eye in (1, 2)
    ]
    flags, table = ("--max-miss", 0.05, "--measure", "std"), clinic.write(tmp_path / "t.csv", rows)
    assert "have a near-copy" in calibrate(*flags, table=table, status=2)
    assert "labelled cases are too few" in calibrate(*flags, "--case", "patient", table=table, status=1)


def test_cases_may_come_from_the_labels_file(cli, calibrate, clinic, policy, tmp_path):
    flags = "--max-error", 0.08, "--case", "person"
    labels = write_csv(
        tmp_path / "l.csv",
        [["id", "label", "person"], *([r["id"], r["truth"], r["patient"]] for r in clinic.rows)],
    )
    calibrate(*flags[:3], "patient")
    expected = tomllib.loads(policy.read_text())
    calibrate(*flags, labels=("--labels", labels))
    found = tomllib.loads(policy.read_text())
    assert found["threshold"] == expected["threshold"] and "case" not in found
    assert (
        "promise is about cases" in cli("score", clinic.model, clinic.table, "--config", policy, "-q").stderr
    )


def test_an_item_with_no_case_is_an_error_and_half_a_case_is_left_out(calibrate, clinic, policy, tmp_path):
    flags, (first, *rest) = ("--max-error", 0.1, "--case", "patient"), clinic.rows
    table = clinic.write(tmp_path / "t.csv", [first | {"patient": ""}, *rest])
    assert "No case is named for p0_L" in calibrate(*flags, table=table, status=2)
    assert "No case is named for p0_L" in calibrate(
        "--refer-rate", 0.2, *flags[2:], labels=(), table=table, status=2
    )
    words = calibrate(*flags, table=clinic.write(table, [first | {"truth": ""}, *rest]))
    assert "part of its case has no label: p0_R" in words and "of 1,199" in words


def test_one_rule_holds_in_each_group(calibrate, scored):
    def misses(*flags):
        words = calibrate("--max-miss", 0.05, "--measure", "least_confidence", "--case", "patient", *flags)
        rows = scored()
        return words, [
            missed_and_ill([row for row in rows if row["site"] == site]) for site in ("north", "south")
        ]

    (missed, ill) = misses()[1][1]
    assert missed / ill > 0.05  # the other site hides it
    words, counts = misses("--group", "site")
    assert "within each value of site" in words and re.search(r"north, \S+ of 800; south, \S+ of 400", words)
    assert all(stats.binom.cdf(*each, 0.05) <= 0.05 for each in counts)


def test_a_budget_holds_in_each_group_with_no_labels(calibrate, scored):
    calibrate("--refer-rate", 0.2, "--group", "site", labels=())
    for site in ("north", "south"):
        assert 0.1 < np.mean([row["refer"] == "true" for row in scored() if row["site"] == site]) < 0.2


@pytest.mark.parametrize(
    "target", [("--max-miss", 0.05), ("--max-error", 0.05), ("--coverage", 0.95), ("--refer-rate", 0.05)]
)
def test_a_refusal_names_the_group_that_lacks_labels(calibrate, clinic, policy, tmp_path, target):
    rows = [
        row | {"site": "van" if at < 30 else "north"}
        for at, row in enumerate(clinic.rows)
        if at < 30 or row["site"] == "north"
    ]
    words = calibrate(*target, "--group", "site", table=clinic.write(tmp_path / "t.csv", rows), status=1)
    assert "In the group 'van'" in words and "'north'" not in words and not policy.exists()


def test_a_refusal_names_the_group_that_cannot_meet_the_target(calibrate, clinic, tmp_path):
    flipped = {"ill": "well", "well": "ill"}
    rows = [
        row | {"truth": flipped[row["truth"]]} if at % 12 == 0 else row for at, row in enumerate(clinic.rows)
    ]
    words = calibrate(
        "--max-error", 0.1, "--group", "site", table=clinic.write(tmp_path / "t.csv", rows), status=1
    )
    assert re.search("In the group 'south': .* no number of labels", words) and "'north'" not in words


@pytest.mark.parametrize(
    ("cells", "status", "words"),
    [
        ({"site": "van", "truth": ""}, 1, "labelled in the group 'van'"),
        ({"site": ""}, 2, "no value for --group"),
    ],
)
def test_a_group_with_no_label_and_a_label_with_no_group(calibrate, clinic, tmp_path, cells, status, words):
    table = clinic.write(tmp_path / "t.csv", [clinic.rows[0] | cells, *clinic.rows[1:]])
    assert words in calibrate("--max-error", 0.1, "--group", "site", table=table, status=status)


def test_pictures_by_folder(cli, tmp_path, policy):
    names = [f"{site}/{at}_{eye}.png" for site in "ab" for at in range(20) for eye in "lr"]
    put_digits(tmp_path / "in", names)
    flags = "--refer-rate", 0.9, "--group", "folders", "--case-pattern", "(.*)_", "-o", policy
    assert re.search(
        r"within each folder.* a, \S+ of 20; b,", said(cli("calibrate", DIGITS, tmp_path / "in", *flags))
    )


def test_prediction_sets(cli, tmp_path, policy):
    study = make_study(
        tmp_path,
        4,
        lambda y, random: "wxyz"[sampled_class(y / 2, random)],
        'classes = ["w","x","y","z"]',
        1500,
    )
    words = said(
        cli("calibrate", study.model, study.table, "--labels", "truth", "--coverage", 0.9, "-o", policy)
    )
    assert "the true class is in prediction_set for at least 90% of scored items" in words
    arguments = "score", study.model, study.table, "--config", policy, "--keep", "truth"
    rows = rows_of(cli(*arguments, "--per-class").stdout)
    least = np.exp(-tomllib.loads(policy.read_text())["policy"]["set-limit"])
    for row in rows:
        likely = [name for name in "wxyz" if name == row["prediction"] or float(row[f"mean_{name}"]) >= least]
        assert row["prediction_set"] == ";".join(likely) != ""
    outside = sum(row["truth"] not in row["prediction_set"] for row in rows)
    assert stats.binom.cdf(outside, 1500, 0.1) <= 0.05 < stats.binom.cdf(outside + 1, 1500, 0.1)
    assert len({len(row["prediction_set"]) for row in rows}) > 2

    cli(*arguments, "--incremental", "--settle", 0, "-o", tmp_path / "r.csv")
    assert_same_rows(
        rows_of(tmp_path / "r.csv"), rows_of(cli(*arguments).stdout), but=("scored_at", "current")
    )
    assert cli(*arguments, "--threshold", "std=0.3").exit_code == 0
    found = json.loads(cli("evaluate", *arguments[1:5], "--labels", "truth", "--json").stdout)
    assert found["sets"]["coverage"] == pytest.approx(1 - outside / 1500)


def test_sets_are_refused_where_they_would_mean_nothing(cli, tmp_path, policy):
    study = make_study(tmp_path, 2, lambda y, random: "0" if y[0] > 0 else "1", "")
    arguments = "calibrate", study.model, study.table, "--labels", "truth", "--coverage", 0.9, "-o", policy
    assert "multilabel" in said(cli(*arguments, "--task", "multilabel"))
    assert "Rename it" in said(cli(*arguments, "--classes", "a;b,c"))


def test_a_policy_with_no_threshold_is_quiet(cli, tmp_path, policy):
    study = regression_study(tmp_path)
    cli(
        "calibrate",
        study.model,
        study.table,
        "--labels",
        "truth",
        "--coverage",
        0.9,
        "--input-checks",
        0,
        "-o",
        policy,
    )
    assert (
        said(cli("score", study.model, study.table, "--config", policy, "-q", "-o", tmp_path / "r.csv")) == ""
    )
    assert said(cli("report", tmp_path / "r.csv", "--config", policy, "-q", "-o", tmp_path / "r.html")) == ""


def test_review_renews_a_policy_from_its_spot_checks_alone(cli, calibrate, clinic, policy, tmp_path):
    results, flags = (
        tmp_path / "r.csv",
        ("--max-miss", 0.1, "--measure", "std", "--input-checks", 0, "--case", "patient"),
    )
    cli(
        "score",
        clinic.model,
        clinic.table,
        *NOT_FEATURES,
        "--case",
        "patient",
        "--spot-check",
        0.4,
        "-o",
        results,
    )
    picks = {row["id"] for row in rows_of(results) if row["spot_check"] == "true"}

    def threshold(labels):
        words = calibrate(*flags, labels=("--labels", labels))
        return float(tomllib.loads(policy.read_text())["threshold"][0].partition("=")[2]), words

    plain = write_csv(
        tmp_path / "picks.csv", [["id", "label"], *([name, clinic.truth[name]] for name in picks)]
    )
    renewed, words = threshold(export(tmp_path / "export.csv", results, clinic.truth))
    assert renewed == threshold(plain)[0] and "no label" not in words
    sure = [row["id"] for row in rows_of(results) if row["id"] in picks and float(row["mean"]) < 0.05]
    skipped = dict.fromkeys(sure[:6], "") | dict.fromkeys(sure[6:12], "?")
    wary, words = threshold(export(tmp_path / "export.csv", results, clinic.truth | skipped))
    assert wary < renewed and "12 spot checks have no answer" in words


def test_evaluate_counts_cases_and_shows_misses_by_group(cli, clinic):
    arguments = clinic.model, clinic.table, *NOT_FEATURES, "--case", "patient"
    rows = rows_of(cli("score", *arguments, "--keep", "truth,site").stdout)
    found = json.loads(cli("evaluate", *arguments, "--labels", "truth", "--group", "site", "--json").stdout)
    cases = list(by_case(rows).values())
    wrong = [any_of(case, "truth", "ill") != any_of(case, "prediction", "ill") for case in cases]
    assert (found["items"], found["cases"], found["mistakes"]) == (2400, 1200, sum(wrong))
    assert found["accuracy"] == pytest.approx(1 - np.mean(wrong))
    assert found["rule"]["referred"] == sum(any_of(case, "refer", "true") for case in cases)
    low, high = found["accuracy_interval"]
    assert high - low == pytest.approx(2 * 1.96 * np.std(wrong) / 1200**0.5, rel=0.15)
    missed, ill = missed_and_ill([row for row in rows if row["site"] == "south"])
    assert [found["groups"]["south"][key] for key in ("cases", "missed", "positives")] == [400, missed, ill]
    text = said(cli("evaluate", *arguments, "--labels", "truth", "--group", "site"))
    assert "Missed" in text and f"{missed} of {ill} ({missed / ill:.1%})" in text and "of 1,200 cases" in text


def test_the_second_opinion_learns_nothing_from_a_twin(cli, clinic, tmp_path):
    """The labels are noise, but alike within a case."""
    random = np.random.default_rng(0)
    labels = random.choice(["ill", "well"], 60)
    rows = [
        row | {"id": f"{row['id']}{twin}", "a": row["a"] + twin / 1e4, "truth": label}
        for row, label in zip(clinic.rows[::2], labels, strict=False)
        for twin in range(10)
    ]
    arguments = (
        "evaluate",
        clinic.model,
        clinic.write(tmp_path / "t.csv", rows),
        *NOT_FEATURES,
        "--labels",
        "truth",
        "--json",
    )
    leaked, apart = (
        json.loads(cli(*arguments, *flags).stdout)["measures"]["risk"]
        for flags in ((), ("--case", "patient"))
    )
    assert leaked["error_auroc"] > 0.8 > 0.7 > apart["error_auroc"]


def test_several_labels_files_are_one(cli, clinic, tmp_path):
    def evaluated(*flags):
        result = cli("evaluate", clinic.model, table, *NOT_FEATURES, "--json", *flags)
        return json.loads(result.stdout)["accuracy"] if result.exit_code == 0 else said(result)

    table, pairs = clinic.write(tmp_path / "t.csv", clinic.rows[:60]), list(clinic.truth.items())[:60]
    first = write_csv(tmp_path / "l1.csv", [["id", "label"], *pairs[:40]])
    second = write_csv(tmp_path / "l2.csv", [["label", "id"], *(pair[::-1] for pair in pairs[30:])])
    expected = evaluated("--labels", "truth")
    assert (
        evaluated("--labels", first, "--labels", second)
        == evaluated("--labels", tmp_path / "l*.csv")
        == expected
    )
    assert "no such file" in evaluated("--labels", first, "--labels", tmp_path / "l3.csv")
    assert "overwrite" in evaluated("--labels", first, "--labels", second, "--html", second)

    other = {"ill": "well", "well": "ill"}[pairs[0][1]]
    put(second, second.read_text() + f"{other},p0_L\n")
    assert "labels p0_L" in evaluated("--labels", first, "--labels", second)
    write_csv(first, [["id", "label", "reviewed_at"], *([*pair, "2025-02-01"] for pair in pairs)])
    write_csv(second, [["id", "label", "reviewed_at"], ["p0_L", other, "2025-01-01"]])
    assert (
        evaluated("--labels", first, "--labels", second)
        == evaluated("--labels", second, "--labels", first)
        == expected
    )


@pytest.mark.parametrize(("before", "after"), [(None, 0.5), (0.1, 0.5), (0.1, 1)])
def test_referrals_that_were_graded_before_they_were_picked_count_too(
    cli, calibrate, clinic, policy, tmp_path, before, after
):
    results = tmp_path / "r.csv"

    def review(rate, name, when):
        cli(
            "score",
            clinic.model,
            clinic.table,
            *NOT_FEATURES,
            "-o",
            results,
            *["--spot-check", rate] * bool(rate),
        )
        return rows_of(export(tmp_path / name, results, clinic.truth, when))

    def rule(*files):
        calibrate(
            "--max-error", 0.08, "--input-checks", 0, labels=[each for f in files for each in ("--labels", f)]
        )
        found = tomllib.loads(policy.read_text())
        return found["threshold"], found["policy"]["calibration-items"]

    graded = {row["id"] for row in review(before, "first.csv", "2025-03-01T09:00:00Z")}
    later = review(after, "whole.csv", "2025-03-08T09:00:00Z")
    rest = write_csv(
        tmp_path / "rest.csv", [list(later[0]), *(r.values() for r in later if r["id"] not in graded)]
    )
    (threshold, items), (right, picks) = rule(rest, tmp_path / "first.csv"), rule(tmp_path / "whole.csv")
    # The rate is known only as the highest draw that is marked.
    assert picks - 5 <= items <= picks
    assert float(threshold[0].partition("=")[2]) == pytest.approx(float(right[0].partition("=")[2]), rel=0.25)


def test_a_lower_rate_later_leaves_the_picks_as_they_are(cli, calibrate, clinic, policy, tmp_path):
    results, picks, flags = tmp_path / "r.csv", 0, []
    for week, (rate, rows) in enumerate(((0.6, clinic.rows[:1200]), (0.1, clinic.rows[1200:])), 1):
        table = clinic.write(tmp_path / "t.csv", rows)
        cli("score", clinic.model, table, *NOT_FEATURES, "-o", results, "--spot-check", rate)
        flags += (
            "--labels",
            export(tmp_path / f"{week}.csv", results, clinic.truth, f"2025-03-0{week}T09:00:00Z"),
        )
        picks += sum(row["spot_check"] == "true" for row in rows_of(results))
    assert "no answer" not in calibrate("--max-error", 0.08, labels=flags)
    assert tomllib.loads(policy.read_text())["policy"]["calibration-items"] == picks
