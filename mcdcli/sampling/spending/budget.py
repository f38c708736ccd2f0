"""What T passes cost, by counted multiplications, and what -T auto makes of that."""

from collections.abc import Sequence
from typing import Any

from mcdcli.models.description import Plan
from mcdcli.settings import Settings

MOST_PASSES = 1000
DEAR_PASSES = 32  # where not even the usual number is nearly free
_SPARE_WORK = 10  # further passes may add less than one part in so many


def cost(plans: Sequence[Plan], passes: int) -> float:
    """An item's work, in plain passes. A member with no dropout runs once."""
    once, each = _work(plans)
    return (once + passes * each) / max(once + each, 1)


def auto_outcome(plans: Sequence[Plan], can_stop: bool) -> dict[str, Any]:
    """The settings that stand in for -T auto. Whole numbers alone decide, so all machines agree."""
    once, each = _work(plans)
    free = min(1 + (once + each - 1) // (_SPARE_WORK * each), MOST_PASSES) if each else Settings.passes
    if free >= Settings.passes:
        return {"passes": free}
    return {"passes": DEAR_PASSES} | ({"stop_early": True} if can_stop else {})


def _work(plans: Sequence[Plan]) -> tuple[int, int]:
    """That is done once, and in each pass."""
    each = sum(plan.work_per_pass for plan in plans if plan.sites)
    return sum(plan.work_once + plan.work_per_pass for plan in plans) - each, each
