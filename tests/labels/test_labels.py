import pytest

from mcdcli.errors import McdcliError, McdcliWarning, UsageError
from mcdcli.labels.matcher import RunMatcher
from mcdcli.labels.options import Files
from mcdcli.labels.source import Labels
from mcdcli.labels.values import truth_of
from mcdcli.tasks import Binary, Multiclass, Multilabel, Regression

BINARY = Binary(("well", "ill"))
GRADES = Binary(("0", "1", "2", "3"), positive=(2, 3))


@pytest.fixture
def match(tmp_path):
    def run(text, ids, folder="photos", **options):
        (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
        paths = folder and [str(tmp_path / folder / each) for each in ids]
        return Labels(str(tmp_path / "labels.csv"), **options).match(RunMatcher(ids, paths), {})

    return run


@pytest.mark.parametrize(
    "spelling", ["left/a.b.jpg", "photos/left/a.b.jpg", r".\photos\left\a.b.jpg", "a.b.jpg", "a.b"]
)
def test_the_ways_to_name_an_image(match, spelling):
    assert match(f"file,label\n{spelling},ill\n", ["other.jpg", "left/a.b.jpg"]).texts == ["", "ill"]


def test_a_name_that_fits_two_files_labels_neither(match):
    found = match("id,label\n001,ill\n002,well\n", ["train/001.jpg", "test/001.jpg", "test/002.jpg"])
    assert (found.texts, found.ambiguous, found.unmatched) == (["", "", "well"], ["001"], [])


def test_a_path_in_another_folder_is_another_file(match):
    found = match(
        "id,label\ntrain/001.jpg,ill\ntest/001.jpg,well\ntrain/002.jpg,ill\n", ["001.jpg", "002.jpg"], "test"
    )
    assert (found.texts, found.unmatched) == (["well", ""], ["train/001.jpg", "train/002.jpg"])


def test_ids_are_text(match):
    assert match("id,label\n001,ill\n1,well\n'=2,ill\n", ["1", "001", "01", "=2"], None).texts == [
        "well",
        "ill",
        "",
        "ill",
    ]


def test_other_dialects_and_columns(match):
    text = "\ufeffGrade;Site;Image\r\n2;north;a\r\n0;south;b\r\n"
    found = match(text, ["b.png", "a.png"], label_column="grade", id_column="image", group="site")
    assert (found.texts, found.groups) == (["0", "2"], ["south", "north"])


def test_row_numbers_that_pandas_wrote_are_not_the_ids(match):
    assert match(",id,label\n0,1,ill\n1,0,well\n", ["0", "1"], None).texts == ["well", "ill"]


def test_a_repeated_label_must_agree(match):
    assert match("id,label\na,ill\na.png,ill\n", ["a.png"]).texts == ["ill"]
    with pytest.raises(McdcliError, match="both 'well' and 'ill'"):
        match("id,label\na,ill\na.png,well\n", ["a.png"])


@pytest.mark.parametrize(
    ("text", "words"), [("id,grade\na,1\n", "--label-column"), ("label,file\n1,a\n", "--label-id-column")]
)
def test_a_missing_column_names_the_flag(match, text, words):
    with pytest.raises(UsageError, match=words):
        match(text, ["a.png"])


@pytest.mark.parametrize(
    ("texts", "task", "expected"),
    [
        (["ill", "WELL", "", "NA", "?"], BINARY, [[1], [0]]),
        (["ill", "#N/A", "<NA>"], BINARY, [[1]]),
        (["None", "NONE", "mild", "#N/A"], Multiclass(("None", "mild", "bad")), [[0], [0], [1]]),
        (["-", "+", "?"], Binary(("-", "+")), [[0], [1]]),
        (["None", "a", "NA"], Multilabel(("a", "b")), [[0, 0], [1, 0]]),
        (["3", "1.0", "2", "negative"], GRADES, [[1], [0], [1], [0]]),
        (["NA", "EU", "na"], Multiclass(("EU", "NA", "SA")), [[1], [0]]),
        (["2", "1"], Multiclass(("1", "2", "3")), [[1], [0]]),
        (["True", "false"], Binary(("0", "1")), [[1], [0]]),
        (["b;a", "none", "0;1", ""], Multilabel(("a", "b")), [[1, 1], [0, 0], [0, 1]]),
        (["1,5", "1,250", "nan", "#N/A"], Regression(("0",)), [[1.5], [1.25]]),
    ],
)
@pytest.mark.filterwarnings("ignore:The labels are not class names")
def test_values(texts, task, expected):
    has_label, truth = truth_of(texts, task)
    assert truth.tolist() == expected
    assert has_label.tolist() == [at < len(expected) for at in range(len(texts))]


def test_numbers_for_named_classes_are_read_by_position_and_said_to_be():
    with pytest.warns(McdcliWarning, match="0 as well, 1 as ill"):
        assert truth_of(["1", "0"], BINARY)[1].tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("texts", "task"),
    [
        (["ill", "sick"], BINARY),
        (["1", "2"], BINARY),
        (["ill", "0"], BINARY),
        (["0"], Multiclass(("1", "2", "3"))),
        (["a;c"], Multilabel(("a", "b"))),
        (["1,250"], Regression(("0",))),
        (["inf"], Regression(("0",))),
        (["1"], Regression(("0", "1"))),
    ],
)
def test_a_label_that_could_be_misread_is_refused(texts, task):
    with pytest.raises(UsageError):
        truth_of(texts, task)


def test_a_class_that_is_spelt_like_a_missing_value_can_contradict_another_file(tmp_path):
    for name, label in (("a", "NA"), ("b", "mild")):
        (tmp_path / f"{name}.csv").write_text(f"id,label\np,{label}\n")
    labels, items = Labels(Files(map(str, sorted(tmp_path.glob("*.csv"))))), RunMatcher(["p"], None)
    assert labels.match(items, {}, Binary(("well", "mild"))).texts == ["mild"]
    with pytest.raises(McdcliError, match="which came later"):
        labels.match(items, {}, Binary(("NA", "mild")))


@pytest.mark.parametrize("text", ["None", "none", "-", "."])
def test_a_label_that_may_mean_no_finding_is_not_dropped(text):
    with pytest.raises(UsageError, match="the model's classes are well, ill"):
        truth_of(["ill", text], BINARY)
