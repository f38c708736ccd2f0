"""Run a program on a batch, within the batch sizes that its plan allows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mcdcli.models.description import Layout, Plan, Program
from mcdcli.records import Array
from mcdcli.sampling.masks import alpha_terms, multiplier

# Values in the largest tensor of one call. A head's stay in a core's own cache, for pass after pass; a trunk's
# may spill into the shared one, since more items also spread the cost of reading its weights.
CALL_VALUES = 1 << 18
_TRUNK_VALUES = 1 << 20


def cache_sized_batch(plan: Plan) -> int:
    return min(max(_TRUNK_VALUES // plan.widest, 1), 1024)


def mask_inputs(plan: Plan, kept: Sequence[Array]) -> list[Array]:
    """Per site (C, units) booleans -> the program's inputs, (C, *layout) float32."""
    inputs = []
    for site, layout, flat in zip(plan.sites, plan.layouts, kept, strict=True):
        shaped = flat.reshape(len(flat), *layout.shape)
        if site.shifts:
            scale, kept_shift, dropped_shift = map(np.float32, alpha_terms(site.rate))
            inputs += [shaped * scale, np.where(shaped, kept_shift, dropped_shift)]
        else:
            inputs.append(multiplier(shaped, site.rate))
    return inputs


def input_layouts(plan: Plan) -> list[Layout]:
    """The layout of each mask input."""
    return [
        layout for site, layout in zip(plan.sites, plan.layouts, strict=True) for _ in range(1 + site.shifts)
    ]


def identity_inputs(plan: Plan) -> list[Array]:
    """Mask inputs for one pass that changes nothing."""
    inputs = []
    for site, layout in zip(plan.sites, plan.layouts, strict=True):
        ones = np.ones((1, *layout.shape), np.float32)
        inputs += [ones, ones * 0] if site.shifts else [ones]
    return inputs


def filled(x: Array, least: int) -> Array:
    """Copies of the last item bring a batch up to the least that the model takes."""
    return x if len(x) >= least else np.concatenate([x, np.repeat(x[-1:], least - len(x), axis=0)])


def spread(mask: Array, layout: Layout, items: int) -> Array:
    """(C, *layout) -> masks that broadcast over a batch, where its axis is merged with another."""
    if layout.axis is None or layout.shape[layout.axis] == 1 or items == 1:
        return mask
    if layout.interleaved:
        return np.repeat(mask, items, axis=layout.axis + 1)
    return np.concatenate([mask] * items, axis=layout.axis + 1)


class Batch:
    """B items whose trunk has run; any number of passes can follow."""

    def __init__(self, program: Program, plan: Plan, x: Array, per_call: int | None = None) -> None:
        self._program, self._plan = program, plan
        step = min(plan.most or len(x), per_call or len(x))
        parts = [x[start : start + step] for start in range(0, len(x), step)]
        self._calls: list[tuple[Any, int, int]] = [
            (program.trunk(filled(part, plan.least)), max(len(part), plan.least), len(part)) for part in parts
        ]

    def run(self, masks: Sequence[Array], passes: int) -> Array:
        """Mask inputs of C passes -> (C, B, values per item)."""
        outputs = [
            self._program.head(state, self._spread(masks, size), size, passes)[:, :real]
            for state, size, real in self._calls
        ]
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=1)

    def plain(self) -> Array:
        """(1, B, values per item), with dropout off."""
        return self.run(identity_inputs(self._plan), 1)

    def features(self) -> Array:
        """(B, D), averaged over space or time."""
        ones = identity_inputs(self._plan)
        return np.concatenate(
            [
                self._pooled(self._program.features(state, self._spread(ones, size), size), size)[:real]
                for state, size, real in self._calls
            ]
        )

    def _spread(self, masks: Sequence[Array], items: int) -> list[Array]:
        return [
            spread(mask, layout, items) for mask, layout in zip(masks, input_layouts(self._plan), strict=True)
        ]

    def _pooled(self, tensor: Array, items: int) -> Array:
        first = self._plan.layouts[0] if self._plan.layouts else None
        if first and first.axis is not None and _holds(first, tensor, items):
            shape, axis = first.tensor, first.axis
            pair = (shape[axis], items) if first.interleaved else (items, shape[axis])
            split = tensor.reshape(*shape[:axis], *pair, *shape[axis + 1 :])
            tensor = np.moveaxis(split, axis + first.interleaved, 0)
        elif len(tensor) != items:
            tensor = tensor.reshape(items, -1)
        shape = tuple(size for size in tensor.shape[1:] if size > 1) or (1,)
        tensor = tensor.reshape(items, *shape).astype(np.float64)
        # Feature maps have their channels first, unless the first two sizes form the square; sequences, last.
        if len(shape) > 2 and not shape[0] == shape[1] != shape[2]:
            return np.asarray(tensor.reshape(items, shape[0], -1).mean(axis=2))
        return np.asarray(tensor.reshape(items, -1, shape[-1]).mean(axis=1))


def _holds(layout: Layout, tensor: Array, items: int) -> bool:
    """Whether this is the site's own tensor."""
    expected = [size * (items if axis == layout.axis else 1) for axis, size in enumerate(layout.tensor)]
    return list(tensor.shape) == expected
