"""Judges the new head against the model that was given, on answers that each gave without knowing the label."""

from typing import Any

import numpy as np

from mcdcli.adaptation.head import Lesson
from mcdcli.adaptation.split import Split
from mcdcli.cases.grouping import Cases
from mcdcli.sampling.decoder import interpret
from mcdcli.sampling.figures import UncertaintyStats, figures_of
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import Array

_Z = 1.96


def judge(
    old: Array | None, new: Array, lesson: Lesson, truth: Array, split: Split, drawn: Array, cutoff: float
) -> dict[str, Any]:
    """Compare the `old` answers (N, L) with the `new` outputs (N, K), and decide whether the head has `gained`.

    With no old answers, the rival is the one answer that does best. `drawn` (N,) marks a random sample.
    """
    task, rows = (
        lesson.task,
        ~split.was_learnt[split.lesson],
    )  # an earlier head knows the answers to the others
    bundles, truth, drawn = split.bundles.among(rows), truth[rows], drawn[rows]
    figures = figures_from(new[rows], task, cutoff)
    answers = _one_answer(truth, task) if old is None else old[rows]
    before, after = (_errors(each, truth, task) for each in (answers, figures.answers))
    low, high = _interval(before - after, bundles, are_counts=task.predicts_classes)
    errors = np.array([before.mean(), after.mean()])
    if not task.predicts_classes:
        errors = np.sqrt(errors)
        low, high = np.array([low, high]) / max(errors.sum(), 1e-30)  # a² - b² = (a - b)(a + b)
    found: dict[str, Any] = {"judged_on": len(truth), "error_before": errors[0], "error_after": errors[1]}
    found["gain_interval"] = [low, high]
    if task.has_positives:
        positive = truth[:, 0] == 1
        found["positives"] = int(positive.sum())
        found |= {"misses_before": int(before[positive].sum()), "misses_after": int(after[positive].sum())}

    # A head that knows only which answer is commonest can still beat a bad model, and would miss every rare class.
    wanted = truth if task.has_cutoff or not task.predicts_classes else lesson.targets[rows]
    given = figures.values["mean"] if task.has_cutoff or not task.predicts_classes else figures.class_mean
    knowledge = ((wanted - wanted.mean(axis=0)) ** 2 - (wanted - given) ** 2).sum(axis=1)
    if not _interval(knowledge, bundles)[0] > 0:
        found["obstacle"] = "it is not shown to do better than one answer for every item"
    elif (
        after[drawn].sum() > before[drawn].sum()
    ):  # referred items are harder than usual, and may hide a loss
        found["obstacle"] = "it does worse on those that were drawn at random"
    return found | {"gained": bool(low > 0) and "obstacle" not in found}


def figures_from(outputs: Array, task: Task, cutoff: float) -> UncertaintyStats:
    """Return the figures of one pass that gave these logits, or values, (N, K)."""
    settings = Settings(cutoff=cutoff)
    return figures_of([interpret(outputs[None].astype(np.float64), "logits", task, settings)], task, settings)


def _one_answer(truth: Array, task: Task) -> Array:
    if not task.predicts_classes:
        return np.broadcast_to(truth.mean(axis=0), truth.shape)
    answers, counts = np.unique(truth, axis=0, return_counts=True)
    return np.broadcast_to(answers[counts.argmax()], truth.shape)


def _errors(answers: Array, truth: Array, task: Task) -> Array:
    """Return (N,): 1 for a mistake and otherwise 0, or a regression's squared error."""
    if task.predicts_classes:
        return task.is_wrong(answers, truth).astype(np.float64)
    return np.asarray(((answers - truth) ** 2).mean(axis=1))


def _interval(differences: Array, bundles: Cases, are_counts: bool = False) -> tuple[float, float]:
    """Return the 95% interval of the mean difference. The items of a bundle count as one observation."""
    middle = float(differences.mean())
    sums = np.bincount(bundles.of_item, differences - middle)
    # With one more item on which they disagree, a few that all favour one model prove nothing.
    squares = (sums**2).sum() * len(sums) / max(len(sums) - 1, 1) + are_counts
    margin = _Z * float(np.sqrt(squares)) / len(differences)
    return middle - margin, middle + margin
