"""The column row_digest."""

import numpy as np
import pandas as pd
import pytest

import mcdcli
from tests.scenes import CANCER, PATIENTS, put, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


def digests(model, inputs, **settings):
    return mcdcli.score(model, inputs, **settings)["row_digest"].to_pylist()


def test_it_follows_the_row_whatever_the_file_the_id_and_the_settings(tmp_path):
    frame, wanted = pd.read_csv(PATIENTS), digests(CANCER, PATIENTS)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    for name in ("t.parquet", "t.csv", "t.jsonl"):
        assert digests(CANCER, tmp_path / name, seed=5) == wanted
    assert digests(CANCER, frame.drop(columns="id").iloc[::-1, ::-1]) == wanted[::-1]
    assert digests(CANCER, PATIENTS, output=tmp_path / "r.csv", incremental=True, settle=0) == wanted
    assert len(set(wanted)) == 20


def test_rows_that_differ_in_any_cell_differ_though_their_figures_do_not(tmp_path):
    model = tiny_model(tmp_path / "m.onnx", [4], "Softmax")
    rows = np.stack(np.meshgrid(*[np.arange(-7, 8) * 1000.0] * 4), axis=-1).reshape(-1, 4)
    np.save(tmp_path / "x.npy", rows[:3000])
    assert len(set(digests(model, pd.DataFrame(rows, columns=list("abcd"))))) == len(rows)
    assert len(set(digests(model, tmp_path / "x.npy"))) == 3000
    table = put(tmp_path / "t.csv", "a,b,c,d\n1,2,3,x\n1,2,4,x\n0,0,0,0\n1,2,3,x\n-0.0,0,0,0.0\n")
    found = digests(model, table)
    assert [found.index(each) for each in found] == [0, 1, 2, 0, 2]
