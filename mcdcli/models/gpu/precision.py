"""Which type each step computes in, under --precision float16.

An overflow must reach the outputs, where it is found. A sigmoid, a division or a maximum would turn an infinity into
a plausible number, so an infinity becomes NaN whenever it leaves float16 or meets a maximum. A comparison would hide
even that, so whatever leads to one stays in float32.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from onnx_ir import DataType
from torch import Tensor

from mcdcli.models.gpu.operators.operator import without_infinities
from mcdcli.models.gpu.steps import Step
from mcdcli.models.onnx.editing import SHAPE_ONLY
from mcdcli.types import Array

_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = float(np.finfo(np.float16).smallest_normal)
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_HIDE_NAN = {*_COMPARISONS, "ArgMax", "ArgMin", "Sign", "IsInf", "IsNaN", "ai.onnx.ml.Imputer"}
_KEEP_RAW = {"Cast", "Clip", "Div", "ai.onnx.ml.Imputer"}  # beside those that follow their inputs
_FAINT = 64 * _SMALLEST  # with room for the weights, which make values smaller


def mark_before_decisions(steps: Sequence[Step], needed: set[str]) -> None:
    """Keep in float32 all that leads to a step that hides NaN, or to a `needed` value. Those gain its inputs."""
    for step in reversed(steps):
        is_needed = not needed.isdisjoint(step.outputs)
        for branch in step.branches:
            needed.update(branch.outputs if is_needed else ())
            mark_before_decisions(branch.steps, needed)
        to_whole = step.op == "Cast" and not DataType(step.attributes["to"]).is_floating_point()
        if (is_needed or to_whole or step.op in _HIDE_NAN) and step.op not in SHAPE_ONLY:
            step.is_single = True
            needed.update(filter(None, step.inputs))


def mark_first_products(steps: Sequence[Step], raw: set[str]) -> None:
    """Keep in float32 a matrix product of `raw` features: float16 holds no income, and too few digits of a latitude."""
    for step in steps:
        for branch in step.branches:
            mark_first_products(branch.steps, raw)
        if raw.isdisjoint([*step.inputs, *(name for branch in step.branches for name in branch.outputs)]):
            continue
        if step.op in ("Einsum", "Gemm", "MatMul"):
            step.is_single = True
        elif step.operator.precision == "follows" or step.op in _KEEP_RAW:
            raw.update(filter(None, step.outputs))


def without_faint_items(items: Tensor) -> Tensor:
    """Put NaN for each item so small that it would underflow, so that it is done again as one that overflows."""
    if not items.numel():
        return items
    largest = torch.linalg.vector_norm(items.reshape(len(items), -1), math.inf, 1)
    is_faint = (largest > 0) & (largest < _FAINT)
    return items.masked_fill(is_faint.reshape(-1, *[1] * (items.ndim - 1)), math.nan)


def is_bias(step: Step, at: int) -> bool:
    return at == 2 and step.op in ("Conv", "ConvTranspose", "Gemm")


def fits_half(stored: Array, may_vanish: bool = False) -> bool:
    """Tell whether float16 can hold these values. It cannot hold an attention mask's, nor a lone epsilon."""
    if stored.dtype != np.float32 or not stored.size:
        return bool(stored.dtype != np.float64)
    largest = max(stored.max(), -stored.min())
    return bool(largest <= _LARGEST and (may_vanish or largest == 0 or largest >= _SMALLEST))


def type_for(step: Step, computed: Sequence[Tensor], stored_fit: bool) -> Any:
    """Return the type of a step's floating-point inputs. `computed` are those that are neither stored nor masks."""
    kinds = {each.dtype for each in computed if each.is_floating_point()}
    # As in a normalisation that is spelled out.
    is_square = step.op == "Mul" and step.inputs[0] == step.inputs[1]
    # Before opset 11, a Pad's value is an attribute.
    stored_fit &= step.op != "Pad" or fits_half(np.array(step.attributes.get("value", 0), np.float32))
    if step.is_single or not stored_fit or is_square or torch.float64 in kinds:
        return torch.float32
    if step.operator.precision == "half" or (
        step.operator.precision == "follows" and kinds == {torch.float16}
    ):
        return torch.float16
    return torch.float32


def converted(tensor: Tensor, dtype: Any) -> Tensor:
    """Turn float32 into float16 or back, as `dtype` asks. Other types stay."""
    if tensor.dtype == torch.float16 and dtype == torch.float32:
        return without_infinities(tensor).float()
    return tensor.half() if tensor.dtype == torch.float32 and dtype == torch.float16 else tensor
