"""The limit that the tested items can vouch for: a threshold on a measure, or the size of intervals or sets."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from mcdcli.calibration import fitting, risk_control, shortfall
from mcdcli.calibration.input_limits import InputCheckFitter, with_input_checks
from mcdcli.calibration.risk_control import RiskItems
from mcdcli.calibration.sample import Sample, Split
from mcdcli.calibration.targets import Target
from mcdcli.checks.check import InputCheck
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.metrics.outcomes import measures_of, squared_error
from mcdcli.sampling.figures import UncertaintyStats, nonconformity
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Rule, Verdict
from mcdcli.tasks import Task
from mcdcli.types import Array

Evidence: TypeAlias = dict[str, tuple[int, int]]  # for each target, the failures and the trials of its test
Certified: TypeAlias = tuple[float, list[InputCheck], Evidence]  # a threshold, and the checks that go with it


def covering_limit(sample: Sample, split: Split, target: Target) -> tuple[float, Evidence]:
    """Return the intervals' scale, or the sets' limit, that gives the coverage.

    This is split conformal prediction, with the rank raised until the coverage holds at the stated confidence.
    """
    figures, truth, cases = sample.sampled.figures, sample.truth, sample.strata.cases
    assert truth is not None
    scores = cases.highest(covering_scores(figures, truth, sample.task))
    unused = np.zeros(len(cases), bool)
    every = RiskItems(scores, cases.highest(~sample.known), unused, unused, groups=sample.strata.groups)
    tested = take(every, split.tested[~cases.highest(~figures.finite)[split.tested]])
    limit = risk_control.limit_for_parts(tested, target.allowed_rate, target.confidence)
    if limit is None:
        raise shortfall.refusal(tested, target, split.counts)
    return limit, {"coverage": (int((tested.forced | (tested.measure > limit)).sum()), len(tested))}


def covering_scores(figures: UncertaintyStats, truth: Array, task: Task) -> Array:
    """Return for each item (N,) the least scale or limit at which `Task.is_uncovered` is false."""
    if task.predicts_classes:
        return np.take_along_axis(nonconformity(figures, task), truth, axis=1)[:, 0]
    spread = np.sqrt(np.maximum(figures.values["total"], 1e-100))
    return np.asarray((np.abs(truth - figures.values["mean"]) / spread).max(axis=1))


def risk_items(sample: Sample, rule: Rule, target: Target, split: Split) -> tuple[str, RiskItems]:
    """Choose the measure, and return it with all the cases as it sees them. `rule` has no threshold yet.

    A case is as uncertain as its most uncertain item.
    """
    figures, truth, cases = sample.sampled.figures, sample.truth, sample.strata.cases
    forced = cases.highest(Verdict(rule, figures).referred)
    wrong = positive = unknown = np.zeros(len(cases), bool)
    loss = np.zeros(len(cases))
    if truth is not None:
        answers = sample.answers(figures, target.tolerance)
        unknown = answers.unknown
        wrong, positive = answers.wrong | unknown, answers.positive | (unknown & ~answers.called_positive)
        loss = wrong * (float(bool(target.max_error or target.refer_rate)) + positive * bool(target.max_miss))
        if not sample.task.predicts_classes and not target.tolerance:
            loss = cases.highest(squared_error(figures, truth))
    measures = {name: cases.highest(each) for name, each in measures_of(figures, rule).items()}
    free = split.fit[~forced[split.fit]]
    name = _choose_measure(take(measures, free), loss[free], sample.task, target)
    return name, RiskItems(measures[name], forced, wrong, positive, unknown, sample.strata.groups)


def _choose_measure(measures: Mapping[str, Array], loss: Array, task: Task, target: Target) -> str:
    """Return the measure that was asked for, or else the one that does best on the cases to fit on."""
    if target.measure and target.measure in measures:
        return target.measure
    if target.measure == "borderline":
        raise UsageError(
            "--measure borderline needs a --cutoff other than 0.5; otherwise use least_confidence."
        )
    # A second opinion that had to give up has said that a plain measure takes its place.
    if target.measure and target.measure != "risk":
        raise McdcliError(f"--measure {target.measure} needs the noise: add --tau, --noise-std or --labels.")
    usual = next((name for name in ("borderline", "dice_spread") if name in measures), task.default_measure)
    # But for a variance head, `aleatoric` is a constant, or 0 where the passes flatly contradict each other.
    candidates = {name: each for name, each in measures.items() if task.has_variance or name != "aleatoric"}
    if target.second_opinion or usual == "dice_spread":
        return fitting.measure_beside_risk(candidates, loss, usual)
    return fitting.best_measure(candidates, loss, usual)


class ThresholdTest:
    """The cases on both sides of the split, as a rule without input checks sees them."""

    def __init__(self, items: RiskItems, sample: Sample, split: Split, target: Target) -> None:
        self.fit, self.tested = take(items, split.fit), take(items, split.tested)
        self.target, self.counts = target, split.counts
        tested_items, strata = sample.strata.among(split.tested)
        self.sampled, self.cases = take(sample.sampled, tested_items), strata.cases

    def threshold(self, checks: list[InputCheck], fitter: InputCheckFitter) -> Certified:
        """Find the threshold that keeps the promise. `fitter` loosens or drops the checks if they stand in its way."""
        target = self.target
        if target.refer_rate:
            return self._within_budget(target.refer_rate, checks, fitter)
        if target.max_error:
            limit, checks = self._within_error(target.max_error, checks, fitter)
            tested = self._checked(checks)
        else:
            tested = self.tested
            grid = risk_control.every_gap(tested.measure[~tested.forced])
            limit = risk_control.certify(tested, grid, None, target.max_miss, target.confidence)
        if limit is None:
            raise shortfall.refusal(self.tested, target, self.counts)
        evidence = {}
        for name, count in (("max_error", tested.errors), ("max_miss", tested.misses)):
            if getattr(target, name):
                failures, trials = count(np.array([limit]))
                evidence[name] = int(failures[0]), int(trials[0])
        return limit, checks, evidence

    def _within_error(
        self, max_error: float, checks: list[InputCheck], fitter: InputCheckFitter
    ) -> tuple[float | None, list[InputCheck]]:
        target = self.target
        *groups, whole = map(_expected, self.fit.parts().values(), self.tested.parts().values())
        grid = risk_control.fallback_grid(*whole, max_error, 1 - target.confidence, groups)
        limit, with_checks = risk_control.certify_with_checks(
            self.tested, self._checked(checks), grid, max_error, target.max_miss, target.confidence
        )
        if checks and limit is not None and not with_checks:
            checks = fitter.give_up(
                "The target can be shown only without the input checks", "Label more items"
            )
        return limit, checks

    def _within_budget(self, rate: float, checks: list[InputCheck], fitter: InputCheckFitter) -> Certified:
        def has_room(items: RiskItems) -> bool:
            return risk_control.limit_for_parts(items, rate, self.target.confidence) is not None

        if not has_room(self.tested):
            raise shortfall.refusal(self.tested, self.target, self.counts)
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
            checks = fitter.fit(fitter.rate / 4) if fitter.rate > 1e-9 else []
            tested = self._checked(checks)
        return limit, checks, {"refer_rate": (trials - int(tested.accepted(np.array([limit]))[0]), trials)}

    def _checked(self, checks: list[InputCheck]) -> RiskItems:
        findings = with_input_checks(self.sampled, checks).figures.findings
        if findings is None:
            return self.tested
        return replace(self.tested, forced=self.tested.forced | self.cases.highest(findings.astype(bool)))


def _expected(fit: RiskItems, tested: RiskItems) -> tuple[Array, float]:
    """Return the measure of the fitted cases that nothing else refers, and how many such the test should have."""
    free = fit.measure[~fit.forced]
    return free, len(tested) * (len(free) / len(fit) if len(fit) else 1)
