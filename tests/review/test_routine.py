"""A clinic's routine of score, report and audit, with downloads that need no browser."""

import json
import os
import sqlite3
import threading
from datetime import timedelta

import numpy as np
import pytest

from tests.labelled_study import rows_of, said, write_csv
from tests.review.clinic import reported
from tests.review.screening import Screening, waiting

NO_CASES = ["--incremental", "--settle", 0]


@pytest.fixture
def clinic(cli, prepared, tmp_path, monkeypatch):
    return Screening(cli, None, prepared, tmp_path, monkeypatch)


def scored(clinic, **kinds):
    clinic.take(**kinds)
    clinic.score()


def followed(clinic, *flags, **options):
    """The pictures that are awaited, and those to be graded."""
    data = clinic.report(*flags, **options)
    return sorted(data["retake"]), sorted(waiting(data))


def since_now(clinic):
    return "--since", (clinic.now + timedelta(minutes=1)).isoformat()


@pytest.mark.parametrize("by_check", [False, True])
@pytest.mark.parametrize(
    ("old", "new"), [("p7", "p7_2.png"), ("IMG_1", "IMG_1_2.png"), ("eye", "eye (1).png"), ("p7", "p7.bmp")]
)
def test_a_name_with_a_counter_may_be_another_eye_so_only_the_reviewer_ends_the_request(
    clinic, old, new, by_check
):
    clinic.flags = NO_CASES
    scored(clinic, **{old: "blurred" if by_check else "doubtful"})
    if not by_check:
        clinic.answer(**{old: "retake"})
    since = since_now(clinic)
    scored(clinic, **{new: "well"})
    assert followed(clinic, *since) == ([f"{old}.png"], [new])
    clinic.answer(**{old: "close"})
    assert followed(clinic) == ([], [])


def test_scans_that_are_numbered_in_sequence_have_nothing_to_do_with_each_other(clinic):
    clinic.flags = NO_CASES
    scored(clinic, eye_1="doubtful", scan_0007="blurred")
    clinic.answer(eye_1="retake", scan_0007="cannot tell")
    scored(clinic, eye_2="well", eye_11="well", scan_0008="well")
    assert followed(clinic) == (["eye_1.png", "scan_0007.png"], [])


@pytest.mark.parametrize("names", [("p7", "p7"), ("p7_retake", "p7_retake2"), ("p7_2", "p7_3")])
@pytest.mark.parametrize("second", ["blurred", "well"])
def test_a_retake_is_taken_again_in_its_turn(clinic, names, second):
    clinic.flags = NO_CASES
    scored(clinic, p7="doubtful")
    clinic.answer(p7="retake")
    scored(clinic, **{names[0]: second})
    closed = {"p7": "close"} if names[0] == "p7_2" else {}
    clinic.answer(**closed, **{names[0]: "retake" if second == "well" else "cannot tell"})
    assert followed(clinic) == ([f"{names[0]}.png"], [])
    scored(clinic, **{names[1]: "well"})
    assert followed(clinic) == (["p7_2.png"] if closed else [], [f"{names[1]}.png"])


def test_a_retake_that_came_before_the_reviewer_asked_is_shown(clinic):
    """The reviewer's page was older, or her clock is fast."""
    clinic.flags = NO_CASES
    scored(clinic, p7="doubtful", p8="doubtful")
    page = clinic.report()
    scored(clinic, p7_2="well", p8_retake="well")
    clinic.answer(page, p7="retake", p8="retake")
    assert followed(clinic) == (["p7.png"], ["p7_2.png", "p8_retake.png"])
    clinic.answer(p7_2="well", p8_retake="well")
    scored(clinic, p7_3="well")
    assert followed(clinic) == (["p7.png"], ["p7_3.png"])
    assert list(clinic.report()["retakes"]["since"].values()) == [["p7_2.png", "p7_3.png"]]


def test_a_retake_may_be_scored_in_the_same_run(clinic):
    scored(clinic, p1="blurred", p1_retake="well", p2="blurred", p2_retake="blurred")
    clinic.answer(p1="cannot tell", p2="cannot tell")
    assert followed(clinic) == (["p2_retake.png"], ["p1_retake.png", "p2_retake.png"])


def test_an_older_namesake_does_not_replace_a_picture_that_has_become_poor(clinic):
    scored(clinic, p1="well")
    scored(clinic, p1_retake="well")
    scored(clinic, p1="blurred")
    assert followed(clinic, *since_now(clinic)) == (["p1.png"], [])


def test_a_poor_picture_is_followed_past_since_and_its_file(clinic):
    scored(clinic, p1_left="blurred", p2="blurred")
    since = since_now(clinic)
    scored(clinic, p1_0042="well")
    assert followed(clinic, *since) == (["p1_left.png", "p2.png"], ["p1_0042.png", "p1_left.png"])
    (clinic.inbox / "p2.png").unlink()
    clinic.score("--rescore")
    assert followed(clinic)[0] == ["p1_left.png", "p2.png"]


@pytest.mark.parametrize("source", ["no pictures", "no state"])
def test_a_new_policy_is_no_retake(clinic, source):
    is_shown = source != "no pictures"
    clinic.flags = [*(() if is_shown else NO_CASES), "--spot-check", 1]
    scored(clinic, p1="well")
    clinic.answer(clinic.report(shown=is_shown), p1="retake")
    clinic.policy = clinic.prepared / "second.toml"
    clinic.score(*["--rescore"] * (not is_shown))
    assert followed(clinic, shown=is_shown) == (["p1.png"], [])


def test_the_retake_of_a_spot_check_is_graded_blind_and_audited(clinic):
    clinic.flags += ["--spot-check", 1]
    scored(clinic, p1="missed")
    clinic.answer(p1="retake")
    assert clinic.audit()["targets"]["max_error"]["unanswered"] == 1
    scored(clinic, p1="missed")
    assert (waiting(data := clinic.report()), data["blind"]) == (["p1.png"], [0])
    clinic.answer(p1="ill")
    found = clinic.audit()["targets"]["max_error"]
    assert (found["items"], found["failures"], found["unanswered"]) == (1, 1, 0)


@pytest.mark.parametrize("later", ["cannot tell", "untimed", "on nothing"])
def test_a_line_that_settles_nothing_leaves_a_request_open(clinic, later):
    scored(clinic, p1="cut off" if later == "on nothing" else "doubtful")
    page = clinic.report()
    clinic.answer(page, p1="retake")
    if later == "untimed":
        write_csv(clinic.reviews / "truths.csv", [["id", "label"], ["p1.png", "well"]])
    else:
        clinic.answer(page, p1="well" if later == "on nothing" else later)
    assert followed(clinic)[0] == ["p1.png"]


def test_an_unreadable_file_that_was_labelled_on_nothing_is_offered_again(clinic):
    scored(clinic, p1="cut off")
    clinic.answer(p1="well")
    assert followed(clinic) == (["p1.png"], ["p1.png"])


def test_a_request_whose_time_a_spreadsheet_spoilt_can_be_closed(clinic):
    scored(clinic, p1="doubtful")
    file = clinic.answer(p1="retake")
    file.write_text(file.read_text().replace(clinic.now.isoformat(), "04/03/2024 10:00"))
    os.utime(file, (clinic.now.timestamp(),) * 2)
    assert followed(clinic)[0] == ["p1.png"]
    clinic.answer(p1="close")
    assert followed(clinic)[0] == []


def test_the_next_patient_under_the_same_name_ends_no_request(clinic):
    def photograph(patient, kind):
        clinic.take(IMG_1=kind)
        listing = write_csv(clinic.inbox / "list.csv", [["path", "patient"], ["IMG_1.png", patient]])
        clinic.inputs = [listing, "--image-column", "path", "--case", "patient"]
        clinic.score()

    clinic.flags = NO_CASES
    photograph("ann", "doubtful")
    clinic.answer(IMG_1="retake")
    photograph("bob", "well")
    assert followed(clinic) == ([], []) and "1 requested retake" in clinic.report()["said"]
    photograph("cyd", "doubtful")
    clinic.answer(IMG_1="well")
    assert "1 requested retake" in clinic.report()["said"]


def test_report_waits_for_a_scoring_run(clinic, monkeypatch):
    """Without the state, it would know neither the policy nor the pictures."""
    monkeypatch.setattr("mcdcli.scoring.incremental.ledger.peek_ledger.__wrapped__.__defaults__", (0,))
    scored(clinic, p1="doubtful")
    run = sqlite3.connect(f"{clinic.results}.state", isolation_level=None, check_same_thread=False)
    run.execute("BEGIN EXCLUSIVE")
    threading.Timer(0.3, run.close).start()
    assert "promise is left out" not in clinic.report()["said"]


def test_audit_takes_a_folder_or_a_pattern_from_the_first_day(clinic, cli):
    def audit(*names):
        flags = [each for name in names for each in ("--labels", clinic.folder / name)]
        return cli("audit", clinic.results, *flags, "--config", clinic.policy, "--json")

    clinic.flags += ["--spot-check", 1]
    scored(clinic, p1="well", p2="well")
    (clinic.folder / "more").mkdir()
    for unanswered in (2, 1):
        for names in (["reviews"], ["reviews/*.csv"], ["reviews", "more"], ["more/*.csv", "reviews"]):
            done = audit(*names)
            assert (done.exit_code, done.stderr) == (0, "")
            assert json.loads(done.stdout)["targets"]["max_error"]["unanswered"] == unanswered
        if unanswered == 2:
            clinic.answer(p1="well")
    for names in (
        ["reveiws"],
        ["reveiws/*.csv"],
        ["reviews", "mroe"],
        ["reviews/*.cvs"],
        ["reviews/day9.csv"],
    ):
        assert (done := audit(*names)).exit_code == 2 and names[-1].removesuffix("/*.csv") in said(done)


def test_a_pattern_that_misses_every_download_is_refused(clinic, cli):
    scored(clinic, p1="doubtful")
    clinic.answer(p1="well")
    (page := clinic.folder / "yesterday.html").write_text("with its retakes")
    for name in ("reviews/*.cvs", "reviews/labels*.csv", "absent", "absent/*.csv"):
        done = cli("report", clinic.results, "--reviewed", clinic.folder / name, "-o", page)
        assert done.exit_code == 2 and "no downloads" in said(done)
        assert page.read_text() == "with its retakes"


def test_a_superseded_item_is_mailed_once_and_stays_on_the_page(clinic, cli):
    def next_morning():
        clinic.now += timedelta(days=1)
        data = reported(cli, clinic.results)
        os.utime(data["path"], (clinic.now.timestamp(),) * 2)
        assert "1 older referral" in data["path"].read_text() or "p1.png" in data["referred"]
        return "1 older referral" in data["said"]

    scored(clinic, p1="doubtful")
    assert not next_morning()
    scored(clinic, p1="well")
    assert [next_morning(), next_morning()] == [True, False]


@pytest.mark.parametrize("seed", range(3))
def test_the_counts_are_those_of_a_plain_ledger(clinic, seed):
    """A photograph is its name and how many came before it under that name."""
    random, shots, graded, due = np.random.default_rng(seed), {}, set(), {}
    policies, most_lost = [clinic.prepared / f"{name}.toml" for name in ("first", "second")], 0
    for _ in range(6):
        for name in sorted({f"p{at // 2}_{'lr'[at % 2]}" for at in random.integers(0, 12, 6)}):
            clinic.take(**{name: random.choice(["well", "ill", "doubtful"])})
            shots[f"{name}.png"] = shots.get(f"{name}.png", 0) + 1
        before, clinic.policy = clinic.policy, policies[int(random.random() < 0.3)]
        rows = clinic.score(*["--rescore"] * (before != clinic.policy))
        for name, row in rows.items():
            if row["reason"]:
                due[name, shots[name]] = "poor" if row["reason"] == "quality" else "referral"
            elif row["prediction"] == "ill":
                due.setdefault((name, shots[name]), "positive")
        data = clinic.report()
        shown = {(name, shots[name]) for name in waiting(data) + waiting(data, "positives")}
        assert not shown & graded
        lost = [
            kind
            for (name, shot), kind in due.items()
            if (name, shot) not in shown and not any(name == other and at >= shot for other, at in graded)
        ]
        for kind in ("referral", "positive"):
            words = f"{lost.count(kind)} older {kind}" if kind in lost else f"older {kind}"
            assert (words in data["said"]) == (kind in lost)
        count = len(graded & set(shots.items()))
        assert (f"; {count} more w" if count else "to review.") in data["said"]
        chosen = [each for each in sorted(shown) if random.random() < 0.5]
        clinic.answer(data, **{name.removesuffix(".png"): "well" for name, _ in chosen})
        graded.update(chosen)
        most_lost = max(most_lost, len(lost))
    assert most_lost and len(rows_of(clinic.results.read_text())) > len(shots)
