"""The measure that a threshold goes on, and the threshold that the tested items can vouch for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from mcdcli.calibration import fitting, risk_control, shortfall
from mcdcli.calibration.input_limits import Learner, examined
from mcdcli.calibration.risk_control import RiskItems
from mcdcli.calibration.sample import Split
from mcdcli.calibration.targets import Target
from mcdcli.cases.grouping import Cases
from mcdcli.checks.check import InputCheck
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.labels.outcomes import measures_of, squared_error
from mcdcli.records import Array
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Sampled

# The threshold; the input checks that go with it; and for each target, the failures and the trials.
Certified: TypeAlias = tuple[float, list[InputCheck], dict[str, tuple[int, int]]]


def risk_items(
    unthresholded: Verdict, truth: Array | None, target: Target, split: Split
) -> tuple[str, RiskItems]:
    """The measure, and all the cases as it sees them. A case is as uncertain as its most uncertain item."""
    figures, readout, cases = unthresholded.figures, unthresholded.rule.readout, split.strata.cases
    regression, has_variance = readout.name == "regression", readout.has_variance
    forced = cases.highest(unthresholded.referred)
    wrong = positive = unknown = np.zeros(len(cases), bool)
    loss = np.zeros(len(cases))
    if truth is not None:
        answers = split.answers(figures, truth, readout, target.tolerance)
        unknown = answers.unknown
        wrong, positive = answers.wrong | unknown, answers.positive | (unknown & ~answers.called_positive)
        loss = wrong * (float(bool(target.max_error or target.refer_rate)) + positive * bool(target.max_miss))
        if regression and not target.tolerance:
            loss = cases.highest(squared_error(figures, truth))
    measures = {name: cases.highest(each) for name, each in measures_of(figures, unthresholded.rule).items()}
    free = split.fit[~forced[split.fit]]
    usual = "least_confidence" if not regression else "total" if has_variance else "std"
    usual = next((name for name in ("borderline", "dice_spread") if name in measures), usual)
    # But for a variance head, `aleatoric` is a constant, or 0 where the passes flatly contradict each other.
    candidates = {name: each[free] for name, each in measures.items() if has_variance or name != "aleatoric"}
    # A second opinion that had to give up has said that a plain measure takes its place.
    asked = None if target.measure == "risk" and "risk" not in measures else target.measure
    has_favourite = target.second_opinion or usual == "dice_spread"
    choose = fitting.measure_beside_risk if has_favourite else fitting.best_measure
    name = asked or choose(candidates, loss[free], usual)
    if name == "borderline" and name not in measures:
        raise UsageError(
            "--measure borderline needs a --cutoff other than 0.5; otherwise use least_confidence."
        )
    if name not in measures:
        raise McdcliError(f"--measure {name} needs the noise: add --tau, --noise-std or --labels.")
    return name, RiskItems(measures[name], forced, wrong, positive, unknown, split.strata.groups)


@dataclass(frozen=True)
class Test:
    """The items are as a rule without input checks sees them."""

    fit: RiskItems
    tested: RiskItems
    sampled: Sampled  # the items of the tested cases
    cases: Cases  # and how they belong together
    target: Target
    counts: Mapping[str | None, int]  # of all that were labelled, by group

    def threshold(self, checks: list[InputCheck], learner: Learner) -> Certified:
        if self.target.refer_rate:
            return self._within_budget(self.target.refer_rate, checks, learner)
        target, tested = self.target, self.tested
        if target.max_error:
            seen = [
                _expected(*each)
                for each in zip(self.fit.parts().values(), tested.parts().values(), strict=True)
            ]
            grid = risk_control.fallback_grid(*seen[-1], target.max_error, 1 - target.confidence, seen[:-1])
            limit, with_checks = risk_control.certify_with_checks(
                tested, self._checked(checks), grid, target.max_error, target.max_miss, target.confidence
            )
            if checks and limit is not None and not with_checks:
                checks = learner.give_up(
                    "The target can be shown only without the input checks", "Label more items"
                )
            tested = self._checked(checks)
        else:
            grid = risk_control.every_gap(tested.measure[~tested.forced])
            limit = risk_control.certify(tested, grid, None, target.max_miss, target.confidence)
        if limit is None:
            raise shortfall.explained(self.tested, target, self.counts)
        counted = {
            "max_error": tested.errors(np.array([limit])),
            "max_miss": tested.misses(np.array([limit])),
        }
        return (
            limit,
            checks,
            {name: (int(k[0]), int(n[0])) for name, (k, n) in counted.items() if getattr(target, name)},
        )

    def _within_budget(self, rate: float, checks: list[InputCheck], learner: Learner) -> Certified:
        def has_room(items: RiskItems) -> bool:
            return risk_control.limit_for_parts(items, rate, self.target.confidence) is not None

        if not has_room(self.tested):
            raise shortfall.explained(self.tested, self.target, self.counts)
        trials, tested = len(self.tested), self._checked(checks)
        limit = risk_control.limit_for_parts(tested, rate, self.target.confidence)
        if limit is None:
            warn(
                "The input checks use up all of --refer-rate that these items can vouch for, so nothing is "
                "referred for being uncertain. Raise it, add items, or give --input-checks 0."
            )
            limit = math.inf
        # Each step back refers a part of what the last did, so these tests are one sequence, with no correction.
        while not has_room(tested):
            checks = learner.fit(learner.rate / 4) if learner.rate > 1e-9 else []
            tested = self._checked(checks)
        return limit, checks, {"refer_rate": (trials - int(tested.accepted(np.array([limit]))[0]), trials)}

    def _checked(self, checks: list[InputCheck]) -> RiskItems:
        findings = examined(self.sampled, checks).figures.findings
        if findings is None:
            return self.tested
        return replace(self.tested, forced=self.tested.forced | self.cases.highest(findings.astype(bool)))


def _expected(fit: RiskItems, tested: RiskItems) -> tuple[Array, float]:
    """The measure of the fitted cases that nothing else refers, and how many such the test should have."""
    free = fit.measure[~fit.forced]
    return free, len(tested) * (len(free) / len(fit) if len(fit) else 1)
