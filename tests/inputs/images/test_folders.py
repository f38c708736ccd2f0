import os

import pytest
from PIL import Image

import mcdcli
from mcdcli.errors import McdcliError, McdcliWarning, UsageError
from mcdcli.inputs.folders import path_of
from mcdcli.inputs.kinds import IMAGES, input_kind
from mcdcli.inputs.source import Opening
from mcdcli.settings import Settings, load_settings
from tests.inputs.reading import read
from tests.scenes import CANCER


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pictures(*names):
    for grey, name in enumerate(names):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        Image.new("L", (4, 4), grey).save(name, "PNG")


def ids(*inputs, skip=(), **flags):
    return [
        file.id
        for file in IMAGES.listing(Opening(inputs, (), load_settings(None, None, flags), skip_paths=skip))
    ]


def scored(inputs, **flags):
    return read(inputs, (4, 4), pixels="raw", **flags)


def test_files_come_sorted_by_path():
    names = ["a-b.png", "a.png", "a/z.png", "a/b/c.PNG", "a0.png", "B.jpeg", "é.png"]
    pictures(*(f"in/{name}" for name in names))
    assert ids("in") == ids("in/") == sorted(names)


def test_any_name_is_read_and_can_be_found_again():
    names = [os.fsdecode(b"caf\xe9.png"), "line\nbreak.png", "=cmd().png", "[red]\x1b[31m.png", "-x .png"]
    pictures(*(f"in/{name}" for name in names))
    found = scored("in")
    assert "caf\\xe9.png" in found.ids and not found.faults
    assert sorted(map(path_of, found.ids)) == sorted(names)


def test_what_is_skipped_is_counted(tmp_path):
    pictures("in/a.png", "in/._a.png", "in/.cache/b.png", "in/c.jpg.part", "in/a.png.uncertainty.png")
    (tmp_path / "in" / "notes.txt").write_text("BMI,age\n")
    os.mkfifo("in/pipe.png")
    found = scored("in")
    (remark,) = found.source.remarks()
    assert found.ids == ["a.png"] and remark.startswith("Skipped 6 entries")
    assert "2 hidden" in remark and "2 non-image (" in remark and ".txt" in remark


@pytest.mark.parametrize("name", ["$RECYCLE.BIN", "$Recycle.Bin", "@eaDir", "lost+found"])
def test_a_systems_own_folder_is_skipped(name):
    pictures("in/a.png", f"in/{name}/b.png")
    assert ids("in") == ["a.png"]


@pytest.mark.parametrize("name", ["DICOMDIR", "dicomdir"])
def test_a_discs_index_is_skipped_but_not_a_folder_of_its_name(name):
    pictures(f"in/{name}/a.png", f"in/disc/{name}")
    assert ids("in") == [f"{name}/a.png"]


def test_links_are_followed_but_not_round_a_loop():
    pictures("in/sub/a.png", "elsewhere/b.png")
    for link, target in {
        "in/sub/up": "..",
        "in/top": "..",
        "in/out": "../elsewhere",
        "in/self": "self",
    }.items():
        os.symlink(target, link)
    os.symlink("../in", "elsewhere/back")
    os.symlink("gone.png", "in/lost.png")
    found = scored("in")
    assert found.ids == ["lost.png", "out/b.png", "sub/a.png"]
    assert list(found.faults) == [0] and found.faults[0].transient
    assert "3 looping link" in found.source.remarks()[0]


def test_an_unreadable_subfolder_is_a_warning_and_a_row(monkeypatch):
    pictures("in/a.png", "in/locked/b.png", "in/z.png")
    scandir = os.scandir

    def refusing(path):  # permissions do not bind root
        if "locked" in str(path).rpartition("in/")[2]:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.warns(McdcliWarning, match="in/locked/"):
        found = scored("in")
    assert found.ids == ["a.png", "locked/", "z.png"] and "Permission denied" in found.details[1]
    assert "locked/" in found.source.remarks()[0]


def test_no_images_is_an_error_unless_allowed(tmp_path):
    (tmp_path / "table.csv").write_text("a\n1\n")
    with pytest.raises(McdcliError, match=r"Found no images.*\.csv"):
        scored(".")
    assert scored(".", options={"allow_empty": True}).ids == []


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"include": "*.jpg"}, ["a.JPG", "left/b.jpg"]),
        ({"include": ["**/b.*", "d*"]}, ["left/b.jpg", "left/thumbs/d.png"]),
        ({"include": "left/*", "exclude": "thumbs"}, ["left/b.jpg", "left/c.png"]),
        ({"exclude": ["left/", "x"]}, ["a.JPG"]),
        ({"exclude": "*/thumbs/*"}, ["a.JPG", "left/b.jpg", "left/c.png"]),
    ],
)
def test_globs(flags, expected):
    pictures("in/a.JPG", "in/left/b.jpg", "in/left/c.png", "in/left/thumbs/d.png")
    assert ids("in", **flags) == expected


def test_ids_with_several_inputs_and_with_a_root():
    pictures("d/a/1.png", "d/b/1.png")
    assert ids("d/b/", "d/a/1.png") == ["d/b/1.png", "d/a/1.png"]
    assert ids("d/a", "d", "d/b/1.png") == ["d/a/1.png", "d/b/1.png"]
    assert ids("d/b", id_root="d") == ["b/1.png"]
    assert ids(os.path.abspath("d"), id_root="d") == ["a/1.png", "b/1.png"]
    with pytest.raises(UsageError, match="--id-root"):
        ids("d/b", id_root="d/a")


def test_output_in_the_input_folder_is_not_read_back():
    pictures("in/a.png", "in/maps/b.png")
    os.symlink("in", "link")
    assert ids("link", skip=["in/maps", "in/out.csv"]) == ["a.png"]


def test_an_output_that_is_an_input_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n")
    os.link("t.csv", "same.csv")
    with pytest.raises(UsageError, match="both an input and an output"):
        mcdcli.score(CANCER, "t.csv", output="same.csv")


def test_a_named_file_is_told_by_content(tmp_path):
    pictures("picture.csv")
    for name, text in {"table.png": "a,b\n1,2\n", "bmi": "BMI,age\n30,40\n", "p": "P1\tP2\n1\t2\n"}.items():
        (tmp_path / name).write_text(text)
    assert input_kind(["picture.csv", "."], Settings()).name == "images"
    assert input_kind(["table.png", "bmi", "p", "-"], Settings()).name == "table"
    with pytest.raises(UsageError, match="not both"):
        input_kind(["picture.csv", "bmi"], Settings())
    with pytest.raises(McdcliError, match="No such file"):
        input_kind(["absent.png"], Settings())


def test_paths_from_a_table(tmp_path):
    pictures("set/img/a.png", "set/img/b.png")
    (tmp_path / "set" / "list.csv").write_text("File;grade\nimg\\b.png;2\n;0\nimg/gone.png;1\nimg/a.png;3\n")
    found = scored("set/list.csv", image_column="file", keep="grade")
    assert found.ids == ["img\\b.png", "line 3", "img/gone.png", "img/a.png"]
    assert found.x[:, 0, 0].tolist() == [1, 0] and found.kept == {"grade": ["2", "0", "1", "3"]}
    assert [fault.reason for fault in found.faults.values()] == ["invalid", "unreadable"]


def test_paths_may_be_relative_to_the_working_folder_or_a_root(tmp_path):
    pictures("img/a.png", "other/img/b.png", "other/img/a.png")
    os.mkdir("lists")
    (tmp_path / "lists" / "l.csv").write_text("id,path\n007,img/a.png\n")
    assert ids("lists/l.csv", image_column="path") == ["007"]
    assert scored("lists/l.csv", image_column="path").x[0, 0, 0] == 0
    assert scored("lists/l.csv", image_column="path", id_root="other").x[0, 0, 0] == 2


def test_a_folder_has_no_columns_to_keep():
    pictures("a.png")
    with pytest.raises(UsageError, match="--image-column"):
        scored(".", keep="grade")
