"""Both pages, used as a reviewer would use them."""

import json
import shutil

import numpy as np
import pytest

from tests.labelled_study import (
    FEATURES,
    make_study,
    regression_study,
    rows_of,
    said,
    sampled_class,
    write_csv,
)
from tests.review.clinic import downloaded, labels_in, listed

ODD_IDS = [
    "</script><b id=injected>",
    "<!--<script>",
    '"><img src=x onerror=alert(1)>',
    "=1+1",
    "'=1+1",
    'a,"b"|c|d',
    "two\nlines",
    "Ærø 眼\u2028{{ 7 * 7 }}",
    "__proto__",
]


def test_from_the_queue_to_labels_and_back(binary, review, visit, cli, tmp_path):
    path, rows = review(binary.model, binary.table, "--features", "a,b,c,d", "--keep", "a,b", "--per-pass")
    queue = sorted((row for row in rows if row["refer"] == "true"), key=lambda row: -float(row["std"]))
    ids, page = [row["id"] for row in queue], visit(path)
    assert listed(page) == ids[:50]
    assert f"referred: {len(ids)} uncertain" in page.inner_text("#summary")
    assert "The passes disagree" in page.inner_text("#facts")
    assert queue[0]["detail"] not in page.text_content("#facts")
    assert page.locator("#facts .row dd").all_text_contents() == [queue[0]["a"], queue[0]["b"]]
    dots = page.eval_on_selector_all(
        "#facts .pass", "dots => dots.map(dot => parseFloat(dot.getAttribute('x1')))"
    )
    assert dots == pytest.approx(sorted(100 * float(queue[0][f"pass_{t}"]) for t in range(1, 21)), abs=0.06)

    for key in ("1", "0", "1", "x", "0", "ArrowUp", "u", "Control+1"):
        page.keyboard.press(key)
    page.reload()
    assert page.inner_text("#facts h2") == ids[4]
    page.select_option("#status", "done")
    assert listed(page) == ids[:4]
    picks = downloaded(page, tmp_path)
    assert labels_in(picks) == dict(zip(ids, ["ill", "well", "ill", "?"], strict=False))

    again = binary.model, binary.table, "--features", "a,b,c,d", "--labels", picks
    assert json.loads(cli("evaluate", *again, "--json").stdout)["items"] == 3
    refused = cli("calibrate", *again, "--max-error", 0.5, "-o", tmp_path / "policy.toml")
    assert refused.exit_code == 2 and "reviewer's export" in said(refused)
    cli("report", tmp_path / "results.csv", "-o", path, "--reviewed", picks)
    assert listed(visit(path))[:5] == ids[4:9]


def test_filters_tabs_and_pages(binary, review, visit):
    path, rows = review(binary.model, binary.table, "--features", "a,b,c,d")
    page, referred = visit(path), [row for row in rows if row["refer"] == "true"]
    first = listed(page)
    page.click("#next")
    assert len(set(first + listed(page))) == min(len(referred), 100) > 50
    page.select_option("#prediction", "ill")
    page.keyboard.press("/")
    page.keyboard.type("P1")
    assert set(listed(page)) == {r["id"] for r in referred if r["prediction"] == "ill" and "p1" in r["id"]}
    assert page.inner_text("#progress").startswith("0 ")  # the 1 went into the search, not onto an item
    page.fill("#search", "absent")
    assert page.is_visible("#empty") and not page.is_visible("#answer")
    page.fill("#search", "")
    page.click("[data-tab=positives]")
    sure = [row for row in rows if row["refer"] == "false" and row["prediction"] == "ill"]
    assert listed(page) == [row["id"] for row in sorted(sure, key=lambda row: -float(row["mean"]))][:50]


def test_picks_survive_a_new_page_but_not_a_new_item(binary, review, visit, tmp_path):
    arguments = binary.model, binary.table, "--features", "a,b,c,d"
    path, _ = review(*arguments)
    one, other = visit(path), visit(path)
    one.keyboard.down("1")
    one.keyboard.down("1")  # held down
    other.wait_for_selector("#progress:text-matches('^1 ')")
    other.keyboard.press("ArrowDown")
    other.keyboard.press("0")
    one.wait_for_selector("#progress:text-matches('^2 ')")
    assert visit(review(*arguments)[0]).inner_text("#progress").startswith("2 ")
    assert visit(review(*arguments, "--input-std", 2)[0]).inner_text("#progress").startswith("2 ")
    others = [["id", *FEATURES], *([f"p{at}", *x] for at, x in enumerate(binary.x + 0.01))]
    path, _ = review(binary.model, write_csv(tmp_path / "others.csv", others))
    assert visit(path).inner_text("#progress").startswith("0 ")


def test_a_browser_that_cannot_store_says_so(binary, review, open_page, tmp_path):
    path, _ = review(binary.model, binary.table, "--features", "a,b,c,d")
    page = open_page(path)
    page.evaluate("void (Storage.prototype.setItem = () => { throw new DOMException('full') })")
    assert not page.is_visible("#unsaved")
    page.keyboard.press("0")
    assert page.is_visible("#unsaved")
    assert list(labels_in(downloaded(page, tmp_path)).values()) == ["well"]


def test_odd_ids_stay_text_and_come_back_as_labels(binary, review, visit, cli, tmp_path):
    rows = [[name, *x, name] for name, x in zip(ODD_IDS, binary.x, strict=False)]
    table = write_csv(tmp_path / "odd.csv", [["id", *FEATURES, "<i>note"], *rows])
    flags = "--features", "a,b,c,d", "--classes", "<u>well,=ill"
    page = visit(review(binary.model, table, *flags, "--threshold", 0, "--keep", "<i>note")[0])
    assert sorted(listed(page)) == sorted(ODD_IDS)
    assert page.locator("#injected, img, i, u").count() == 0
    page.keyboard.type("010101010")
    picks = downloaded(page, tmp_path)
    assert not any(cell.startswith("=") for row in rows_of(picks.read_text()) for cell in row.values())
    result = cli("evaluate", binary.model, table, *flags, "--labels", picks, "--json")
    assert json.loads(result.stdout)["items"] == len(ODD_IDS), said(result)


def test_pictures_and_what_the_passes_say(samples, review, visit, tmp_path):
    images = shutil.copytree(samples / "digits/images", tmp_path / "images")
    (images / "broken.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    path, rows = review(
        samples / "digits/digits.onnx", images, "--dropout", 0.7, report_flags=["--images", images]
    )
    shutil.rmtree(images)
    page, by_id = visit(path), {row["id"]: row for row in rows}
    ids = listed(page)
    assert ids[0] == "broken.png" and "never saw this file" in page.inner_text("#facts")
    widths = page.eval_on_selector_all(
        "#list img", "all => Promise.all(all.map(i => i.decode().then(() => i.naturalWidth)))"
    )
    assert len(widths) == len(ids) - 1 and min(widths) == 28
    seen = set()
    for name in ids[1:]:
        page.keyboard.press("j")
        if float(by_id[name]["std"]) > 0.1:
            is_split = float(by_id[name]["variation_ratio"]) >= 0.2
            assert ("training set" if is_split else "vary in how sure") in page.inner_text(".suggestion")
            seen.add(float(by_id[name]["epistemic"]) > float(by_id[name]["aleatoric"]))
    assert seen == {True, False}  # whichever part of the variance is the larger
    page.keyboard.press("z")
    assert page.get_attribute("#zoom img", "alt") == ids[-1]
    page.keyboard.press("Escape")
    page.keyboard.press("7")
    assert labels_in(downloaded(page, tmp_path)) == {ids[-1]: "7"}


def test_a_value_is_typed(review, visit, tmp_path):
    study = regression_study(tmp_path / "study", "threshold = 0\nnoise-std = 1", 5)
    page = visit(review(study.model, study.table, "--features", "a,b,c,d", "--per-pass")[0])
    page.keyboard.type("-1.5\n2,5\n")
    assert "decimal point" in page.eval_on_selector("#typed", "input => input.validationMessage")
    assert labels_in(downloaded(page, tmp_path)) == {listed(page)[0]: "-1.5"}


def test_one_of_many_classes_is_typed(review, open_page, tmp_path):
    study, names = (
        make_study(tmp_path / "study", 12, sampled_class, "threshold = 0", 5),
        ",".join("ABCDEFGHIJKL"),
    )
    page = open_page(
        review(study.model, study.table, "--features", "a,b,c,d", "--classes", names, "--per-class")[0]
    )
    page.keyboard.type("\nk\nz\n")
    assert labels_in(downloaded(page, tmp_path)) == {listed(page)[0]: "K"}


def test_several_labels_are_toggled(review, open_page, tmp_path):
    settings = 'task = "multilabel"\nclasses = "p,q,r"\noutput-kind = "logits"\nthreshold = 0'
    study = make_study(tmp_path / "study", 3, sampled_class, settings, 5)
    page = open_page(review(study.model, study.table, "--features", "a,b,c,d")[0])
    page.keyboard.type("2101jn")
    assert labels_in(downloaded(page, tmp_path)) == dict(zip(listed(page), ["p;r", "none"], strict=False))


def test_an_empty_queue(binary, review, visit):
    page = visit(
        review(binary.model, binary.table, "--features", "a,b,c,d", "--threshold", 9, "--only-referred")[0]
    )
    page.keyboard.type("1xjz")
    assert page.inner_text("#empty") == "Nothing to review here." and page.is_disabled("#download")


def test_a_hundred_thousand_results_keep_the_document_small(binary, review, visit, tmp_path):
    np.savetxt(
        tmp_path / "many.csv",
        np.random.default_rng(0).normal(size=(100_000, 4)),
        "%.3f",
        ",",
        header="a,b,c,d",
        comments="",
    )
    path, _ = review(binary.model, tmp_path / "many.csv", "--threshold", 0, "-T", 5)
    page = visit(path)
    page.keyboard.press("End")
    page.keyboard.press("1")
    assert page.inner_text("#range").startswith("99,951–100,000 of 100,000")
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
    assert path.stat().st_size < 20e6
    assert len(labels_in(downloaded(page, tmp_path))) == 1


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_evaluation_page(task, binary, cli, visit, tmp_path):
    study = binary if task == "binary" else regression_study(tmp_path / "study", count=100)
    rows = [[f"p{at}", label, ODD_IDS[at % 2]] for at, label in enumerate(study.labels)]
    labels = write_csv(
        tmp_path / "labels.csv", [["id", "label", "site"], *rows, [ODD_IDS[2], study.labels[0], ""]]
    )
    flags = "--features", "a,b,c,d", "--group", "site", "--ood", study.table, "--html", tmp_path / "page.html"
    found = json.loads(cli("evaluate", study.model, study.table, "--labels", labels, *flags, "--json").stdout)
    page = visit(tmp_path / "page.html")
    assert all(sentence in page.inner_text("#verdict") for sentence in found["findings"])
    for chart, word in (
        ("risk-coverage", "at random"),
        ("reliability", "perfect"),
        ("distributions", "foreign"),
    ):
        assert word in page.text_content(f"#{chart} svg")
        assert page.locator(f"#{chart} svg").bounding_box()["height"] > 200
    assert (f"{found['accuracy']:.1%}" if task == "binary" else f"{found['rmse']:.4g}") in page.inner_text(
        ".overall"
    )
    assert page.locator(".groups tbody th").all_text_contents() == sorted(ODD_IDS[:2])
    assert (
        ODD_IDS[2] in page.text_content("#left-out") and page.locator("script, img, #injected").count() == 0
    )
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
