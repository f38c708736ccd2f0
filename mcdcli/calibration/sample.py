"""The items that a rule is calibrated on, and their split into those that shape it and those that test it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mcdcli.calibration.input_limits import Unlabelled
from mcdcli.cases.grouping import Answers, Cases, Strata, shuffled
from mcdcli.sampling.figures import UncertaintyStats
from mcdcli.sampling.sampler import Sampled
from mcdcli.tasks import Task
from mcdcli.types import Array


@dataclass(frozen=True)
class Sample:
    """The N items that a rule is calibrated on."""

    sampled: Sampled
    truth: Array | None  # (N, L); None only for a referral budget
    task: Task
    strata: Strata
    known: Array  # (N,) bool: false where an item belongs to the sample but has no answer
    spent: Array  # (N,) bool: true where it has shaped the model, and so cannot test the rule
    unlabelled: Unlabelled

    @classmethod
    def of(
        cls,
        sampled: Sampled,
        truth: Array | None,
        task: Task,
        *,
        strata: Strata | None = None,
        known: Array | None = None,
        unlabelled: Unlabelled | None = None,
    ) -> Self:
        """Build a sample in which, by default, each item is a case and has an answer."""
        count = len(sampled)
        known = np.ones(count, bool) if known is None else known
        strata = strata or Strata(Cases.alone(count))
        return cls(
            sampled,
            truth,
            task,
            strata,
            known,
            np.zeros(count, bool),
            Unlabelled() if unlabelled is None else unlabelled,
        )

    @property
    def items_a_case(self) -> float:
        return len(self.sampled) / len(self.strata.cases)

    def shows_mistakes(self, tolerance: tuple[float, ...]) -> bool:
        """Tell whether each answer can be marked right or wrong."""
        return self.truth is not None and (self.task.predicts_classes or bool(tolerance))

    def answers(self, figures: UncertaintyStats, tolerance: tuple[float, ...] = ()) -> Answers:
        """Mark each case right or wrong by these figures of its items."""
        truth, known, task = self.truth, self.known, self.task
        assert truth is not None
        wrong = task.is_wrong(figures.answers, truth, tolerance)
        positive = called = np.zeros(len(truth), bool)
        if task.has_positives:
            positive, called = truth[:, 0] == 1, figures.answers[:, 0] == 1
        of_items = Answers(wrong & known, ~known, positive & known, called)
        return of_items.of_cases(self.strata.cases, task.has_positives)


@dataclass(frozen=True)
class Split:
    """N items in C cases. No case has items on both sides."""

    strata: Strata
    fit: Array  # the numbers of those cases that can be learnt from
    tested: Array

    @classmethod
    def drawn(cls, strata: Strata, usable: Array, fitted_on: int, seed: int, spent: Array) -> Self:
        """Draw `fitted_on` cases to fit on, and keep those whose items are all `usable` (N,).

        `spent` (C,) marks cases, drawn at random, that have shaped the model. They come first.
        """
        order = shuffled(len(strata.cases), seed)
        order = order[np.argsort(~spent[order], kind="stable")]
        fit, tested = order[:fitted_on], order[fitted_on:]
        return cls(strata, fit[~strata.cases.highest(~usable)[fit]], tested)

    @property
    def set_aside(self) -> int:
        """How many cases the test lacks."""
        return len(self.strata.cases) - len(self.tested)

    @cached_property
    def fit_items(self) -> Array:
        return self.strata.cases.items_of(self.fit)

    @cached_property
    def counts(self) -> dict[str | None, int]:
        """Of the cases in each group, and under None in all."""
        groups = self.strata.groups
        return {name: int(members.sum()) for name, members in groups.items()} | {None: len(self.strata.cases)}
