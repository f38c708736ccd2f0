"""How much of the calibration the input checks get: their rate, and the items that they learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mcdcli.calibration import risk_control
from mcdcli.calibration.targets import Target
from mcdcli.cases.grouping import Cases, Strata, shuffled
from mcdcli.checks.check import InputCheck
from mcdcli.checks.envelope import FEWEST_ITEMS, MOST_ITEMS
from mcdcli.checks.findings import foremost_findings
from mcdcli.checks.quartiles import OF_MODEL, gap_rows, usual_rows
from mcdcli.checks.ranges import Ranges
from mcdcli.checks.registry import USUAL_INPUT_RATE, input_checks
from mcdcli.errors import McdcliError, warn
from mcdcli.sampling.parts import join, take
from mcdcli.sampling.sampler import Sampled
from mcdcli.tasks import Task
from mcdcli.types import Array

_MOST_FOR_A_BUDGET = 100_000  # cases; so many set a share to a third of a point


@dataclass(frozen=True)
class Unlabelled:
    """The items of the input beside the labelled sample. The input checks may learn from them."""

    sampled: Sampled | None = None
    columns: Sequence[str] = ()  # a table's feature names
    fair: Array | None = None  # the places of those that are a sample like the labelled ones,
    strata: Strata | None = None  # and their cases
    cases: Cases | None = None  # of them all; by default each is one

    def __len__(self) -> int:
        return len(self.sampled) if self.sampled else 0

    def divided(self, for_checks: int, seed: int) -> tuple[Self, tuple[Sampled, Strata] | None]:
        """Keep about so many items for the input checks. Also return the cases that can then test a budget."""
        if self.sampled is None or self.fair is None or self.strata is None:
            return self, None
        order = shuffled(len(self.strata.cases), seed)
        lacking = for_checks - (len(self) - len(self.fair))
        free = order[np.cumsum(self.strata.cases.sizes[order]) > lacking][:_MOST_FOR_A_BUDGET]
        if not len(free):
            return self, None
        items, strata = self.strata.among(free)
        rest = np.delete(np.arange(len(self)), self.fair[items])
        sampled, cases = (
            take(self.sampled, rest) if len(rest) else None,
            self.cases and self.cases.among(rest),
        )
        left = replace(self, sampled=sampled, fair=None, strata=None, cases=cases)
        return left, (take(self.sampled, self.fair[items]), strata)


def can_break(target: Target) -> bool:
    """Tell whether referring more can break the promise. It can raise the error or pass a budget, but adds no miss."""
    return bool(target.max_error or target.by_workload)


def wants_limits(sampled: Sampled, target: Target) -> bool:
    return target.input_checks != 0 and bool(sampled.signals.keys() & input_checks().keys())


def items_for_limits(count: int, target: Target) -> int:
    """Return how many cases a budget without labels sets aside. The test keeps twice the least that it needs."""
    assert target.refer_rate is not None
    spare = min(
        count // 4,
        MOST_ITEMS,
        count - 2 * risk_control.faultless_trials(target.refer_rate, 1 - target.confidence),
    )
    return spare if spare >= FEWEST_ITEMS else 0


def input_rate(target: Target, tested: int, items_a_case: float) -> float:
    """Return the share of ordinary items that the checks may refer within a budget.

    `tested` counts the smallest group's cases.
    """
    assert target.refer_rate is not None
    rate = target.input_checks or USUAL_INPUT_RATE
    if target.input_checks and rate > target.refer_rate / 4:
        warn(f"--input-checks is lowered to a quarter of --refer-rate, {target.refer_rate / 4:g}.")
    # With few items the test allows far less than the budget, and the checks must not use that up by chance.
    allowed = risk_control.most_failures(tested, target.refer_rate, target.confidence)
    room = min(target.refer_rate / 4, (max(allowed, 0) + 1) / max(tested, 1) / (4 if allowed > 9 else 8))
    return min(rate, room / items_a_case)


class InputCheckFitter:
    """Fits the input checks to ordinary items: those that were scored, and are not blank."""

    def __init__(self, own: Sampled, cases: Cases, more: Unlabelled, target: Target) -> None:
        further = more.cases or Cases.alone(len(more))
        self._cases = Cases(np.concatenate([cases.of_item, further.of_item + len(cases)]))
        self._own, self._more, self._asked = own, more, target.input_checks is not None
        self._wanted = wants_limits(own, target)
        self._fits: dict[float, list[InputCheck]] = {}  # the rows of the table of choices mostly share one
        self.rate, self.items = 0.0, 0  # of the latest fit

    def fit(self, rate: float) -> list[InputCheck]:
        self.rate = rate
        if rate not in self._fits:
            self._fits[rate] = self._fit(rate) if self._wanted else []
        return self._fits[rate]

    def _fit(self, rate: float) -> list[InputCheck]:
        parts = [self._own, self._more.sampled] if self._more.sampled else [self._own]
        usable = np.concatenate([_is_ordinary(each) for each in parts])
        if usable.sum() < FEWEST_ITEMS:
            words = (
                f"The input checks need {FEWEST_ITEMS} items to learn from, and {usable.sum()} can be spared"
            )
            return self.give_up(words, "Add items")
        # In an order that no sorting of the input can bias.
        order = shuffled(len(usable))
        chosen, checks = order[usable[order]][:MOST_ITEMS], input_checks()
        self.items, cases = len(chosen), self._cases.among(chosen)
        return [
            checks[name].fit(
                join([each.signals[name] for each in parts])[chosen], self._more.columns, rate, cases
            )
            for name in self._own.signals
            if name in checks
        ]

    def give_up(self, why: str, remedy: str) -> list[InputCheck]:
        if self._asked:
            raise McdcliError(f"{why}. {remedy}, or give --input-checks 0. Nothing was written.")
        warn(f"{why}, so this policy has none. {remedy} to get them; --input-checks 0 does without.")
        return []


def _is_ordinary(sampled: Sampled) -> Array:
    finite, findings = sampled.figures.finite, sampled.figures.findings
    return finite if findings is None else finite & ~findings.astype(bool)


def with_input_checks(sampled: Sampled, checks: Sequence[InputCheck]) -> Sampled:
    found = [check.find(sampled.signals[check.name]) for check in checks]
    return sampled.with_findings(foremost_findings(len(sampled), found, sampled.figures.findings))


def usual_of(
    sampled: Sampled, more: Unlabelled, checks: Sequence[InputCheck], task: Task | None, gaps: bool
) -> list[dict[str, Any]]:
    """Return what drift is measured against: all that the checks measure and, given a task, the passes' spread."""
    parts = [take(each, each.figures.finite) for each in (sampled, more.sampled) if each is not None]
    rows = []
    for check in checks:
        values = np.concatenate([each.signals[check.name] for each in parts])
        rows += usual_rows(check.name, check.quantities(), values)
        if gaps and isinstance(check, Ranges):
            rows += gap_rows(check.name, check.quantities(), values)
    if task:
        spread = parts[0].figures.values["std"]
        names = ["std"] if spread.shape[1] == 1 else [f"the std of {name}" for name in task.names]
        rows += usual_rows(OF_MODEL, names, spread)
    return rows
