"""Operators that sum, or pick, along axes."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from mcdcli.models.gpu.operators.operator import Ints, Operator, require, without_infinities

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
    if not x.numel():  # ONNX Runtime's mean of nothing is 0
        return _sum(x, axes)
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
    if x.dtype == torch.bool:
        of_nothing = of_nothing > 0
    elif not x.is_floating_point():
        of_nothing = torch.iinfo(x.dtype).max if of_nothing > 0 else torch.iinfo(x.dtype).min
    return torch.full_like(_sum(x, axes), of_nothing)


def _log_sum_exp(x: Tensor, axes: Ints) -> Tensor:
    require(x.is_floating_point(), "ReduceLogSumExp of integers")
    return x.logsumexp(axes, keepdim=True)


def arg_extreme(
    pick: Callable[..., Tensor], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if x.is_floating_point():  # ONNX Runtime keeps the first value until one beats it, which NaN never does
        worst = -math.inf if pick is torch.argmax else math.inf
        first = x.narrow(axis, 0, 1)
        x = x.where(~(x.isnan() | first.isnan()), worst)
        x.narrow(axis, 0, 1).masked_fill_(first.isnan(), 0)
    if select_last_index:
        return x.shape[axis] - 1 - pick(x.flip(axis), axis, keepdim=bool(keepdims))
    return pick(x, axis, keepdim=bool(keepdims))


def top_k(x: Tensor, k: int | Ints, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    """Sort lengths, as packed sequences do. Among floats, rounding and NaN would decide the order."""
    require(not x.is_floating_point() and sorted, "TopK of floats, or unsorted")
    found = x.sort(dim=axis, descending=bool(largest), stable=True)
    return tuple(each.narrow(axis, 0, k if isinstance(k, int) else k[0]) for each in found)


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
    "ReduceLogSumExp": _log_sum_exp,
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
    "TopK": Operator(top_k, plain=(1,)),
    # torch sums float16 in float32.
    "GlobalAveragePool": Operator(lambda x: _mean(x, list(range(2, x.ndim))), "follows"),
    "GlobalMaxPool": Operator(
        lambda x: without_infinities(x).amax(list(range(2, x.ndim)), keepdim=True), "follows"
    ),
}
