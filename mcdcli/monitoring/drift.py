"""What a user should know of the referral rule that a run applied."""

import math

from mcdcli.errors import warn
from mcdcli.records import Readout
from mcdcli.sampling.referral import make_rule
from mcdcli.scoring.tally import Tally
from mcdcli.settings import Policy, Settings

# Strict, because a job that runs every few minutes is tested every few minutes.
SIGNIFICANCE = 0.001


def advise(tally: Tally, readout: Readout, settings: Settings, warn_of_none: bool = True) -> None:
    rule = make_rule(readout, settings)
    tally.decides = rule.decides
    if not rule.decides and warn_of_none:
        warn(
            "Regression has no default threshold, so refer stays empty. Give --threshold std=X in the "
            "target's units, or run `mcdcli calibrate`."
        )
    if settings.threshold is None and rule.thresholds:
        limits = " or ".join(f"{measure} > {limit:g}" for measure, limit in rule.thresholds)
        tally.notes.append(
            f"The default threshold ({limits}) is uncalibrated; `mcdcli calibrate` sets one with a guarantee."
        )


def warn_of_drift(policy: Policy | None, referred: int, items: int, which: str = "of this run's") -> bool:
    """Warn, and return true, if `referred` of `items` departs significantly from calibration."""
    if not policy or not policy.calibration_items or not items:
        return False
    if fisher_p(referred, items, policy.calibration_referred, policy.calibration_items) >= SIGNIFICANCE:
        return False
    warn(
        f"{referred / items:.1%} {which} {items:,} items were referred, against "
        f"{policy.calibration_referred / policy.calibration_items:.1%} of {policy.calibration_items:,} in "
        "calibration. The inputs may have changed, so the guarantee may no longer hold: look at recent "
        "items, and calibrate again."
    )
    return True


def fisher_p(hits: int, count: int, other_hits: int, other_count: int) -> float:
    """Fisher's exact test of two shares: twice the smaller tail. SciPy's takes too long to import."""
    both = hits + other_hits

    def chance(k: int) -> float:
        ways = _log_choose(count, k) + _log_choose(other_count, both - k)
        return math.exp(ways - _log_choose(count + other_count, both))

    if hits * other_count > other_hits * count:
        outward = range(hits, min(count, both) + 1)
    else:
        outward = range(hits, max(0, both - other_count) - 1, -1)
    tail = 0.0
    for k in outward:
        tail += (term := chance(k))
        if term <= tail * 1e-12:
            break
    return min(1.0, 2 * min(tail, 1 - tail + chance(hits)))


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
