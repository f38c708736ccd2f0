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


def test_lists_that_are_no_features_stay_whole(write):
    path = write(
        a=[1, 2], tokens=[[1, 2], [3]], tags=[["x"], []], none=pa.array([[], []], pa.list_(pa.int8()))
    )
    for flags in ({"features": "a"}, {"ignore_columns": "tokens,tags,none"}):
        found = read(path, (1,), keep="tokens", **flags)
        assert found.kept == {"tokens": ["[1, 2]", "[3]"]} and not found.faults
    assert read(path, (1,), features="tokens[1]", keep="tokens[0]").kept == {"tokens[0]": ["1", ""]}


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
