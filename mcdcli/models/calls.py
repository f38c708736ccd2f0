"""Run a program on a batch, within the batch sizes that its plan allows."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from mcdcli.errors import McdcliError, is_our_bug
from mcdcli.models.description import Description, MaskPlace, Plan, Program
from mcdcli.models.gpu.arrays import AnyArray, joined, namespace_of, to_host
from mcdcli.models.stages import pooled_stage
from mcdcli.types import ANY_LENGTH, Array, Shape, Tensors

# The axes of a tensor that follow a sequence's length, and whether the batch is merged with each.
Steps: TypeAlias = tuple[tuple[int, bool], ...]

# Values in the largest tensor of one call. A head's stay in a core's own cache, for pass after pass; a trunk's
# may reach into the shared one, since more items also spread the cost of reading its weights.
CALL_VALUES = 1 << 18
_TRUNK_VALUES = 1 << 20
_SELU_LIMIT = -1.7580993408473766  # where alpha dropout sends a dropped unit
# Neither runtime has a type for this on a CPU, and TorchScript drops a GPU's, so the allocators' own words
# have to do.
_NO_MEMORY = re.compile(
    r"Failed to allocate memory|\bbad.alloc(ation)?\b|DefaultCPUAllocator: (can't allocate|not enough) memory"
    r"|(CUDA|MPS backend) out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED"
)
_NO_CUDA_MEMORY = re.compile(r"(?m)^(\w+: )?CUDA error: out of memory$")  # lines of advice follow it


class ModelFailedError(McdcliError):
    """The runtime raised an error. The message is its own."""


def cache_sized_batch(plan: Plan) -> int:
    return min(max(_TRUNK_VALUES // plan.widest, 1), 1024)


def mask_inputs(plan: Plan, kept: Sequence[Array]) -> list[Array]:
    """Turn each site's (C, units) booleans into the program's inputs, (C, *place.shape) float32."""
    inputs = []
    for site, place, flat in zip(plan.sites, plan.places, kept, strict=True):
        shaped = flat.reshape(len(flat), *place.shape)
        if site.shifts:
            scale, kept_shift, dropped_shift = map(np.float32, alpha_terms(site.rate))
            inputs += [shaped * scale, np.where(shaped, kept_shift, dropped_shift)]
        else:
            inputs.append(np.multiply(shaped, np.float32(1 / (1 - site.rate)), dtype=np.float32))
    return inputs


def alpha_terms(rate: float) -> tuple[float, float, float]:
    """Return the scale and the two shifts of alpha dropout.

    Alpha dropout gives a kept unit `scale * x + kept_shift`, and a dropped one `dropped_shift`.
    """
    scale = 1 / math.sqrt((1 - rate) * (1 + rate * _SELU_LIMIT**2))
    kept_shift = -scale * _SELU_LIMIT * rate
    return scale, kept_shift, scale * _SELU_LIMIT + kept_shift


def input_places(plan: Plan) -> list[MaskPlace]:
    """Return the place of each mask input."""
    return [
        place for site, place in zip(plan.sites, plan.places, strict=True) for _ in range(1 + site.shifts)
    ]


def identity_inputs(plan: Plan) -> list[Array]:
    """Return mask inputs for one pass that changes nothing."""
    inputs = []
    for site, place in zip(plan.sites, plan.places, strict=True):
        ones = np.ones((1, *place.shape), np.float32)
        inputs += [ones, ones * 0] if site.shifts else [ones]
    return inputs


def filled(x: Tensors, least: int) -> Tensors:
    """Fill a batch with copies of its last item, up to the least that the model takes."""
    return x if len(x) >= least else x[np.minimum(np.arange(least), len(x) - 1)]


def one_by_one(x: Tensors, least: int) -> list[Tensors]:
    """Return a batch for each item, filled with its own copies."""
    return [filled(x[at : at + 1], least) for at in range(len(x))]


def stack_sequences(x: Tensors) -> Tensors:
    """Turn sequences that have one length, and come as objects, into plain arrays."""
    return x.map(lambda each: np.stack(list(each)) if each.dtype == object else each)


def by_length(x: Tensors) -> tuple[Iterable[tuple[int, Tensors]], Array]:
    """Group texts by their length, and return each one's place among the groups' items.

    Only texts of one length share a call. None is padded, so none can feel its neighbours.
    """
    lengths = np.fromiter(map(len, x.arrays[x.shapes.index(ANY_LENGTH)]), int)
    groups = ((length, stack_sequences(x[lengths == length])) for length in np.unique(lengths).tolist())
    return groups, np.argsort(np.argsort(lengths, kind="stable"))


def as_inputs(arrays: Sequence[Array], description: Description) -> Tensors:
    """Give arrays the names and types of a model's inputs, by position."""
    inputs = zip(description.inputs, arrays, strict=True)
    return Tensors({spec.name: np.ascontiguousarray(values, spec.dtype) for spec, values in inputs})


def merges_batch(place: MaskPlace) -> bool:
    """Return whether the batch's axis is merged with another."""
    return place.axis is not None and place.shape[place.axis] > 1


def spread(mask: AnyArray, place: MaskPlace, items: int) -> AnyArray:
    """Make a mask of shape (C, *place.shape) broadcast over a batch; see `merges_batch`."""
    if place.axis is None or place.shape[place.axis] == 1 or items == 1:
        return mask
    if place.interleaved:
        return namespace_of(mask).repeat(mask, items, axis=place.axis + 1)
    return joined([mask] * items, axis=place.axis + 1)


class Batch:
    """B items whose trunk has run; any number of passes can follow."""

    def __init__(self, program: Program, plan: Plan, x: Tensors, per_call: int | None = None) -> None:
        self._program, self.plan = program, plan
        step = min(plan.most or len(x), per_call or len(x))
        parts = [x[start : start + step] for start in range(0, len(x), step)]
        self._calls: list[tuple[Any, int, int]] = [
            (called(program.trunk, filled(part, plan.least)), max(len(part), plan.least), len(part))
            for part in parts
        ]

    def run(self, masks: Sequence[AnyArray], passes: int) -> Array:
        """Run C passes with these mask inputs, and return (C, B, values per item)."""
        return to_host(self.outputs(masks, passes))[0]

    def outputs(self, masks: Sequence[AnyArray], passes: int) -> AnyArray:
        """Do as `run`, but leave the outputs on the program's device."""
        outputs = [
            called(self._program.head, state, self._spread(masks, size), size, passes)[:, :real]
            for state, size, real in self._calls
        ]
        return outputs[0] if len(outputs) == 1 else joined(outputs, axis=1)

    def plain(self) -> Array:
        """Return (1, B, values per item), with dropout off."""
        return self.run(identity_inputs(self.plan), 1)

    def features(self, steps: Steps = ()) -> Array:
        """Return (B, D), averaged over space or time."""
        return np.concatenate(
            [
                self._pooled(_averaged(self._features(state, size), steps, size), size)[:real]
                for state, size, real in self._calls
            ]
        )

    def stages(self, steps: Sequence[Steps] = ()) -> list[Array]:
        """Return (B, D) for each stage. One whose first axis is not the batch has no columns."""
        calls = []
        for state, size, real in self._calls:
            pairs = zip_longest(self._stages(state, size), steps, fillvalue=())
            tensors = [_averaged(np.asarray(tensor), tuple(own), size) for tensor, own in pairs]
            calls.append([pooled_stage(t)[:real] if len(t) == size else np.empty((real, 0)) for t in tensors])
        return [np.concatenate(parts) for parts in zip(*calls, strict=True)]

    def inner_shapes(self) -> list[Shape]:
        """Return the shapes of the first call's features, and then of its stages."""
        state, size, _ = self._calls[0]
        return [each.shape for each in (self._features(state, size), *self._stages(state, size))]

    def _features(self, state: Any, size: int) -> Array:
        return np.asarray(
            called(self._program.features, state, self._spread(identity_inputs(self.plan), size), size)
        )

    def _stages(self, state: Any, size: int) -> list[Array]:
        return list(called(self._program.stages, state, self._spread(identity_inputs(self.plan), size)))

    def _spread(self, masks: Sequence[AnyArray], items: int) -> list[Any]:
        return [
            spread(mask, place, items) for mask, place in zip(masks, input_places(self.plan), strict=True)
        ]

    def _pooled(self, tensor: Array, items: int) -> Array:
        first = self.plan.places[0] if self.plan.places else None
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


def _averaged(tensor: Array, steps: Steps, items: int) -> Array:
    for axis, merged in steps:
        split = (*tensor.shape[:axis], items if merged else 1, -1, *tensor.shape[axis + 1 :])
        tensor = tensor.reshape(split).mean(axis=axis + 1)
    return tensor


def raise_if_out_of_memory(error: Exception) -> None:
    """Raise MemoryError if a runtime's error means that.

    Only a message's last line is read, since torch quotes the model's source above it.
    """
    if isinstance(error, MemoryError):
        raise error
    cause = str(error).strip().rpartition("\n")[2]
    if (
        type(error).__name__ == "OutOfMemoryError"
        or _NO_MEMORY.search(cause)
        or _NO_CUDA_MEMORY.search(str(error))
    ):
        raise MemoryError from error


def last_line(error: Exception | str) -> str:
    """Return the cause in a runtime's long message."""
    line = str(error).strip().rpartition("\n")[2] or type(error).__name__
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (.*Status Message: )?", "", line)[:300].strip(" .")


def called(step: Callable[..., Any], *arguments: Any) -> Any:
    """Call a step of the model, and raise its errors as ModelFailedError.

    Only what is raised here may be blamed on the model.
    """
    try:
        return step(*arguments)
    except Exception as error:  # each runtime has errors of its own
        if isinstance(error, MemoryError | McdcliError) or is_our_bug(error):
            raise
        raise_if_out_of_memory(error)
        raise ModelFailedError(str(error) or type(error).__name__) from error


def _holds(place: MaskPlace, tensor: Array, items: int) -> bool:
    """Return whether this is the site's own tensor."""
    expected = [size * (items if axis == place.axis else 1) for axis, size in enumerate(place.tensor)]
    return list(tensor.shape) == expected
