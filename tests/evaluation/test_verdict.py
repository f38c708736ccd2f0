"""Whether the model is fit, what to do next, and the table of workloads."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk

import mcdcli
from mcdcli.cases.spot_checks import draws_of
from mcdcli.evaluation.intervals import exact_share, paired_difference
from tests.labelled_study import FEATURES, binary_study, make_study, regression_study, said
from tests.scenes import CANCER, DIABETES, PATIENTS
from tests.segmentation.study import brightness_model, write_study


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return binary_study(tmp_path_factory.mktemp("study"), 600)


@pytest.fixture(scope="module")
def scores(study):
    return mcdcli.Scorer(study.model).score(study.x)


def table_of(study, ill, name="t.csv", **columns):
    frame = pd.DataFrame(study.x[: len(ill)], columns=FEATURES)
    frame.assign(truth=np.where(ill, "ill", "well"), **columns).to_csv(name, index=False)
    return name


def with_mistakes(scores, share, count=300):
    """Return labels on which the model is wrong for this share of the items, drawn at random."""
    wrong = np.random.default_rng(0).permutation(count) < round(share * count)
    return (scores.prediction[:count] == "ill") != wrong


def predictions(study):
    return np.array(mcdcli.Scorer(study.model).score(study.x).prediction, object)


def suggested(result):
    assert result.exit_code == 0, said(result)
    (line,) = (line for line in result.stdout.splitlines() if line.startswith("  mcdcli "))
    return shlex.split(line)[1:]


@pytest.mark.parametrize(
    ("share", "count", "verdict", "words", "command"),
    [
        (0.04, 300, "fit", "The model is fit for these 300 items", "calibrate"),
        (0.23, 600, "weak", "The model is weak on these 600 items, though better than no model", "adapt"),
        (0.5, 300, "unfit", "The model is not fit for these 300 items: it is wrong on 150", "adapt"),
        (0.04, 25, "undecided", "These 25 items are too few to tell", "calibrate"),
    ],
)
def test_the_verdict_opens_with_fitness(study, scores, share, count, verdict, words, command):
    ill = with_mistakes(scores, share, count)
    found = mcdcli.evaluate(study.model, table_of(study, ill), "truth")
    fitness = found["fitness"]
    assert (fitness["verdict"], found["next"]["command"]) == (verdict, command)
    assert found["verdict"].startswith(words)
    assert ("mcdcli adapt " in found["verdict"]) == (command == "adapt")
    assert fitness["baseline"] == pytest.approx(min(ill.mean(), 1 - ill.mean()))
    assert fitness["baseline_answer"] == ("ill" if ill.mean() > 0.5 else "well")
    assert fitness["difference"] == pytest.approx(share - fitness["baseline"])


def test_a_high_accuracy_on_rare_positives_is_no_praise_and_a_low_cutoff_no_fault(study, scores):
    ill = scores.mean > np.quantile(scores.mean, 0.95)
    table = table_of(study, ill)
    blind = mcdcli.evaluate(study.model, table, "truth", cutoff=np.sort(scores.mean)[-2])
    assert blind["accuracy"] > 0.95 and blind["fitness"]["verdict"] == "unfit"
    assert "another --cutoff" in blind["verdict"]
    wary = mcdcli.evaluate(study.model, table, "truth", cutoff=np.quantile(scores.mean, 0.87))
    assert wary["accuracy"] < 0.95 and wary["fitness"]["verdict"] == "trade-off"
    assert "misses 0 of the 30 positives (0.0%) and raises false alarms on 48 of the 570" in wary["verdict"]


def test_a_small_gain_from_referring_is_not_praised(study, scores):
    doubt = stats.rankdata(scores.least_confidence) / 600
    wrong = np.random.default_rng(0).random(600) < 0.2 + 0.4 * doubt
    found = mcdcli.evaluate(study.model, table_of(study, (scores.prediction == "ill") != wrong), "truth")
    assert found["measures"][found["best_measure"]]["minus_random"]["error_auroc_interval"][0] > 0
    assert "Referring does not make up" in found["verdict"] and "finds this model's" not in found["verdict"]


def test_two_mistakes_prove_nothing_about_the_uncertainty(cli):
    text = said(cli("evaluate", CANCER, PATIENTS, "--labels", "label", "--details"))
    assert "too few to tell whether the model is fit" in text and "only 2 mistakes" in text
    assert not any(words in text for words in ("finds this model's", "adds nothing", "helps", "the best"))


def test_the_first_screen_has_one_table_of_misses_and_false_alarms(cli, study, scores):
    line = "evaluate", study.model, study.table, "--labels", "truth"
    text, found = cli(*line).stdout, json.loads(cli(*line, "--json").stdout)
    assert len(text.splitlines()) <= 28 and "AUGRC" not in text and "Positive means ill:" in text
    ill, called = np.array(study.labels) == "ill", scores.prediction == "ill"
    order = np.argsort(getattr(scores, found["workload"]["measure"]))
    kept = [order[: round(600 * (1 - row["refer_rate"]))] for row in found["workload"]["rows"]]
    rows = [*found["workload"]["rows"], found["workload"]["rule"]]
    printed = [" ".join(each.split()) for each in text.partition("False alarms\n")[2].splitlines()]
    for row, rest, shown in zip(rows, [*kept, ~scores.refer], printed, strict=False):
        (_, alarms), (missed, _) = sk.confusion_matrix(ill[rest], called[rest])
        assert (row["missed"], row["false_alarms"]) == (missed, alarms)
        assert row["error"] == pytest.approx((ill != called)[rest].mean())
        assert f"{missed} of {ill.sum()} ({missed / ill.sum():.1%}) {alarms} of {(~ill).sum()}" in shown
    assert found["rule"]["false_alarms"] == alarms > 0


def test_details_are_refused_where_they_would_do_nothing(cli):
    result = cli("evaluate", CANCER, PATIENTS, "--labels", "label", "--details", "--json")
    assert result.exit_code == 2 and "--details does nothing" in said(result)
    with pytest.raises(mcdcli.UsageError, match="details"):
        mcdcli.evaluate(CANCER, PATIENTS, "label", details=True)


def test_summed_classes_are_named_and_cases_have_their_own_baseline(tmp_path):
    names = ["none", "mild", "moderate", "severe"]
    study = make_study(
        tmp_path, 4, lambda y, r: r.choice(names), f'task = "multiclass"\nclasses = {names}', 120
    )
    frame = pd.read_csv(study.table, keep_default_na=False).assign(patient=np.arange(120) // 2)
    found = mcdcli.evaluate(study.model, frame, "truth", positive="mild,moderate,severe", case="patient")
    ill = (frame.truth != "none").groupby(frame.patient).any()
    assert "Positive means mild, moderate or severe" in found["verdict"] and found["positives"] == ill.sum()
    assert found["fitness"]["baseline"] == pytest.approx(1 - ill.mean())
    found = mcdcli.evaluate(study.model, frame, "truth", case="patient")
    best = max((frame.truth == name).groupby(frame.patient).all().mean() for name in names)
    assert found["fitness"]["baseline"] == pytest.approx(1 - best)


def test_the_baseline_of_several_labels_gives_each_its_commoner_answer(tmp_path):
    settings = 'task = "multilabel"\nclasses = "x,y,z"\noutput-kind = "logits"'
    study = make_study(tmp_path, 3, lambda y, r: r.choice(["x;z", "x;z", "x;z", "y", "x"]), settings, 60)
    fitness = mcdcli.evaluate(study.model, study.table, "truth")["fitness"]
    assert (fitness["baseline_answer"], fitness["verdict"]) == ("x;z", "unfit")
    wrong = 3 * study.labels.count("y") + study.labels.count("x")
    assert fitness["baseline"] == pytest.approx(wrong / (3 * 60))


def test_many_labels_are_judged_one_by_one(tmp_path):
    names = [f"l{at}" for at in range(14)]
    settings = f'task = "multilabel"\nclasses = {names}\noutput-kind = "logits"'
    study = make_study(tmp_path, 14, lambda y, r: "", settings)
    called = np.array([[name in each.split(";") for name in names] for each in predictions(study)])
    truth = called != (np.random.default_rng(0).random(called.shape) < 0.03)

    frame = pd.DataFrame(study.x, columns=FEATURES)

    def evaluated():
        return mcdcli.evaluate(
            study.model, frame, [";".join(np.array(names)[row]) or "none" for row in truth]
        )

    found = evaluated()
    assert found["accuracy"] < 0.7 and found["fitness"]["verdict"] == "fit"
    assert found["fitness"]["score"] == pytest.approx((called != truth).mean())
    even = abs(called.mean(axis=0) - 0.5).argmin()
    truth[:, even] = ~called[:, even]
    found = evaluated()
    assert found["fitness"]["verdict"] == "weak" and f'fails on the label "{names[even]}"' in found["verdict"]


def test_a_class_that_the_whole_hides_is_named(tmp_path):
    study = make_study(tmp_path, 3, lambda y, r: "", 'task = "multiclass"\nclasses = "x,y,z"', 600)
    called = predictions(study)
    rarest = min("xyz", key=list(called).count)
    x, truth = study.x[called != rarest], called[called != rarest]
    truth[:20] = rarest
    found = mcdcli.evaluate(study.model, pd.DataFrame(x, columns=FEATURES), list(truth))
    assert found["accuracy"] > 0.9 and found["fitness"]["verdict"] == "weak"
    assert f'fails on the class "{rarest}" (wrong on 20 of the 20 items)' in found["verdict"]


def test_missing_most_positives_is_named(study, scores):
    ill = scores.mean > np.quantile(scores.mean, 0.9)
    found = mcdcli.evaluate(study.model, table_of(study, ill), "truth", cutoff=np.quantile(scores.mean, 0.98))
    assert "fails on the positives (wrong on 48 of the 60 items)" in found["verdict"]


def test_each_output_is_judged_in_its_own_units(cli, tmp_path):
    study = make_study(tmp_path, 2, lambda y, r: "", 'task = "regression"\ntarget-std = [100, 1]', 200)
    frame, noise = pd.DataFrame(study.x, columns=FEATURES), np.random.default_rng(0).normal(size=200)
    frame["large"] = 100 * study.plain[:, 0]
    found = mcdcli.evaluate(study.model, frame.assign(small=noise), "large,small")
    first, second = found["fitness"]["outputs"]
    assert (found["fitness"]["verdict"], found["fitness"]["failing"]) == ("weak", [second])
    assert second["baseline"] == pytest.approx(noise.std())
    assert f'fails on the output "{second["name"]}"' in found["verdict"]

    frame.assign(small=study.plain[:, 1]).to_csv("t.csv", index=False)
    words = suggested(cli("evaluate", study.model, "t.csv", "--labels", "large,small"))
    large, small = map(float, words[words.index("--tolerance") + 1].split(","))
    assert large == pytest.approx(2 * first["rmse"], rel=0.05) and small < large / 20
    assert cli(*words).exit_code == 0


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
@pytest.mark.parametrize(
    ("queue", "rate", "sample", "verdict", "command"),
    [
        (True, 0, "selected", "undecided", "evaluate"),
        (False, 0, "selected", "undecided", "evaluate"),
        (True, 0.03, "selected", "undecided", "evaluate"),
        (True, 0.3, "random part", "fit", "calibrate"),
    ],
)
def test_hard_cases_do_not_condemn_a_model(cli, study, scores, queue, rate, sample, verdict, command):
    ids, hard = [f"p{at}" for at in range(600)], stats.rankdata(scores.least_confidence) > 500
    picked, ill = (
        draws_of(ids, None, 0) < rate,
        (scores.prediction == "ill") != (hard & (np.arange(600) % 2 == 0)),
    )
    grades = pd.DataFrame({"id": ids, "label": np.where(ill, "ill", "well")})
    if queue:
        grades = grades.assign(review_queue="referred", spot_check=picked)
    grades[hard | picked].to_csv("grades.csv", index=False)
    pd.read_csv(study.table).drop(columns="truth").to_csv("t.csv", index=False)
    found = mcdcli.evaluate(study.model, "t.csv", "grades.csv")
    fitness, words = found["fitness"], found["next"]["words"]
    assert (fitness["sample"], fitness["verdict"], found["next"]["command"]) == (sample, verdict, command)
    assert "hard cases" in found["verdict"] and "does not make up" not in found["verdict"]
    if sample == "selected":
        assert "adapt can still learn" in words and "scaling" not in words
    else:
        assert fitness["count"] == picked.sum() and not found["next"]["flags"]


@pytest.mark.parametrize(("count", "command"), [(39, "evaluate"), (40, "adapt")])
def test_adapt_is_advised_only_with_enough_labels(cli, study, scores, count, command):
    result = cli(
        "evaluate", study.model, table_of(study, with_mistakes(scores, 0.8, count)), "--labels", "truth"
    )
    assert "not fit" in said(result) and suggested(result)[0] == command
    assert ("since adapt needs 40" in said(result)) == (command == "evaluate")
    assert "are too few; adapt needs" not in said(cli(*suggested(result)))


def test_a_fit_on_few_items_shows_its_doubt(study, scores):
    found = mcdcli.evaluate(study.model, table_of(study, with_mistakes(scores, 5 / 54, 54)), "truth")
    assert found["fitness"]["verdict"] == "fit" and not found["fitness"]["surely_fit"]
    high = stats.binomtest(5, 54).proportion_ci().high
    assert "seems fit" in found["opening"][0] and f"up to {high:.1%}" in found["opening"][0]


def test_a_better_probe_does_not_make_a_good_model_weak(study, scores, monkeypatch):
    monkeypatch.setattr(
        "mcdcli.checks.second_opinion.retraining_advice", lambda *_: ["Retraining would pay."]
    )
    found = mcdcli.evaluate(study.model, table_of(study, with_mistakes(scores, 0.04)), "truth")
    assert (found["fitness"]["verdict"], found["next"]["command"]) == ("fit", "adapt")
    assert found["verdict"].startswith(
        "The model is fit for these 300 items, and adapting it would still gain"
    )


def test_a_regression_is_set_against_the_mean(tmp_path):
    study = regression_study(tmp_path, count=100)
    frame = pd.read_csv(study.table).assign(truth=study.plain[:, 0])
    good, shifted, few = (
        mcdcli.evaluate(study.model, each, "truth")
        for each in (frame, frame.assign(truth=frame.truth + 20), frame[:20])
    )
    assert [each["fitness"]["verdict"] for each in (good, shifted, few)] == ["fit", "unfit", "undecided"]
    assert shifted["fitness"]["baseline"] == pytest.approx(frame.truth.std(ddof=0))
    assert shifted["fitness"]["difference"] == pytest.approx(shifted["rmse"] - frame.truth.std(ddof=0))
    assert shifted["next"]["command"] == "adapt" and "too few to tell whether the unc" in few["verdict"]


def test_a_segmentation_is_set_against_an_empty_outline_and_is_never_adapted(cli, tmp_path):
    _, masks = write_study(tmp_path, 30)
    model = brightness_model(tmp_path / "model.onnx")
    found = mcdcli.evaluate(model, "images", "masks", min_dice=0.999)
    assert found["fitness"]["baseline"] == pytest.approx(1 - masks.any(axis=(1, 2)).mean())
    assert (
        found["fitness"]["score"] == pytest.approx(found["dice"]) and found["fitness"]["verdict"] == "unfit"
    )
    assert (
        found["next"]["command"] == "calibrate" and "does not take a segmentation" in found["next"]["words"]
    )


def test_a_group_that_the_whole_hides_is_named(cli, study, scores):
    south = np.arange(600) >= 520
    ill = (scores.prediction == "ill") != (south & (np.arange(600) % 2 == 0))
    table = table_of(study, ill, site=np.where(south, "south", "north"))
    text = said(cli("evaluate", study.model, table, "--labels", "truth", "--group", "site"))
    assert "The model is fit for" in text and "Of the groups, the model is not fit for south." in text
    assert "north 520 fit 0.0%" in text and "south 80 unfit 50.0%" in text


def test_the_next_command_is_the_users_own(cli, study, scores):
    table = table_of(study, with_mistakes(scores, 0.5, 100), "Ann's $rows; 1.csv", site=["n", "s"] * 50)
    Path("adapted.onnx").touch()
    line = "evaluate", study.model, table, "--labels", "truth", "--group", "site", "--seed", "3"
    assert suggested(cli(*line, "--threshold", "0.2", "--html", "e.html")) == [
        *("adapt", str(study.model), table, "--labels", "truth", "--seed", "3"),
        *("--ignore-columns", "site", "-o", "adapted-2.onnx"),
    ]
    result = cli(*line, "--ensemble", study.model)
    assert suggested(result)[0] == "calibrate" and "does not take an ensemble" in said(result)


def test_the_next_command_mends_a_shifted_regression(cli, tmp_path):
    study = regression_study(tmp_path, count=100)
    pd.read_csv(study.table).assign(truth=study.plain[:, 0] + 20).to_csv("t.csv", index=False)
    result = cli(*suggested(cli("evaluate", study.model, "t.csv", "--labels", "truth")))
    assert result.exit_code == 0, said(result)
    assert mcdcli.evaluate("adapted.onnx", "t.csv", "truth")["fitness"]["verdict"] == "fit"


def test_the_next_command_runs_for_a_regression(cli):
    words = suggested(cli("evaluate", DIABETES, DIABETES.with_name("patients.csv"), "--labels", "label"))
    result = cli(*words)
    assert words[0] == "calibrate" and result.exit_code == 0, said(result)


def test_a_policy_hands_its_settings_on_to_adapt(cli, study, scores):
    table = table_of(study, with_mistakes(scores, 0.5, 100))
    mcdcli.calibrate(study.model, study.table, "truth", refer_rate=0.3, input_std=2, output="p.toml")
    words = suggested(cli("evaluate", study.model, table, "--labels", "truth", "--config", "p.toml"))
    assert words[0] == "adapt" and words[words.index("--config") + 1] == "p.toml"
    assert cli(*words).exit_code in (0, 1)  # it takes the command, whether or not these labels show a gain


@pytest.mark.parametrize(("count", "total"), [(0, 20), (2, 20), (20, 20)])
def test_a_shares_interval_is_scipys(count, total):
    found = exact_share(count, total)
    assert (found.low, found.high) == pytest.approx(stats.binomtest(count, total).proportion_ci())


@pytest.mark.parametrize(("size", "cells"), [(20, (0.4, 0.05, 0.05)), (300, (0.01, 0.004, 0.02))])
def test_a_paired_interval_holds_with_few_mistakes(size, cells):
    """The cells are the chances that only the first is marked, only the second, and both."""
    draws = np.random.default_rng(0).choice(4, (1000, size), p=[*cells, 1 - sum(cells)])
    found = [paired_difference((each == 0) | (each == 2), (each == 1) | (each == 2)) for each in draws]
    assert 0.94 <= np.mean([each.low <= cells[0] - cells[1] <= each.high for each in found]) < 0.995


def test_adapt_is_suggested_whatever_engine_runs_the_model(cli, study, scores):
    table = table_of(study, with_mistakes(scores, 0.5, 100))
    assert (
        suggested(cli("evaluate", study.model, table, "--labels", "truth", "--engine", "torch"))[0] == "adapt"
    )
