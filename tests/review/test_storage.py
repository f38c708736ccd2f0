"""A grade belongs to what was seen, and is never lost. In Chromium and in Firefox."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

from tests.labelled_study import FEATURES, make_study, rows_of, said, write_csv
from tests.review.clinic import DISAGREE, downloaded, downloads, labels_in, listed, marks, reported, written
from tests.scenes import DIGITS

INCREMENTAL = "--incremental", "--settle", 0
RELEASED = Path(__file__).with_name("released")
both_kinds = pytest.mark.parametrize("flags", [(), INCREMENTAL], ids=["plain", "incremental"])


def stamped(clinic, time, only=""):
    """Sets `scored_at`, so that no test has to wait for the clock."""
    rows = rows_of(clinic.results.read_text())
    rows = [row | {"scored_at": time} if only in row["id"] else row for row in rows]
    write_csv(clinic.results, [list(rows[0]), *(row.values() for row in rows)])


@both_kinds
def test_a_grade_on_an_open_page_does_not_go_to_a_retaken_photograph(clinic, open_page, tmp_path, flags):
    clinic.score(*flags)
    page = open_page(clinic.report()["path"])
    clinic.put("a.png", "ambiguous_4")
    clinic.score(*flags)
    page.keyboard.type("027")
    labels = downloaded(page, tmp_path)
    assert labels_in(labels) == {"a.png": "0", "b.png": "2", "c.png": "7"}
    assert reported(clinic.cli, clinic.results, "--reviewed", labels)["referred"] == ["a.png"]  # by figures
    assert clinic.report("--reviewed", labels)["referred"] == ["a.png"]
    found = clinic.evaluate(labels)
    assert (found["items"], found["unlabelled_items"]["ids"]) == (2, ["a.png"])
    page.reload()
    assert (listed(page), marks(page)) == (["a.png"], [""])


@both_kinds
def test_a_file_replaced_but_not_scored_is_marked(clinic, open_page, tmp_path, flags):
    clinic.score(*flags)
    page = open_page(clinic.report()["path"])
    page.keyboard.type("02")
    clinic.put("a.png", "ambiguous_4")
    assert "1 of 3 pictures have changed since they were scored" in clinic.report()["said"]
    page.reload()
    assert marks(page) == ["", "2", ""]
    facts = page.inner_text("#facts")
    assert "a.png" in facts and "changed since it was scored" in facts and "The model says" not in facts

    page.keyboard.press("4")
    labels = downloaded(page, tmp_path)
    assert [row["label"] for row in rows_of(labels.read_text()) if row["id"] == "a.png"] == ["0", "4"]
    assert clinic.report("--reviewed", labels)["referred"] == ["a.png", "c.png"]  # until it is scored
    clinic.score(*flags)
    assert clinic.report("--reviewed", labels)["referred"] == ["c.png"]
    assert clinic.evaluate(labels)["items"] == 2
    clinic.report()
    page.reload()
    assert dict(zip(listed(page), marks(page), strict=True)) == {"a.png": "4", "b.png": "2", "c.png": ""}


@pytest.mark.parametrize("same_cells", [False, True])
def test_rows_that_share_an_id_stay_apart(binary, review, open_page, cli, tmp_path, same_cells):
    cells = [binary.x[0 if same_cells else 1], binary.x[0], binary.x[2]]
    rows = [[name, *x] for name, x in zip(["p", "p", "q"], cells, strict=True)]
    table = write_csv(tmp_path / "t.csv", [["id", *FEATURES], *rows])
    path, _ = review(binary.model, table, "--threshold", 0, report_flags=["--classes", "well,ill"])
    page = open_page(path)
    first = listed(page).index("p")
    page.keyboard.type("j" * first + "1")
    assert marks(page).count("ill") == 1
    left = reported(
        cli, tmp_path / "results.csv", "--reviewed", downloaded(page, tmp_path), page=tmp_path / "b.html"
    )
    assert sorted(left["referred"]) == ["p", "q"]

    page.keyboard.press("Home")
    page.keyboard.type("".join("j" if at == first else "0" for at in range(3)))
    result = cli("evaluate", binary.model, table, "--labels", downloaded(page, tmp_path), "--json")
    assert json.loads(result.stdout)["items"] == 3, said(result)


def test_grades_outlast_a_rescore_and_a_move(clinic, open_page, tmp_path):
    clinic.score(*INCREMENTAL)
    stamped(clinic, "2001-01-01T00:00:00Z")
    page = open_page(reported(clinic.cli, clinic.results, "--classes", "0,1,2,3,4,5,6,7,8,9")["path"])
    page.keyboard.type("02")
    clinic.score(*INCREMENTAL, "--rescore")
    clinic.report()
    page.reload()
    assert marks(page) == ["0", "2", ""]
    (tmp_path / "moved").mkdir()
    clinic.results = clinic.results.rename(tmp_path / "moved/other.csv")
    clinic.report()
    page.reload()
    assert marks(page) == ["0", "2", ""] and page.inner_text("#undownloaded") == "2"
    assert clinic.report("--reviewed", downloaded(page, tmp_path))["referred"] == ["c.png"]


def test_grades_that_since_leaves_out_are_counted_and_saved(clinic, open_page, tmp_path):
    clinic.score(*INCREMENTAL)
    page = open_page(clinic.report()["path"])
    page.keyboard.type("02")
    stamped(clinic, "2001-01-01T00:00:00Z", only="a.png")
    clinic.report("--since", "24h")
    page.reload()
    assert listed(page) == ["b.png", "c.png"] and page.inner_text("#undownloaded") == "2"
    assert "1 label for items that are not on this page (1 not downloaded)" in page.inner_text("#held")
    first = downloaded(page, tmp_path)
    assert labels_in(first) == {"a.png": "0", "b.png": "2"} and page.inner_text("#undownloaded") == "0"
    page.keyboard.type("7")
    assert page.inner_text("#undownloaded") == "1"
    second = downloaded(page, tmp_path)
    assert labels_in(second) == {"b.png": "2", "c.png": "7"}
    # A download that was cancelled can be made again.
    third = downloaded(page, tmp_path, "#download-all")
    assert labels_in(third) == {"a.png": "0", "b.png": "2", "c.png": "7"}
    assert len({first.name, second.name, third.name}) == 3


def test_grades_for_other_results_get_a_file_of_their_own(open_page, cli, tmp_path):
    classes = "--classes", "well,ill"
    page = open_page(reported(cli, written(tmp_path / "eyes.csv", [("p", DISAGREE, {})]), *classes)["path"])
    page.keyboard.press("1")
    reported(cli, written(tmp_path / "skin.csv", [("p", [0.1, 0.2, 0.3, 0.4, 0.9], {})]), *classes)
    page.reload()
    assert marks(page) == [""] and page.inner_text("#undownloaded") == "1"
    page.keyboard.press("0")
    eyes, skin = downloads(page, tmp_path, "#download-all", 2)
    assert (eyes.name[:5], labels_in(eyes), labels_in(skin)) == ("eyes-", {"p": "ill"}, {"p": "well"})
    assert reported(cli, tmp_path / "eyes.csv", "--reviewed", eyes)["referred"] == []


@pytest.fixture
def asked(cli, tmp_path):
    """Scores a table with one of two models, and reports. Its first row is invalid."""
    settings = 'task = "binary"\noutput-kind = "logits"\nfeatures = "a,b,c,d"'
    models = [make_study(tmp_path / f"m{n}", 1, lambda *_: 0, settings, 1, n).model for n in range(2)]

    def report(name, model, *flags, day=1, record=True):
        rows = [["id", *FEATURES], ["bad", day, "", 3, 4], ["p", day / 10, 0.2, 0.3, 0.4]]
        table, results = write_csv(tmp_path / "t.csv", rows), tmp_path / f"{name}.csv"
        assert cli("score", models[model], table, "--threshold", 0, "-o", results, *flags).exit_code == 3
        if not record:
            Path(f"{results}.record").unlink()
        return reported(cli, results)["path"]

    return report


@pytest.mark.parametrize(("model", "day", "record"), [(1, 1, True), (1, 1, False), (0, 2, True)])
def test_an_invalid_row_does_not_join_two_results(asked, open_page, tmp_path, model, day, record):
    page = open_page(asked("heart", 0, record=record))
    page.keyboard.type("11")
    asked("kidney", model, day=day, record=record)
    page.reload()
    assert marks(page) == ["", ""]
    page.keyboard.type("0")
    assert labels_in(downloaded(page, tmp_path)) == {"bad": "0"}
    asked("moved", 0, record=record)
    page.reload()
    assert marks(page) == ["1", "1"] and page.inner_text("#undownloaded") == "2"


def test_an_unreadable_picture_does_not_join_two_models_results(clinic, open_page, tmp_path):
    (clinic.photos / "cut.png").write_bytes(b"\x89PNG")
    clinic.score()
    page = open_page(clinic.report()["path"])
    page.keyboard.press("r")
    clinic.results = tmp_path / "moved.csv"
    clinic.score()
    clinic.report()
    page.reload()
    assert marks(page)[0] == "retake"
    page.keyboard.type("0")
    clinic.results = tmp_path / "other.csv"
    (other := onnx.load(DIGITS)).doc_string = "another"
    onnx.save(other, tmp_path / "other.onnx")
    clinic.score("--ensemble", tmp_path / "other.onnx")
    clinic.report()
    page.reload()
    assert not any(marks(page))


def test_another_question_in_the_same_file_inherits_nothing(asked, open_page, tmp_path):
    page = open_page(asked("results", 0, "--classes", "no,yes"))
    page.keyboard.type("00")
    asked("results", 1, "--classes", "no,severe")
    page.reload()
    assert marks(page) == ["", ""]
    page.keyboard.type("j1")
    assert labels_in(downloaded(page, tmp_path)) == {"p": "severe"}
    assert page.inner_text("#undownloaded") == "2"


def test_the_released_pages_grades_carry_over(open_page, cli, tmp_path):
    """The files in released/ are from commit dfd5a9f: its results, its page's storage and its download."""
    results = Path(shutil.copy(RELEASED / "results.csv", tmp_path))
    data = reported(cli, results, "--classes", "well,ill")
    page = open_page(data["path"])
    stored = (RELEASED / "storage.json").read_text().replace("RESULTS", data["key"])
    page.evaluate(f"Object.entries({stored}).forEach(each => localStorage.setItem(...each))")
    page.evaluate(f"localStorage.setItem('mcdcli:{data['key']}:damaged|0.5|0.1|', '[')")
    page.reload()
    before = labels_in(RELEASED / "download.csv")
    assert page.inner_text("#undownloaded") == page.inner_text("#progress").split()[0] == str(len(before))
    labels = downloaded(page, tmp_path)
    for old, new in zip(*(rows_of(f.read_text()) for f in (RELEASED / "download.csv", labels)), strict=True):
        assert list(new.items())[:6] == list(old.items())
    left = [name for name in data["referred"] if name not in before]
    for each in (labels, RELEASED / "download.csv"):
        assert reported(cli, results, "--reviewed", each, page=tmp_path / "b.html")["referred"] == left != []
    page.keyboard.press("Home")
    page.keyboard.press("u")
    page.reload()
    assert marks(page)[0] == "" and page.inner_text("#undownloaded") == "0"


def test_the_second_releases_grades_of_numbered_rows_carry_over(visit, cli, tmp_path):
    """The files in released/numbered are from commit f673e8d. Every row is graded, one of them invalid."""
    folder = Path(shutil.copytree(RELEASED / "numbered", tmp_path / "old"))
    data = reported(cli, folder / "results.csv")
    page = visit(data["path"])
    stored = (folder / "storage.json").read_text().replace("RESULTS", data["key"])
    page.evaluate(f"Object.entries({stored}).forEach(each => localStorage.setItem(...each))")
    page.reload()
    assert dict(zip(listed(page), marks(page), strict=True)) == labels_in(folder / "download.csv")
    for labels in (folder / "download.csv", downloaded(page, tmp_path)):
        assert reported(cli, folder / "results.csv", "--reviewed", labels)["referred"] == []


def test_the_released_pages_elements_and_keys_still_work(clinic, open_page):
    """released/elements.txt has the ids in the page of commit dfd5a9f, but for that of a policy's promise."""
    clinic.score()
    page = open_page(clinic.report()["path"])
    present = page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")
    assert set((RELEASED / "elements.txt").read_text().split()) <= set(present)
    moves = {"j": "b", "ArrowDown": "c", "k": "b", "ArrowUp": "a", "End": "c", "Home": "a"}
    for key, name in (moves | {"PageDown": "c", "PageUp": "a"}).items():
        page.keyboard.press(key)
        assert page.inner_text("#facts h2") == f"{name}.png", key
    page.keyboard.type("z9x")
    assert page.is_visible("#zoom img") and marks(page) == ["9", "cannot tell", ""]
    page.keyboard.press("Escape")
    page.keyboard.type("ku/a.p")
    assert not page.is_visible("#zoom") and (listed(page), marks(page)) == (["a.png"], ["9"])
    assert page.inner_text("#progress") == "1 of 3"


def test_two_windows_share_their_grades(clinic, open_page):
    clinic.score()
    path = clinic.report()["path"]
    one, other = open_page(path), open_page(path)
    other.keyboard.type("j2")
    one.wait_for_function("() => document.getElementById('undownloaded').textContent == '1'")
    one.keyboard.type("0")
    other.wait_for_function("() => document.getElementById('undownloaded').textContent == '2'")
    assert marks(one) == marks(other) == ["0", "2", ""]


def test_a_full_storage_gives_up_only_what_was_downloaded(clinic, open_page):
    clinic.score()
    page = open_page(clinic.report()["path"])
    page.evaluate("""(() => {
        const put = (id, about) =>
            localStorage.setItem(`mcdcli:${"0".repeat(12)}:${id}|0.5|0.1|`, JSON.stringify(["1", "2001", about]));
        put("waiting", {name: "old"});
        for (const size of [100000, 1000, 1])
            try { for (let n = 0; ; n++) put(`${size} ${n}`, {name: "x".repeat(size), saved: true}) } catch {}
    })()""")
    page.reload()
    page.keyboard.type("027")
    page.reload()
    assert marks(page) == ["0", "2", "7"] and page.inner_text("#undownloaded") == "4"


# As Chromium does now and then, for the first LOADS loads.
FORGETFUL = """if ((window.name += "x").length <= LOADS) {
    const own = Object.create({
        get length() { return Object.keys(this).length },
        getItem(key) { return this[key] ?? null },
        setItem(key, text) { this[key] = text },
    });
    Object.defineProperty(window, "localStorage", {value: own});
}"""


@pytest.mark.parametrize("loads", [3, 1000])
def test_a_storage_that_keeps_nothing_is_not_trusted(clinic, visit, loads):
    clinic.score()
    page = visit(clinic.report()["path"])
    page.keyboard.press("0")
    page.add_init_script(FORGETFUL.replace("LOADS", str(loads)))
    page.reload()
    assert page.is_visible("#unsaved") == (loads > 3)
    if loads == 3:
        page.keyboard.press("2")
        page.reload()
        assert marks(page) == ["0", "2", ""]
