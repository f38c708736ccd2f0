import numpy as np
import pytest

from mcdcli.errors import McdcliWarning, UsageError
from mcdcli.inputs.tables.dialect import UsualDialect
from mcdcli.inputs.tables.numbers import guess_style
from mcdcli.types import InputSpec
from tests.inputs.reading import read, read_text

TABLE = "code,Blood Pressure,age,site\n007,120,61,A\n008,130,48,B\n"


@pytest.fixture
def table(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    return tmp_path / "t.csv"


def numbers(tmp_path, rows):
    lines = [",".join(f"f{at}" for at in range(len(rows[0]))), *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "n.csv").write_text("\n".join(lines))
    return tmp_path / "n.csv"


def test_features_are_taken_by_name_in_the_models_order(table):
    found = read(table, (2,), features="age,blood_pressure", id_column="Code", keep="age,site")
    assert (found.ids, found.x.tolist()) == (["007", "008"], [[61, 120], [48, 130]])
    assert found.kept == {"age": ["61", "48"], "site": ["A", "B"]}
    assert found.x.dtype == np.float32 and found.source.has_ids


def test_default_features_leave_out_what_is_named_and_are_recorded(table):
    options = {"extra_columns": ["site"], "not_features": ["site"]}
    found = read(table, (2,), ignore_columns="code,absent", options=options)
    assert found.source.resolved == {"features": ("Blood Pressure", "age")}
    assert "own order (Blood Pressure, age)" in found.source.remarks()[0]
    assert found.kept == {"site": ["A", "B"]} and not found.source.has_ids


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({}, "takes 2 features, but .* gives 4: code, Blood Pressure, age, site"),
        ({"features": "age"}, "takes 2 features, but --features names 1"),
        ({"features": "age,bmi"}, "no column 'bmi', which --features names"),
        ({"features": "age,Age"}, "twice"),
        ({"features": "age,code", "id_column": "name"}, "which --id-column names"),
        ({"features": "age,code", "keep": "name"}, "which --keep names"),
        ({"features": "age,code", "input_mean": "1,2,3"}, "one per feature"),
    ],
)
def test_columns_that_do_not_fit_are_listed(table, flags, words):
    with pytest.raises(UsageError, match=words):
        read(table, (2,), **flags)


def test_names_must_be_unique_but_may_differ_in_case(tmp_path):
    with pytest.raises(UsageError, match="2 columns called a"):
        read_text(tmp_path, "a,a\n1,2\n", 2)
    assert read_text(tmp_path, "x,X\n1,2\n", 2, features="X,x").x.tolist() == [[2, 1]]


def test_later_tables_follow_the_first_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("p,q\n1.5,2\n")
    (tmp_path / "b.csv").write_text("Q;P\n4;3,5\n5;\n")
    found = read(["a.csv", "b.csv"], (2,))
    assert (found.ids, found.x.tolist()) == (["a.csv:1", "b.csv:1", "b.csv:2"], [[1.5, 2], [3.5, 4]])
    assert found.details == {2: "b.csv, line 3: empty cell in column P"}


@pytest.mark.parametrize(
    "text",
    [
        "feature,mean,scale\nage,50,10\nblood_pressure,100,0.5\n",
        "Scaler\n\nScale;Feature;Mean\n10;age;50\n0,5;Blood Pressure;100\n",
        ",mean,std\nage,50,10\nblood pressure,100,.5\n",
        "age,50,10\nblood_pressure,100,0.5\n",
    ],
)
def test_a_scaler_names_orders_and_standardises(table, tmp_path, text):
    (tmp_path / "s.csv").write_text(text)
    found = read(table, InputSpec((2,), "float64"), scaler=tmp_path / "s.csv")
    assert found.x.tolist() == [[1.1, 40], [-0.2, 60]]
    assert found.source.resolved["input_std"] == (10, 0.5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("feature,mean,scale\nage,50,0\ncode,1,1\n", "line 2: the scale of age"),
        ("feature,mean,scale\nage,50,1\ncode,n/a,1\n", 'line 3: "n/a" in column mean'),
        ("feature,mean,scale\nage,50,1\nage,1,1\n", "listed twice"),
        ("feature,mean,var\nage,50,1\ncode,1,1\n", "needs the columns"),
        ("feature;mean;scale\nage;1.234;1\ncode;1;1\n", r"separator\. Save it as plain CSV"),
        ("feature,mean,scale\n", "no rows"),
    ],
)
def test_a_bad_scaler_is_refused(table, tmp_path, text, words):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(UsageError, match=words):
        read(table, (2,), scaler=tmp_path / "s.csv")


def test_mean_and_std_are_one_value_or_one_each(tmp_path):
    assert read(numbers(tmp_path, [[4, 8]]), (2,), input_mean="2", input_std="2,3").x.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("spec", "flags", "shape"),
    [
        (InputSpec((2, 3)), {}, (2, 3)),
        (InputSpec((None, 3)), {}, (2, 3)),
        (InputSpec((None,)), {}, (6,)),
        (InputSpec((None, None)), {"size": "3x2"}, (3, 2)),
        (InputSpec((1, None, None)), {"size": "3x2"}, (1, 3, 2)),
        (InputSpec(None), {}, (6,)),
        (InputSpec(None, width=6), {}, (6,)),
        (InputSpec(None, width=3), {"size": "2x3"}, (2, 3)),
    ],
)
def test_a_row_fills_the_models_axes_in_order(tmp_path, spec, flags, shape):
    found = read(numbers(tmp_path, [range(10, 16)]), spec, **flags)
    np.testing.assert_array_equal(found.x, np.arange(10, 16).reshape(1, *shape))


def test_a_sequence_may_be_scaled_by_channel(tmp_path):
    found = read(numbers(tmp_path, [range(10, 16)]), (3, 2), input_mean="10,11")
    assert found.x.tolist() == [[[0, 0], [2, 2], [4, 4]]]


@pytest.mark.parametrize(
    ("dtype", "bad"), [("float32", 1e39), ("float16", 7e4), ("uint8", 256), ("int64", 0.5)]
)
def test_a_value_that_the_input_type_cannot_hold_is_invalid(tmp_path, dtype, bad):
    found = read(numbers(tmp_path, [[1, 2], [3, bad]]), InputSpec((2,), dtype))
    assert (found.x.tolist(), found.x.dtype) == ([[1, 2]], dtype)
    assert found.details == {1: f"line 3: {bad:g} in column f1 does not fit the model's {dtype} input"}


def test_pixels_scales_rows_of_levels_and_never_scales_twice(tmp_path):
    found = read(numbers(tmp_path, [[255] * 64, [0.5] * 64]), (1, 8, 8), pixels="signed")
    np.testing.assert_array_equal(found.x, np.ones((1, 1, 8, 8)))
    assert "--pixels raw" in found.details[1]


def test_pixels_is_refused_for_a_few_features_until_they_are_said_to_be_a_picture(tmp_path):
    path = numbers(tmp_path, [[51, 102, 0, 255]])
    with pytest.raises(UsageError, match=r"--pixels raw.*--size"):
        read(path, (4,), pixels="unit")
    np.testing.assert_allclose(read(path, (4,), pixels="unit", size=2).x, [[0.2, 0.4, 0, 1]])
    assert read(path, (4,), pixels="raw").x.tolist() == [[51, 102, 0, 255]]


@pytest.mark.parametrize(
    "header", [range(2019, 2023), [400.1, 402, 404.2, 406, 408, 411, 412, 415, 416, 419]]
)
def test_a_header_of_years_or_wavelengths_is_not_scored_as_a_row(tmp_path, header):
    width = len(header)
    rows = np.random.default_rng(0).normal(size=(5, width)).round(2).tolist()
    header, *lines = (",".join(map(str, row)) + "\n" for row in (header, *rows))
    with pytest.raises(UsageError, match="--no-header --skip-rows 1"):
        read_text(tmp_path, header + "".join(lines), width)
    assert read_text(tmp_path, header + "".join(lines), width, no_header=True, skip_rows=1).x.tolist() == rows
    for honest in ("".join(lines), header * 5):
        with pytest.warns(McdcliWarning, match="no header"):
            assert len(read_text(tmp_path, honest, width).x) == 5


@pytest.mark.filterwarnings("error::mcdcli.McdcliWarning")
def test_a_misspelt_list_of_categories_is_refused_and_a_spare_one_is_not(tmp_path):
    text, sexes = "sex,grade\nF,1\nM,5\nF,2\n", {"sex": ["F", "M"]}
    with pytest.raises(UsageError, match=r"lists grad, .* the column grade holds those values"):
        read_text(tmp_path, text, 2, categories=sexes | {"grad": ["1", "2", "5"]})
    found = read_text(tmp_path, text, 2, categories=sexes | {"grade": ["1", "2", "5"], "ill": ["no", "yes"]})
    assert found.x.tolist() == [[0, 0], [1, 2], [0, 1]]


@pytest.mark.parametrize(("mark", "own", "foreign"), [(",", ";", ","), (".", "\t", ";")])
def test_a_policys_decimal_mark_does_not_settle_a_file_with_the_other_marks_delimiter(mark, own, foreign):
    cells, usual = {"a": [f"1{mark}234", "12"]}, UsualDialect(decimal=mark)
    assert guess_style(cells, own, "t.csv", usual).parse(cells["a"][0]) == 1.234
    with pytest.raises(UsageError, match="--decimal"):
        guess_style(cells, foreign, "t.csv", usual)
