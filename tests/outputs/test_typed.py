"""Kept columns in Parquet, which holds types."""

import datetime as dt
from decimal import Decimal
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mcdcli
from mcdcli.inputs.arrays.columns import as_texts
from mcdcli.inputs.tables import stored_types
from mcdcli.inputs.tables.opening import open_table
from mcdcli.inputs.tables.values import texts_of
from mcdcli.outputs.typed import typed_column
from mcdcli.scoring.incremental.ledger import open_ledger
from mcdcli.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")

TYPED = {
    "age": pa.array([2**62 + 1, None, -3]),
    "dose": pa.array([0.1 + 0.2, 1e22, None]),
    "single": pa.array([0.1, float("inf"), 3], pa.float32()),
    "smoker": pa.array([True, None, False]),
    "fee": pa.array([Decimal("1.50"), None, Decimal(0)], pa.decimal128(6, 2)),
    "born": pa.array([dt.date(1931, 2, 3), None, dt.date.max]),
    "seen": pa.array([1_700_000_000_123, 0, None], pa.timestamp("ms", "Europe/Berlin")),
    "code": pa.array(["007", "", "1e3"]),
}


@pytest.fixture
def table(samples):
    table = pa.Table.from_pandas(pd.read_csv(samples / "cancer/patients.csv").head(3))
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | TYPED)


def scored(samples, inputs, model="cancer/cancer.onnx", output=None, **settings):
    with TemporaryDirectory() as folder:
        output = output or f"{folder}/results.parquet"
        mcdcli.score(samples / model, inputs, output=output, **{"keep": list(TYPED), **settings})
        return pq.read_table(output)


def test_kept_columns_of_a_typed_table_come_back_as_they_were(samples, table, tmp_path):
    pq.write_table(table, tmp_path / "in.parquet")
    for inputs in (table, tmp_path / "in.parquet"):
        assert scored(samples, inputs).select(list(TYPED)) == pa.table(TYPED)


def test_parquet_on_standard_output_has_types_too(samples, table, tmp_path, shell):
    pq.write_table(table, file := tmp_path / "in.parquet")
    flags = "--keep", "age", "--format", "parquet"
    printed = shell("score", samples / "cancer/cancer.onnx", file, *flags, text=False).stdout
    assert pq.read_table(pa.BufferReader(printed))["age"].combine_chunks() == TYPED["age"]


@pytest.mark.parametrize("flags", [{}, {"incremental": True, "settle": 0}])
def test_python_gets_text_which_compares_with_a_prediction(flags, samples, table, tmp_path):
    pq.write_table(table, file := tmp_path / "in.parquet")
    model = samples / "cancer/cancer.onnx"
    rows = mcdcli.score(model, file, keep=["age"], output=tmp_path / "r.parquet", **flags)
    assert rows["age"].to_pylist() == [str(2**62 + 1), "", "-3"]


def test_text_formats_spell_kept_columns_as_text(samples, table, tmp_path):
    mcdcli.score(samples / "cancer/cancer.onnx", table, keep=["dose"], output=tmp_path / "out.jsonl")
    assert '"dose":"0.30000000000000004"' in (tmp_path / "out.jsonl").read_text()
    table.to_pandas().to_csv(tmp_path / "in.csv", index=False)
    assert set(scored(samples, tmp_path / "in.csv").select(list(TYPED)).schema.types) == {pa.string()}


@pytest.mark.parametrize(
    ("other", "wanted"),
    [([1.5, 2.0, None], [1.5, 2, None]), ([None] * 3, [None] * 3), (["x", "2", ""], ["x", "2", ""])],
)
def test_tables_that_differ_get_a_type_that_holds_both(other, wanted, samples, table, tmp_path):
    files = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for file, cells in zip(files, ([1, 2, 3], other), strict=True):
        pq.write_table(table.append_column("visits", pa.array(cells)), file)
    first = ["1", "2", "3"] if "x" in other else [1, 2, 3]
    assert scored(samples, files, keep=["visits"])["visits"].to_pylist() == first + wanted


def test_listed_pictures_and_arrays_keep_numbers_too(samples, tmp_path):
    model, picture = "digits/digits.onnx", str(samples / "digits/images/clear_3.png")
    rows = scored(samples, {"path": [picture], "age": [71]}, model, image_column="path", keep=["age"])
    assert rows["age"].to_pylist() == [71]
    np.savez(tmp_path / "in.npz", x=np.zeros((2, 1, 28, 28), "u1"), age=np.array([71, 5], ">i2"))
    assert scored(samples, tmp_path / "in.npz", model, keep=["age"])["age"].to_pylist() == [71, 5]


@pytest.mark.parametrize(
    ("seen", "read"),
    [
        (pa.array([dt.date(2020, 1, 2)]), "soon"),
        (pa.array([7]), "007"),
        (pa.array([0.5], "float32"), 0.123456789012),
        (pa.array([0.5]), 2**53 + 1),
    ],
)
def test_a_table_that_changes_during_the_run_loses_no_cell(seen, read, samples, table, tmp_path, monkeypatch):
    file, other, output = (tmp_path / f"{name}.parquet" for name in ("in", "other", "r"))
    for path, cells in ((other, seen), (file, pa.array([read]))):
        pq.write_table(table.slice(0, 1).append_column("k", cells), path)
    monkeypatch.setattr(stored_types, "open_table", lambda _, settings: open_table(str(other), settings))
    with pytest.raises(mcdcli.McdcliError, match=r"Column k was of the type .* changed meanwhile"):
        scored(samples, file, keep=["k"], output=output)
    assert not output.exists()
    with pytest.warns(mcdcli.McdcliWarning, match="are now text"):
        rows = scored(samples, file, keep=["k"], output=output, incremental=True, settle=0)
    assert rows["k"].to_pylist() == [str(read)]


@pytest.mark.parametrize("kind", ["f2", "f4", "f8"])
def test_every_float_comes_back(kind):
    bits = np.frombuffer(np.random.default_rng(0).bytes(8000), kind)
    values = np.append(bits[~np.isnan(bits)], np.array([np.nan, -np.inf, -0.0], kind))
    for texts in (texts_of(cells := pa.array(values)), as_texts(values)):
        np.testing.assert_array_equal(
            typed_column(texts, pa.field("k", cells.type)).to_pylist()[:-3], values[:-3]
        )
        assert len(typed_column(texts, pa.field("k", pa.float64()))) == len(values)


@pytest.mark.parametrize("as_folder", [False, True])
@pytest.mark.parametrize(
    ("one", "other", "wanted"),
    [
        (pa.array([2**53 + 1]), pa.array([0.5]), ["9007199254740993", "0.5"]),
        (pa.array([2**53 + 1]), pa.array([5], "uint8"), [2**53 + 1, 5]),
        (pa.array([2**64 - 1], "uint64"), pa.array([-1]), ["18446744073709551615", "-1"]),
        (pa.array([Decimal("1234567.89")]), pa.array([0.5], "float32"), ["1234567.89", "0.5"]),
        (
            pa.array([dt.datetime(9999, 12, 31)], pa.timestamp("ms")),
            pa.array([0], pa.timestamp("ns")),
            ["9999-12-31 00:00:00.000", "1970-01-01 00:00:00.000000000"],
        ),
    ],
)
def test_no_value_is_changed_to_suit_another_table(one, other, wanted, as_folder, samples, table, tmp_path):
    files = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for file, cells in zip(files, (one, other), strict=True):
        pq.write_table(table.slice(0, 1).append_column("k", cells), file)
    assert scored(samples, tmp_path if as_folder else files, keep=["k"])["k"].to_pylist() == wanted


def test_a_folders_name_is_kept_beside_a_column_of_numbers(samples, table, tmp_path):
    row = table.slice(0, 1)
    for site, part in (("7", row.append_column("site", pa.array([7]))), ("north", row)):
        (tmp_path / f"site={site}").mkdir()
        pq.write_table(part, tmp_path / f"site={site}/a.parquet")
    assert scored(samples, tmp_path, keep=["site"])["site"].to_pylist() == ["7", "north"]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (pa.array([2**31 - 1], pa.date32()), "<value out of range: 2147483647>"),
        (pa.array([253402300799], pa.timestamp("s", "Europe/Berlin")), "10000-01-01 00:59:59+0100"),
        (pa.array([0], pa.timestamp("s", "Africa/Monrovia")), "1969-12-31 23:15:30-0044"),
        (pa.array([Decimal(1200)], pa.decimal128(5, -2)), "1.2E+3"),
    ],
)
def test_a_value_that_would_not_come_back_stays_text(cells, wanted, samples, table, tmp_path):
    rows = scored(
        samples, table.slice(0, 1).append_column("k", cells), keep=["k"], output=tmp_path / "r.parquet"
    )
    assert rows["k"].to_pylist() == [wanted]


def test_a_later_runs_fraction_rounds_no_stored_whole_number(samples, table, tmp_path):
    file, output = tmp_path / "in.parquet", tmp_path / "r.parquet"
    for day, (cell, wanted) in enumerate([(2**53 + 1, 2**53 + 1), (0.5, "9007199254740993")]):
        pq.write_table(table.slice(day, 1).append_column("k", pa.array([cell])), file)
        assert (
            scored(samples, file, keep=["k"], output=output, incremental=True, settle=0)["k"][0].as_py()
            == wanted
        )


def test_an_incremental_output_has_a_time_and_types_that_suit_all_its_runs(samples, table, tmp_path):
    began, file, output = (
        dt.datetime.now(dt.UTC).replace(microsecond=0),
        tmp_path / "in",
        tmp_path / "r.parquet",
    )
    for day, (cell, wanted) in enumerate([(None, [""]), (7, [None, 7]), (0.5, [None, 7, 0.5]), ("07", None)]):
        row = table.slice(0, 1).set_column(0, "id", pa.array([f"day{day}"]))
        pq.write_table(row.append_column("visits", pa.array([cell])), file)
        rows = scored(samples, file, keep=["visits", "born"], output=output, incremental=True, settle=0)
        assert rows["visits"].to_pylist() == (wanted or ["", "7", "0.5", "07"])
    assert set(rows["born"].to_pylist()) == {dt.date(1931, 2, 3)}
    assert all(began <= each <= dt.datetime.now(dt.UTC) for each in rows["scored_at"].to_pylist())


def test_a_table_that_has_yet_to_begin_changes_no_type(samples, table, tmp_path):
    files = [tmp_path / "monday.parquet", tmp_path / "tuesday.parquet"]
    pq.write_table(table.slice(0, 1).append_column("visits", pa.array([7])), files[0])
    files[1].touch()
    rows = scored(samples, files, keep=["visits"], output=tmp_path / "r.parquet", incremental=True, settle=0)
    assert rows["visits"].to_pylist() == [7]


def test_cells_that_were_stored_with_no_type_stay_text(samples, table, tmp_path):
    file, output = tmp_path / "in.parquet", tmp_path / "r.parquet"
    for cells in (["007"], [7, 8]):
        pq.write_table(table.slice(0, len(cells)).append_column("visits", pa.array(cells)), file)
        rows = scored(samples, file, keep=["visits"], output=output, incremental=True, settle=0)
        with open_ledger(tmp_path / "r.parquet.state") as ledger:
            ledger.facts.kept_types = ""  # as in a state of an earlier format
            ledger.commit()
    assert rows["visits"].to_pylist()[0] == "007"


def test_only_columns_whose_cells_bear_on_their_type_are_read_ahead(table, tmp_path, monkeypatch):
    pq.write_table(table, file := tmp_path / "in.parquet")
    read, look = [], stored_types._type_of_cells
    monkeypatch.setattr(stored_types, "_type_of_cells", lambda cells: read.append(cells.type) or look(cells))
    found = stored_types.kept_types([str(file)], Settings(keep=tuple(TYPED)))
    assert [each.type for each in found] == [each.type for each in TYPED.values()]
    assert read == [TYPED[name].type for name in ("age", "born", "seen")]
