"""What T passes cost, by counted multiplications, and what -T auto and --device auto make of that."""

import math
from collections.abc import Sequence

from mcdcli.models.description import Plan
from mcdcli.settings import Settings

MOST_PASSES = 1000
_SPARE_WORK = 10  # further passes may add less than one part in so many
_OUTPUT_WORK = 1000  # the statistics of one output value of one pass
_TEXT_FACTOR = 10  # work is counted on very short texts
CORE_RATE = 30 * 10**9  # multiplications a second
GPU_START_WORK = 5 * CORE_RATE  # each core could do this while torch and CUDA start
GPU_CALL_WORK = CORE_RATE // 500  # a smaller call is done as soon on the CPU


def cost(plans: Sequence[Plan], passes: int) -> float:
    """Return an item's work, in plain passes. A member with no dropout runs once."""
    once, each = _work(plans)
    return (once + passes * each) / max(once + each, 1)


def item_work(plans: Sequence[Plan], passes: int) -> int:
    """Count the multiplications of one item, with its statistics."""
    repeats = passes if any(plan.sites for plan in plans) else 1
    return sum(
        (plan.work_once + plan.work_per_pass * (passes if plan.sites else 1))
        * (_TEXT_FACTOR if plan.any_length else 1)
        + repeats * _OUTPUT_WORK * max(math.prod(plan.output_shape), 1)
        for plan in plans
    )


def auto_passes(plans: Sequence[Plan]) -> int:
    """Give the T that -T auto comes to. Whole numbers alone decide, so all machines agree."""
    once, each = _work(plans)
    free = min(1 + (once + each - 1) // (_SPARE_WORK * each), MOST_PASSES) if each else 0
    return max(free, Settings.passes)


def _work(plans: Sequence[Plan]) -> tuple[int, int]:
    """Return the multiplications that are done once, and those of each pass."""
    each = sum(plan.work_per_pass for plan in plans if plan.sites)
    return sum(plan.work_once + plan.work_per_pass for plan in plans) - each, each
