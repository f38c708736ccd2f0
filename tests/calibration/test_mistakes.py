"""What counts as a failure is the same for the figures that calibrate sees and the rows that audit reads back."""

import subprocess
import sys

import numpy as np
import pytest

import mcdcli
from mcdcli.calibration.thresholds import covering_scores
from mcdcli.sampling.figures import figures_of, prediction_sets
from mcdcli.sampling.task_inference import make_task
from mcdcli.settings import Policy, Settings
from mcdcli.tasks import TASKS, Multiclass, Multilabel, Regression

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
