"""Why no threshold could be guaranteed, and how many labels would change that."""

import math

import numpy as np

from mcdcli.calibration.risk_control import STARTS, RiskItems, faultless_trials, trials_needed
from mcdcli.calibration.targets import Target, percent
from mcdcli.errors import McdcliError
from mcdcli.sampling.referral import rounded_up


class TargetOutOfReach(McdcliError):
    def __init__(self, target: Target, why: str, needed: int | None) -> None:
        self.needed = needed
        what = "interval" if target.coverage else "threshold"
        super().__init__(
            f"No {what} can promise, with {percent(target.confidence)} confidence, that {target.claims()}. "
            f"{why} Nothing was written."
        )


def _more_labels(target: Target, growth: float, count: int, at: str) -> TargetOutOfReach:
    needed = int(rounded_up(max(math.ceil(count * growth), count + 1), digits=2))
    why = (
        f"{count:,} labelled items are too few: {at}about {needed:,} would be needed. Label more, or ease "
        "the target or --confidence."
    )
    return TargetOutOfReach(target, why, needed)


def of_rate(forced: int, tested: int, target: Target, count: int) -> TargetOutOfReach:
    """For a referral budget, of which `forced` items are taken already; or for a coverage."""
    rate = target.refer_rate or 1 - (target.coverage or 0)
    needed = trials_needed(forced / max(tested, 1), rate, 1 - target.confidence)
    if needed is not None:
        taken = (
            f"{forced:,} of those tested are referred at any threshold, such as blank or unreadable ones, so "
        )
        return _more_labels(target, needed / max(tested, 1), count, taken if forced else "")
    why = (
        f"{forced / tested:.1%} are referred at any threshold, as unreadable or blank, by a check or by --refer-class, "
        "so no number of labels would do. Raise --refer-rate above that."
    )
    return TargetOutOfReach(target, why, None)


def of_risk(tested: RiskItems, target: Target, count: int) -> TargetOutOfReach:
    budget = 1 - target.confidence
    if not target.max_error:
        # Referring everything misses no one, so only a want of positives can stand in the way.
        assert target.max_miss is not None
        positives = max(int(tested.positive.sum()), 1)
        needed = trials_needed(tested.misses(np.zeros(1))[0][0] / positives, target.max_miss, budget)
        if needed is None:
            why = (
                "Too many positives are called negative with no uncertainty at all, so no number of labels "
                "would do. Try another --measure, or a lower --cutoff."
            )
            return TargetOutOfReach(target, why, None)
        growth = (
            (needed + 2 * math.sqrt(needed)) / positives * (1 + positives**-0.5)
        )  # both counts are chancy
        return _more_labels(target, growth, count, f"the test needs {needed:,} positives, so ")
    free = tested.measure[~tested.forced]
    if not len(free):
        why = (
            "Every item is referred at any threshold, as unreadable or blank, by a check or by --refer-class."
        )
        return TargetOutOfReach(target, f"{why} No number of labels would do; refer fewer classes.", None)
    limits = np.quantile(free, STARTS, method="inverted_cdf")
    factors = np.array([_growth(tested, limit, target, budget / len(STARTS)) for limit in limits])
    if np.isfinite(factors).any():
        return _more_labels(target, float(factors.min()), count, "at the rates seen here, ")
    wrong, kept = (int(each[0]) for each in tested.errors(limits[:1]))
    if wrong / kept >= target.max_error:
        seen = f"Even of the {kept:,} most certain items tested, {wrong:,} were wrong ({wrong / kept:.1%})"
    elif target.max_miss:
        seen = "Even with nine items in ten referred, too many positives were missed"
    else:
        seen = "The most certain items leave no margin under the target"
    least = faultless_trials(target.max_error, budget)
    doubt = f" (a guess: it takes {least:,} items to test this target at all)" if len(tested) < least else ""
    why = (
        f"{seen}, so at that rate no number of labels would do{doubt}. Ease the target, or improve the model."
    )
    return TargetOutOfReach(target, why, None)


def _growth(tested: RiskItems, limit: float, target: Target, budget: float) -> float:
    """By what factor the tested items must grow for this limit to pass, if their rates stay."""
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
