"""From labelled items to a rule with a guarantee.

The cases are split at random. The first part fits whatever is free: temperature, noise, checks, the measure
and the thresholds to try. The second part sees only the finished rule, so its bound covers all of it.
Where referring more cannot break the promise, the input checks learn from every item instead, and the bound
takes no credit for what they catch. Cases without a label help to test a referral budget.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcdcli.calibration import fitting, input_limits
from mcdcli.calibration.input_limits import InputCheckFitter, Unlabelled, with_input_checks
from mcdcli.calibration.risk_control import RiskItems
from mcdcli.calibration.sample import Sample, Split
from mcdcli.calibration.targets import Target
from mcdcli.calibration.thresholds import (
    Certified,
    Evidence,
    RiskTest,
    Tested,
    best_measure,
    covering_limit,
    risk_items,
)
from mcdcli.calibration.unlabelled import look_easier
from mcdcli.calibration.workloads import WorkloadTest
from mcdcli.checks.check import Check, InputCheck
from mcdcli.checks.envelope import MOST_ITEMS
from mcdcli.checks.registry import USUAL_INPUT_RATE, all_checks, rule_of
from mcdcli.errors import McdcliError
from mcdcli.sampling.figures import knows_noise
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Rule, Verdict
from mcdcli.settings import Policy, Settings
from mcdcli.settings.policy import StoredCheck
from mcdcli.types import Array

FEWEST_TO_FIT = 10
_FEWEST_TO_SPARE = 50  # labelled cases, before a workload gives some up for the input checks
_FEWEST_TO_COMPARE = 500  # and for a choice of measure, which a tenth of fewer could not make


@dataclass(frozen=True)
class Fitted:
    """All of a rule but its limit. For a workload none of this depends on the share, so one fit serves each."""

    target: Target  # worded for this sample
    sample: Sample  # as `score` will see the items
    held_out: Sample  # and as if nothing had been fitted on them
    split: Split
    settings: Settings
    policy: Policy
    checks: list[Check]
    fitter: InputCheckFitter
    unlabelled: Sample | None  # cases that may test a referral budget

    @cached_property
    def rule(self) -> Rule:
        return rule_of(self.sample.task, replace(self.settings, policy=self.policy, threshold=()))

    @cached_property
    def by_measure(self) -> dict[str, RiskItems]:
        return risk_items(self.held_out, self.rule, self.target)

    @cached_property
    def measure(self) -> str:
        return best_measure(self.by_measure, self.held_out, self.split, self.target)

    @cached_property
    def workload_test(self) -> WorkloadTest:
        labelled, unlabelled = (
            Tested.among(self.by_measure[self.measure], self.held_out, self.split.tested),
            None,
        )
        if more := self.unlabelled:
            items = risk_items(more, self.rule, self.target)[self.measure]
            unlabelled = Tested(items, more.sampled, more.strata.cases)
        test = WorkloadTest(labelled, unlabelled, self.split.counts, self.sample.items_a_case, self.fitter)
        # Decided before any share is named, so that each row of the table agrees with its command.
        if unlabelled and look_easier(unlabelled.items, labelled.items):
            return replace(test, unlabelled=None, lacks_easier=True)
        return test


@dataclass(frozen=True)
class Calibration:
    target: Target  # worded for this sample
    sample: Sample
    split: Split
    settings: Settings  # the rule; its policy lacks only the checks' files
    checks: list[Check]
    input_checks: list[InputCheck]
    fitter: InputCheckFitter
    verdict: Verdict  # on every item, as `score` gives it
    unseen: Verdict  # and as if nothing had been fitted on them
    measure: str | None
    evidence: Evidence

    @property
    def policy(self) -> Policy:
        assert self.settings.policy is not None
        return self.settings.policy


def checks_asked(target: Target) -> list[type[Check]]:
    return [check for check in all_checks().values() if getattr(target, check.flag)]


def fit(sample: Sample, settings: Settings, target: Target, base: Policy) -> Fitted:
    """Split the cases, and fit on the first part whatever the target leaves free."""
    task, labelled = sample.task, sample.truth is not None
    target = replace(
        target,
        by_case=sample.strata.by_case,
        of_sets=bool(target.coverage) and task.predicts_classes,
        has_positives=task.has_positives,
        bounds_mistakes=target.by_workload and sample.shows_mistakes(target.tolerance),
    )
    had_fitted_tau = _has_fitted_tau(settings)
    if had_fitted_tau and labelled:  # these may be the very items that it was fitted on
        settings = replace(settings, tau=())
    fits_noise = labelled and not task.predicts_classes and not knows_noise(task, settings)
    split = _draw_split(sample, target, fits_noise, settings.seed)
    for_checks, more = _divide_unlabelled(sample, target, settings.seed)
    policy = replace(base, fitted=("tau", *base.fitted)) if fits_noise or had_fitted_tau else base

    if target.temperature:
        policy = replace(policy, temperature=fitting.fit_temperature(*_to_fit_on(sample, split), task))
    if fits_noise:
        settings = replace(settings, tau=fitting.fit_tau(*_to_fit_on(sample, split)))
    if target.temperature or fits_noise:
        sample = _recomputed(sample, settings, policy.temperature)
        more = more and _recomputed(more, settings, policy.temperature)
    checks, sample, held_out = _with_checks(sample, split, target)
    if more:
        measured = {check.name: check.measure(more.sampled) for check in checks}
        more = replace(more, sampled=more.sampled.checked(measured))
    policy = replace(policy, checks={check.name: StoredCheck(check.limit) for check in checks})
    own, cases = sample.sampled, sample.strata.cases
    if input_limits.can_break(target):
        own, cases = take(own, split.fit_items), cases.among(split.fit_items)
    fitter = InputCheckFitter(own, cases, for_checks, target)
    return Fitted(target, sample, held_out, split, settings, policy, checks, fitter, more)


def certify(fitted: Fitted) -> Calibration:
    """Find the limit that the tested cases vouch for, and complete the policy."""
    sample, held_out, split, checks = fitted.sample, fitted.held_out, fitted.split, fitted.checks
    task, settings, found = sample.task, fitted.settings, _limit_of(fitted)
    target, input_checks, measure = found.target, found.checks, None
    policy = _with_promise(fitted.policy, sample, target)
    if target.of_sets:
        policy = replace(policy, set_limit=found.limit)
    elif target.coverage:
        policy = replace(policy, interval_scale=found.limit)
        settings = replace(settings, interval=target.coverage)
    else:
        measure = fitted.measure
        settings = replace(
            settings, threshold=((measure, found.limit),) if math.isfinite(found.limit) else ()
        )

    policy = replace(
        policy, checks={check.name: check.stored for check in input_checks} | dict(policy.checks)
    )
    rule = rule_of(task, replace(settings, policy=policy))
    verdict, unseen = (
        Verdict(rule, with_input_checks(each.sampled, input_checks).figures) for each in (sample, held_out)
    )

    # What drift is measured against. A measure that has learnt the labels of some items treats those unlike any
    # to come; and where no threshold was calibrated, the share referred may say nothing of the model's uncertainty.
    ordinary = np.arange(len(sample.sampled))
    if any(check.name == measure for check in checks):
        ordinary = sample.strata.cases.items_of(split.tested)
    spread_of = None if measure and settings.threshold else task
    policy = replace(
        policy,
        calibration_items=len(ordinary),
        calibration_referred=int(verdict.referred[ordinary].sum()),
        calibration_unscored=int((~sample.sampled.figures.finite[ordinary]).sum()),
        usual=input_limits.usual_of(
            sample.sampled, sample.unlabelled, input_checks, spread_of, settings.missing != "refer"
        ),
    )
    settings = replace(settings, policy=policy)
    return Calibration(
        target,
        sample,
        split,
        settings,
        checks,
        input_checks,
        fitted.fitter,
        verdict,
        unseen,
        measure,
        found.evidence,
    )


def _limit_of(fitted: Fitted) -> Certified:
    target, split, fitter = fitted.target, fitted.split, fitted.fitter
    if target.by_workload:
        return fitted.workload_test.threshold(target)
    input_checks = fitter.fit(target.input_checks or USUAL_INPUT_RATE)
    if target.coverage:
        limit, evidence = covering_limit(fitted.sample, split, target)
        return Certified(target, limit, input_checks, evidence)
    test = RiskTest(fitted.by_measure, fitted.measure, fitted.held_out, split)
    return test.threshold(target, input_checks, fitter)


def _has_fitted_tau(settings: Settings) -> bool:
    """Tell whether the noise is one that an earlier policy fitted, and no flag has replaced."""
    earlier = settings.superseded
    return bool(settings.tau and earlier and "tau" in earlier.fitted and settings.origin("tau") == "file")


def _draw_split(sample: Sample, target: Target, fits_noise: bool, seed: int) -> Split:
    strata = sample.strata
    spent = strata.cases.highest(sample.spent)
    fitted_on = max(_fitting_count(sample, target, fits_noise), int(spent.sum()))
    split = Split.drawn(strata, sample.known & sample.sampled.figures.finite, fitted_on, seed, spent)
    if len(split.fit) < 4 and (fits_noise or target.temperature or checks_asked(target)):
        raise McdcliError(
            f"{len(strata.cases)} {target.noun} are too few to fit anything on; label at least a hundred."
        )
    return split


def _fitting_count(sample: Sample, target: Target, fits_noise: bool) -> int:
    """Return how many cases to spend on fitting. Each is lost to the bound, so no more than the job needs."""
    count = len(sample.strata.cases)
    labelled, wants_limits = sample.truth is not None, input_limits.wants_limits(sample.sampled, target)
    wanted = None
    if checks := checks_asked(target):
        wanted = max(check.items_wanted(count, target) for check in checks)
    elif fits_noise or target.temperature or not (target.measure or target.coverage or target.by_workload):
        wanted = min(count // 5, 10_000)
    elif target.max_error:
        wanted = min(count // 10, 2_000)
    elif target.by_workload and labelled:
        for_limits = wants_limits and count >= _FEWEST_TO_SPARE and len(sample.unlabelled) < count // 10
        if for_limits or (count >= _FEWEST_TO_COMPARE and not target.measure):
            wanted = min(count // 10, MOST_ITEMS)
    fitted_on = 0 if wanted is None else min(max(wanted, FEWEST_TO_FIT), count // 2)
    if target.refer_rate and wants_limits and not labelled:
        return max(fitted_on, input_limits.items_for_limits(count, target))
    return fitted_on


def _divide_unlabelled(sample: Sample, target: Target, seed: int) -> tuple[Unlabelled, Sample | None]:
    """Share out the items without a label, between the input checks and the test of a referral budget."""
    if not target.by_workload:
        return sample.unlabelled, None
    wanted = min((len(sample.sampled) + len(sample.unlabelled)) // 4, MOST_ITEMS)
    for_checks, more = sample.unlabelled.divided(
        wanted * input_limits.wants_limits(sample.sampled, target), seed
    )
    return for_checks, more and Sample.of(more[0], None, sample.task, strata=more[1])


def _with_promise(base: Policy, sample: Sample, target: Target) -> Policy:
    return replace(
        base,
        promise=target.promise(),
        targets=target.stored(),
        group=target.group,
        groups=tuple(sample.strata.groups),
        items_a_case=round(sample.items_a_case, 2) if sample.strata.by_case else None,
    )


def _to_fit_on(sample: Sample, split: Split) -> tuple[Array, Array]:
    """Return the passes (T, M, K) and the truth (M, L) of the items that may be fitted on."""
    assert sample.truth is not None
    return take(sample.sampled, split.fit_items).passes_first(), sample.truth[split.fit_items]


def _recomputed(sample: Sample, settings: Settings, temperature: float) -> Sample:
    sampled = sample.sampled.recomputed(sample.task, settings, temperature)
    return replace(sample, sampled=sampled.with_findings(sample.sampled.figures.findings))


def _with_checks(sample: Sample, split: Split, target: Target) -> tuple[list[Check], Sample, Sample]:
    """Fit the checks. Also return the items as `score` will see them, and as if the fits had seen none.

    The checks learn from one item of each case, or their own held-out folds would hold another of that case.
    """
    checks, cases = [], sample.strata.cases
    sampled = held_out = sample.sampled
    fit = cases.one_of_each()[split.fit]
    for asked in checks_asked(target):
        check, out_of_fold = asked.fit(take(sampled, fit), sample.task, take(sample.truth, fit), target)
        if check is None:
            continue
        measured = check.measure(sampled)
        unseen = measured.copy()
        unseen[split.fit_items] = np.repeat(out_of_fold, cases.sizes[split.fit])
        sampled, held_out = sampled.checked({check.name: measured}), held_out.checked({check.name: unseen})
        checks.append(check)
    return checks, replace(sample, sampled=sampled), replace(sample, sampled=held_out)
