"""What the page says of the model's answer, and of why the rule referred it."""

import re

import numpy as np
import pandas as pd
import pytest
from onnx import helper

import mcdcli
from mcdcli.review.positive_words import positive_words
from mcdcli.scoring.record import RunRecord
from mcdcli.tasks import Binary
from tests.labelled_study import rows_of, save_model
from tests.review.clinic import reported, texts, written
from tests.review.test_explaining import linear_model

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")

GRADES = "none,mild,moderate,severe,proliferative"
LOGITS = {"output_kind": "logits", "task": "binary", "classes": "well,ill"}


@pytest.fixture
def shown(cli, visit, tmp_path):
    """Scores one row, for a model that multiplies it by `outputs`. Gives the page, and the row of results."""

    def show(value, outputs=(1,), model=None, **settings):
        model = model or linear_model(tmp_path / "m.onnx", np.ones(1), outputs)
        results = tmp_path / "r.csv"
        mcdcli.score(model, pd.DataFrame({"x": [value]}), output=results, **{"threshold": 0, **settings})
        return visit(reported(cli, results)["path"]), rows_of(results.read_text())[0]

    return show


def test_positive_is_said_in_the_names_of_the_classes(shown):
    settings = {"classes": GRADES, "positive": "moderate,severe,proliferative", "output_kind": "logits"}
    page, row = shown(1, (0.8, -0.3, 0.2, 0.2, 0.2), **settings)
    assert (row["prediction"], row["top_class"]) == ("positive", "none")
    assert page.inner_text(".says") == f"Moderate or worse: {float(row['mean']):.0%}"
    assert "Likeliest single class: none" in page.inner_text("#words")
    assert "Model: moderate or worse" in page.inner_text("#list")
    assert "positive" not in page.inner_text("#words")
    assert texts(page, "#prediction option") == ["Any prediction", "moderate or worse"]
    page, row = shown(1, (2, 0, 0, 0, 0), **settings)
    assert page.inner_text(".says") == f"Moderate or worse: {float(row['mean']):.0%}"
    assert "The model says none or mild" in page.inner_text("#words")


@pytest.mark.parametrize(
    ("classes", "positive", "words"),
    [
        ("Mild,Moderate,No_DR,Proliferate_DR,Severe", (1, 3, 4), "Moderate or worse"),
        (GRADES, (2, 3), "moderate or severe"),
        (GRADES, (0, 1), "none or mild"),
        (GRADES, (4,), "proliferative"),
        ("No DR,Mild NPDR,Severe NPDR,PDR", (1, 2, 3), "Mild NPDR or worse"),
        ("normal,mild cataract,severe glaucoma", (1, 2), "mild cataract or severe glaucoma"),
        ("none,non-proliferative,severe", (1, 2), "non-proliferative or severe"),
        ("bird,cat,dog", (1, 2), "cat or dog"),
        ("0,1,2,3,4", (2, 3, 4), "2, 3 or 4"),
        ("a,b,c,d,e,f", (1, 2, 3, 4, 5), "b, c or one of 3 other classes"),
    ],
)
def test_only_grades_of_severity_are_called_worse(classes, positive, words):
    assert positive_words(RunRecord({}, {}, Binary(tuple(classes.split(",")), positive)))["positive"] == words


def test_passes_that_nearly_all_give_one_answer_do_not_disagree(cli, visit, tmp_path):
    rows = [("wide", [*np.linspace(0.52, 0.99, 982), *[0.4] * 18], {})]
    words = visit(reported(cli, written(tmp_path / "r.csv", rows))["path"]).inner_text("#words")
    assert "disagree" not in words and "982 of 1,000 passes give the same answer" in words
    assert "in 1,000 passes, drawn as 40 dots" in words and "40 of" not in words


def test_an_item_that_stopped_early_counts_its_own_passes(shown):
    page, row = shown(30, stop_early=True, per_pass=True, refer_class="ill", **LOGITS)
    assert int(row["passes"]) < 20 and f"in {row['passes']} passes" in page.inner_text("#words")


@pytest.mark.parametrize("inserted", [False, True])
def test_only_trained_dropout_tells_what_the_model_has_learned(shown, tmp_path, inserted):
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["hidden"]),
        helper.make_node(
            *(("Relu", ["hidden"]) if inserted else ("Dropout", ["hidden", "rate"])), ["dropped"]
        ),
        helper.make_node("MatMul", ["dropped", "second"], ["y"]),
    ]
    weights = {"first": np.ones((1, 8)), "second": np.array([[1.0], [-1.0]] * 4), "rate": 0.5}
    model = save_model(tmp_path / "own.onnx", nodes, weights, [1], [1])
    words = shown(1, model=model, dropout=0.5 if inserted else None, **LOGITS)[0].inner_text("#words")
    assert "The passes disagree" in words and ("has not learned" in words) != inserted


@pytest.mark.parametrize(
    ("mean", "scale", "noise", "decimals"),
    [(101_322, 1e-3, 20, 0), (101_322, 1e-3, 0.02, 3), (1.7e9, 1e-3, 2, 1), (0.5, 1e-6, 2e-4, 5)],
)
def test_a_value_has_the_digits_that_its_interval_needs(shown, mean, scale, noise, decimals):
    page, row = shown(1, target_mean=mean, target_std=scale, noise_std=noise)
    value, lower, upper = (f"{float(row[name]):,.{decimals}f}" for name in ("mean", "lower", "upper"))
    assert page.inner_text(".says") == f"The model says {value}, from {lower} to {upper}"
    assert f"Model: {value}" in page.inner_text("#list") and len(set(texts(page, ".ends span"))) == 2


def test_every_output_is_shown(shown):
    page, row = shown(1, (1, 3), classes="dose,days", target_mean="2500,10", noise_std="100,1")
    expected = [
        [f"{float(row[f'{kind}_{name}']):,.{decimals}f}" for kind in ("mean", "lower", "upper")]
        for name, decimals in (("dose", 0), ("days", 1))
    ]
    assert texts(page, ".outputs th") == ["dose", "days"]
    assert [
        re.findall(r"[\d,.]+", each) for each in page.locator(".outputs tr").all_inner_texts()
    ] == expected
    page, row = shown(1, (-1, 2, 0.3), classes="a,b,c", task="multilabel", output_kind="logits")
    assert texts(page, ".outputs tr") == [f"{name}{float(row[f'mean_{name}']):.0%}" for name in "bca"]
    assert page.inner_text(".says b") == "b, c"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"threshold": "least_confidence=0.171797"},
            "is {sure:.0%} sure of its answer; the rule asks for 83%.",
        ),
        ({"threshold": "std=0.01"}, "varies by about {points:.0f} points; the rule allows 1 point."),
        ({"threshold": "borderline=0.1", "cutoff": 0.3}, "from 4.5% to 79.4%, around the cutoff of 30%."),
        ({"threshold": "entropy=0.1"}, "more torn between answers than the rule allows."),
    ],
)
def test_the_rule_is_said_in_plain_words(shown, settings, words):
    page, row = shown(0.7, **LOGITS, **settings)
    assert page.inner_text(".rule").endswith(
        words.format(sure=float(row["mean"]), points=100 * float(row["std"]))
    )
    assert not re.search("[_<>]", page.inner_text("main"))


def test_a_figure_just_over_its_limit_is_told_from_it(cli, visit, tmp_path):
    cells = {"refer": True, "reason": "uncertain", "detail": "least_confidence 0.172 > 0.1714"}
    page = visit(reported(cli, written(tmp_path / "r.csv", [("a", [0.828] * 5, cells)]))["path"])
    assert page.inner_text(".rule") == "The model is 82.8% sure of its answer; the rule asks for 82.9%."


def test_the_rule_is_not_told_of_a_spot_check(shown):
    page, row = shown(0.7, spot_check=1, **LOGITS)
    assert row["reason"] == "uncertain" and "rule" not in page.inner_text("#words")
