"""`risk`: the chance that an answer is wrong, learnt from labels.

A probe, which is a kernel ridge regression, answers anew from the trunk's features. A logistic regression
then weighs the model's own confidence against the probe's scores for its answer, and for the best other one.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Self

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.checks.check import Check
from mcdcli.checks.kernel_ridge import MOST_STORED, KernelRidge, fit_kernel_ridge
from mcdcli.errors import warn
from mcdcli.sampling.figures import UncertaintyStats
from mcdcli.sampling.parts import take
from mcdcli.sampling.sampler import Sampled
from mcdcli.tasks import Task
from mcdcli.types import Array

FEWEST_LABELS, FEWEST_MISTAKES = 30, 5  # to fit on; there must be as many right answers as that, too
RETRAINING = "Retraining would pay"  # opens the advice, so that a command can add what to type
_FOLDS = 5
# Until the labels say otherwise, the model's confidence is taken at its word, and the probe counts for nothing.
_PRIOR = np.array([0.0, 1.0, 0.0, 0.0])
_PRIOR_SPREAD = np.array([5.0, 0.5, 3.0, 3.0])


class SecondOpinion(Check):
    name, flag, needs = "risk", "second_opinion", "stages"

    def __init__(self, probe: KernelRidge, classes: Array, coefficients: Array) -> None:
        """`classes` (C,) are those that the labels held; empty for a multilabel task."""
        self._probe, self._classes, self._coefficients = probe, classes, coefficients
        self._remarks: list[str] = []

    @classmethod
    def items_wanted(cls, count: int, flags: Any) -> int:
        return min(count // 2, 2 * MOST_STORED)

    @staticmethod
    def signals(sampled: Sampled) -> Array:
        assert sampled.stages is not None
        return np.nan_to_num(sampled.stages, posinf=1e18, neginf=-1e18)

    @classmethod
    def fit(
        cls, sampled: Sampled, task: Task, truth: Array | None, flags: Any
    ) -> tuple["SecondOpinion | None", Array]:
        assert truth is not None and sampled.figures.predicted is not None
        wrong = task.is_wrong(sampled.figures.predicted, truth)
        if len(wrong) < FEWEST_LABELS or min(wrong.sum(), (~wrong).sum()) < FEWEST_MISTAKES:
            if flags is not None:
                warn(
                    f"The second opinion needs {FEWEST_LABELS} labels to fit on, with {FEWEST_MISTAKES} wrong and "
                    f"{FEWEST_MISTAKES} right answers among them. Its half of the items has {len(wrong):,}, with "
                    f"{wrong.sum():,} wrong, so a plain measure is used instead. Label more items."
                )
            return None, np.empty(0)
        classes = np.unique(truth) if truth.shape[1] == 1 else np.empty(0, np.intp)
        probe, unseen = fit_kernel_ridge(
            sampled.signals[cls.name], truth == classes if len(classes) else truth
        )
        evidence = _evidence(sampled.figures, unseen, classes)
        fold, held_out = np.arange(len(wrong)) % _FOLDS, np.empty(len(wrong))
        for each in range(_FOLDS):
            held_out[fold == each] = _chance(
                evidence[fold == each], _logistic(evidence[fold != each], wrong[fold != each])
            )
        fitted = cls(probe, classes, _logistic(evidence, wrong))
        fitted._remarks = retraining_advice(
            task.is_wrong(_probe_answers(unseen, classes), truth), sampled.figures, truth, task
        )
        return fitted, held_out

    def save(self) -> dict[str, Array]:
        arrays = {each.name: getattr(self._probe, each.name) for each in fields(KernelRidge)}
        return arrays | {"classes": self._classes, "coefficients": self._coefficients}

    @classmethod
    def load(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(
            KernelRidge(*(arrays[each.name] for each in fields(KernelRidge))),
            arrays["classes"],
            arrays["coefficients"],
        )

    def measure(self, sampled: Sampled) -> Array:
        scores = self._probe.scores(sampled.signals[self.name])
        return _chance(_evidence(sampled.figures, scores, self._classes), self._coefficients)

    def remarks(self) -> list[str]:
        return self._remarks

    def probe_answers(self, sampled: Sampled) -> Array:
        return _probe_answers(self._probe.scores(sampled.signals[self.name]), self._classes)


def cross_fitted(
    sampled: Sampled, task: Task, truth: Array, cases: Cases, seed: int
) -> tuple[Array, list[str]] | None:
    """Return each item's risk under a fit that saw nothing of its case, and any advice; None with too few."""
    order = np.argsort(np.random.PCG64(seed).random_raw(len(cases)), kind="stable")
    folds, chosen = 2 if len(cases) > 4 * MOST_STORED else _FOLDS, cases.one_of_each()
    risk, probe_wrong = np.empty(len(truth)), np.empty(len(truth), bool)
    for each in range(folds):
        tested = cases.items_of(order[each::folds])
        fit = chosen[np.delete(order, np.s_[each::folds])[: 2 * MOST_STORED]]
        if (fitted := SecondOpinion.fit(take(sampled, fit), task, truth[fit], None)[0]) is None:
            return None
        part = take(sampled, tested)
        risk[tested], probe_wrong[tested] = (
            fitted.measure(part),
            task.is_wrong(fitted.probe_answers(part), truth[tested]),
        )
    return risk, retraining_advice(probe_wrong[chosen], take(sampled.figures, chosen), truth[chosen], task)


def retraining_advice(probe_wrong: Array, figures: UncertaintyStats, truth: Array, task: Task) -> list[str]:
    """Advise retraining if the probe beats the model, by McNemar's test.

    A cutoff gives up accuracy on purpose, so the model's likeliest answer counts.
    """
    assert figures.predicted is not None
    likeliest = np.where(figures.values["least_confidence"] > 0.5, 1 - figures.predicted, figures.predicted)
    two_sided = truth.shape[1] > 1 or max(truth.max(), figures.predicted.max()) <= 1
    answers = likeliest if two_sided else figures.predicted
    wrong = task.is_wrong(answers, truth)
    gained, lost = int((wrong & ~probe_wrong).sum()), int((probe_wrong & ~wrong).sum())
    if gained - lost < max(3 * (gained + lost) ** 0.5, 0.02 * len(wrong)):
        return []
    return [
        f"{RETRAINING}: on items that it had not seen, a small probe of the model's own features is right "
        f"{1 - probe_wrong.mean():.0%} of the time, and the model {1 - wrong.mean():.0%}."
    ]


def _probe_answers(scores: Array, classes: Array) -> Array:
    return np.asarray(classes[scores.argmax(axis=1), None] if len(classes) else scores > 0.5)


def _evidence(figures: UncertaintyStats, scores: Array, classes: Array) -> Array:
    """Return (N, 4): 1, the logit of `least_confidence`, and the probe's scores for the answer and another."""
    assert figures.predicted is not None
    least_confidence = figures.values["least_confidence"].max(axis=1).clip(1e-7, 1 - 1e-7)
    if len(classes):
        is_answer = figures.predicted == classes
        own, other = (scores * is_answer).sum(axis=1), np.where(is_answer, 0, scores).max(axis=1)
    else:
        agreement = np.where(figures.predicted, scores, 1 - scores)
        own, other = agreement.min(axis=1), 1 - agreement.mean(axis=1)
    return np.stack(
        [
            np.ones(len(least_confidence)),
            np.log(least_confidence / (1 - least_confidence)),
            own - 0.5,
            other - 0.5,
        ],
        axis=1,
    )


def _chance(evidence: Array, coefficients: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-evidence @ coefficients)))


def _logistic(evidence: Array, wrong: Array) -> Array:
    """Return the likeliest coefficients under the prior."""
    from scipy.optimize import minimize

    def cost(coefficients: Array) -> tuple[float, Array]:
        logits, away = evidence @ coefficients, (coefficients - _PRIOR) / _PRIOR_SPREAD
        slope = evidence.T @ (_chance(evidence, coefficients) - wrong) + away / _PRIOR_SPREAD
        return float((np.logaddexp(0, logits) - logits * wrong).sum() + away @ away / 2), slope

    return np.asarray(minimize(cost, _PRIOR, jac=True).x)
