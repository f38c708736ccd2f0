"""The functions of NumPy that the passes' formulas use, for torch's tensors. None waits for the device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcdcli.models.gpu import transfers

float32, float64 = torch.float32, torch.float64
amax, arange, clip, concatenate = torch.amax, torch.arange, torch.clip, torch.concatenate
exp, isinf, log, reciprocal, where = torch.exp, torch.isinf, torch.log, torch.reciprocal, torch.where


def asarray(values: Any, device: Any) -> Tensor:
    return transfers.upload(np.asarray(values), str(device))


def astype(values: Tensor, dtype: Any, copy: bool = True) -> Tensor:
    return values.to(dtype, copy=copy)


def maximum(values: Tensor, least: float, dtype: Any = None) -> Tensor:
    return values.to(dtype or values.dtype).clamp(min=least)


def minimum(values: Tensor, most: float) -> Tensor:
    return values.clamp(max=most)


def repeat(values: Tensor, times: int, axis: int) -> Tensor:
    return values.repeat_interleave(times, axis)


def bincount(values: Tensor, minlength: int) -> Tensor:
    """Count values that are known to be below `minlength`. torch's own would read the largest back."""
    return values.new_zeros(minlength).scatter_add_(0, values, torch.ones_like(values))


def einsum(subscripts: str, first: Tensor, second: Tensor | None = None) -> Tensor:
    """Sum over the first or last axis of a tensor, or of the product of two that have one shape.

    torch's own would make a tiny matrix product of each sum.
    """
    axes, result = subscripts.split("->")[0].split(",")[0], subscripts.split("->")[1]
    assert result in (axes[1:], axes[:-1])
    return (first if second is None else first * second).sum(0 if result == axes[1:] else -1)
