"""Typed text is no string of shortcuts, and one key accepts the model's answer."""

import time

import pytest

from tests.labelled_study import make_study, regression_study, rows_of, sampled_class
from tests.review.clinic import DISAGREE, downloaded, listed, marks, photograph, reported, written

BREEDS = ["Border terrier", "Border collie", "Cardigan", "cardigan", "redbone", "xylophone", "50 cents"]
THOUSAND = [*BREEDS, *(f"class {at}" for at in range(993))]


@pytest.fixture
def page_of(cli, visit, tmp_path):
    """Six pictures, of which the model calls each `top`."""

    def opened(classes, top):
        rows = [(f"{at}.jpg", DISAGREE, {"prediction": top}) for at in range(6)]
        for name, *_ in rows:
            photograph(tmp_path / name, (9, 6))
        named = ("--classes", ",".join(classes)) if classes else ()
        return visit(reported(cli, written(tmp_path / "r.csv", rows), "--images", tmp_path, *named)["path"])

    return opened


def test_among_a_thousand_classes_typed_text_goes_to_the_box(page_of):
    page = page_of(THOUSAND, "redbone")
    page.keyboard.type("Border terrier")
    assert not any(marks(page)) and page.input_value("#typed") == "Border terrier"
    page.keyboard.type("\n")
    page.keyboard.press("Escape")
    page.keyboard.type("redbone\n*?!")
    assert marks(page) == ["Border terrier", "redbone", "redbone", "cannot tell", "retake", ""]
    assert "* accept" in page.inner_text("footer") and "clear" not in page.inner_text("footer")


def test_a_unique_beginning_picks_a_class_on_enter_alone(page_of):
    page = page_of(THOUSAND, "redbone")
    for text in ("Border", "CARDIGAN", "5"):
        page.keyboard.type(f"{text}\n")
        assert marks(page)[0] == "not saved"
        page.keyboard.press("Escape")
    page.keyboard.type("bORDER C")
    assert page.inner_text("#last") == "Enter picks “Border collie”"
    page.keyboard.type("\ncardigan\nRED")
    page.click("#save")
    page.keyboard.type("x")
    page.click("#forward")
    assert marks(page) == ["Border collie", "cardigan", "redbone", "not saved", "", ""]


def test_a_word_is_not_taken_for_shortcuts(page_of):
    page = page_of(["well", "ill"], "ill")
    page.keyboard.type("01")
    for text in ("Border terrier", "abnormal", "kuru positive", "patient 0011"):
        page.click("#list li:nth-child(2)")
        page.keyboard.type(text)
        assert marks(page) == ["well", "ill", "", "", "", ""] and page.inner_text("#facts h2") == "1.jpg"
        assert page.inner_text("#last") == "Typed text does nothing here."
    page.focus("#cannot-tell")
    page.keyboard.type("see me")
    assert marks(page) == ["well", "ill", "", "", "", ""]


def press(page, keys, gap):
    """Press keys so many seconds apart by their own clock, whatever the machine's load."""
    session, began = page.context.new_cdp_session(page), time.time()
    page.click("h1")  # ends any earlier run of keys
    for at, key in enumerate(keys):
        name = {"\n": "Enter", "\t": "Tab"}.get(key, key)
        session.send(
            "Input.dispatchKeyEvent", {"type": "keyDown", "key": name, "timestamp": began + at * gap}
        )


def test_a_scanned_code_grades_nothing(page_of):
    page = page_of(["well", "ill"], "ill")
    page.keyboard.type("0k")
    for code in ("1011001\n", "1011\t", "1100471", "A100\n", "9011", "1 week", "10-B11"):
        press(page, code, 0.1)
        assert marks(page) == ["well", "", "", "", "", ""] and page.inner_text("#facts h2") == "0.jpg"
        assert page.inner_text("#last") == "Typed text does nothing here."
    page.keyboard.press("Control+z")
    assert not any(marks(page))


def test_quick_grading_outlasts_a_wrong_key(page_of):
    page = page_of(["well", "ill"], "ill")
    press(page, "1017\n", 0.4)
    press(page, "aaa", 0.4)
    assert marks(page) == ["ill", "well", "ill", "ill", "ill", "ill"]
    page.keyboard.press("Home")
    press(page, "xxxxxc", 0.4)  # as the last letter of a word, it costs two at most
    assert marks(page)[:4] == ["cannot tell"] * 4


@pytest.fixture
def blind_labels(review, visit, tmp_path):
    """Spot checks that take several labels."""
    settings = 'task = "multilabel"\nclasses = "p,q,r"\noutput-kind = "logits"'
    study = make_study(tmp_path / "labels", 3, sampled_class, settings, 3)
    return visit(review(study.model, study.table, "--features", "a,b,c,d", "--spot-check", 1)[0])


def test_stray_text_fixes_no_blind_grade(blind_labels):
    page = blind_labels
    for label in ("", "p"):
        for text in ("normal", "n0121\n"):
            press(page, text, 0.01)
            assert marks(page)[1:] == ["", ""]
            assert marks(page)[0] == label and "Model:" not in page.inner_text("#list")
        page.keyboard.type("0")


def test_undo_leaves_a_spot_checks_labels_open(blind_labels, tmp_path):
    page = blind_labels
    page.keyboard.type("01")
    page.keyboard.press("Control+z")
    assert "Model:" not in page.inner_text("#list")
    page.keyboard.type("2j")
    assert rows_of(downloaded(page, tmp_path).read_text())[0]["blind_label"] == "p;r"


def test_a_word_that_begins_with_shortcuts_reaches_the_box_whole(page_of):
    page = page_of(None, "ill")
    page.keyboard.type("rare type\n")
    assert marks(page) == ["rare type", "", "", "", "", ""]


def test_caps_lock_does_no_harm(page_of):
    page = page_of(["well", "ill"], "ill")
    page.keyboard.type("AXJRKUK0")
    assert marks(page) == ["ill", "cannot tell", "well", "", "", ""]
    page.keyboard.press("Control+Shift+Z")  # redo, elsewhere
    page.keyboard.press("Control+Z")
    assert marks(page) == ["ill", "cannot tell", "", "", "", ""]


def test_the_enlarged_view_shows_the_answer_that_it_would_accept(page_of):
    page = page_of(["well", "ill"], "ill")
    page.keyboard.type("z")
    assert "Model: ill" in page.inner_text("#bar") and page.is_enabled("#accept")


def test_values_and_several_labels_are_accepted(review, visit, tmp_path):
    settings = 'task = "multilabel"\nclasses = "p,q,r"\noutput-kind = "logits"\nthreshold = 0'
    study = make_study(tmp_path / "labels", 3, sampled_class, settings, 12)
    path, rows = review(study.model, study.table, "--features", "a,b,c,d")
    page, answers = visit(path), {row["id"]: row["prediction"] or "none" for row in rows}
    page.keyboard.type("a" * 12)
    assert dict(zip(listed(page), marks(page), strict=True)) == answers and len(set(answers.values())) > 2

    study = regression_study(tmp_path / "values", "threshold = 0\nnoise-std = 1", 2)
    path, rows = review(study.model, study.table, "--features", "a,b,c,d")
    page = visit(path)
    page.keyboard.type("aa")
    given = dict(zip(listed(page), map(float, marks(page)), strict=True))
    assert given == pytest.approx({row["id"]: float(row["mean"]) for row in rows}, rel=1e-5)


def test_a_likeliest_class_that_contradicts_the_answer_is_not_accepted(review, visit, tmp_path):
    study = make_study(tmp_path / "s", 3, sampled_class, 'classes = "no,mild,bad"\nthreshold = 0', 20)
    flags = "--features", "a,b,c,d", "--positive", "mild,bad", "--cutoff", 0.1
    path, rows = review(study.model, study.table, *flags)
    page, expected = visit(path), {}
    for row in rows:
        agrees = (row["top_class"] != "no") == (row["prediction"] == "positive")
        expected[row["id"]] = row["top_class"] if agrees else ""
    for name in listed(page):
        page.keyboard.type("a" if expected[name] else "aj")
    assert dict(zip(listed(page), marks(page), strict=True)) == expected
    assert {"", "mild", "bad"} <= set(expected.values())


def test_a_picture_that_cannot_be_shown_takes_no_label(clinic, visit):
    (clinic.photos / "cut.png").write_bytes(b"\x89PNG")
    clinic.score()
    page = visit(reported(clinic.cli, clinic.results)["path"])
    page.keyboard.type("1j2")
    assert marks(page) == ["", "2", "", ""]
    (clinic.photos / "b.png").unlink()
    page = visit(clinic.report()["path"])
    assert page.is_visible("#nothing") and page.is_disabled("#choices [value='1']")
    page.keyboard.type("1arj3ax")
    assert marks(page) == ["retake", "2", "cannot tell", ""] and not page.is_visible("#nothing")


def test_a_picture_that_only_the_model_could_not_read_keeps_its_label(cli, visit, tmp_path):
    unread = dict.fromkeys(("prediction", "mean", "std"), "") | {"refer": True, "reason": "unreadable"}
    photograph(tmp_path / "a.jpg", (9, 6))
    shown = written(tmp_path / "r.csv", [("a.jpg", DISAGREE, unread)]), "--images", tmp_path
    page = visit(reported(cli, *shown, "--classes", "well,ill")["path"])
    page.keyboard.type("1")
    page.reload()
    assert marks(page) == ["ill"]
    assert reported(cli, *shown, "--reviewed", downloaded(page, tmp_path))["referred"] == []
