"""Lists of numbers, in Parquet, JSON Lines and data frames."""

import json

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mcdcli
from mcdcli.errors import UsageError
from tests.inputs.reading import read
from tests.scenes import tiny_model

VALUES = np.random.default_rng(0).integers(-99, 99, (9, 2, 3)) / 4
FLAT = VALUES.reshape(9, 6)


@pytest.fixture(params=["parquet", "jsonl"])
def write(request, tmp_path):
    def written(**columns):
        path = tmp_path / f"rows.{request.param}"
        rows = pa.table(columns)
        if request.param == "parquet":
            pq.write_table(rows, path, row_group_size=4)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in rows.to_pylist()))
        return path

    return written


@pytest.mark.parametrize(
    "column",
    [
        pa.array(FLAT.tolist()),
        pa.array(FLAT.tolist(), pa.large_list(pa.float32())),
        pa.array(FLAT.tolist(), pa.list_(pa.float32(), 6)),
        pa.array(VALUES.tolist()),
        pa.array(VALUES.tolist(), pa.list_(pa.list_(pa.float64(), 3), 2)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES),
    ],
    ids=lambda column: str(column.type),
)
def test_a_list_is_its_values_in_row_major_order(write, column):
    found = read(write(id=list("abcdefghi"), age=range(9), m=column), (7,), shard=2)
    np.testing.assert_array_equal(found.x, np.column_stack([range(9), FLAT]))


def test_a_list_of_another_length_spoils_only_its_row(write):
    lists = VALUES.tolist()
    lists[0], lists[2], lists[3], lists[4] = (
        lists[0][:1],
        [[1, 2, 3], [4, 5]],
        None,
        [[1, 2, 3], [4, None, 6]],
    )
    lists[5], lists[6] = [], [[1, 2], [3, 4, 5, 6]]
    path = write(m=lists)
    found = read(path, (2, 3), shard=3)
    assert {at: detail.partition(": ")[2] for at, detail in found.details.items()} == {
        0: "1 value in column m, where the table's lists have 2",
        2: "2 values in column m[1], where the table's lists have 3",
        3: "empty cell in column m",
        4: "empty cell in column m[1][1]",
        5: "0 values in column m, where the table's lists have 2",
        6: "2 values in column m[0], where the table's lists have 3",
    }
    np.testing.assert_array_equal(found.x, VALUES[[1, 7, 8]])
    found = read(path, (2, 3), missing="nan")
    assert list(found.faults) == [0, 2, 5, 6] and np.isnan(found.x).sum(axis=(1, 2)).tolist() == [
        0,
        6,
        1,
        0,
        0,
    ]


def test_lists_that_are_no_features_stay_whole(write):
    path = write(
        a=[1, 2], tokens=[[1, 2], [3]], tags=[["x"], []], none=pa.array([[], []], pa.list_(pa.int8()))
    )
    for flags in ({"features": "a"}, {"ignore_columns": "tokens,tags,none"}):
        found = read(path, (1,), keep="tokens", **flags)
        assert found.kept == {"tokens": ["[1, 2]", "[3]"]} and not found.faults
    assert read(path, (1,), features="tokens[1]", keep="tokens[0]").kept == {"tokens[0]": ["1", ""]}


def test_a_list_is_taken_by_its_name_and_held_against_the_model(write):
    path = write(age=range(9), m=VALUES.tolist())
    np.testing.assert_array_equal(read(path, (2, 3), features="m").x, VALUES)
    with pytest.raises(UsageError, match=r"2x3.*3x2|3x2.*2x3"):
        read(path, (3, 2), features="m")
    with pytest.raises(UsageError, match="hold 6 values, but the features are only their first 2"):
        read(write(m=FLAT.tolist()), (2,), features="m[0],m[1]")


def test_the_widest_lists(write):
    wide = np.arange(2 * 150_528).reshape(2, -1) % 251
    np.testing.assert_array_equal(read(write(x=wide.tolist()), (150_528,)).x, wide)
    with pytest.raises(UsageError, match="limit of 200,000 values"):
        read(write(x=[[0] * 200_001]), (None,))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"m": list(VALUES)}),
        pd.DataFrame({"m": VALUES.tolist()}),
        pl.DataFrame({"m": VALUES}),
        pl.DataFrame({"m": VALUES.tolist()}),
    ],
)
def test_lists_in_a_data_frame(tmp_path, frame):
    model = onnx.load(path := tiny_model(tmp_path / "m.onnx", (2, 3), "Flatten"))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("1", onnx.TensorProto.FLOAT, ["B", 6]))
    onnx.save(model, path)
    scorer = mcdcli.Scorer(path, task="regression")
    np.testing.assert_allclose(scorer.score_inputs(frame)["mean"], scorer.score(VALUES).mean, rtol=1e-6)
