"""Recognise dropout that an exporter or an author wrote out with random operators.

The walk follows a random draw through arithmetic with constants until it meets data. It is dropout if a
0-or-constant mask multiplies the data; or if that is followed by the shift of alpha dropout.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcdcli.models.calls import alpha_terms


@dataclass(frozen=True)
class Use:
    """One use of a value v, in either graph format.

    With a constant c: `affine` is scale * v + c, `below` is v < c, and `floor`. With other data:
    `times` is v * data, `times_not` is (1 - v) * data, and `plus` is v + data. Anything else is `other`.
    """

    operation: str
    result: Any = None
    constant: float = 0.0
    scale: float = 1.0
    data: Any = None


@dataclass(frozen=True)
class DropoutPattern:
    """`result` equals `factor` times dropout of `data`."""

    data: Any
    result: Any
    rate: float
    factor: float = 1.0
    alpha: bool = False


Uses = Callable[[Any], list[Use]]


def arithmetic(operation: str, result: Any, first: bool, constant: float | None, data: Any) -> Use:
    """Return the use for a binary operator: add, sub, mul, div, less or greater. `first`: v is its left operand."""
    if constant is None:
        return Use({"mul": "times", "add": "plus"}.get(operation, "other"), result, data=data)
    if operation in ("less", "greater"):
        return Use("below" if (operation == "less") == first else "above", result, constant)
    if operation == "add":
        return Use("affine", result, constant)
    if operation == "sub":
        return Use("affine", result, -constant) if first else Use("affine", result, constant, -1)
    if operation == "mul":
        return Use("affine", result, scale=constant)
    return Use("affine", result, scale=1 / constant) if first and constant else Use("other")


def mask_from_uniform(value: Any, low: float, high: float, uses: Uses) -> DropoutPattern | None:
    if len(found := uses(value)) != 1 or high <= low:
        return None
    use = found[0]
    if use.operation == "affine":
        ends = sorted(use.scale * end + use.constant for end in (low, high))
        return mask_from_uniform(use.result, ends[0], ends[1], uses)
    if use.operation in ("below", "above"):
        below = min(max((use.constant - low) / (high - low), 0), 1)
        return mask_from_bernoulli(use.result, below if use.operation == "below" else 1 - below, uses)
    if use.operation == "floor" and 0 <= low <= 1 and math.isclose(high - low, 1):
        return mask_from_bernoulli(use.result, low, uses)
    return None


def mask_from_bernoulli(value: Any, chance: float, uses: Uses) -> DropoutPattern | None:
    """Return the dropout that a draw amounts to, if any. `value` is 1 with this chance, and otherwise 0."""
    ends = sorted(_meetings(value, 0.0, 1.0, uses), key=lambda end: end[0].operation == "plus")
    if not ends or ends[0][0].operation not in ("times", "times_not"):
        return None
    use, at_zero, at_one = ends[0]
    if use.operation == "times_not":
        at_zero, at_one = 1 - at_zero, 1 - at_one
    if (at_zero == 0) == (at_one == 0):
        return None
    rate, height = (1 - chance, at_one) if at_zero == 0 else (chance, at_zero)
    if len(ends) == 1:
        return DropoutPattern(use.data, use.result, rate, height * (1 - rate))
    shift, *shifts = ends[1]
    if len(ends) > 2 or shift.operation != "plus" or shift.data is not use.result or rate >= 1:
        return None
    if shifts == [0, 0]:  # tf2onnx writes where(kept, x, 0) as kept * x + (not kept) * 0
        return DropoutPattern(use.data, shift.result, rate, height * (1 - rate))
    found = (height, *(shifts[::-1] if at_zero == 0 else shifts))
    if all(math.isclose(a, b, abs_tol=2e-3) for a, b in zip(found, alpha_terms(rate), strict=True)):
        return DropoutPattern(use.data, shift.result, rate, alpha=True)
    return None


def _meetings(value: Any, at_zero: float, at_one: float, uses: Uses) -> list[tuple[Use, Any, Any]]:
    """Return where the draw meets data, with what it has become by then for a draw of 0 and of 1."""
    found = []
    for use in uses(value):
        if use.operation == "affine":
            moved = (use.scale * at_zero + use.constant, use.scale * at_one + use.constant)
            found += _meetings(use.result, *moved, uses)
        else:
            found.append((use, at_zero, at_one))
    return found
