"""Made-up items that a model takes, for the trials that come before any real one is scored."""

import math

import numpy as np

from mcdcli.inputs.text.roles import LENGTH, MASK, POSITIONS, token_roles
from mcdcli.models.description import Description, Plan
from mcdcli.records import ANY_LENGTH, STRING, Array, InputSpec, Shape, Shapes, Tensors

# A model may look some of its numbers up in a table, counting from 0 or from 1.
STYLES = ("varied", "from 0", "from 1")
TRIAL_LENGTH = 11  # of a sequence of any length
_TEXTS = ("the first of three", "a second text that is a little longer", "and one more")


def trial_items(shapes: Shapes, description: Description, style: str, length: int = TRIAL_LENGTH) -> Tensors:
    """Three fixed items. Varied ones are at the scales that different models expect."""
    roles = token_roles(description.inputs) if len(shapes) > 1 else {}
    sized = [(length,) if shape == ANY_LENGTH else shape for shape in shapes]
    named = {}
    for at, (spec, shape) in enumerate(zip(description.inputs, sized, strict=True)):
        role = roles.get(spec.name)
        if role in (MASK, LENGTH):
            tokens = min(
                math.prod(each)
                for each, other in zip(sized, description.inputs, strict=True)
                if roles.get(other.name, LENGTH) != LENGTH
            )
            named[spec.name] = np.full((3, *shape), 1 if role == MASK else tokens, spec.dtype)
        elif role == POSITIONS:
            named[spec.name] = np.tile(np.arange(shape[0], dtype=spec.dtype), (3, 1))
        else:
            named[spec.name] = _with_categories(_values(shape, spec.dtype, style, at), spec)
    return Tensors(named)


def trial_of(plan: Plan, description: Description, length: int = TRIAL_LENGTH) -> Tensors:
    """Items that the model is known to take."""
    return trial_items(plan.shapes, description, plan.style, length)


def _values(shape: Shape, dtype: str, style: str, seed: int) -> Array:
    if dtype == STRING:
        return np.repeat(np.array(_TEXTS, STRING), math.prod(shape)).reshape(3, *shape)
    uniform = (np.random.PCG64(seed).random_raw(3 * math.prod(shape)) / 2**64).reshape(3, *shape)
    if style != "varied":
        return np.asarray((uniform * 0.49 + (style == "from 1")).astype(dtype))  # whether cut or rounded
    if np.dtype(dtype).kind != "f":
        return np.asarray((uniform * (256 if dtype == "uint8" else 2)).astype(np.int64).astype(dtype))
    return np.stack([uniform[0], uniform[1] * 4 - 2, uniform[2] * 16]).astype(dtype)


def _with_categories(values: Array, spec: InputSpec) -> Array:
    rows = values.reshape(3, -1)
    for at, known in enumerate(spec.categories if len(spec.categories) == rows.shape[1] else ()):
        if known:
            rows[:, at] = np.array([known[item % len(known)] for item in range(3)], STRING).astype(rows.dtype)
    return rows.reshape(values.shape)
