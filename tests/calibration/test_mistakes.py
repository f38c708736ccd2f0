"""What counts as a failure is the same for the figures that calibrate sees and the rows that audit reads back."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mcdcli
from mcdcli.calibration.thresholds import covering_scores
from mcdcli.sampling.figures import figures_of, prediction_sets
from mcdcli.sampling.task_inference import make_task
from mcdcli.settings import Policy, Settings
from mcdcli.tasks import TASKS, Multiclass, Multilabel, Regression
from tests.models import graphs

generator = np.random.default_rng(0)
PASSES = generator.dirichlet([0.1, 0.1, 0.1], size=(2, 200))


def test_tasks_load_without_numpy():
    code = "import sys, mcdcli.tasks; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("multiclass", {"classes": ("a", "b", "c")}),
        ("binary", {"classes": ("a", "b", "c"), "positive": ("b",)}),
        ("multilabel", {"classes": ("a", "ab", "c;d")}),
    ],
)
def test_a_written_prediction_reads_back_as_it_was_judged(name, flags):
    task = make_task(TASKS[name], 3, settings := Settings(**flags))
    written = mcdcli.summarize(PASSES, name, **flags).prediction
    answers = figures_of([PASSES], task, settings).answers
    np.testing.assert_array_equal([task.parse_prediction(cell) for cell in written], answers)


@pytest.mark.parametrize("task", [Multiclass(("a", "b", "c")), Multilabel(("a", "b", "c"))])
def test_a_prediction_that_names_a_strange_class_is_wrong(task):
    truth = np.array([task.parse_prediction("a")])
    assert task.is_wrong(np.array([task.parse_prediction("a;x")]), truth).all()


def test_a_set_covers_the_truth_where_its_score_is_within_the_limit():
    task, truth = Multiclass(("a", "b", "c")), generator.integers(3, size=(200, 1))
    figures = figures_of([PASSES], task, Settings())
    uncovered = task.is_uncovered(prediction_sets(figures, task, 2), truth)[:, 0]
    assert 0 < uncovered.mean() < 1
    np.testing.assert_array_equal(uncovered, covering_scores(figures, truth, task) > 2)


def test_an_interval_covers_the_truth_where_its_score_is_within_the_scale():
    task, truth = Regression(("a", "b", "c")), generator.random((200, 3))
    settings = Settings(noise_std=(0.2,), policy=Policy(("",), 1, interval_scale=2))
    figures = figures_of([PASSES], task, settings)
    uncovered = task.is_uncovered(figures.intervals, truth).any(axis=1)
    assert 0 < uncovered.mean() < 1
    np.testing.assert_array_equal(uncovered, covering_scores(figures, truth, task) > 2)


def test_a_new_task_brings_its_own_mistakes_to_every_command(tmp_path, monkeypatch):
    class Ordinal(TASKS["multiclass"]):
        name = "multiclass"  # in that task's place, so that --task takes it

        def is_wrong(self, predicted, truth, tolerance=()):
            return (abs(predicted - truth) > 1).any(axis=1)

    monkeypatch.setitem(TASKS, "multiclass", Ordinal)
    monkeypatch.chdir(tmp_path)
    model, random = graphs.write(tmp_path), np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(400, 4)), columns=list("abcd"))
    predicted = np.array(mcdcli.score(model, rows, task="multiclass")["prediction"].to_pylist(), int)
    rows = rows.assign(id=[f"r{at}" for at in range(400)], label=random.integers(0, 3, 400))
    wrong = abs(predicted - rows["label"].to_numpy()) > 1
    assert 0 < wrong.sum() < (predicted != rows["label"]).sum()
    assert mcdcli.evaluate(model, rows, "label", task="multiclass")["mistakes"] == wrong.sum()
    mcdcli.calibrate(model, rows, "label", task="multiclass", max_error=0.45, output="p.toml")
    passed = ~np.array(mcdcli.score(model, rows, "p.toml", keep="label", output="r.csv")["refer"])
    assert mcdcli.audit("r.csv", "label", "p.toml")["targets"]["max_error"]["failures"] == wrong[passed].sum()
    binary = mcdcli.evaluate(model, rows, "label", task="multiclass", positive="2")
    assert binary["task"] == "binary" and binary["mistakes"] > 0
