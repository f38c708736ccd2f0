"""The classes, labels and outputs on which a model surely fails. A score of the whole can hide them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import bdtr, stdtr

from mcdcli.evaluation.baseline import Truths
from mcdcli.evaluation.bootstrap import LEVEL
from mcdcli.metrics.outcomes import Outcomes

_BY_CHANCE = (1 - LEVEL) / 2  # shared among the parts, so that one of many does not fail by bad luck
_FEWEST = 10  # fewer errors show too little of their spread


def failing_classes(outcomes: Outcomes, truths: Truths) -> list[dict[str, Any]]:
    """Return the classes or labels that are surely answered wrongly more often than not, the worst first.

    Each has its `name`, whether it is `present` or absent, the `count` of such cases, and their `mistakes`.
    """
    parts = [each for each in _counts(outcomes, truths) if each[2]]
    return [
        {"name": name, "present": present, "count": int(count), "mistakes": int(mistakes)}
        for name, present, count, mistakes in sorted(parts, key=lambda each: -each[3] / each[2])
        if bdtr(int(count - mistakes), int(count), 0.5) * len(parts) < _BY_CHANCE
    ]


def _counts(outcomes: Outcomes, truths: Truths) -> Iterator[tuple[str, bool, int, int]]:
    task, cases = truths.task, truths.cases
    if outcomes.positive is not None:
        for name, members in (("positives", outcomes.positive), ("negatives", ~outcomes.positive)):
            yield name, True, members.sum(), outcomes.loss[members].sum()
    elif task.one_true_class:
        width = len(task.predictions)
        pairs = cases.of_item * width + truths.values[:, 0]  # a case counts once for each of its classes
        counts, mistakes = (
            np.bincount(np.unique(each) % width, minlength=width)
            for each in (pairs, pairs[task.is_wrong(truths.answers, truths.values)])
        )
        yield from zip(task.predictions, [True] * width, counts, mistakes, strict=True)
    elif task.lists_classes and not task.per_pixel:
        for present in (True, False):
            members = truths.values == present
            counts = cases.highest(members).sum(axis=0)
            mistakes = cases.highest(members & (truths.answers != truths.values)).sum(axis=0)
            yield from zip(task.names, [present] * len(counts), counts, mistakes, strict=True)


def of_outputs(truths: Truths, least_saved: float) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return each output's `name`, `rmse` and `baseline`; and those that surely save less of the mean's loss.

    Outputs have units of their own, so the largest decides a pooled error.
    """
    cases, names, outputs, failing = truths.cases, truths.task.names, [], []
    for name, answers, values in zip(names, truths.answers.T, truths.values.T, strict=True):
        loss = cases.mean((answers - values) ** 2)
        baseline = cases.mean((values - cases.mean(values).mean()) ** 2)
        outputs.append(
            {"name": name, "rmse": float(loss.mean() ** 0.5), "baseline": float(baseline.mean() ** 0.5)}
        )
        excess = loss - (1 - least_saved) * baseline
        # Nothing beats the mean of an output that never varies.
        if len(names) > 1 and len(cases) >= _FEWEST and np.ptp(values) and excess.std():
            chance = stdtr(len(cases) - 1, -excess.mean() / excess.std(ddof=1) * len(cases) ** 0.5)
            if chance * len(names) < _BY_CHANCE:
                failing.append(outputs[-1])
    return outputs, failing
