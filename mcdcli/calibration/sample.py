"""The labelled items, and how they are parted into those that shape the rule and those that test it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mcdcli.cases.answers import Answers
from mcdcli.cases.strata import Strata
from mcdcli.labels.outcomes import wrong_answers
from mcdcli.records import Array
from mcdcli.sampling.figures import Figures
from mcdcli.tasks import Task


@dataclass(frozen=True)
class Split:
    """N items in C cases. No case has items on both sides."""

    strata: Strata
    known: Array  # (N,) bool: false for a spot check with no answer
    fit: Array  # the numbers of those cases that can be learnt from
    tested: Array

    @classmethod
    def drawn(
        cls, strata: Strata, known: Array, scored: Array, fitted_on: int, seed: int, spent: Array
    ) -> Self:
        """`spent` (C,) marks cases, drawn at random, that have shaped the model. They come first."""
        # A bit generator's raw output, unlike a shuffle, is the same in every NumPy.
        order = np.argsort(np.random.PCG64(seed).random_raw(len(strata.cases)), kind="stable")
        order = order[np.argsort(~spent[order], kind="stable")]
        fit, tested = order[:fitted_on], order[fitted_on:]
        return cls(strata, known, fit[~strata.cases.highest(~(scored & known))[fit]], tested)

    @cached_property
    def fit_items(self) -> Array:
        return self.strata.cases.items_of(self.fit)

    @cached_property
    def counts(self) -> dict[str | None, int]:
        """Of the cases in each group, and under None in all."""
        groups = self.strata.groups
        return {name: int(members.sum()) for name, members in groups.items()} | {None: len(self.strata.cases)}

    def answers(self, figures: Figures, truth: Array, readout: Task, tolerance: tuple[float, ...]) -> Answers:
        """Of the C cases."""
        positive = called = np.zeros(len(truth), bool)
        if readout.name == "regression":
            wrong = (np.abs(figures.values["mean"] - truth) > (tolerance or np.inf)).any(axis=1)
        elif readout.name == "segmentation":
            wrong = truth[:, 0] == 1
        else:
            wrong = wrong_answers(figures, truth)
        if binary := readout.name == "binary":
            assert figures.predicted is not None
            positive, called = truth[:, 0] == 1, figures.predicted[:, 0] == 1
        of_items = Answers(wrong & self.known, ~self.known, positive & self.known, called)
        return of_items.of_cases(self.strata.cases, binary)
