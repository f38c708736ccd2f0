"""A page holds no absolute path, and is no more readable than what it shows."""

import base64
import io
import json
import stat

import pytest
from PIL import Image

from mcdcli.results.private_paths import shortened, without_folders
from tests.labelled_study import write_csv
from tests.review.clinic import DISAGREE, downloaded, listed, marks, photograph, reported, written
from tests.scenes import DIGITS


@pytest.mark.parametrize("given", ["files", "list"])
def test_absolute_ids_are_shortened_and_their_grades_find_them(clinic, visit, tmp_path, given):
    (clinic.photos / "cut.png").write_bytes(b"\x89PNG")
    inputs = files = sorted(clinic.photos.iterdir())
    if given == "list":
        listing = write_csv(
            tmp_path / "list.csv", [["path"], *([each] for each in files), [tmp_path / "no/x.png"]]
        )
        inputs = [listing, "--image-column", "path", "--keep", "path"]
    clinic.run("score", DIGITS, *inputs, "--threshold", 0, "-o", clinic.results)
    assert str(clinic.photos) in clinic.results.read_text()
    data = clinic.report()
    assert tmp_path.parent.name not in clinic.page.read_text()
    page = visit(data["path"])
    page.keyboard.type("x" * (len(listed(page)) - 3) + "027")
    labels = downloaded(page, tmp_path)
    assert (
        listed(page)[-1].endswith("]/photos/c.png") and clinic.report("--reviewed", labels)["referred"] == []
    )
    assert clinic.evaluate(labels)["items"] == 3


def test_a_grade_that_a_release_stored_under_an_absolute_id_still_shows(cli, visit, tmp_path):
    name = "/home/zoë/my photos/p7/left.png"
    data = reported(cli, written(tmp_path / "r.csv", [(name, DISAGREE, {})]), "--classes", "well,ill")
    page = visit(data["path"])
    key = f"mcdcli:{data['key']}:{name}|{data['items']['mean'][0]}|{data['items']['std'][0]}|"
    page.evaluate(f'localStorage.setItem({json.dumps(key)}, \'["ill","2027-01-01T09:00:00Z"]\')')
    page.reload()
    assert marks(page) == ["ill"] and "zo" not in listed(page)[0]


def test_the_full_size_holds_neither_a_path_nor_the_cameras_notes(cli, tmp_path):
    (exif := Image.Exif())[0x010E] = "Ann Smith"
    photograph(tmp_path / "photos/a.jpg", exif=exif, comment="Ann Smith")
    results = written(tmp_path / "r.csv", [("a.jpg", DISAGREE, {})])
    data = reported(cli, results, "--images", tmp_path / "photos")
    full = base64.b64decode(data["originals"][0].partition(",")[2])
    assert Image.open(io.BytesIO(full)).size == (1800, 1200) and b"Smith" not in full
    assert tmp_path.name not in data["path"].read_text()


@pytest.mark.parametrize(
    ("words", "left"),
    [
        ("/home/ann/my data/a.csv, line 7: empty cell", "a.csv, line 7: empty cell"),
        ("No such file: '/srv/x/y.png'", "No such file: 'y.png'"),
        (r"cannot open C:\Users\ann\y.png", "cannot open y.png"),
        ('"1/2/3" in column mg/dl; in/a.png', '"1/2/3" in column mg/dl; in/a.png'),
    ],
)
def test_a_message_keeps_only_the_files_name(words, left):
    assert without_folders(words) == left


def test_only_absolute_paths_are_shortened():
    assert [shortened(each) for each in ("in/a.png", "/", "/ a / b", "7")] == [
        "in/a.png",
        "/",
        "/ a / b",
        "7",
    ]
    assert shortened("/a/x/p/l.png") != shortened("/b/x/p/l.png")
    assert shortened(r"C:\Users\ann\p\l.png").endswith("]/p/l.png")


@pytest.mark.parametrize("mode", [0o600, 0o644])
def test_the_page_is_as_private_as_its_pictures(clinic, mode):
    clinic.score()
    (clinic.photos / "b.png").chmod(mode)
    assert stat.S_IMODE(clinic.report()["path"].stat().st_mode) & stat.S_IROTH == mode & stat.S_IROTH
