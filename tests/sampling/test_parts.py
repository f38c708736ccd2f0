"""Work that is done in parts gives what it gives in one piece."""

import numpy as np
import pandas as pd
import pytest

import mcdcli
from mcdcli.sampling.parts import join
from mcdcli.sampling.referral import Verdict
from tests.models import graphs

# As a ReLU may, this turns a NaN into 0, and answers as surely as ever.
HIDES_GAPS = (
    "z = Constant<value=float {0}>()\n a = MatMul(x, w1)\n g = Greater(a, z)\n h = Where(g, a, z)\n"
    + graphs.DROPOUT
    + graphs.OUT
)
FLAGS = {"task": "multiclass", "missing": "nan"}

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


def rows_with_a_gap(count, at):
    x = np.random.default_rng(0).normal(size=(count, 4)).astype(np.float32)
    x[at, 1] = np.nan
    return x


def as_frame(x):
    return pd.DataFrame(x, columns=list("abcd"))


def test_a_part_without_an_array_of_objects_gets_none():
    parts = [
        {"found": None, "x": np.zeros(2)},
        {"found": np.array(["gap"], object), "x": np.ones(1)},
        {"found": None, "x": np.zeros(1)},
    ]
    assert join(parts)["found"].tolist() == [None, None, "gap", None]
    assert join(parts[::2])["found"] is None


@pytest.mark.parametrize("given", [np.asarray, as_frame])
@pytest.mark.parametrize("at", [0, -1])
def test_a_gap_is_referred_in_whichever_batch_it_lies(given, at, tmp_path):
    scorer = mcdcli.Scorer(graphs.write(tmp_path, HIDES_GAPS), threshold="std=0.9", threads=2, **FLAGS)
    scores = scorer.score(given(rows_with_a_gap(20_000, at)))
    assert len(scores._parts) > 1
    assert scores.refer.sum() == 1 and scores.reason[at] == "range" and "gap" in scores.detail[at]


@pytest.mark.parametrize("at", [slice(3000), slice(-3000, None)])
def test_calibrate_counts_gaps_in_whichever_batch_they_lie(at, tmp_path):
    model, table = graphs.write(tmp_path, HIDES_GAPS), as_frame(rows_with_a_gap(20_000, at))
    with pytest.raises(mcdcli.McdcliError, match=r"1[45]\.\d% are referred at any threshold"):
        mcdcli.calibrate(model, table, refer_rate=0.1, output=tmp_path / "policy.toml", threads=2, **FLAGS)


def test_scores_in_parts_are_the_rows_of_the_command(tmp_path):
    table = as_frame(rows_with_a_gap(20_000, -1)).astype(object)
    table.iloc[12_000, 2] = "n/a?"
    scorer = mcdcli.Scorer(graphs.write(tmp_path, HIDES_GAPS), per_class=True, threads=2, **FLAGS)
    scores, rows = scorer.score(table), scorer.score_inputs(table)
    assert len(scores._parts) > 1 and len(scores) == len(table) and scores.reason[12_000] == "invalid"
    assert scores.to_arrow().equals(rows.select(scores.columns))
    for name in scores.columns:
        empty = "" if rows[name].type == "string" else np.nan
        np.testing.assert_array_equal(
            getattr(scores, name), [empty if each is None else each for each in rows[name].to_pylist()]
        )


def test_a_frame_with_no_rows_scores_as_such_an_array(tmp_path):
    scorer, x = mcdcli.Scorer(graphs.write(tmp_path, HIDES_GAPS), **FLAGS), np.zeros((0, 4), np.float32)
    assert scorer.score(as_frame(x)).to_arrow().equals(scorer.score(x).to_arrow())
    assert scorer.sample(as_frame(x)).shape == scorer.sample(x).shape == (20, 0, 3)


def test_no_cause_is_put_into_words_unless_detail_is_read(tmp_path, monkeypatch):
    calls, usual = [], Verdict.detail
    monkeypatch.setattr(Verdict, "detail", lambda self: calls.append(1) or usual(self))
    scores = mcdcli.Scorer(graphs.write(tmp_path, HIDES_GAPS), **FLAGS).score(rows_with_a_gap(5, 0))
    assert scores.refer[0] and "detail" in scores.columns and not calls
    assert "gap" in scores.detail[0] and calls
