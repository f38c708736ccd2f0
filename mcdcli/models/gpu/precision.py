"""Which type each step computes in, under --precision float16.

An overflow must reach the outputs, where it is found. A sigmoid, a division or a maximum would turn an infinity into
a plausible number, so an infinity becomes NaN whenever it leaves float16 or meets a maximum. A comparison would hide
even that, so whatever leads to one stays in float32.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from onnx_ir import DataType
from torch import Tensor

from mcdcli.models.gpu.operators.operator import without_infinities
from mcdcli.models.gpu.steps import Step, read_by
from mcdcli.models.onnx.editing import SHAPE_ONLY
from mcdcli.types import Array

Sources: TypeAlias = dict[str, set[str]]  # for each value, the model's inputs that it comes from

_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = float(np.finfo(np.float16).smallest_normal)
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_HIDE_NAN = {*_COMPARISONS, "ArgMax", "ArgMin", "Sign", "IsInf", "IsNaN", "ai.onnx.ml.Imputer"}
_CONVOLUTIONS = {"Conv", "ConvTranspose"}
_END_RAW = {*SHAPE_ONLY, *_COMPARISONS, "GRU", "LSTM", "Sigmoid", "Tanh"}
_LARGE_BIAS = 16  # float16 rounds it, and the sum that it cancels, in steps of 1/64
_FAINT = 64 * _SMALLEST  # with room for the weights, which make values smaller
_FLAT = 1 / 32  # of a picture's level; float16 has at most 64 steps in that range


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


def mark_first_products(steps: Sequence[Step], raw: Sources, stored: Mapping[str, Array]) -> set[str]:
    """Keep in float32 a product of `raw` features: float16 holds no income, and too few digits of a latitude.

    `raw` gains whatever follows from them until a product, a normalisation or a squashing sets its scale.
    Return the inputs that are pictures, since a convolution slides over them.
    """
    pictures: set[str] = set()
    for step in steps:
        for branch in step.branches:
            pictures |= mark_first_products(branch.steps, raw, stored)
        values = [name for at, name in enumerate(step.inputs) if at != 1 or not step.operator.strays]
        values += [name for branch in step.branches for name in branch.outputs]
        if not (sources := {source for name in values for source in raw.get(name, ())}):
            continue
        if step.op in _CONVOLUTIONS and (step.inputs[1] not in stored or stored[step.inputs[1]].ndim > 3):
            pictures |= sources
        if step.operator.precision != "half":
            stays_raw = step.op not in _END_RAW and not step.op.endswith(("Normalization", "Softmax"))
        elif _takes_plain_pictures(step, stored):
            stays_raw = False
        else:
            step.is_single = True
            stays_raw = step.op == "Conv" and not any(step.inputs[2:])  # a filter, as of a spectrogram
        if stays_raw:
            raw |= dict.fromkeys(filter(None, step.outputs), sources)
    return pictures


def _takes_plain_pictures(step: Step, stored: Mapping[str, Array]) -> bool:
    """Tell whether this slides over pixels, which float16 holds."""
    if step.op not in _CONVOLUTIONS:
        return False
    kernel = stored.get(step.inputs[1])
    is_signal = kernel is not None and sum(size > 1 for size in kernel.shape[2:]) < 2
    return not is_signal and not _cancels_offset(step, stored)


def _cancels_offset(step: Step, stored: Mapping[str, Array]) -> bool:
    """Tell whether a product or a batch normalisation has a large bias, which shows an offset, as kelvins have."""
    if not step.inputs[2:] or not all(name in stored for name in step.inputs[2:]):
        return False
    bias = stored[step.inputs[2]]
    if step.op == "BatchNormalization":
        mean, variance = (stored[name] for name in step.inputs[3:])
        bias = stored.get(step.inputs[1], 1) * mean / np.sqrt(variance + step.attributes.get("epsilon", 1e-5))
    return bool(np.abs(bias).max() >= _LARGE_BIAS)


def mark_last_products(steps: Sequence[Step], values: set[str], stored: Mapping[str, Array]) -> None:
    """Keep in float32 the way from the last products to a logarithm, a cancelled offset or these `values`.

    `values` gains all that lies on that way.
    A logarithm tells apart what float16 takes for 0. A regression's spread may be a ten-thousandth of its value.
    So may that of raw features, whose offset can outlast their first product until a later step cancels it.
    """
    for step in reversed(steps):
        cancels = step.op in ("Gemm", "BatchNormalization") and _cancels_offset(step, stored)
        if (step.op != "Log" and not cancels and values.isdisjoint(step.outputs)) or step.op in SHAPE_ONLY:
            continue
        for branch in step.branches:
            values.update(branch.outputs)
            mark_last_products(branch.steps, values, stored)
        step.is_single = True
        if step.operator.precision != "half":
            values.update(filter(None, step.inputs))


def mark_masks_before_products(
    steps: Sequence[Step], masks: Collection[str], wide: set[str], stored: Mapping[str, Array]
) -> None:
    """Apply a mask in float16 where only products in float16 follow, so that not every pass is converted.

    `wide` holds the outputs, and gains whatever any other step reads.
    """
    for step in reversed(steps):
        is_narrow = not step.is_single and (
            step.operator.precision == "half" or wide.isdisjoint(step.outputs)
        )
        if step.op == "Mul":
            step.is_half = is_narrow and any(name in masks for name in step.inputs)
        fit = (
            fits_half(stored[name], is_bias(step, at))
            for at, name in enumerate(step.inputs)
            if name in stored
        )
        if not (is_narrow and (step.op == "Reshape" or step.operator.precision == "half") and all(fit)):
            wide.update(read_by(step))


def without_faint_items(items: Tensor, are_pictures: bool) -> Tensor:
    """Put NaN for each item that would underflow or lose its contrast, so that it is done again in float32."""
    if items.numel() <= len(items):  # a lone column of a table is often near 0
        return items
    values = items.reshape(len(items), -1)
    low, high = values.amin(1), values.amax(1)
    largest = torch.maximum(high, -low)
    is_faint = (largest > 0) & (largest < _FAINT)
    if are_pictures or items.ndim > 3:  # not every picture meets a convolution
        is_faint |= (high > low) & (high - low < _FLAT * largest)
    return items.masked_fill(is_faint.reshape(-1, *[1] * (items.ndim - 1)), math.nan)


def is_bias(step: Step, at: int) -> bool:
    return at == 2 and step.op in {*_CONVOLUTIONS, "Gemm"}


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
    follows = step.operator.precision == "follows" and kinds == {torch.float16}
    if step.operator.precision == "half" or follows or step.is_half:
        return torch.float16
    return torch.float32


def converted(tensor: Tensor, dtype: Any) -> Tensor:
    """Turn float32 into float16 or back, as `dtype` asks. Other types stay."""
    if tensor.dtype == torch.float16 and dtype == torch.float32:
        return without_infinities(tensor).float()
    return tensor.half() if tensor.dtype == torch.float32 and dtype == torch.float16 else tensor
