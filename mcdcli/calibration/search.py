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
from mcdcli.calibration.coverage import covering_limit
from mcdcli.calibration.input_limits import Unlabelled, examined
from mcdcli.calibration.sample import Split
from mcdcli.calibration.targets import Target
from mcdcli.calibration.thresholds import Test, risk_items
from mcdcli.cases.strata import Strata
from mcdcli.checks.applying import rule_of
from mcdcli.checks.check import Check, InputCheck
from mcdcli.checks.registry import all_checks
from mcdcli.errors import McdcliError
from mcdcli.records import Array
from mcdcli.sampling.figures import knows_noise
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings import Policy, Settings
from mcdcli.settings.policy import StoredCheck
from mcdcli.tasks import Task

FEWEST_TO_FIT = 10


@dataclass(frozen=True)
class Calibration:
    target: Target  # worded for this sample
    split: Split
    settings: Settings  # the rule; its policy lacks only the checks' files
    checks: list[Check]
    input_checks: list[InputCheck]
    learner: input_limits.Learner
    verdict: Verdict  # on every item, as `score` gives it
    unseen: Verdict  # and as if nothing had been fitted on them
    measure: str | None
    fitted_on: int
    evidence: dict[str, tuple[int, int]]  # for each target, the failures and trials among the tested items


def checks_asked(target: Target) -> list[type[Check]]:
    return [check for check in all_checks().values() if getattr(target, check.flag)]


def fitting_count(count: int, target: Target, fits_more: bool) -> int:
    """How many items to spend on fitting. Each is lost to the bound, so no more than the job needs."""
    if checks := checks_asked(target):
        wanted = max(check.items_wanted(count, target) for check in checks)
    elif fits_more:
        wanted = min(count // 5, 10_000)
    elif target.max_error:
        wanted = min(count // 10, 2_000)
    else:
        return 0
    return min(max(wanted, FEWEST_TO_FIT), count // 2)


def calibrate(
    sampled: Sampled,
    truth: Array | None,
    readout: Task,
    settings: Settings,
    target: Target,
    base: Policy,
    more: Unlabelled | None = None,
    strata: Strata | None = None,
    known: Array | None = None,
    spent: Array | None = None,
) -> Calibration:
    """`truth` is None only for a referral budget. `base` names the model and the masks.

    `known` (N,) is false where an item belongs to the sample but has no answer. `spent` (N,) is true where it
    has shaped the model, and so cannot test the rule.
    """
    strata, more = strata or Strata.plain(len(sampled)), more or Unlabelled()
    count, regression = len(strata.cases), readout.name == "regression"
    target = replace(target, by_case=strata.by_case, of_sets=bool(target.coverage) and not regression)
    was_fitted = bool(settings.tau and settings.superseded and "tau" in settings.superseded.fitted)
    was_fitted = was_fitted and settings.origin("tau") == "file"
    if was_fitted and truth is not None:  # these may be the very items that it was fitted on
        settings = replace(settings, tau=())
    fits_noise = regression and truth is not None and not knows_noise(readout, settings)
    picks_measure = truth is not None and not target.measure and not target.coverage
    fitted_on = fitting_count(count, target, fits_noise or picks_measure or target.temperature)
    has_limits = input_limits.wants_limits(sampled, target)
    if has_limits and target.refer_rate:
        fitted_on = max(fitted_on, input_limits.items_for_limits(count, target))
    known = np.ones(len(sampled), bool) if known is None else known
    spent = np.zeros(count, bool) if spent is None else strata.cases.highest(spent)
    fitted_on = max(fitted_on, int(spent.sum()))
    split = Split.drawn(strata, known, sampled.figures.finite, fitted_on, settings.seed, spent)
    fit, (tested, tested_strata) = split.fit_items, strata.among(split.tested)
    if len(split.fit) < 4 and (fits_noise or target.temperature or checks_asked(target)):
        raise McdcliError(f"{count} {target.noun} are too few to fit anything on; label at least a hundred.")

    fitted = ("tau", *base.fitted) if fits_noise or was_fitted else base.fitted
    policy = replace(base, promise=target.promise(), fitted=fitted)
    policy = replace(policy, targets=target.figures(), group=target.group, groups=tuple(strata.groups))
    policy = replace(policy, items_a_case=round(len(sampled) / count, 2) if strata.by_case else None)
    if truth is not None and target.temperature:
        temperature = fitting.fit_temperature(take(sampled, fit).passes_first(), truth[fit], readout)
        policy = replace(policy, temperature=temperature)
        sampled = sampled.refigured(readout, settings, temperature).with_findings(sampled.figures.findings)
    if truth is not None and fits_noise:
        settings = replace(settings, tau=fitting.fit_tau(take(sampled, fit).passes_first(), truth[fit]))
        sampled = sampled.refigured(readout, settings).with_findings(sampled.figures.findings)
    checks, sampled, as_if_new = _with_checks(sampled, truth, split, target)
    stored = {check.name: StoredCheck(check.limit) for check in checks}
    settings = replace(settings, policy=replace(policy, checks=stored))

    learner = input_limits.Learner(
        take(sampled, fit) if input_limits.can_break(target) else sampled, more, target
    )
    fewest = min(int(members.sum()) for members in (*tested_strata.groups.values(), split.tested >= 0))
    limits = learner.fit(input_limits.input_rate(target, fewest, len(sampled) / count)) if has_limits else []

    measure = None
    if target.coverage:
        assert truth is not None
        limit, uncovered = covering_limit(sampled.figures, truth, readout, split, target)
        policy = replace(policy, interval_scale=limit) if regression else replace(policy, set_limit=limit)
        settings = replace(settings, interval=target.coverage) if regression else settings
        evidence = {"coverage": uncovered}
    else:
        rule = rule_of(readout, replace(settings, threshold=()))
        measure, items = risk_items(Verdict(rule, as_if_new.figures), truth, target, split)
        sides = take(items, split.fit), take(items, split.tested)
        test = Test(*sides, take(as_if_new, tested), tested_strata.cases, target, split.counts)
        limit, limits, evidence = test.threshold(limits, learner)
        settings = replace(settings, threshold=((measure, limit),) if math.isfinite(limit) else ())

    policy = replace(policy, checks={check.name: check.stored for check in limits} | stored)
    rule = rule_of(readout, replace(settings, policy=policy))
    verdict, unseen = (Verdict(rule, examined(each, limits).figures) for each in (sampled, as_if_new))
    # A measure that has learnt the labels of some items treats those unlike any to come.
    ordinary = tested if measure in stored else np.arange(len(sampled))
    referred = verdict.referred[ordinary]
    policy = replace(policy, calibration_unscored=int((~sampled.figures.finite[ordinary]).sum()))
    policy = replace(policy, calibration_items=len(referred), calibration_referred=int(referred.sum()))
    # Where no threshold was calibrated, the share referred may say nothing of the model's doubt.
    usual = input_limits.usual_of(sampled, more, limits, None if measure and settings.threshold else readout)
    settings = replace(settings, policy=replace(policy, usual=usual))
    return Calibration(
        target,
        split,
        settings,
        checks,
        limits,
        learner,
        verdict,
        unseen,
        measure,
        fitted_on,
        evidence,
    )


def _with_checks(
    sampled: Sampled, truth: Array | None, split: Split, target: Target
) -> tuple[list[Check], Sampled, Sampled]:
    """The fits, the items as `score` will see them, and the items as if the fits had seen none.

    They learn from one item of each case, or their own held-out folds would hold its twin.
    """
    checks, as_if_new, cases = [], sampled, split.strata.cases
    fit = cases.one_of_each()[split.fit]
    for asked in checks_asked(target):
        check, held_out = asked.fit(take(sampled, fit), take(truth, fit), target)
        if check is None:
            continue
        measured = check.measure(sampled)
        unseen = measured.copy()
        unseen[split.fit_items] = np.repeat(held_out, cases.sizes[split.fit])
        sampled, as_if_new = sampled.checked({check.name: measured}), as_if_new.checked({check.name: unseen})
        checks.append(check)
    return checks, sampled, as_if_new
