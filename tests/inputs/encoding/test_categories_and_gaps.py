"""Text categories and missing values."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.preprocessing import OneHotEncoder

import mcdcli
from mcdcli.inputs.encoding.categories import GAP, UNKNOWN, Vocabulary
from tests.inputs.encoding.census import (
    BOUND,
    JOBS,
    census,
    frame_for_pipeline,
    pipeline,
    scored,
    without_dropout,
)
from tests.scenes import CANCER, PATIENTS, put, rows_of

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


@pytest.mark.parametrize("given_as", ["csv", "parquet", "frame"])
def test_a_pipeline_matches_scikit_learn_gaps_and_all(piped, given_as, tmp_path):
    (fitted, model), table = piped, census(40, gaps=True, seed=1)
    file = tmp_path / f"t.{given_as}"
    table.to_parquet(file) if given_as == "parquet" else table.to_csv(file, index=False)
    found = without_dropout(model, table if given_as == "frame" else file, missing="nan")
    np.testing.assert_allclose(
        found["mean"], fitted.predict_proba(frame_for_pipeline(table))[:, 1], atol=1e-5
    )
    assert list(found["prediction"]) == list(fitted.predict(frame_for_pipeline(table)))
    assert found["detail"][1].endswith("missing job") and found["detail"][29].endswith("missing age, job")
    assert set(found["reason"]) <= {"", "uncertain"}


def test_gaps_are_referred_by_default_and_the_remedy_is_suggested(piped, cli, tmp_path):
    table = put(tmp_path / "t.csv", census(4, gaps=True).to_csv(index=False))
    result = cli("score", piped[1], table, "--dropout", "0.2")
    assert result.exit_code == 3 and "--missing nan" in result.stderr
    details = [row["detail"] for row in rows_of(result.stdout) if row["reason"] == "invalid"]
    assert details == ["line 3: empty cell in column job", "line 4: empty cell in column age"]
    shown = cli("inspect", piped[1]).stdout
    assert "--missing nan" in shown and "job: string" in shown and "'nurse'" in shown
    assert "--missing" not in cli("inspect", CANCER).stdout + cli("score", CANCER, PATIENTS).stderr


def test_a_word_that_is_no_number_stays_invalid_and_other_spellings_of_a_gap_are_gaps(piped, tmp_path):
    lines = [
        "sex,hours-per-week,age,job",
        "Male,1,,",
        "Male,1,NA,?",
        "Male,1,n/a,N/A",
        "Male,1,old,cook",
        "Male,1,inf,cook",
    ]
    found = scored(piped[1], put(tmp_path / "t.csv", "\n".join(lines)), dropout=0.2, missing="nan")
    assert found["mean"][0] == found["mean"][1] == found["mean"][2]
    assert list(found["reason"][3:]) == ["invalid"] * 2


def test_a_category_that_the_graph_would_pass_over_is_referred_with_its_figures(piped):
    table = census(3).assign(job=["pilot", " cook ", "cook"], age=0.5, sex="Male", **{"hours-per-week": 1})
    found = without_dropout(piped[1], table)
    assert found["reason"][0] == "range" and 'job is "pilot"' in found["detail"][0]
    assert found["mean"][0] == pytest.approx(
        piped[0].predict_proba(frame_for_pipeline(table))[0, 1], abs=1e-5
    )
    assert found["mean"][1] == found["mean"][2] != found["mean"][0]


def test_an_encoder_that_refuses_unknown_values_and_knows_the_gap_as_one(tmp_path):
    table = census(200)
    table.loc[::5, "job"] = np.nan
    fitted = pipeline(table, tmp_path / "m.onnx", OneHotEncoder(), imputes=False)
    table = table[:6].copy()
    expected = fitted.predict_proba(table)[:, 1]
    table.loc[1, "job"] = "pilot"
    found = without_dropout(tmp_path / "m.onnx", table, missing="nan")
    assert found["reason"][1] == "invalid" and '"pilot" in column job' in found["detail"][1]
    np.testing.assert_allclose(found["mean"].dropna(), np.delete(expected, 1), atol=1e-5)


def test_a_pipeline_goes_through_evaluate_calibrate_and_incremental_runs(piped, in_tmp):
    table, settings = census(600, gaps=True, seed=2), {"dropout": 0.2, "missing": "nan"}
    file = put("t.csv", table.to_csv(index=False))
    assert mcdcli.evaluate(piped[1], file, "label", **settings)["items"] == 600
    mcdcli.calibrate(piped[1], file, "label", output="p.toml", max_error=0.3, novelty=0.01, **settings)
    table = table[:20].copy()
    table.loc[0, "age"], table.loc[3, "job"] = 500, "pilot"
    found = scored(
        piped[1], put("t.csv", table.to_csv(index=False)), config="p.toml", incremental=True, output="r.csv"
    )
    assert list(found.index[found["reason"] == "range"]) == [0, 3] and found["mean"].notna().all()
    table.loc[5, "sex"] = {"Male": "Female", "Female": "Male"}[table["sex"][5]]
    found = scored(
        piped[1], put("t.csv", table.to_csv(index=False)), config="p.toml", incremental=True, output="r.csv"
    )
    assert len(found) == 21 and list(found["id"][~found["current"]]) == ["P5"]


def test_an_unknown_value_makes_only_its_row_invalid(embedded):
    table = census(4).assign(job=["cook", "Cook", "", "nurse"])
    found = scored(embedded[1]["onnx"], table, **BOUND)
    assert list(found["detail"][1:3]) == [
        'row 2: "Cook" in column job is not in --categories',
        "row 3: empty cell in column job",
    ]
    assert list(found["mean"].notna()) == [True, False, False, True]


def test_a_code_with_decimals_must_be_spelled_as_listed(embedded):
    categories = {"job": ["250.1", "401.9", "428.0", "584.9"], "sex": ["Female", "Male"]}
    table = census(2).assign(job=["250.1", "250.10"])
    found = scored(embedded[1]["onnx"], table, input=BOUND["input"], categories=categories)
    assert list(found["reason"] == "invalid") == [False, True]


def test_codes_go_by_position_however_a_number_or_a_gap_is_spelled(embedded, in_tmp):
    table = census(4).assign(job=JOBS, sex=["Female", "Male"] * 2)
    expected = scored(embedded[1]["onnx"], table, **BOUND)["mean"]
    file = put(
        "t.csv", table.assign(job=["30.0", "1e1", "", "020"], sex=["FALSE", "true"] * 2).to_csv(index=False)
    )
    listed = put("c.json", json.dumps({"job": [30, 10, None, 20], "sex": [False, True]}).encode("utf-16"))
    found = scored(embedded[1]["onnx"], file, input=BOUND["input"], categories=listed, missing="nan")
    np.testing.assert_allclose(found["mean"], expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"job": ["a", "b"', "not valid JSON"),
        ('{"job": {"a": 1, "b": 0}}', "a plain list for job"),
        ('["a", "b"]', "a list of values for each column"),
        ('{"job": ["a", "b", "a"]}', "lists 'a' twice for job"),
        ('{"job": ["a"], "job": ["b"]}', "names job twice"),
    ],
)
def test_a_faulty_list_of_categories_is_refused(embedded, text, words, tmp_path):
    with pytest.raises(mcdcli.UsageError, match=words):
        mcdcli.score(
            embedded[1]["onnx"], census(), input=BOUND["input"], categories=put(tmp_path / "c.json", text)
        )


def patients_with_a_gap():
    table = pd.read_csv(PATIENTS)[:3]
    name = table.columns[2]
    return table.assign(**{name: [np.nan, *table[name][1:]]}), name


def test_the_mean_is_the_scalers():
    table, name = patients_with_a_gap()
    mean = pd.read_csv(CANCER.with_name("scaler.csv"), index_col=0)["mean"][name]
    found = scored(CANCER, table, missing="mean")
    np.testing.assert_allclose(found["mean"], scored(CANCER, table.fillna(mean))["mean"], atol=1e-7)
    assert found["detail"][0].endswith(f"mean put in for {name}")


def test_the_mean_needs_a_scaler_that_has_one(embedded, tmp_path):
    table = census(3, gaps=True)
    with pytest.raises(mcdcli.UsageError, match="--scaler"):
        mcdcli.score(embedded[1]["onnx"], table, missing="mean", **BOUND)
    scaler = put(tmp_path / "s.csv", "feature,mean,scale\nage,1,2\n")
    found = scored(embedded[1]["onnx"], table, missing="mean", scaler=scaler, **BOUND)
    assert list(found["mean"].notna()) == [True, False, True] and "no mean" in found["detail"][1]


def test_a_gap_that_nothing_fills_is_never_let_through():
    found = scored(CANCER, patients_with_a_gap()[0], missing="nan", threshold="std=1")
    assert list(found["refer"]) == [True, False, False] and found["reason"][0] in ("nonfinite", "range")


def test_a_column_of_words_is_one_error_but_a_few_words_cost_only_their_rows(cli, tmp_path):
    table = pd.read_csv(PATIENTS)
    name = table.columns[2]
    result = cli("score", CANCER, put(tmp_path / "a.csv", table.assign(**{name: "high"}).to_csv(index=False)))
    assert result.exit_code == 2 and f"The column {name}" in result.stderr and not result.stdout
    assert list(scored(CANCER, table[:2].assign(**{name: "high"}))["reason"]) == ["invalid"] * 2
    table[name] = ["high"] * 5 + list(table[name][5:])
    assert (scored(CANCER, table)["reason"] == "invalid").sum() == 5


def test_globs_choose_and_keep_columns(cli, tmp_path):
    table = pd.read_csv(PATIENTS)[:3].assign(note_a="x", note_b="y")
    file, names = put(tmp_path / "t.csv", table.to_csv(index=False)), list(table.columns[1:-2])
    model = put(tmp_path / "m.onnx", CANCER.read_bytes())
    expected = scored(model, file, features=[name for name in names if name != "label"], task="binary")
    found = scored(model, file, ignore_columns="note_*", keep="NOTE*", task="binary")
    assert found.equals(expected.assign(note_a="x", note_b="y"))
    scorer = mcdcli.Scorer(model, features="*", ignore_columns="note_?", keep="*_b", task="binary")
    assert scorer.score_inputs(file).to_pandas().equals(expected.assign(note_b="y"))
    with pytest.raises(mcdcli.UsageError, match=r"no column 'lab_\*'"):
        mcdcli.score(CANCER, file, keep="lab_*")


def test_only_an_empty_cell_is_a_gap_where_no_categories_are_known():
    assert list(Vocabulary(()).codes(pa.array(["None", "-", " "]))) == [UNKNOWN, UNKNOWN, GAP]
