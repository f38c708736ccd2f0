"""What T passes cost, by counted multiplications, and what -T auto makes of that."""

from collections.abc import Sequence

from mcdcli.models.description import Plan
from mcdcli.settings import Settings

MOST_PASSES = 1000
_SPARE_WORK = 10  # further passes may add less than one part in so many


def cost(plans: Sequence[Plan], passes: int) -> float:
    """Return an item's work, in plain passes. A member with no dropout runs once."""
    once, each = _work(plans)
    return (once + passes * each) / max(once + each, 1)


def auto_passes(plans: Sequence[Plan]) -> int:
    """Give the T that -T auto comes to. Whole numbers alone decide, so all machines agree."""
    once, each = _work(plans)
    free = min(1 + (once + each - 1) // (_SPARE_WORK * each), MOST_PASSES) if each else 0
    return max(free, Settings.passes)


def _work(plans: Sequence[Plan]) -> tuple[int, int]:
    """Return the multiplications that are done once, and those of each pass."""
    each = sum(plan.work_per_pass for plan in plans if plan.sites)
    return sum(plan.work_once + plan.work_per_pass for plan in plans) - each, each
