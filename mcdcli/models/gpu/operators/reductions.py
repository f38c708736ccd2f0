"""Operators that sum, or pick, along axes."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from mcdcli.models.gpu.operators.operator import Ints, Operator

Reduction = Callable[[Tensor, Ints], Tensor]  # keeps the axes


def reduced(
    how: Reduction, x: Tensor, axes: Ints | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if not axes and (noop_with_empty_axes or not x.ndim):
        return how(x.unsqueeze(0), [0]).squeeze(0).to(x.dtype)
    axes = axes or list(range(x.ndim))
    found = how(x, axes).to(x.dtype)
    return found if keepdims else found.squeeze(axes)


def _sum(x: Tensor, axes: Ints) -> Tensor:
    return x.sum(axes, keepdim=True)


def _mean(x: Tensor, axes: Ints) -> Tensor:
    if x.is_floating_point():
        return x.mean(axes, keepdim=True)
    return torch.div(_sum(x, axes), math.prod(x.shape[axis] for axis in axes), rounding_mode="trunc")


def _product(x: Tensor, axes: Ints) -> Tensor:
    for axis in axes:
        x = x.prod(axis, keepdim=True)
    return x


def _extreme(pick: Callable[..., Tensor], of_nothing: float, x: Tensor, axes: Ints) -> Tensor:
    if x.numel():
        return pick(x, axes, keepdim=True)
    return torch.full_like(_sum(x, axes), of_nothing > 0 if x.dtype == torch.bool else of_nothing)


def arg_extreme(
    pick: Callable[..., Tensor], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - pick(x.flip(axis), axis, keepdim=bool(keepdims))
    return pick(x, axis, keepdim=bool(keepdims))


def cumulative_sum(x: Tensor, axis: int | Ints, exclusive: int = 0, reverse: int = 0) -> Tensor:
    axis = axis if isinstance(axis, int) else axis[0]
    if reverse:
        return cumulative_sum(x.flip(axis), axis, exclusive).flip(axis)
    if exclusive:
        x = torch.cat([torch.zeros_like(x.narrow(axis, 0, 1)), x.narrow(axis, 0, x.shape[axis] - 1)], axis)
    return x.cumsum(axis, dtype=x.dtype)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes: _sum(x.abs(), axes),
    "ReduceL2": lambda x, axes: _sum(x * x, axes).sqrt(),
    "ReduceLogSumExp": lambda x, axes: x.logsumexp(axes, keepdim=True),
    "ReduceMax": partial(_extreme, torch.amax, -math.inf),
    "ReduceMean": _mean,
    "ReduceMin": partial(_extreme, torch.amin, math.inf),
    "ReduceProd": _product,
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
}
OPERATORS = {
    **{name: Operator(partial(reduced, how), plain=(1,)) for name, how in _REDUCTIONS.items()},
    "ArgMax": Operator(partial(arg_extreme, torch.argmax)),
    "ArgMin": Operator(partial(arg_extreme, torch.argmin)),
    "CumSum": Operator(cumulative_sum, plain=(1,)),
    # torch sums float16 in float32.
    "GlobalAveragePool": Operator(lambda x: _mean(x, list(range(2, x.ndim))), "follows"),
    "GlobalMaxPool": Operator(lambda x: x.amax(list(range(2, x.ndim)), keepdim=True), "follows"),
}
