"""From labelled items to a rule with a guarantee.

The cases are split at random. The first part fits whatever is free: temperature, noise, checks, the measure
and the thresholds to try. The second part sees only the finished rule, so its bound covers all of it.
Where referring more cannot break the promise, the input checks learn from every item instead, and the bound
takes no credit for what they catch.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.calibration import fitting, input_limits
from mcdcli.calibration.input_limits import InputCheckFitter, with_input_checks
from mcdcli.calibration.sample import Sample, Split
from mcdcli.calibration.targets import Target
from mcdcli.calibration.thresholds import Evidence, ThresholdTest, covering_limit, risk_items
from mcdcli.checks.check import Check, InputCheck
from mcdcli.checks.registry import all_checks, rule_of
from mcdcli.errors import McdcliError
from mcdcli.sampling.figures import knows_noise
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Verdict
from mcdcli.settings import Policy, Settings
from mcdcli.settings.policy import StoredCheck
from mcdcli.types import Array

FEWEST_TO_FIT = 10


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


def calibrate(sample: Sample, settings: Settings, target: Target, base: Policy) -> Calibration:
    """Fit and test a rule that keeps the target's promise. `base` names the model and the masks."""
    task, labelled = sample.task, sample.truth is not None
    of_sets = bool(target.coverage) and task.predicts_classes
    target = replace(target, by_case=sample.strata.by_case, of_sets=of_sets)
    had_fitted_tau = _has_fitted_tau(settings)
    if had_fitted_tau and labelled:  # these may be the very items that it was fitted on
        settings = replace(settings, tau=())
    fits_noise = labelled and not task.predicts_classes and not knows_noise(task, settings)
    split = _draw_split(sample, target, fits_noise, settings.seed)
    policy = _with_promise(base, sample, target, has_fitted_tau=fits_noise or had_fitted_tau)

    if target.temperature:
        temperature = fitting.fit_temperature(*_to_fit_on(sample, split), task)
        policy, sample = replace(policy, temperature=temperature), _recomputed(sample, settings, temperature)
    if fits_noise:
        settings = replace(settings, tau=fitting.fit_tau(*_to_fit_on(sample, split)))
        sample = _recomputed(sample, settings)
    checks, sample, held_out = _with_checks(sample, split, target)
    policy = replace(policy, checks={check.name: StoredCheck(check.limit) for check in checks})
    fitter, input_checks = _fit_input_checks(sample, split, target)

    measure = None
    if target.coverage:
        limit, evidence = covering_limit(sample, split, target)
        if of_sets:
            policy = replace(policy, set_limit=limit)
        else:
            policy = replace(policy, interval_scale=limit)
            settings = replace(settings, interval=target.coverage)
    else:
        rule = rule_of(task, replace(settings, policy=policy, threshold=()))
        measure, items = risk_items(held_out, rule, target, split)
        test = ThresholdTest(items, held_out, split, target)
        limit, input_checks, evidence = test.threshold(input_checks, fitter)
        settings = replace(settings, threshold=((measure, limit),) if math.isfinite(limit) else ())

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
        usual=input_limits.usual_of(sample.sampled, sample.unlabelled, input_checks, spread_of),
    )
    settings = replace(settings, policy=policy)
    return Calibration(
        target, sample, split, settings, checks, input_checks, fitter, verdict, unseen, measure, evidence
    )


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
    picks_measure = sample.truth is not None and not target.measure and not target.coverage
    wanted = None
    if checks := checks_asked(target):
        wanted = max(check.items_wanted(count, target) for check in checks)
    elif fits_noise or picks_measure or target.temperature:
        wanted = min(count // 5, 10_000)
    elif target.max_error:
        wanted = min(count // 10, 2_000)
    fitted_on = 0 if wanted is None else min(max(wanted, FEWEST_TO_FIT), count // 2)
    if target.refer_rate and input_limits.wants_limits(sample.sampled, target):
        return max(fitted_on, input_limits.items_for_limits(count, target))
    return fitted_on


def _with_promise(base: Policy, sample: Sample, target: Target, has_fitted_tau: bool) -> Policy:
    return replace(
        base,
        promise=target.promise(),
        fitted=("tau", *base.fitted) if has_fitted_tau else base.fitted,
        targets=target.stored(),
        group=target.group,
        groups=tuple(sample.strata.groups),
        items_a_case=round(sample.items_a_case, 2) if sample.strata.by_case else None,
    )


def _to_fit_on(sample: Sample, split: Split) -> tuple[Array, Array]:
    """Return the passes (T, M, K) and the truth (M, L) of the items that may be fitted on."""
    assert sample.truth is not None
    return take(sample.sampled, split.fit_items).passes_first(), sample.truth[split.fit_items]


def _recomputed(sample: Sample, settings: Settings, temperature: float = 1) -> Sample:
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


def _fit_input_checks(
    sample: Sample, split: Split, target: Target
) -> tuple[InputCheckFitter, list[InputCheck]]:
    sampled = sample.sampled
    own = take(sampled, split.fit_items) if input_limits.can_break(target) else sampled
    fitter = InputCheckFitter(own, sample.unlabelled, target)
    if not input_limits.wants_limits(sampled, target):
        return fitter, []
    in_groups = (int(members[split.tested].sum()) for members in sample.strata.groups.values())
    fewest = min(in_groups, default=len(split.tested))
    return fitter, fitter.fit(input_limits.input_rate(target, fewest, sample.items_a_case))
