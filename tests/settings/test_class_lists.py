"""--classes from a file, and classes by their position."""

import json

import numpy as np
import pytest

import mcdcli
from mcdcli.errors import UsageError
from mcdcli.settings import load_settings
from mcdcli.tasks import Multilabel
from tests.scenes import CANCER, DIGITS, IMAGES, PATIENTS, column, put, rows_of

PETS = ("cat", "dog", "no")
WORDS = "zero,one,two,three,four,five,six,seven,eight,nine"


def read(path, text):
    return load_settings(None, None, {"classes": str(put(path, text))}).classes


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '["cat", "dog", "no"]'),
        ("a.json", '{"2": "no", "0": "cat", "1": "dog"}'),
        ("a.json", '{"dog": 1, "no": 2, "cat": 0}'),
        ("a.json", '{"epochs": 3, "classes": ["cat", "dog", "no"]}'),
        ("a.json", '{"0": ["n02123045", "cat"], "1": ["n02084071", "dog"], "2": ["n00000001", "no"]}'),
        ("a.JSON", '["cat",\r\n "dog", "no",]\r\n'.encode("utf-16")),
        ("a.yaml", "# pets\n- cat\n- dog\n- no\n"),
        ("a.yml", "nc: 3\nnames:\n  0: cat\n  1: dog\n  2: no\n"),
        ("a.yaml", "names: [cat, dog, no]"),
        ("a.yaml", "cat\ndog\nno\n"),
        ("a.txt", "{0: 'cat',\n 1: 'dog',\n 2: 'no'}"),
    ],
)
def test_each_form_gives_the_same_names(tmp_path, name, text):
    assert read(tmp_path / name, text) == PETS


def test_names_stay_as_written(tmp_path):
    assert read(tmp_path / "a.yaml", "[01, 1.50, null, crane, crane]") == (
        "01",
        "1.50",
        "null",
        "crane (3)",
        "crane (4)",
    )
    assert read(tmp_path / "a.txt", "[none]\n[some]\n") == ("[none]", "[some]")
    assert read(tmp_path / "a.json", '{"1": 0, "2": 1}') == ("1", "2")
    assert read(tmp_path / "a.json", '{"class_to_idx": {"0": 1, "1": 2, "2": 0}}') == ("2", "0", "1")
    shuffled = {str(at): f"c{at}" for at in sorted(range(12), key=str)}
    assert read(tmp_path / "a.json", json.dumps(shuffled)) == tuple(f"c{at}" for at in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"1": "cat", "2": "dog"}', "do not run from 0 to 1"),
        ('{"0": 1, "1": 2, "2": 0}', "could be the positions or the names"),
        ('["cat", null]', "no name"),
        ('// pets\n["cat", "dog"]', "remove any comment"),
        ("[]", "lists no classes"),
        ('["cat", "dog"', "neither JSON nor YAML"),
    ],
)
def test_a_doubtful_list_is_refused(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path / "a.json", text)


@pytest.mark.parametrize("flag", ["--positive", "--refer-class"])
def test_a_position_means_its_name(cli, flag):
    by_name, by_place = (
        cli("score", DIGITS, IMAGES, "--classes", WORDS, flag, each) for each in ("two,three", "2,3,two")
    )
    assert by_place.exit_code == 0 and by_place.stdout == by_name.stdout
    assert {"positive", "class"} & {cell for row in rows_of(by_place.stdout) for cell in row.values()}


def test_a_numeric_name_is_never_a_position():
    passes = np.tile([[0.9, 0.05, 0.05], [0.05, 0.9, 0.05]], (2, 1, 1))
    assert list(mcdcli.summarize(passes, classes="1,2,3", refer_class="1").refer) == [True, False]
    for classes in ("1,2,3", "-1,x,y", "a,b,0.5"):
        with pytest.raises(UsageError, match="names '0'"):
            mcdcli.summarize(passes, classes=classes, refer_class="0")


def test_a_number_in_another_classs_name_is_no_position():
    passes = np.tile([[0.9, 0.05, 0.05], [0.05, 0.9, 0.05]], (2, 1, 1))
    for classes in ("grade 1,grade 2,grade 3", "1 star,2 stars,3 stars", "R01,R02,R03"):
        with pytest.raises(UsageError, match="names '1'"):
            mcdcli.summarize(passes, classes=classes, refer_class="1")
    for classes in ("R0,R1,R2", "none,type 1,type 1 late", "COVID-19,flu,well"):
        assert list(mcdcli.summarize(passes, classes=classes, refer_class="1").refer) == [False, True]


def test_print_class_takes_a_position(cli, tmp_path):
    flags = ("--classes", "well,ill", "--incremental", "--settle", 0, "--print-referrals", "--print-class")
    by_name, by_place = (
        cli("score", CANCER, PATIENTS, "-o", tmp_path / f"{n}.csv", *flags, n) for n in ("ill", "1")
    )
    ill = {
        row["id"]
        for row in rows_of(tmp_path / "1.csv")
        if row["prediction"] == "ill" and row["refer"] == "false"
    }
    assert by_place.stdout == by_name.stdout
    assert ill and ill <= {line.split("\t")[0] for line in by_place.stdout.splitlines()} <= {
        *column(PATIENTS, "id")
    }


def test_labels_of_a_multilabel_task_take_positions():
    from mcdcli.labels.values import truth_of

    assert truth_of(["0;2", "dog", "2"], Multilabel(PETS))[1].tolist() == [
        [1, 0, 1],
        [0, 1, 0],
        [0, 0, 1],
    ]


@pytest.mark.parametrize("name", ["c.txt", "c.json", "c.yaml"])
@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf \r\n\r\n", b"[]"])
def test_an_empty_list_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=r"is empty|lists no classes"):
        load_settings(None, None, {"classes": str(tmp_path / name)})
