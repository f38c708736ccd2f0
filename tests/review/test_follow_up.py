"""Retakes, spot checks and cases, followed from page to page."""

import os
import shutil
from datetime import timedelta

import pytest

from tests.labelled_study import said, write_csv
from tests.review.clinic import reported
from tests.review.screening import Screening, go_to, grade, tab, waiting

ELSEWHERE = {"locale": "en-GB"}  # another browser


@pytest.fixture
def clinic(cli, visit, prepared, tmp_path, monkeypatch):
    return Screening(cli, visit, prepared, tmp_path, monkeypatch)


@pytest.fixture
def asked(clinic):
    """A retake of p1_left has been asked for, and p1_right has a grade."""
    clinic.take(p1_left="doubtful", p1_right="well")
    clinic.score()
    clinic.review(p1_left="retake", p1_right="well")
    return clinic


def recent(clinic):
    return "--since", (clinic.now + timedelta(minutes=1)).isoformat()


def test_a_retake_is_awaited_until_it_comes_and_is_then_shown(asked):
    page = asked.open(*recent(asked), **ELSEWHERE)
    assert (tab(page, "referred"), tab(page, "retake")) == ([], ["p1_left.png"])
    assert "Awaited since 4 Mar 2024" in page.inner_text("#list") and page.inner_text("#retakes") == "1"
    assert "1 more was reviewed already. 1 earlier retake is still to be taken." in asked.report()["said"]
    asked.take(p1_left="well")
    assert waiting(asked.report()) == ["p1_left.png"]  # before it is scored, too
    assert asked.score()["p1_left.png"]["refer"] == "false"
    page = asked.open(*recent(asked))
    assert (tab(page, "retake"), tab(page, "referred")) == ([], ["p1_left.png", "p1_right.png"])
    assert "replaces one that had to be taken again" in page.inner_text("#item")
    assert "1 retaken picture" in asked.report()["said"] and "left out" not in asked.report()["said"]
    asked.review(p1_left="well")
    asked.take(p1_left="well")
    asked.score()
    assert asked.report()["items"]["id"] == []


@pytest.mark.parametrize("name", ["p1_left-retake.png", "p1_left Retake 2.bmp"])
def test_the_same_name_with_the_word_retake_replaces_a_picture(asked, name):
    asked.take(**{name: "well"})
    asked.score()
    data = asked.report()
    assert (data["retake"], waiting(data)) == ([], [name])
    assert data["retakes"]["replacements"] == {"0": "p1_left.png"}


def test_a_picture_from_before_the_request_replaces_nothing(clinic):
    clinic.take(p1="doubtful", p1_2="well")
    clinic.score()
    clinic.review(p1="retake")
    clinic.take(p12="well")
    for flags in ((), ("--rescore",)):
        clinic.score(*flags)
        data = clinic.report()
        assert (data["retake"], data["referred"]) == (["p1.png"], [])


@pytest.mark.parametrize("ids", [("1", "1"), ("1.2.7", "1.2.8"), ("v1", "v1_2")])
def test_another_patients_picture_does_not_end_a_request(clinic, ids):
    def score(name, patient):
        rows = [["id", "path", "patient"], [name, f"{patient}.png", patient]]
        listing = write_csv(clinic.inbox / "list.csv", rows), "--image-column", "path"
        clinic.inputs = [*listing, "--id-column", "id", "--keep", "path"]
        clinic.score(*("--case", "patient") * (ids[0] == "v1"))
        return clinic.report("--image-column", "path")

    clinic.flags = ["--incremental", "--settle", 0]
    clinic.take(p1="doubtful", p2="well")
    score(ids[0], "p1")
    page = clinic.open("--image-column", "path")
    grade(page, ids[0], "retake")
    clinic.download(page)
    data = score(ids[1], "p2")
    assert data["referred"] == []
    assert "1 requested retake" in data["said"] if ids[0] == ids[1] else data["retake"] == [ids[0]]


def test_another_new_picture_of_the_case_is_shown_and_the_reviewer_closes_the_request(asked):
    asked.take(p1_0042="well", p2_left="well")
    asked.score()
    page = asked.open(*recent(asked))
    assert tab(page, "referred") == ["p1_0042.png", "p1_left.png", "p1_right.png"]
    assert tab(page, "retake") == ["p1_left.png"]
    assert "if it has come as p1_0042.png" in page.inner_text("#retake-note")
    grade(page, "p1_0042.png", "close")
    assert "p1_left.png is closed" in page.inner_text("#retake-note")
    page.click("#undo")
    assert page.is_visible("#close-request")
    grade(page, "p1_0042.png", "well")
    asked.download(page)
    assert asked.report()["retake"] == ["p1_left.png"]  # it may have been another view
    asked.review(p1_left="close")
    assert asked.report()["items"]["id"] == []


@pytest.mark.parametrize("answer", ["close", "ill"])
def test_a_later_answer_withdraws_a_request_from_any_browser(asked, answer):
    page = asked.open(**ELSEWHERE)
    grade(page, "p1_left.png", answer)
    assert "Request closed" in page.inner_text("#list")
    asked.download(page).rename(asked.reviews / "a first name.csv")
    assert asked.report()["retake"] == []
    asked.take(p1_left="well")
    asked.score()
    assert asked.report()["referred"] == []


def test_cannot_tell_leaves_a_request_open_on_the_page(asked):
    page = asked.open(**ELSEWHERE)
    grade(page, "p1_left.png", "cannot tell")
    assert "Awaited since" in page.inner_text("#list")


def test_a_request_outlasts_a_rescore_and_its_file(asked):
    asked.policy = asked.prepared / "second.toml"
    asked.score("--rescore")
    assert asked.report(shown=False)["retake"] == ["p1_left.png"]
    (asked.inbox / "p1_left.png").unlink()
    asked.score("--rescore")
    assert (asked.report()["retake"], asked.report()["referred"]) == (["p1_left.png"], [])


def test_pictures_that_a_check_sent_to_retake_are_followed(clinic):
    clinic.take(p1="blurred", p2="blurred", p3="cut off", p4="cut off", p5="blurred", p6="blurred")
    assert {row["reason"] for row in clinic.score().values()} == {"quality", "unreadable"}
    clinic.review(p2="cannot tell", p3="cannot tell", p4="cannot tell", p5="well")
    data = clinic.report(*recent(clinic))
    assert (data["referred"], sorted(data["retake"])) == ([], [f"p{at}.png" for at in (1, 2, 3, 4, 6)])
    clinic.review(p4="close")
    clinic.take(p1="well", p2="well", p3="well", p6_retake="well")
    clinic.score()
    data = clinic.report()
    assert sorted(data["referred"]) == ["p1.png", "p2.png", "p3.png", "p6.png", "p6_retake.png"]
    assert data["retake"] == [] and "left out" not in data["said"]


def test_retakes_are_followed_without_a_state_file(clinic):
    clinic.flags = []
    clinic.take(p1="doubtful", p2="doubtful", p3="doubtful", p4="doubtful")
    clinic.score()
    clinic.review(p1="retake", p2="retake", p3="retake", p4="retake")
    clinic.take(p2="well", p3_2="well")
    os.utime(clinic.inbox / "p3.png", (1e9, 1e9))
    (clinic.inbox / "p4.png").unlink()
    clinic.score()
    data = clinic.report()
    assert (sorted(data["retake"]), sorted(data["referred"])) == (
        ["p1.png", "p3.png"],
        ["p2.png", "p3_2.png"],
    )
    assert "lack the pictures of 1 requested retake, such as p4.png" in data["said"]


@pytest.mark.parametrize("source", ["folder", "list", "no state"])
def test_report_and_audit_agree_on_spot_checks_from_any_folder(clinic, monkeypatch, source):
    clinic.take(p1="well", p2="ill", p3="well", p4="well")
    names = sorted(os.listdir(clinic.inbox))
    clinic.flags = [*(clinic.flags if source != "no state" else ()), "--spot-check", 1]
    if source == "list":
        rows = [["path", "camera"], *([name, "new"] for name in names)]
        clinic.inputs = [
            write_csv(clinic.inbox / "list.csv", rows),
            "--image-column",
            "path",
            "--keep",
            "camera",
        ]
    clinic.score()
    clinic.review(p1="well", p2="ill", p3="well")
    clinic.take(p3="well")
    clinic.policy = clinic.prepared / "second.toml"
    clinic.score(*["--rescore"] * (source != "no state"))
    (namesakes := clinic.folder / "namesakes").mkdir()
    for name in names:
        shutil.copy(clinic.inbox / "p4.png", namesakes / name)
    expected = names if source == "no state" else ["p3.png", "p4.png"]
    for folder in (clinic.folder, clinic.inbox, namesakes):
        monkeypatch.chdir(folder)
        assert clinic.audit()["targets"]["max_error"]["unanswered"] == len(expected)
        assert (
            sorted(clinic.report()["referred"]) == sorted(clinic.report(shown=False)["referred"]) == expected
        )
    clinic.review()  # the browser still holds the grades of the unchanged pictures
    assert clinic.audit()["targets"]["max_error"]["unanswered"] == 2


def test_a_confident_positive_comes_with_its_case(clinic):
    clinic.take(p1_left="well", p1_right="ill", p2_left="doubtful", p2_right="ill", p3_left="well")
    clinic.score()
    page = clinic.open()
    found = tab(page, "positives")
    assert sorted([found[:2], found[2:]]) == [
        ["p1_right.png", "p1_left.png"],
        ["p2_right.png", "p2_left.png"],
    ]
    assert (
        page.inner_text("[data-tab=positives] b") == "2"
        and "2 confident positives" in clinic.report()["said"]
    )
    go_to(page, "p1_left.png")
    assert "with the rest of its case" in page.inner_text("#facts")


@pytest.mark.parametrize("device", [{}, ELSEWHERE])
def test_a_case_is_whole_with_its_graded_pictures_and_they_ask_for_no_work(clinic, device):
    clinic.take(p1_left="doubtful", p2_left="ill", p3_left="doubtful")
    clinic.score()
    clinic.review(p1_left="ill", p2_left="cannot tell", p3_left="well")
    clinic.take(p1_right="doubtful", p2_right="very ill")
    clinic.score()
    assert "1 referred and 1 confident positive to review; 3 more were" in clinic.report()["said"]
    page = clinic.open(**device)
    assert tab(page, "positives") == ["p2_right.png", "p2_left.png"]
    assert "Graded earlier: cannot tell" in page.inner_text("#list")
    assert tab(page, "referred") == ["p1_right.png", "p1_left.png"]
    assert page.inner_text("[data-tab=referred]").split() == ["Referred", "1"]
    grade(page, "p1_right.png", "well")
    assert page.inner_text("#end-words") == "Every item of this list has a label."
    go_to(page, "p1_left.png")
    assert "Graded earlier: ill" in page.inner_text("#retake-note") and page.is_hidden("#close-request")
    page.select_option("#status", "open")
    assert page.evaluate("state.shown.length") == 0


def test_the_graded_eye_of_a_spot_check_gives_no_answer_away_and_holds_none_back(clinic):
    clinic.flags += ["--spot-check", 1]
    clinic.take(p1_left="ill")
    clinic.score()
    clinic.review(p1_left="ill")
    clinic.take(p1_right="ill")
    clinic.score()
    page = clinic.open(**ELSEWHERE)
    assert tab(page, "referred") == ["p1_right.png", "p1_left.png"]
    assert "Model:" not in page.inner_text("#list")
    grade(page, "p1_right.png", "well")
    assert page.inner_text("#list").count("Model:") == 1
    clinic.download(page)
    found = clinic.audit()["targets"]["max_error"]
    assert (found["items"], found["failures"], found["unanswered"]) == (2, 1, 0)


def test_an_older_pick_that_comes_with_its_case_gives_no_answer_away(clinic):
    clinic.flags = ["--incremental", "--settle", 0, "--spot-check", 0.5]  # which picks single eyes
    clinic.take(**{f"p{at}_left": "ill" for at in range(8)})
    clinic.score()
    since = recent(clinic)
    clinic.take(**{f"p{at}_right": "ill" for at in range(8)})
    picks = {name for name, row in clinic.score().items() if row["spot_check"] == "true"}
    older = [name for name in picks if name.replace("left", "right") not in picks]
    cases = {name[:2] for name in picks}
    page = clinic.open(*since, "--case-pattern", "^(p[0-9]+)")
    assert older and {name[:2] for name in tab(page, "positives")} == {f"p{at}" for at in range(8)} - cases
    for name in (older[0], older[0].replace("left", "right")):
        go_to(page, name)
        assert "hidden until" in page.inner_text("#facts") and not page.query_selector("#facts .score")


def test_reviewed_takes_a_folder_or_a_pattern_from_the_first_day(clinic, cli):
    def run(name):
        return reported(cli, clinic.results, "--reviewed", clinic.folder / name)

    clinic.take(p1="doubtful", p2="doubtful", p3="doubtful")
    clinic.score()
    for name in ("reviews", "reviews/*.csv"):
        data = run(name)
        assert len(data["referred"]) == 3 and "no downloads" not in data["said"]
    for at in (1, 2):
        write_csv(clinic.reviews / f"day{at}.csv", [["id", "label"], [f"p{at}.png", "ill"]])
    for stray in ("notes.pdf", "~$day1.xlsx", "._day1.csv", "day3.csv.crdownload"):
        (clinic.reviews / stray).write_bytes(b"\0\1")
    shutil.copytree(clinic.reviews, clinic.folder / "old [2023]")
    for name in ("reviews", "reviews/*.csv", "rev*/*", "old [2023]"):
        assert run(name)["referred"] == ["p3.png"]
    missing = cli("report", clinic.results, "--reviewed", "day9.csv", "-o", clinic.folder / "r.html")
    assert missing.exit_code and "day9.csv" in said(missing)
    assert "overwrite" in said(
        cli("report", clinic.results, "--reviewed", clinic.reviews, "-o", clinic.reviews / "day1.csv")
    )


def test_an_item_is_counted_as_superseded_once_and_only_if_it_has_left_unseen(clinic):
    clinic.take(p1="doubtful", p2="doubtful", p3="ill", p4="ill", p5="doubtful")
    clinic.score()
    clinic.policy = clinic.prepared / "second.toml"
    clinic.score("--rescore")
    assert "left out" not in clinic.report()["said"]
    clinic.take(p2="well", p4="well", p5="ill")
    clinic.score()
    clinic.review(p3="ill", p5="ill")
    page = clinic.open()
    assert "1 older referral and 1 older positive." in page.inner_text("#superseded")
    assert "2 reviewed earlier" in " ".join(page.inner_text("#summary").split())


def test_a_week_loses_nothing_and_counts_nothing_twice(clinic):
    """The ledger knows each photograph that was taken, and what the doctor did with it."""
    random, truth, answers, requests, retaken, graded = clinic.random, {}, {}, set(), set(), []
    clinic.flags += ["--spot-check", 0.5]
    happened = set()

    def take(name, kind):
        clinic.take(**{name: kind})
        truth[name] = "ill" if kind in ("ill", "missed") else "well"
        answers.pop(name, None)

    def of_case(names):
        return {each for each in truth if each.split("_")[0] in {name.split("_")[0] for name in names}}

    for day in range(7):
        clinic.now += timedelta(hours=20)
        for name in (f"p{day}{at}_{eye}.png" for at in range(4) for eye in ("left", "right")):
            take(
                name,
                random.choice(
                    ["well", "ill", "doubtful", "missed", "blurred"], p=[0.35, 0.2, 0.2, 0.15, 0.1]
                ),
            )
        clinic.score()
        for name in sorted(requests):
            if (fate := random.choice(["waits", "same name", "new name"])) != "waits":
                take(new := name if fate == "same name" else name.replace(".", "_retake."), "well")
                requests.remove(name)
                retaken.add(new)
            happened.add(fate)
        if day == 4:
            clinic.policy = clinic.prepared / "second.toml"
        rows = clinic.score(*["--rescore"] * (day == 4))
        assert rows.keys() == truth.keys()

        picks = {name for name, row in rows.items() if row["spot_check"] == "true"}
        referred = {name for name, row in rows.items() if row["reason"] not in ("", "spot_check")}
        ill = {name for name, row in rows.items() if row["prediction"] == "ill"} - referred - picks
        to_review = of_case((referred | picks | retaken) - answers.keys()) - answers.keys()
        positives = of_case(ill - answers.keys()) - answers.keys()
        poor = {name for name in to_review - picks if rows[name]["reason"] == "quality"}
        page = clinic.open(**(ELSEWHERE if day % 3 == 2 else {}))
        for name, expected in (
            ("referred", of_case(to_review)),
            ("positives", of_case(positives)),
            ("retake", requests | poor),
        ):
            assert sorted(tab(page, name)) == sorted(expected), (day, name)
        finished = len(answers.keys() - requests)
        assert (f"{finished} reviewed earlier" in " ".join(page.inner_text("#summary").split())) == bool(day)

        for name in sorted(requests)[: day % 2]:
            grade(page, name, "close")
            requests.remove(name)
            happened.add("closed")
        for name in sorted(to_review | positives):
            if day < 6 and random.random() < 0.2:  # left for tomorrow
                continue
            answers[name] = "retake" if random.random() < 0.25 else truth[name]
            grade(page, name, answers[name])
            requests |= {name} if answers[name] == "retake" else set()
            graded.append((name, (clinic.inbox / name).read_bytes()))
        file = clinic.download(page)
        shutil.copy(file, file.with_stem(f"{file.stem} (1)"))

        passed = picks - referred
        known = {name for name in passed if answers.get(name) == truth[name]}
        wrong = {name for name in known if rows[name]["prediction"] != truth[name]}
        found = clinic.audit()
        counts = [found["targets"]["max_error"][each] for each in ("items", "failures", "unanswered")]
        assert (found["sampled"], counts) == (len(picks), [len(known), len(wrong), len(passed - known)]), day
        seen = {"poor": poor, "wrong": wrong, "unanswered": passed - known}
        happened |= {what for what, names in seen.items() if names}

    assert happened == {"waits", "same name", "new name", "closed", "poor", "wrong", "unanswered"}
    assert len(set(graded)) == len(graded) and referred | picks | ill | retaken <= answers.keys()
    last = clinic.report()
    assert sorted(last["items"]["id"]) == sorted(requests)
