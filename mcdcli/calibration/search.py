"""From labelled items to a rule with a guarantee.

The items are split at random. The first part fits whatever is free: temperature, noise, checks, the measure
and the thresholds to try. The second part sees only the finished rule, so its bound covers all of it.
Where referring more cannot break the promise, the input checks learn from every item instead, and the bound
takes no credit for what they catch.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.calibration import fitting, input_limits, risk_control, shortfall
from mcdcli.calibration.input_limits import Unlabelled, examined
from mcdcli.calibration.targets import Target
from mcdcli.calibration.thresholds import Test, risk_items
from mcdcli.checks.applying import rule_of
from mcdcli.checks.check import Check, InputCheck
from mcdcli.checks.registry import all_checks
from mcdcli.errors import McdcliError
from mcdcli.records import Array, Readout
from mcdcli.sampling.figures import knows_noise
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings import Policy, Settings
from mcdcli.settings.policy import StoredCheck

FEWEST_TO_FIT = 10


@dataclass(frozen=True)
class Calibration:
    settings: Settings  # the rule; its policy lacks only the checks' files
    checks: list[Check]
    input_checks: list[InputCheck]
    learner: input_limits.Learner
    verdict: Verdict  # on every item, as `score` gives it
    unseen: Verdict  # and as if nothing had been fitted on them
    measure: str | None
    fitted_on: int
    tested_on: int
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
    readout: Readout,
    settings: Settings,
    target: Target,
    base: Policy,
    more: Unlabelled | None = None,
) -> Calibration:
    """`truth` is None only for a referral budget. `base` names the model and the masks."""
    count, regression = len(sampled), readout.task == "regression"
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
    # A bit generator's raw output, unlike a shuffle, is the same in every NumPy.
    order = np.argsort(np.random.PCG64(settings.seed).random_raw(count), kind="stable")
    fit, tested = order[:fitted_on], order[fitted_on:]
    fit = fit[sampled.figures.finite[fit]]
    if len(fit) < 4 and (fits_noise or target.temperature or checks_asked(target)):
        raise McdcliError(f"{count} items are too few to fit anything on; label at least a hundred.")

    policy = replace(base, promise=target.promise(), fitted=("tau",) if fits_noise or was_fitted else ())
    if truth is not None and target.temperature:
        temperature = fitting.fit_temperature(take(sampled, fit).passes_first(), truth[fit], readout)
        policy = replace(policy, temperature=temperature)
        sampled = sampled.refigured(readout, settings, temperature)
    if truth is not None and fits_noise:
        settings = replace(settings, tau=fitting.fit_tau(take(sampled, fit).passes_first(), truth[fit]))
        sampled = sampled.refigured(readout, settings)
    checks, sampled, as_if_new = _with_checks(sampled, truth, fit, target)
    stored = {check.name: StoredCheck(check.limit) for check in checks}
    settings = replace(settings, policy=replace(policy, checks=stored))

    learner = input_limits.Learner(
        take(sampled, fit) if input_limits.can_break(target) else sampled, more or Unlabelled(), target
    )
    limits = learner.fit(input_limits.input_rate(target, len(tested))) if has_limits else []

    measure = None
    if target.coverage:
        assert truth is not None
        scale, evidence = _interval_scale(take(sampled, tested), truth[tested], target, count)
        policy = replace(policy, interval_scale=scale)
        settings = replace(settings, interval=target.coverage)
    else:
        rule = rule_of(readout, replace(settings, threshold=()))
        measure, items = risk_items(Verdict(rule, as_if_new.figures), truth, target, fit)
        test = Test(take(items, fit), take(items, tested), take(as_if_new, tested), target, count)
        limit, limits, evidence = test.threshold(limits, learner)
        settings = replace(settings, threshold=((measure, limit),) if math.isfinite(limit) else ())

    policy = replace(policy, checks={check.name: check.stored for check in limits} | stored)
    rule = rule_of(readout, replace(settings, policy=policy))
    verdict, unseen = (Verdict(rule, examined(each, limits).figures) for each in (sampled, as_if_new))
    # A measure that has learnt the labels of some items treats those unlike any to come.
    referred = verdict.referred[tested] if measure in stored else verdict.referred
    policy = replace(policy, calibration_items=len(referred), calibration_referred=int(referred.sum()))
    settings = replace(settings, policy=policy)
    return Calibration(
        settings, checks, limits, learner, verdict, unseen, measure, fitted_on, len(tested), evidence
    )


def _with_checks(
    sampled: Sampled, truth: Array | None, fit: Array, target: Target
) -> tuple[list[Check], Sampled, Sampled]:
    """The fits, the items as `score` will see them, and the items as if the fits had seen none."""
    checks, as_if_new = [], sampled
    for asked in checks_asked(target):
        check, held_out = asked.fit(take(sampled, fit), take(truth, fit), target)
        if check is None:
            continue
        measured = check.measure(sampled)
        unseen = measured.copy()
        unseen[fit] = held_out
        sampled, as_if_new = sampled.checked({check.name: measured}), as_if_new.checked({check.name: unseen})
        checks.append(check)
    return checks, sampled, as_if_new


def _interval_scale(
    tested: Sampled, truth: Array, target: Target, count: int
) -> tuple[float, dict[str, tuple[int, int]]]:
    """Split conformal, with the rank raised until the coverage holds at the stated confidence."""
    assert target.coverage is not None
    values, finite = tested.figures.values, tested.figures.finite
    spread = np.sqrt(np.maximum(values["total"], 1e-100))
    misfit = (np.abs(truth - values["mean"]) / spread).max(axis=1)[finite]
    scale = risk_control.limit_for_rate(
        misfit, np.zeros(len(misfit), bool), 1 - target.coverage, target.confidence
    )
    if scale is None:
        raise shortfall.of_rate(0, len(misfit), target, count)
    return scale, {"coverage": (int((misfit > scale).sum()), len(misfit))}
