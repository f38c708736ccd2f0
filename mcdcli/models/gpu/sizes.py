"""Calls that keep a GPU busy. It has no small cache to fit, and each call costs it much."""

import math

from mcdcli.models.description import Plan

_CALL_VALUES = 1 << 26  # in the largest tensor of one call; one that runs out of memory is halved
# Every thread holds a batch's items and the statistics of its outputs in the machine's own memory.
_INPUT_VALUES, _OUTPUT_VALUES = 1 << 24, 1 << 22
_MOST_ITEMS = 4096


def gpu_sized_batch(plan: Plan) -> int:
    """A power of two, so that shards divide into whole batches: cuDNN plans anew for each size."""
    inputs = sum(map(math.prod, plan.shapes))
    fitting = min(
        _CALL_VALUES // plan.widest,
        _INPUT_VALUES // max(inputs, 1),
        _OUTPUT_VALUES // max(math.prod(plan.output_shape), 1),
        _MOST_ITEMS,
    )
    return 1 << (max(fitting, 1).bit_length() - 1)


def passes_per_call(plan: Plan, items: int) -> int:
    """Of a head that takes several."""
    return max(_CALL_VALUES // (items * plan.widest_in_head), 1)
