"""The review page of a segmentation."""

import base64
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mcdcli
from tests.labelled_study import rows_of, said
from tests.review.clinic import downloaded, labels_in, listed, marks, reported, texts
from tests.scenes import DIGITS, IMAGES
from tests.segmentation.study import save, write_study

SHOWN = "--images", "images", "--maps", "maps"


@pytest.fixture
def score(model, tmp_path):
    write_study(tmp_path, 4, (40, 60))

    def run(**flags):
        flags = {"areas": True, "maps": "maps", "threshold": "std=0", "output": "r.csv"} | flags
        return mcdcli.score(model, "images", **flags)

    return run


@pytest.fixture
def report(cli, tmp_path):
    return lambda *flags: reported(cli, tmp_path / "r.csv", *flags)


def decoded(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("RGBA"))


def in_sight(page, stage="#picture"):
    layers = f"[...document.querySelectorAll('{stage} .layer')]"
    return page.evaluate(f"{layers}.filter(each => each.offsetWidth).map(each => each.classList[2])")


@pytest.mark.parametrize("no_exif", [False, True])
def test_the_outline_lies_on_what_was_found_and_the_crop_is_veiled(model, tmp_path, report, no_exif):
    picture, exif = np.zeros((960, 1920), np.uint8), Image.Exif()
    picture[80:400, 560:880], exif[0x0112] = 255, 6
    save(tmp_path / "images/a.png", picture, exif=exif)
    flags = {"resize": "crop", "interpolation": "box", "no_exif": no_exif, "refer_class": "lesion"}
    mcdcli.score(model, "images", maps="maps", output="r.csv", **flags)
    data = report(*SHOWN)
    bright, outline = (
        decoded(data["pictures"][0])[..., 0] > 127,
        decoded(data["layers"][0]["outline"])[..., 3],
    )
    assert bright.shape == outline.shape == ((384, 768) if no_exif else (768, 384))
    for own, drawn in zip(np.nonzero(bright), np.nonzero(outline == 255), strict=True):
        assert (own.min(), own.max()) == (drawn.min(), drawn.max())
    assert (outline == 150).mean() == 0.5 and not outline[bright].all()
    assert "never seen" in data["layers"][0]["cut"]


def test_a_reviewer_switches_the_layers_and_gives_verdicts(score, report, open_page, tmp_path):
    rows = {row["id"]: row for row in score().to_pylist()}
    page = open_page(report(*SHOWN)["path"])
    first, second, *_ = listed(page)
    assert f"The model found lesion: {rows[first]['area_lesion']:.0f} pixels" in texts(page, "#words")[0]
    assert "skin" not in texts(page, "main")[0] and in_sight(page) == ["heat", "outline"]
    page.click("#heat-switch")
    assert in_sight(page) == ["outline"]
    for key in "ohz+":
        page.keyboard.press(key)
    assert in_sight(page, "#stage") == ["heat"]
    moved = page.evaluate("[...document.querySelectorAll('#stage .whole')].map(each => each.style.transform)")
    assert len(moved) == 3 and len(set(moved)) == 1 and "scale(1.5)" in moved[0]
    for key in "10z":
        page.keyboard.press(key)
    file = downloaded(page, tmp_path)
    assert labels_in(file) == {first: "needs correction", second: "acceptable"}
    assert sorted(report(*SHOWN, "--reviewed", file)["referred"]) == sorted(rows.keys() - {first, second})


def test_a_verdict_does_not_follow_its_picture_to_another_outline(score, report, visit, tmp_path):
    score()
    page = visit(report(*SHOWN)["path"])
    for _ in range(4):
        page.keyboard.press("0")
    file = downloaded(page, tmp_path)
    for flags, stay in (({"threshold": "entropy=0"}, 4), ({"cutoff": 0.001}, 0), ({"dropout": 0.2}, 0)):
        score(**flags)
        assert len(report(*SHOWN, "--reviewed", file)["referred"]) == 4 - stay
        assert marks(visit(report(*SHOWN)["path"])).count("acceptable") == stay


def test_a_spot_check_shows_its_outline_but_not_its_doubt_and_reaches_the_audit(
    model, tmp_path, report, visit
):
    write_study(tmp_path, 60)
    mcdcli.calibrate(model, "images", "masks", max_error=0.4, input_checks=0, output="p.toml")
    rows = mcdcli.score(
        model, "images", config="p.toml", spot_check=1, include="00?.png", maps="maps", output="r.csv"
    )
    page = visit(report(*SHOWN)["path"])
    assert in_sight(page) == ["outline"] and "Dice" not in texts(page, "#words")[0]
    for _ in range(10):
        page.keyboard.press("1")
    page.keyboard.press("ArrowUp")
    assert in_sight(page) == ["heat", "outline"] and "Dice" in texts(page, "#words")[0]
    found = mcdcli.audit("r.csv", downloaded(page, tmp_path), "p.toml")["targets"]["max_error"]
    assert found["failures"] == found["items"] == rows["reason"].to_pylist().count("spot_check") > 0


def test_an_item_without_its_own_maps_takes_no_verdict(score, report, visit):
    score(maps="other", cutoff=0.001)
    score()
    Path("maps/000.png.npz").unlink()
    shutil.copy("other/001.png.npz", "maps")
    with np.load("maps/002.png.npz") as maps:
        arrays = {name: maps[name] for name in maps if name not in ("rows", "columns")}
    np.savez("maps/002.png.npz", **arrays)
    data = report(*SHOWN)
    faults = {
        name: layers.get("fault") for name, layers in zip(data["items"]["id"], data["layers"], strict=True)
    }
    assert [faults[f"00{at}.png"] for at in range(4)] == [
        "its maps are missing",
        "its maps are of another run",
        "its maps are of an earlier mcdcli",
        None,
    ]
    assert "3 of 4 items have no outline" in data["said"]
    page = visit(data["path"])
    for name in listed(page):
        page.click(f"#list .about[title='{name}']")
        assert ("No outline" in texts(page, "#picture")[0]) == (name != "003.png")
        page.keyboard.press("0")
    assert dict(zip(listed(page), marks(page), strict=True)) == dict.fromkeys(faults, "") | {
        "003.png": "acceptable"
    }


def test_a_verdict_needs_the_picture_and_its_outline_in_sight(score, report, visit):
    Path("images/cut.png").write_bytes(b"\x89PNG")
    score()
    for shown in (SHOWN[:2], SHOWN[2:], (), SHOWN):
        page = visit(report(*shown)["path"])
        assert page.is_visible("#nothing")
        page.keyboard.press("ArrowDown")
        assert ("The heat map shows" in page.inner_text("#words")) == ("--maps" in shown)
        page.keyboard.press("ArrowUp")
        page.keyboard.type("0jo0" if shown == SHOWN else "0j0")
        assert marks(page) == ["", "acceptable" if shown == SHOWN else "", "", "", ""]
    assert in_sight(page) == ["heat", "outline"]


def test_verdicts_that_a_release_took_on_nothing_are_held_but_prove_nothing(model, tmp_path, report, visit):
    write_study(tmp_path, 60)
    mcdcli.calibrate(model, "images", "masks", max_error=0.4, input_checks=0, output="p.toml")
    mcdcli.score(model, "images", config="p.toml", spot_check=1, maps="maps", output="r.csv")
    page = visit(report()["path"])
    page.evaluate("items.id.forEach((_, item) => grades.set(item, 'acceptable', {}))")
    page.reload()
    assert not any(marks(page))
    file = downloaded(page, tmp_path)
    assert [row["label"] for row in rows_of(file.read_text())].count("acceptable") == 60
    with pytest.warns(match="60 of the labels .* no picture to show"):
        found = mcdcli.audit("r.csv", file, "p.toml")
    assert (found["verdict"], found["targets"]["max_error"]["items"]) == ("undecided", 0)
    assert len(report("--reviewed", file)["referred"]) == 60


def test_what_the_page_lacks_is_said(cli, score, report, visit):
    score(areas=False)
    assert "shows no outline" in report("--images", "images")["said"]
    Path("r.csv.record").unlink()
    data = report("--maps", "maps")
    assert "Add --images" in data["said"] and "without --no-areas" in data["said"]
    page = visit(data["path"])
    assert in_sight(page) == ["heat", "outline"] and "The model says" not in texts(page, "main")[0]
    cli("score", DIGITS, IMAGES, "-o", "d.csv")
    assert "--maps is for segmentation" in said(cli("report", "d.csv", "--maps", "maps", "-o", "d.html"))


def test_cases_and_positives_go_by_what_was_found(cli, score, report, tmp_path):
    save(tmp_path / "images/100.png", np.random.default_rng(0).integers(60, size=(40, 60), dtype=np.uint8))
    score(case_pattern=r"(\d)", threshold="dice_spread=1")
    cli("report", "r.csv", "-o", "cases.csv")
    assert [row["prediction"] for row in rows_of(Path("cases.csv").read_text())] == ["lesion", "skin"]
    assert sorted(report(*SHOWN, "--positive", "lesion")["positives"]) == [f"00{at}.png" for at in range(4)]


def test_areas_that_a_rescore_dropped_do_not_read_as_nothing_found(score, report):
    score(incremental=True, settle=0)
    assert report(*SHOWN)["items"]["prediction"] == ["lesion"] * 4
    score(incremental=True, settle=0, rescore=True, areas=False, threshold=None, cutoff=0.3)
    data = report(*SHOWN)
    assert "areas" not in data["items"] and data["measure"] in ("std", "least_confidence")
