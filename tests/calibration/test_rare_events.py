import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sk

import mcdcli
from tests.labelled_study import make_study, regression_study, said
from tests.scenes import put


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    """Positives are rare, and most of them are called negative."""
    settings = 'task = "binary"\noutput-kind = "logits"\nignore-columns = "truth"\ninput-std = 10'
    return make_study(
        tmp_path_factory.mktemp("rare"),
        1,
        lambda y, random: int(random.random() < 0.01 + 0.1 * (y[0] > 6)),
        settings,
        3000,
    )


def test_the_default_rule_refers_near_the_cutoff_on_both_sides():
    means = np.array([0.001, 0.03, 0.049, 0.051, 0.08, 0.45, 0.99])
    scores = mcdcli.summarize([means, means], "binary", cutoff=0.05, per_class=True)
    shifted = expit(logit(means) - logit(0.05))
    np.testing.assert_allclose(scores.borderline, np.minimum(shifted, 1 - shifted))
    assert scores.columns[-1] == "borderline" and scores.detail[2] == "borderline 0.495 > 0.4"
    assert list(scores.refer) == [False, False, True, True, False, False, False]
    assert "borderline" not in mcdcli.summarize([means, means], "binary").columns
    with pytest.raises(mcdcli.UsageError, match="least_confidence is the same"):
        mcdcli.summarize([means, means], "binary", threshold="borderline=0.3")


def test_any_label_near_the_cutoff_refers():
    scores = mcdcli.summarize([[[0.9, 0.21], [0.9, 0.01]]] * 2, "multilabel", cutoff=0.2, classes="a,b")
    assert list(scores.detail) == ["b: borderline 0.485 > 0.4", ""]


def test_evaluate_gives_precision_and_the_positives_that_get_through(cli, rare):
    found = mcdcli.evaluate(rare.model, rare.table, "truth", cutoff=0.6)
    rows, truth = mcdcli.score(rare.model, rare.table, cutoff=0.6).to_pandas(), np.array(rare.labels)
    assert found["precision"] == pytest.approx(sk.precision_score(truth, rows.prediction == "1"))
    assert found["pr_auc"] == pytest.approx(sk.average_precision_score(truth, rows["mean"]))
    missed = ((truth == 1) & (rows.prediction == "0") & ~rows.refer).sum()
    assert (
        f"{missed} of the {truth.sum()} positives" in found["verdict"] and "borderline" in found["measures"]
    )


def test_calibrate_says_how_many_positives_get_through_even_when_quiet(cli, tmp_path):
    settings = 'task = "binary"\noutput-kind = "logits"'
    study = make_study(tmp_path, 1, lambda y, random: int(y[0] > 0 or random.random() < 0.03), settings, 2000)
    frame = pd.read_csv(study.table)
    frame = frame[(study.plain[:, 0] < 0) | (frame.index % 40 == 0)]
    frame.to_csv("t.csv", index=False)
    result = cli(
        "calibrate", study.model, "t.csv", "--labels", "truth", "--max-error", 0.1, "-o", "p.toml", "-q"
    )
    rows = mcdcli.score(study.model, frame, "p.toml").to_pandas()
    missed = ((frame.truth.to_numpy() == 1) & (rows.prediction == "0") & ~rows.refer).sum()
    assert missed > frame.truth.sum() / 4
    assert f"warning: This rule lets {missed} of the {frame.truth.sum()} positives through" in said(result)
    assert f"{missed} of the {frame.truth.sum()} positives" in " ".join(result.stdout.split())


def test_calibrating_from_a_policy_fits_tau_anew_but_keeps_a_given_one(tmp_path):
    study = regression_study(tmp_path)
    frame = pd.read_csv(study.table)
    noisier = frame.assign(truth=frame.truth + np.random.default_rng(1).normal(0, 9, len(frame)))

    def tau(table, config=None, **flags):
        found = mcdcli.calibrate(study.model, table, "truth", config, coverage=0.8, output="p.toml", **flags)
        return tomllib.loads(Path("p.toml").read_text())["tau"], "shaped the rule" in found["evidence"]

    fresh, first = tau(noisier), tau(frame)
    assert tau(noisier, "p.toml") == fresh != first
    assert tau(frame, "p.toml", tau=0.5) == tau(noisier, "p.toml") == ([0.5], False)


@pytest.mark.parametrize("rounded", [False, True])
def test_evaluate_warns_on_a_policys_own_items_only(cli, rare, rounded):
    frame = pd.read_csv(rare.table).round(0 if rounded else 4)
    mcdcli.calibrate(rare.model, frame[:1500], refer_rate=0.2, output="p.toml")
    for part, own in (
        (frame[:1500], True),
        (frame[1000:1500][::-1], True),
        (frame, True),
        (frame[1500:], False),
    ):
        put("t.csv", part.to_csv(index=False))
        result = cli(
            "evaluate", rare.model, "t.csv", "--labels", "truth", "--config", "p.toml", "-q", "--json"
        )
        assert ("was calibrated on" in result.stderr) == own
        assert ("was calibrated on" in json.loads(result.stdout)["findings"][0]) == own
