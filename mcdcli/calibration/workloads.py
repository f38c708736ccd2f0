"""A referral budget: the threshold that keeps it, and the error and misses that the labels vouch for there.

The threshold looks at no label, so each bound is a binomial limit (Clopper and Pearson's) at that one threshold.
"""

import math
from dataclasses import dataclass, replace

from mcdcli.calibration import input_limits, risk_control, shortfall
from mcdcli.calibration.input_limits import InputCheckFitter
from mcdcli.calibration.risk_control import RiskItems
from mcdcli.calibration.targets import Target
from mcdcli.calibration.thresholds import Certified, Tested
from mcdcli.checks.check import InputCheck
from mcdcli.checks.registry import USUAL_INPUT_RATE
from mcdcli.errors import warn
from mcdcli.sampling.parts import join
from mcdcli.sampling.referral import rounded_up

# How the parts of one promise share its chance of failing. The rest pays for picking a row from the table of
# choices, which favours lucky rows. The rows share most of their items, so that costs far less than a share for
# each row would: see benchmarks/choosing.py.
SHARES = {"refer_rate": 0.3, "max_error": 0.2, "max_miss": 0.15}
SHARES["false_alarms"] = SHARES["max_miss"]  # shown beside the misses, and no part of the promise


@dataclass(frozen=True)
class WorkloadTest:
    """The cases that test a referral budget. Those without a label help to set its threshold."""

    labelled: Tested
    unlabelled: Tested | None
    counts: dict[str | None, int]  # of all the labelled cases, by group
    items_a_case: float
    fitter: InputCheckFitter
    lacks_easier: bool = False  # whether the unlabelled cases were left out for looking easier

    def threshold(self, target: Target) -> Certified:
        """Find the lowest threshold within the target's budget, and add to the target what holds there."""
        found = self._within_budget(target) if target.refer_rate else self._without_budget(target)
        if not target.bounds_mistakes:
            return found
        items = self.labelled.checked(found.checks)
        names = ["max_error", "max_miss"] if target.has_positives else ["max_error"]
        bounds = {name: bound_of(items, found.limit, name, target) for name in names}
        evidence = found.evidence | {name: items.seen(name, found.limit) for name in names}
        return replace(found, target=replace(found.target, bounds=bounds), evidence=evidence)

    def _within_budget(self, target: Target) -> Certified:
        rate, fitter = target.allowed_rate, self.fitter
        own = _for_part(target, "refer_rate") if target.bounds_mistakes else target

        def limit_for(items: RiskItems) -> float | None:
            return risk_control.limit_for_parts(items, rate, own.confidence)

        if limit_for(items := self._checked([])) is None:
            self._warn_or_refuse(items, target, own)
            return self._without_budget(target)
        fewest = min(map(len, items.parts().values()))
        checks = fitter.fit(input_limits.input_rate(own, fewest, self.items_a_case))
        if (limit := limit_for(items := self._checked(checks))) is None:
            warn(
                "The input checks use up all of --refer-rate that these items can vouch for, so nothing is "
                "referred for being uncertain. Raise it, add items, or give --input-checks 0."
            )
            limit = math.inf
        # Each step back refers a part of what the last did, so these tests are one sequence, with no correction.
        while limit_for(items) is None:
            checks = fitter.fit(fitter.rate / 4) if fitter.rate > 1e-9 else []
            items = self._checked(checks)
        return Certified(target, limit, checks, {"refer_rate": items.seen("refer_rate", limit)})

    def _without_budget(self, target: Target) -> Certified:
        """Refer nothing for being uncertain. A bad input is still referred, so no share can be promised."""
        checks = self.fitter.fit(target.input_checks or USUAL_INPUT_RATE)
        return Certified(replace(target, keeps_budget=False), math.inf, checks, {})

    def _warn_or_refuse(self, items: RiskItems, target: Target, own: Target) -> None:
        """Deal with a budget that cannot be shown. If only items are lacking, the labels still have their promise."""
        more = self.unlabelled.items.parts() if self.unlabelled else {}
        counts = {name: count + len(more.get(name, ())) for name, count in self.counts.items()}
        refusal = shortfall.refusal(items, own, counts)
        # One small group must not switch off the referrals of all the others.
        if refusal.needed is None or items.groups or not target.bounds_mistakes:
            raise shortfall.TargetOutOfReach(target, refusal.why, refusal.needed)
        warn(
            f"{counts[None]:,} {target.noun} are too few to vouch for --refer-rate {target.refer_rate:g}, so this "
            f"policy refers nothing for being uncertain. Raise it, or give about {refusal.needed:,} {target.noun}; "
            f"the further ones {'need labels too' if self.lacks_easier else 'need no labels'}."
        )

    def _checked(self, checks: list[InputCheck]) -> RiskItems:
        return join([each.checked(checks) for each in (self.labelled, self.unlabelled) if each])


def bound_of(items: RiskItems, limit: float, name: str, target: Target) -> float:
    """Return what a rate of `RiskItems.seen` is at most, overall and in every group.

    That fails only if the worst group's own bound does, so the groups need no correction.
    """
    confidence = _for_part(target, name).confidence
    bound = max(
        risk_control.upper_bound(*each.seen(name, limit), confidence) for each in items.parts().values()
    )
    return rounded_up(bound, digits=3 if bound >= 0.1 else 2)


def _for_part(target: Target, part: str) -> Target:
    return replace(target, confidence=1 - SHARES[part] * (1 - target.confidence))
