"""Labels as lists, as one-hot rows, and with no ids. Each must give the figures of a plain column of labels."""

import numpy as np
import pandas as pd
import pytest

import mcdcli
from mcdcli.errors import UsageError
from mcdcli.labels.lists import respelled
from mcdcli.labels.values import columns_in_order, truth_of
from mcdcli.tasks import Multiclass, Multilabel, Regression
from tests.labelled_study import FEATURES, make_study, said
from tests.scenes import DIGITS, IMAGES, put

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.errors.McdcliWarning")
COUNT, NAMES = 40, ["spam", "very_late", "rude"]
IDS = [f"p{at}" for at in range(COUNT)]


def study_of(folder, task, label_of):
    settings = f'task = "{task}"\noutput-kind = "logits"\nclasses = {NAMES}\nfeatures = {FEATURES}'
    return make_study(folder, 3, label_of, settings, COUNT)


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    return study_of(tmp_path_factory.mktemp("single"), "multiclass", lambda y, _: NAMES[y.argmax()])


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    return study_of(
        tmp_path_factory.mktemp("several"),
        "multilabel",
        lambda y, _: ";".join(np.compress(y > 0, NAMES)) or "none",
    )


def saved(frame, path, **options):
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, "to_" + path.suffix[1:].replace("xlsx", "excel"))(path, index=False, **options)
    return path


def assert_right(study, labels, items=None, **flags):
    found = mcdcli.evaluate(study.model, items or study.table, labels, **flags)
    assert found["items"] == COUNT
    assert found["one_pass"] == mcdcli.evaluate(study.model, study.table, "truth")["one_pass"]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_lists_of_names(several, tmp_path, suffix):
    lists = [np.compress(row > 0, NAMES).tolist() for row in several.plain]
    assert_right(several, saved(pd.DataFrame({"id": IDS, "label": lists})[::-1], tmp_path / f"y.{suffix}"))


@pytest.mark.parametrize(
    "texts",
    [
        ['["spam", "rude"]', "[]", '["very_late"]'],
        ["['spam' 'rude']", "[]", "['very_late']"],
        ["[1, 0, 1]", "[0, 0, 0]", "[0. 1. 0.]"],
        ["[true, false, true]", "0,0,0", "0 1 0"],
        ["[0, 2]", "[]", "[1]"],
        ["spam#rude", "none", "very_late"],
        ["spam | rude", "none", "very_late"],
        ["Spam, rude", "none", "very_late"],
        ["spam rude", "none", "very_late"],
    ],
)
def test_ways_to_write_several_labels(texts):
    task = Multilabel(tuple(NAMES))
    assert truth_of(respelled(texts, task), task)[1].tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("task", "texts", "truth"),
    [
        (Multilabel(("0", "1")), ["[0, 1]", "[1]", "[0]"], [[1, 1], [0, 1], [1, 0]]),
        (Multilabel(("0", "1")), ["[0, 1]", "[1, 1]"], [[0, 1], [1, 1]]),
        (Multilabel(("a", "b", "a b")), ["a b"], [[0, 0, 1]]),
        (Multilabel(("a", "b", "c", "a b")), ["a b, c", "A B"], [[0, 0, 1, 1], [0, 0, 0, 1]]),
        (Multilabel(("a", "b", "c", "a b")), ["a b c"], "The labels hold"),
        (Multilabel(("a", "b", "c", "a, b")), ["a, b, c"], "The labels hold"),
        (Multilabel(("C#", "Go", "R")), ["C#, Go", "Go#R"], [[1, 1, 0], [0, 1, 1]]),
        (Multilabel(("0", "1", "2")), ["2,0", "1,2"], [[1, 0, 1], [0, 1, 1]]),
        (Multilabel(("0", "1", "2")), ["2,0", "1;2", "none"], [[0, 0, 1], [0, 1, 1], [0, 0, 0]]),
        (Multilabel(("a", "b", "c")), ["[1, 2]", "[1]", "[]"], "from 0 or from 1"),
        (Multiclass(("[1, 0]", "[0, 1]")), ["[1, 0]", "[0, 1]"], [[0], [1]]),
        (Multiclass(("a", "b", "c")), ['["c"]', "[]", "[0, 1, 0]", "1;0;0"], [[2], [1], [0]]),
        (Regression(("x", "y")), ["[1.5, 2e3]"], [[1.5, 2000]]),
        (Multilabel(("a", "b", "c")), ["[1, 2]", "[3]"], "The labels hold"),
        (Multilabel(("a", "b", "c")), ['["a", "d"]'], "The labels hold 'a;d'"),
        (Multiclass(("a", "b", "c")), ["[0, 1, 0]", "[1, 1, 0]"], "exactly one 1"),
        (Multiclass(("a", "b", "c")), ["[0, 1, 0]", "[0, 0, 0]"], "exactly one 1"),
        (Multiclass(("a", "b", "c")), ["[0, 1]"], "The labels hold"),
    ],
)
def test_lists_that_could_be_misread(task, texts, truth):
    if isinstance(truth, str):
        with pytest.raises(UsageError, match=truth):
            truth_of(respelled(texts, task), task)
    else:
        assert truth_of(respelled(texts, task), task)[1].tolist() == truth


@pytest.mark.parametrize(
    "columns", [("is no_b", "is no_a"), ("label.no_b", "label.no_a"), ("y_no_b", "y_no_a")]
)
def test_one_hot_columns_with_any_prefix(columns):
    assert columns_in_order(columns, Multiclass(("no_a", "no_b"))) == columns[::-1]


@pytest.mark.parametrize("prefix", [None, "label"])
@pytest.mark.parametrize("ids", [{"id": IDS}, {}])
def test_one_hot_columns_go_by_their_names(single, tmp_path, prefix, ids):
    columns = pd.get_dummies(single.labels, prefix=prefix)
    assert_right(single, saved(columns.assign(**ids), tmp_path / "y.csv"), label_column=list(columns))


def test_one_hot_arrays_and_lists(single, tmp_path):
    rows = np.eye(3)[single.plain.argmax(axis=1)]
    np.save(tmp_path / "y.npy", rows)
    assert_right(single, tmp_path / "y.npy")
    assert_right(single, saved(pd.DataFrame({"id": IDS, "label": rows.tolist()}), tmp_path / "y.jsonl"))


@pytest.mark.parametrize(
    ("name", "header"),
    [("y.csv", True), ("y.csv", False), ("y.xlsx", False), ("y.csv", ["grade"])],
)
def test_one_column_goes_by_position(single, tmp_path, name, header):
    items = saved(pd.DataFrame(single.x, columns=FEATURES), tmp_path / "x.csv")
    assert_right(single, saved(pd.DataFrame({"label": single.labels}), tmp_path / name, header=header), items)


def test_one_column_of_numbers_or_of_several_labels(single, several, tmp_path):
    numbers = pd.DataFrame(single.plain.argmax(axis=1))
    assert_right(single, saved(numbers, tmp_path / "y.xlsx", header=False))
    np.savetxt(tmp_path / "y.txt", numbers)
    assert_right(single, tmp_path / "y.txt")
    assert_right(several, put(tmp_path / "y.csv", "\n".join(["label", *several.labels])))


def test_where_position_could_pair_the_wrong_rows(single, tmp_path, cli):
    def refused(lines, words, items=single.table):
        with pytest.raises(UsageError, match=words):
            mcdcli.evaluate(single.model, items, put(tmp_path / "y.csv", "\n".join(lines) + "\n"))

    lines = ["label", *single.labels]
    refused(lines[:-1], "39 labels for 40 items")
    refused([lines[1], *lines[1:]], "41 labels for 40 items")
    refused([*lines[:9], "", *lines[9:]], "empty row on line 10")
    refused(["id", *IDS], "no column 'label'")
    refused(lines, "has no ids", [single.table, put(tmp_path / "b.csv", single.table.read_text())])
    rows = pd.DataFrame(single.x, columns=FEATURES).to_csv(index=False).splitlines()
    refused(lines, "has an empty row", put(tmp_path / "x.csv", "\n".join([*rows[:5], "", *rows[5:]])))
    assert "has no ids" in said(cli("evaluate", DIGITS, IMAGES, "--labels", tmp_path / "y.csv"))
    cli("score", single.model, single.table, "-o", results := tmp_path / "r.csv")
    assert "has no ids" in said(
        cli("report", results, "--reviewed", tmp_path / "y.csv", "-o", tmp_path / "r.html")
    )


def test_names_that_another_program_joined_leave_none_empty(several, tmp_path):
    mark = "#"
    cells = [mark.join(np.compress(row > 0, NAMES)) for row in several.plain]
    cells[:2] = "", ""
    frame = pd.DataFrame(several.x, columns=FEATURES).assign(id=IDS, label=cells)

    def figures(cells):
        path = saved(frame[["id"]].assign(label=cells), tmp_path / "y.csv")
        found = mcdcli.evaluate(several.model, several.table, path)
        return found["items"], found["one_pass"]

    with pytest.warns(mcdcli.McdcliWarning, match="empty labels in .* are read as none"):
        found = figures(cells)
    assert found == figures([cell.replace(mark, ";") or "none" for cell in cells])
    assert mcdcli.evaluate(several.model, saved(frame, tmp_path / "x.csv"), "label")["one_pass"] == found[1]
    assert figures([cell.replace(mark, ";") for cell in cells])[0] == COUNT - cells.count("")
    assert figures(["none", *cells[1:]])[0] == COUNT - cells.count("") + 1


@pytest.mark.parametrize("mark", ["#", "|", ", ", " "])
def test_a_half_graded_sheet_is_not_taken_for_negatives(several, tmp_path, cli, mark):
    cells = [mark.join(NAMES[:2]), NAMES[2]] * 5 + [""] * (COUNT - 10)
    sheet = saved(pd.DataFrame({"id": IDS, "label": cells}), tmp_path / "y.csv")
    inputs, results = (several.model, several.table), tmp_path / "r.csv"
    cli(
        "calibrate",
        *inputs,
        "--labels",
        "truth",
        "--refer-rate",
        "0.5",
        "-o",
        policy := tmp_path / "old.toml",
    )
    cli("score", *inputs, "--config", policy, "-o", results)
    commands = [
        ("calibrate", *inputs, "--labels", sheet, "--max-error", "0.5", "-o", tmp_path / "p.toml"),
        ("adapt", *inputs, "--labels", sheet, "-o", tmp_path / "new.onnx"),
        ("audit", results, "--labels", sheet, "--config", policy),
    ]
    for command in commands + [("evaluate", *inputs, "--labels", sheet)] * (mark != "#"):
        assert f"The 30 empty labels in {sheet} are unclear" in said(cli(*command)), command[0]


def test_parts_have_no_order_to_go_by(single, tmp_path):
    frame = pd.DataFrame({"label": single.labels})
    put(tmp_path / "y.parquet" / "part-0.parquet", frame.to_parquet())
    with pytest.raises(UsageError, match="has no ids"):
        mcdcli.evaluate(single.model, single.table, tmp_path / "y.parquet")
