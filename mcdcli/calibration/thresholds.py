"""The measure that a threshold goes on, and the threshold that the tested items can vouch for."""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from mcdcli.calibration import fitting, risk_control, shortfall
from mcdcli.calibration.input_limits import Learner, examined
from mcdcli.calibration.risk_control import RiskItems
from mcdcli.calibration.targets import Target
from mcdcli.checks.check import InputCheck
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.labels.outcomes import measures_of, squared_error, wrong_answers
from mcdcli.records import Array
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Sampled

# The threshold; the input checks that go with it; and for each target, the failures and the trials.
Certified: TypeAlias = tuple[float, list[InputCheck], dict[str, tuple[int, int]]]


def risk_items(
    unthresholded: Verdict, truth: Array | None, target: Target, fit: Array
) -> tuple[str, RiskItems]:
    figures, forced = unthresholded.figures, unthresholded.referred
    readout = unthresholded.rule.readout
    regression, has_variance = readout.task == "regression", readout.has_variance
    wrong = positive = np.zeros(len(forced), bool)
    loss = np.zeros(len(forced))
    if truth is not None and regression:
        wrong = (np.abs(figures.values["mean"] - truth) > (target.tolerance or np.inf)).any(axis=1)
        loss = wrong * 1.0 if target.tolerance else squared_error(figures, truth)
    elif truth is not None:
        wrong, positive = wrong_answers(figures, truth), truth[:, 0] == 1
        counts_errors = bool(target.max_error or target.refer_rate)
        loss = wrong * (float(counts_errors) + positive * bool(target.max_miss))
    measures, free = measures_of(figures, unthresholded.rule), fit[~forced[fit]]
    usual = "least_confidence" if not regression else "total" if has_variance else "std"
    usual = "borderline" if "borderline" in measures else usual
    # But for a variance head, `aleatoric` is a constant, or 0 where the passes flatly contradict each other.
    candidates = {name: each[free] for name, each in measures.items() if has_variance or name != "aleatoric"}
    # A second opinion that had to give up has said that a plain measure takes its place.
    asked = None if target.measure == "risk" and "risk" not in measures else target.measure
    choose = fitting.measure_beside_risk if target.second_opinion else fitting.best_measure
    name = asked or choose(candidates, loss[free], usual)
    if name == "borderline" and name not in measures:
        raise UsageError(
            "--measure borderline needs a --cutoff other than 0.5; otherwise use least_confidence."
        )
    if name not in measures:
        raise McdcliError(f"--measure {name} needs the noise: add --tau, --noise-std or --labels.")
    return name, RiskItems(measures[name], forced, wrong, positive)


@dataclass(frozen=True)
class Test:
    """The items are as a rule without input checks sees them."""

    fit: RiskItems
    tested: RiskItems
    sampled: Sampled  # the tested ones
    target: Target
    count: int  # of all labelled items

    def threshold(self, checks: list[InputCheck], learner: Learner) -> Certified:
        if self.target.refer_rate:
            return self._within_budget(self.target.refer_rate, checks, learner)
        target, tested = self.target, self.tested
        if target.max_error:
            free = self.fit.measure[~self.fit.forced]
            expected = len(tested) * len(free) / max(len(self.fit), 1)
            grid = risk_control.fallback_grid(free, expected, target.max_error, 1 - target.confidence)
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
            raise shortfall.of_risk(self.tested, target, self.count)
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
        trials, forced = len(self.tested), int(self.tested.forced.sum())
        allowed = risk_control.most_failures(trials, rate, self.target.confidence)
        if forced > allowed:
            raise shortfall.of_rate(forced, trials, self.target, self.count)
        tested = self._checked(checks)
        limit = risk_control.limit_for_rate(tested.measure, tested.forced, rate, self.target.confidence)
        if limit is None:
            warn(
                "The input checks use up all of --refer-rate that these items can vouch for, so nothing is "
                "referred for being uncertain. Raise it, add items, or give --input-checks 0."
            )
            limit = math.inf
        # Each step back refers a part of what the last did, so these tests are one sequence, with no correction.
        while tested.forced.sum() > allowed:
            checks = learner.fit(learner.rate / 4) if learner.rate > 1e-9 else []
            tested = self._checked(checks)
        return limit, checks, {"refer_rate": (trials - int(tested.accepted(np.array([limit]))[0]), trials)}

    def _checked(self, checks: list[InputCheck]) -> RiskItems:
        findings = examined(self.sampled, checks).figures.findings
        return (
            self.tested
            if findings is None
            else replace(self.tested, forced=self.tested.forced | findings.astype(bool))
        )
