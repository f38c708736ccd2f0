"""A download is read as the page wrote it, whatever the dialect of the inputs or of other labels."""

import pytest

import mcdcli
from mcdcli.labels.matcher import RunMatcher
from mcdcli.labels.source import Labels
from tests.labelled_study import make_study, regression_study, write_csv
from tests.review.clinic import reported
from tests.scenes import put

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.errors.McdcliWarning")
TABLE = "id;a;b;c;d\np;1,5;2;3;4\nq;4;3,5;2;1\nr;0,5;1;1;1\n"


@pytest.mark.parametrize(
    "flags", [{}, {"decimal": ","}, {"decimal": ",", "delimiter": ";", "encoding": "cp1252"}]
)
@pytest.mark.parametrize(
    "lines",
    [
        "id,label,review_queue\np,1.412,referred\nq,-2.500,referred\n",
        "ID,Label,Review_Queue\np,1.412,referred\nq,-2.500,referred\n",
        "id;label;review_queue\r\np;1,412;referred\r\nq;-2,5;referred\r\n",
        "id;label;review_queue\r\np;1.412;referred\r\nq;-2.500;referred\r\n",
        "id\tlabel\treview_queue\np\t1,412\treferred\nq\t-2,500\treferred\n",
    ],
)
def test_a_number(tmp_path, lines, flags):
    model, table = regression_study(tmp_path, count=2).model, put(tmp_path / "t.csv", TABLE)
    right = mcdcli.evaluate(model, table, {"p": 1.412, "q": -2.5})["rmse"]
    assert mcdcli.evaluate(model, table, put(tmp_path / "y.csv", lines), **flags)["rmse"] == right


@pytest.mark.parametrize("order", [1, -1])
def test_a_number_beside_a_file_of_another_dialect(tmp_path, order):
    model, table = regression_study(tmp_path, count=2).model, put(tmp_path / "t.csv", TABLE)
    files = [
        put(tmp_path / "page.csv", "id,label,review_queue\np,1.412,referred\n"),
        put(tmp_path / "own.csv", "id;label\nq;1.412\nr;2,5\n"),
    ]
    right = mcdcli.evaluate(model, table, {"p": 1.412, "q": 1412, "r": 2.5})["rmse"]
    assert mcdcli.evaluate(model, table, files[::order], decimal=",")["rmse"] == right


def test_labels_that_are_called_0_and_1(tmp_path):
    study = make_study(tmp_path, 2, lambda *_: 0, 'task = "multilabel"\nfeatures = "a,b,c,d"', 4)
    graded = {"p0": "0;1", "p1": "0", "p2": "1", "p3": "none"}
    lines = [["id", "label", "review_queue"], *([*each, "referred"] for each in graded.items())]
    labels, switches = (
        write_csv(tmp_path / "y.csv", lines),
        {"p0": "1;1", "p1": "1;0", "p2": "0;1", "p3": "0;0"},
    )
    found, right = (mcdcli.evaluate(study.model, study.table, each) for each in (labels, switches))
    assert found["one_pass"] == right["one_pass"]
    assert right["one_pass"] != mcdcli.evaluate(study.model, study.table, graded)["one_pass"]


def test_a_class_that_is_called_na_counts_as_reviewed(cli, binary, tmp_path):
    flags = "--features", "a,b,c,d", "--classes", "NA,EU", "--threshold", 0
    cli("score", binary.model, binary.table, *flags, "-o", tmp_path / "r.csv")
    labels = put(tmp_path / "y.csv", "id,label,review_queue\np0,NA,referred\n")
    waiting = reported(cli, tmp_path / "r.csv", "--reviewed", labels)["referred"]
    assert "p1" in waiting and "p0" not in waiting


def test_a_spreadsheets_word_for_true_still_marks_a_spot_check(tmp_path):
    labels = put(
        tmp_path / "y.csv", "id;label;review_queue;spot_check\np;ill;referred;WAHR\nq;ill;referred;FALSCH\n"
    )
    found = Labels(str(labels))
    found.keep_spot_checks()
    assert found.match(RunMatcher(["p", "q"], None), {}).texts == ["ill", ""]
