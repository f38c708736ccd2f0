"""The short cut that builds the text columns of a few rows."""

import pandas as pd
import pytest

import mcdcli
from mcdcli.scoring import rows


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
@pytest.mark.parametrize("missing", ["mean", "refer"])
def test_a_few_rows_get_the_texts_of_many(missing, samples, monkeypatch):
    table = pd.read_csv(samples / "cancer/patients.csv").head(rows._FEW_ROWS)
    table.iloc[1, 3] = None  # a note, or else an invalid row
    scorer = mcdcli.Scorer(
        samples / "cancer/cancer.onnx", missing=missing, spot_check=0.3, threshold="std=0.01"
    )
    few = scorer.score_inputs(table)
    assert len(set(few["reason"].to_pylist())) >= 3 and table.columns[3] in few["detail"][1].as_py()
    monkeypatch.setattr(rows, "_FEW_ROWS", 0)
    assert few == scorer.score_inputs(table)
