"""Calls that keep a GPU busy. It has no small cache to fit, and each call costs it much.

`memory` is the device's, in bytes. A batch that runs out of it all the same is halved.
"""

import math

from mcdcli.models.description import Plan

_MOST_VALUES = 1 << 28  # larger calls are no faster
# Every thread holds a batch's items and the statistics of its outputs in the machine's own memory.
_INPUT_VALUES, _OUTPUT_VALUES = 1 << 25, 1 << 22
_MOST_ITEMS = 1 << 17


def call_values(memory: int) -> int:
    """Return the values in a call's largest tensor. Each thread keeps about one such on the device."""
    return min(memory // 256, _MOST_VALUES)


def gpu_sized_batch(plan: Plan, memory: int) -> int:
    """Return a power of two, so that shards divide into whole batches: cuDNN plans anew for each size."""
    inputs = sum(map(math.prod, plan.shapes))
    fitting = min(
        call_values(memory) // plan.widest,
        _INPUT_VALUES // max(inputs, 1),
        _OUTPUT_VALUES // max(math.prod(plan.output_shape), 1),
        _MOST_ITEMS,
    )
    return 1 << (max(fitting, 1).bit_length() - 1)


def passes_per_call(plan: Plan, items: int, memory: int) -> int:
    """Return how many passes go to one call of a head that takes several."""
    return max(call_values(memory) // (items * plan.widest_in_head), 1)


def chunk_values(memory: int) -> int:
    """Return how many outputs are turned into statistics at a time, through several copies in float64."""
    return call_values(memory) // 16


def mask_bytes(memory: int) -> int:
    """Return the room for one network's masks. Those beyond it are uploaded for each batch."""
    return memory // 8
