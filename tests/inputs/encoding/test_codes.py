"""Values that a graph would answer for without knowing them: stray codes, strange categories, unfilled gaps."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from torch import nn

import mcdcli
from tests.inputs.encoding.census import BOUND, FORMATS, census, saved, scored, seeded, without_dropout

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


class Mixed(nn.Module):
    """One row of floats: a code, a number whose gaps it fills, and one whose gaps it does not see."""

    def __init__(self):
        super().__init__()
        self.codes, self.drop, self.out = nn.Embedding(3, 2), nn.Dropout(0.2), nn.Linear(4, 2)

    def forward(self, x):
        parts = [self.codes(x[:, 0].long()), x[:, 1:2].nan_to_num(), (x[:, 2:] > 0).float()]
        return self.out(self.drop(torch.cat(parts, 1))).softmax(1)


def fitted(x, steps, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        columns = make_column_transformer(*steps, remainder="passthrough", sparse_threshold=0)
        made = make_pipeline(columns, MLPClassifier((4,), max_iter=5, random_state=0))
        made.fit(x, np.arange(len(x)) % 2)
        path.write_bytes(to_onnx(made, x[:1]).SerializeToString())
    return made


@pytest.mark.parametrize(("format", "engine"), [*((each, "auto") for each in FORMATS), ("traced", "torch")])
def test_a_code_that_the_embeddings_lack_makes_its_row_invalid(embedded, format, engine):
    table = census(5).assign(job=[3, -1, 4, 0, 0], sex=[1, 0, 0, 2, 0])
    found = scored(embedded[1][format], table, input=BOUND["input"], engine=engine)
    assert list(found["reason"] == "invalid") == [False, True, True, True, False]
    assert list(found["detail"][1:4]) == [
        "row 2: -1 in column job is none of the model's codes, 0 to 3",
        "row 3: 4 in column job is none of the model's codes, 0 to 3",
        "row 4: 2 in column sex is none of the model's codes, 0 to 1",
    ]


class Unbinding(Mixed):
    def forward(self, x):
        first, second = x.unbind(1)
        return self.out(self.drop(torch.cat([self.codes(first), self.codes(second)], 1))).softmax(1)


@pytest.mark.parametrize("format", FORMATS)
def test_codes_are_followed_through_unbind(format, tmp_path):
    model = saved(seeded(Unbinding), (torch.ones(2, 2, dtype=torch.int64),), format, tmp_path, ["x"])
    found = scored(model, pd.DataFrame({"a": [2, 0], "b": [0, -1]}), threshold="std=1")
    assert list(found["detail"]) == ["", "row 2: -1 in column b is none of the model's codes, 0 to 2"]


def test_a_negative_code_gets_no_score_from_python(embedded):
    x = {"x_cat": np.array([[3, 1], [-1, 1]]), "x_cont": np.zeros((2, 2))}
    with pytest.warns(mcdcli.McdcliWarning, match="-1 in x_cat is none of the model's codes"):
        passes = mcdcli.Scorer(embedded[1]["onnx"]).sample(x)
    assert np.isfinite(passes[:, 0]).all() and np.isnan(passes[:, 1]).all()


@pytest.mark.parametrize("format", FORMATS)
def test_codes_and_gaps_are_told_apart_within_one_input(format, tmp_path):
    model = saved(seeded(Mixed), (torch.ones(2, 3),), format, tmp_path, ["x"])
    rows = np.array([[2, -5, 9], [-1, 0, 0], [np.nan, 0, 0], [0, np.nan, 0], [0, 0, np.nan]], np.float32)
    np.save(tmp_path / "x.npy", rows)
    for given, third in (
        (pd.DataFrame(rows, columns=["k", "a", "b"]), "b"),
        (tmp_path / "x.npy", "x at [2]"),
    ):
        found = scored(model, given, missing="nan", threshold="std=1")
        assert list(found["reason"]) == ["", "invalid", "invalid", "", "range"]
        assert f"nothing in the model fills the gap in {third}" in found["detail"][4]


@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize(
    ("encoder", "reason"),
    [
        (OneHotEncoder(handle_unknown="ignore"), "range"),
        (OrdinalEncoder(), "range"),
        (OneHotEncoder(), "invalid"),
    ],
)
def test_a_number_that_is_no_category_is_referred_as_a_word_is(encoder, reason, dtype, tmp_path):
    table = pd.DataFrame({"ward": np.array([1, 2, 5, 1], dtype), "age": np.float32([0, 1, 2, 3])})
    made = fitted(table, [(encoder, ["ward"])], tmp_path / "m.onnx")
    found = without_dropout(tmp_path / "m.onnx", table.assign(ward=[1, 2, 5, 3]), threshold="std=1")
    assert list(found["reason"]) == ["", "", "", reason] and "ward" in found["detail"][3]
    np.testing.assert_allclose(found["mean"][:3], made.predict_proba(table)[:3, 1], atol=1e-5)


def test_an_imputer_answers_only_for_its_own_columns_and_its_own_mark(tmp_path):
    rows = np.float32([[1, 2, 3], [np.nan, 1, -1], [0, 0, 3], [2, 0, 4]])
    marked = make_pipeline(SimpleImputer(missing_values=-1.0, strategy="most_frequent"), OneHotEncoder())
    fitted(
        rows,
        [(SimpleImputer(), [0]), (OneHotEncoder(handle_unknown="ignore"), [1]), (marked, [2])],
        tmp_path / "m.onnx",
    )
    rows[2, 1] = np.nan
    found = scored(
        tmp_path / "m.onnx",
        pd.DataFrame(rows, columns=list("abc")),
        dropout=0.2,
        missing="nan",
        threshold="std=1",
    )
    assert list(found["reason"]) == ["", "", "range", ""]


def test_a_gap_is_referred_unless_every_member_fills_it(tmp_path):
    table = pd.DataFrame({"a": np.float32([1, 2, -3, 4])})
    fitted(table, [(SimpleImputer(), ["a"])], tmp_path / "fills.onnx")
    fitted(table, [(OneHotEncoder(handle_unknown="ignore"), ["a"])], tmp_path / "blind.onnx")
    table, settings = (
        table.assign(a=[1, np.nan, 2, 4]),
        {"dropout": 0.2, "missing": "nan", "threshold": "std=1"},
    )
    assert not scored(tmp_path / "fills.onnx", table, **settings)["refer"].any()
    found = scored(tmp_path / "fills.onnx", table, ensemble=[tmp_path / "blind.onnx"], **settings)
    assert list(found["reason"]) == ["", "range", "", ""]


@pytest.mark.parametrize(
    ("pains", "reason"),
    [
        (["Mild", "None", "Severe"], "range"),
        (["Mild", "Some", "Severe"], "range"),
        (["Mild", None, "Severe"], ""),
    ],
)
def test_a_gap_among_words_is_referred_unless_the_encoder_met_gaps(pains, reason, tmp_path):
    table = pd.DataFrame({"pain": pd.Series(pains * 2, dtype=object), "age": np.float32(range(6))})
    fitted(table, [(OneHotEncoder(handle_unknown="ignore"), ["pain"])], tmp_path / "m.onnx")
    table = table[:2].assign(pain=["Mild", ""])
    found = scored(tmp_path / "m.onnx", table, dropout=0.2, missing="nan", threshold="std=1")
    assert list(found["reason"]) == ["", reason]


def test_a_gap_is_not_given_the_code_of_the_answer_none(embedded):
    listed = {"job": ["clerk", "cook", "nurse", "None"], "sex": ["Female", "Male"]}
    table = census(2).assign(job=["None", ""])
    found = scored(embedded[1]["onnx"], table, input=BOUND["input"], categories=listed, missing="nan")
    assert list(found["reason"] == "invalid") == [False, True]


@pytest.mark.parametrize(
    ("cell", "remedy"),
    [
        ("2024-03-0{}", "Turn the dates"),
        ("0{}.03.2024 10:30", "Turn the dates"),
        ("7{}.5 kg", "bare numbers"),
        ("$1,20{}", "bare numbers"),
        ("grade {}", "For categories"),
    ],
)
def test_dates_and_measurements_are_not_said_to_be_categories(embedded, cell, remedy):
    table = census(3).assign(age=[cell.format(at) for at in (1, 2, 3)])
    with pytest.raises(mcdcli.UsageError, match=remedy):
        mcdcli.score(embedded[1]["onnx"], table, **BOUND)
