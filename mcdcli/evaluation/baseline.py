"""The answer that needs no model, and how wrong it is beside the model's."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.segmentation.areas import dice_of
from mcdcli.tasks import Task
from mcdcli.types import Array


@dataclass(frozen=True)
class Baseline:
    """One answer for every item."""

    answer: str  # as the column `prediction` would hold it; in regression, the means
    loss: Array  # (C,) for each case: 1 if wrong, its share of wrong labels, its squared error, or 1 less its Dice


@dataclass(frozen=True)
class Truths:
    """What is true of N items in C cases, and what the model answers."""

    task: Task
    values: Array  # (N, L); in segmentation, the (N, P) pixels of each class
    answers: Array  # (N, L); not used in segmentation
    cases: Cases

    def among(self, members: Array) -> Self:
        """Return the truths of the cases that `members` (C,) marks."""
        items = self.cases.items_of(np.flatnonzero(members))
        return type(self)(self.task, self.values[items], self.answers[items], self.cases.among(items))

    def baseline(self) -> Baseline:
        """Return the commonest answer, or the mean."""
        if self.task.per_pixel:
            return self._commonest_pixel()
        if self.task.lists_classes:
            usual = self.usual_labels()
            name = ";".join(np.array(self.task.names)[usual]) or "none"
            return Baseline(name, self.cases.mean((self.values != usual).mean(axis=1)))
        if self.task.predicts_classes:
            return self._commonest_answer()
        means = np.array([self.cases.mean(column).mean() for column in self.values.T])
        loss = self.cases.mean(((self.values - means) ** 2).mean(axis=1))
        return Baseline(", ".join(f"{each:.4g}" for each in means), loss)

    def usual_labels(self) -> Array:
        """Multilabel: mark (L,) the labels that most items have."""
        return np.array([self.cases.mean(column).mean() > 0.5 for column in self.values.T])

    def _commonest_answer(self) -> Baseline:
        task, values, cases = self.task, self.values, self.cases
        if task.has_positives:  # a case is positive if any of its items is
            values, cases = cases.highest(values), Cases.alone(len(cases))
        answers, answer_of = np.unique(values, axis=0, return_inverse=True)
        highest, lowest = cases.highest(answer_of.ravel()), -cases.highest(-answer_of.ravel())
        is_uniform = highest == lowest  # one answer can be right for no other case
        commonest = np.bincount(highest, is_uniform).argmax()
        name = task.predictions[answers[commonest, 0]]
        return Baseline(name, 1.0 - (is_uniform & (highest == commonest)))

    def _commonest_pixel(self) -> Baseline:
        commonest = int(self.values.sum(axis=0).argmax())
        is_answer = np.arange(self.values.shape[1]) == commonest
        called = self.values.sum(axis=1, keepdims=True) * is_answer
        dice = dice_of(self.values * is_answer, self.values, called, self.task.counted)
        return Baseline(self.task.predictions[commonest], self.cases.mean(1 - dice))
