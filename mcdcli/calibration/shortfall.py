"""Why no threshold could be guaranteed, and how many labels would change that."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcdcli.calibration.risk_control import (
    STARTS,
    RiskItems,
    every_gap,
    faultless_trials,
    limit_for_rate,
    p_values_at,
    trials_needed,
    upper_bound,
)
from mcdcli.calibration.targets import Target
from mcdcli.errors import McdcliError
from mcdcli.labels.values import some_of
from mcdcli.sampling.referral import rounded_up
from mcdcli.settings.promises import percent

_MOST_NAMED = 3
IMPROVE = "improve the model"  # a refusal that says so gets the command which does it


class TargetOutOfReach(McdcliError):
    """A refusal. With labels, `calibrate` adds the `table` of what can be promised instead."""

    def __init__(self, target: Target, why: str, needed: int | None = None) -> None:
        self.target, self.why, self.needed = target, why, needed
        self.table: dict[str, Any] = {"choices": []}
        what = "set" if target.of_sets else "interval" if target.coverage else "threshold"
        super().__init__(
            f"No {what} can promise, with {percent(target.confidence)} confidence, that {target.claims()}. "
            f"{why} Nothing was written."
        )

    @property
    def choices(self) -> list[dict[str, Any]]:
        return list(self.table["choices"])


def refusal_beside(
    others: Mapping[str, RiskItems], tested: RiskItems, target: Target, counts: Mapping[str | None, int]
) -> TargetOutOfReach:
    """Return the error for one measure. It does not give up where one of the `others` would do."""
    own = refusal(tested, target, counts)
    passing = {name: each for name, each in others.items() if _passes_alone(each, target)}
    if passing and (own.needed is None or not _passes_alone(tested, target)):
        name = min(passing, key=lambda name: _least_p_value(passing[name], target))
        why = (
            f"The measure that was tested falls short, and --measure {name} looks able to. Calibrate with that, "
            "best on new labels, since a second try on the same ones weakens the promise."
        )
        return TargetOutOfReach(target, f"{own.why} {why}" if own.needed else why, own.needed)
    if own.needed is not None:
        return own
    needs = {name: refusal(each, target, counts) for name, each in others.items()}
    if hopeful := {name: each.needed for name, each in needs.items() if each.needed}:
        name = min(hopeful, key=hopeful.__getitem__)
        why = f"The measure that was tested falls short, and --measure {name} looks better. {needs[name].why}"
        return TargetOutOfReach(target, why, hopeful[name])
    return own


def refusal(tested: RiskItems, target: Target, counts: Mapping[str | None, int]) -> TargetOutOfReach:
    """Return the error to raise, naming any groups at fault. `counts` are of all the labelled cases, by group."""
    parts = tested.parts()
    short = [name for name, part in parts.items() if name is not None and not _passes_alone(part, target)]
    if tested.groups and not short:  # each has a threshold that would do, but they have none in common
        short = [max(tested.groups, key=lambda name: _least_p_value(parts[name], target))]
    found = {name: _of_part(parts[name], target, counts[name]) for name in short[:_MOST_NAMED]}
    if not found:
        whole = _of_part(tested, target, counts[None])
        return TargetOutOfReach(target, whole.why + _easier_share(tested, target), whole.needed)
    why = [f"In the group {name!r}: {each.why}" for name, each in found.items()]
    if others := short[_MOST_NAMED:]:
        why.append(f"These fall short too: {some_of(others)}.")
    return TargetOutOfReach(target, " ".join(why), found[short[0]].needed)


def _easier_share(tested: RiskItems, target: Target) -> str:
    """Name the nearest coverage or referral budget that can be promised, where no table of choices will."""
    if not (target.coverage or target.refer_rate) or target.bounds_mistakes:
        return ""
    least = rounded_up(upper_bound(int(tested.forced.sum()), len(tested), target.confidence), digits=2)
    flag = f"--coverage {1 - least:.10g}" if target.coverage else f"--refer-rate {least:g}"
    return f" These {target.noun} can vouch for {flag}." if least < 1 else ""


def _passes_alone(part: RiskItems, target: Target) -> bool:
    if target.max_error or target.max_miss:
        starts = len(STARTS) if target.max_error else 1
        return _least_p_value(part, target) <= (1 - target.confidence) / starts
    return limit_for_rate(part.measure, part.forced, target.allowed_rate, target.confidence) is not None


def _least_p_value(part: RiskItems, target: Target) -> float:
    grid = every_gap(part.measure[~part.forced])
    return float(p_values_at(part, grid, target.max_error, target.max_miss).min())


def _of_part(part: RiskItems, target: Target, count: int) -> TargetOutOfReach:
    if not len(part):
        return TargetOutOfReach(target, f"No labelled {target.noun} are left to test on. Label more.")
    if target.max_error:
        return _of_errors(part, target, count)
    if target.max_miss:
        return _of_misses(part, target, count)
    return _of_rate(int(part.forced.sum()), len(part), target, count)


def _more_labels(target: Target, growth: float, count: int, at: str) -> TargetOutOfReach:
    needed = int(rounded_up(max(math.ceil(count * growth), count + 1), digits=2))
    kind, remedy = (
        ("", "Add more, which need no labels") if target.by_workload else ("labelled ", "Label more")
    )
    why = (
        f"{count:,} {kind}{target.noun} are too few: {at}about {needed:,} would be needed. {remedy}, or ease the "
        "target or --confidence."
    )
    return TargetOutOfReach(target, why, needed)


def _of_rate(forced: int, tested: int, target: Target, count: int) -> TargetOutOfReach:
    """Explain a referral budget, of which `forced` items are taken already; or a coverage."""
    needed = trials_needed(forced / max(tested, 1), target.allowed_rate, 1 - target.confidence)
    if forced and target.coverage:
        return TargetOutOfReach(
            target, f"{forced:,} of those tested have no answer, and count as missed. Grade them."
        )
    if needed is not None:
        taken = (
            f"{forced:,} of those tested are referred at any threshold, such as blank or unreadable ones, so "
        )
        return _more_labels(target, needed / max(tested, 1), count, taken if forced else "")
    why = (
        f"{forced / tested:.1%} are referred at any threshold, as unreadable, blank or seen only in part, by a "
        "check or by --refer-class, so no number of labels would do. Raise --refer-rate above that; or, to accept "
        "cut texts, give --max-tokens."
    )
    return TargetOutOfReach(target, why)


def _of_misses(tested: RiskItems, target: Target, count: int) -> TargetOutOfReach:
    """Explain --max-miss alone. Referring everything misses no one, so only too few positives can be the cause."""
    assert target.max_miss is not None
    positives = max(int(tested.positive.sum()), 1)
    least_missed = tested.misses(np.zeros(1))[0][0] / positives
    needed = trials_needed(least_missed, target.max_miss, 1 - target.confidence)
    if needed is None:
        why = (
            "Too many positives are called negative with no uncertainty at all, so no number of labels "
            f"would do with this model's measures. Ease the target, or {IMPROVE}."
        )
        return TargetOutOfReach(target, why)
    # A margin, as both counts vary by chance.
    growth = (needed + 2 * math.sqrt(needed)) / positives * (1 + positives**-0.5)
    return _more_labels(target, growth, count, f"the test needs {needed:,} positives, so ")


def _of_errors(tested: RiskItems, target: Target, count: int) -> TargetOutOfReach:
    """Explain --max-error, with or without --max-miss."""
    assert target.max_error is not None
    budget = 1 - target.confidence
    free = tested.measure[~tested.forced]
    if not len(free):
        why = (
            "Every item is referred at any threshold, as unreadable or blank, by a check or by --refer-class."
        )
        return TargetOutOfReach(target, f"{why} No number of labels would do; refer fewer classes.")
    limits = np.quantile(free, STARTS, method="inverted_cdf")
    factors = np.array([_growth(tested, limit, target, budget / len(STARTS)) for limit in limits])
    if np.isfinite(factors).any():
        return _more_labels(target, float(factors.min()), count, "at the rates seen here, ")
    wrong, kept = (int(each[0]) for each in tested.errors(limits[:1]))
    if wrong / kept >= target.max_error:
        seen = f"Even of the {kept:,} most certain {target.noun} tested, {wrong:,} were wrong ({wrong / kept:.1%})"
    elif target.max_miss:
        seen = "Even with nine items in ten referred, too many positives were missed"
    else:
        seen = "The most certain items leave no margin under the target"
    least = faultless_trials(target.max_error, budget)
    caveat = (
        f" (a guess: it takes {least:,} {target.noun} to test this target at all)"
        if len(tested) < least
        else ""
    )
    why = f"{seen}, so at that rate no number of labels would do{caveat}. Ease the target, or {IMPROVE}."
    return TargetOutOfReach(target, why)


def _growth(tested: RiskItems, limit: float, target: Target, budget: float) -> float:
    """Return by what factor the tested items must grow for this limit to pass, if their rates stay."""
    factors = []
    for rate, count in ((target.max_error, tested.errors), (target.max_miss, tested.misses)):
        if rate:
            failures, trials = (int(each[0]) for each in count(np.array([limit])))
            seen = failures / max(trials, 1)
            # A few trials with no failure do not promise none; but allowing for that must not rule a limit out.
            needed = trials_needed(
                min((failures + 0.5) / (trials + 1), seen + (rate - seen) / 4), rate, budget
            )
            factors.append(math.inf if needed is None else needed / max(trials, 1))
    return max(factors)
