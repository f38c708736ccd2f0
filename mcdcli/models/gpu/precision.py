"""Which type each step computes in, under --precision float16.

An overflow must reach the outputs, where it is found. A sigmoid or a division would turn an infinity into a
plausible number, so an infinity becomes NaN whenever it leaves float16.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcdcli.models.gpu.steps import Step
from mcdcli.types import Array

_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = float(np.finfo(np.float16).smallest_normal)


def fits_half(stored: Array) -> bool:
    """Tell whether float16 can hold these values. It cannot hold an attention mask's, nor a lone epsilon."""
    if stored.dtype != np.float32 or not stored.size:
        return bool(stored.dtype != np.float64)
    largest = max(stored.max(), -stored.min())
    return bool(largest == 0 or _SMALLEST <= largest <= _LARGEST)


def type_for(step: Step, computed: Sequence[Tensor], stored_fit: bool) -> Any:
    """Return the type of a step's floating-point inputs. `computed` are those that are neither stored nor masks."""
    kinds = {each.dtype for each in computed if each.is_floating_point()}
    is_square = (
        step.op == "Mul" and step.inputs[0] == step.inputs[1]
    )  # of a normalisation that is spelled out
    if not stored_fit or is_square or torch.float64 in kinds:
        return torch.float32
    if step.operator.precision == "half" or (
        step.operator.precision == "follows" and kinds == {torch.float16}
    ):
        return torch.float16
    return torch.float32


def converted(tensor: Tensor, dtype: Any) -> Tensor:
    """Turn float32 into float16 or back, as `dtype` asks. Other types stay."""
    if tensor.dtype == torch.float16 and dtype == torch.float32:
        return tensor.nan_to_num(math.nan, math.nan, math.nan).float()
    return tensor.half() if tensor.dtype == torch.float32 and dtype == torch.float16 else tensor
