"""Operators that take indices.

An index beyond its table would leave CUDA unusable for the rest of the process. So every index is wrapped into
range, and the engine asks `Operator.strays` whether one had to be.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mcdcli.models.gpu.operators.operator import Operator, require


def gather(table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= table.ndim
    rows = table.index_select(axis, indices.reshape(-1).long() % table.shape[axis])
    return rows.reshape((*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :]))


def gather_elements(table: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return table.gather(axis, indices.long() % table.shape[axis])


def scatter_elements(
    table: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    require(reduction in ("none", "add"), f"ScatterElements with the reduction {reduction}")
    scatter = table.scatter if reduction == "none" else table.scatter_add
    return scatter(axis, indices.long() % table.shape[axis], updates)


def gather_nd(table: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    batches = [
        torch.arange(size, device=table.device).reshape(-1, *[1] * (indices.ndim - at - 2))
        for at, size in enumerate(table.shape[:batch_dims])
    ]
    return table[(*batches, *_columns(indices, table.shape[batch_dims:]))]


def scatter_nd(table: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    require(reduction in ("none", "add"), f"ScatterND with the reduction {reduction}")
    return table.index_put(_columns(indices, table.shape), updates, accumulate=reduction == "add")


def _columns(indices: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    return [column % size for column, size in zip(indices.unbind(-1), sizes, strict=False)]


def _strays(shape: Sequence[int], indices: Any, axis: int = 0, reduction: str = "none") -> Any:
    return ((indices < -shape[axis]) | (indices >= shape[axis])).any()


def _strays_nd(shape: Sequence[int], indices: Any, batch_dims: int = 0, reduction: str = "none") -> Any:
    return sum(_strays(shape, indices[..., at], batch_dims + at) for at in range(indices.shape[-1])) > 0


OPERATORS = {
    "Gather": Operator(gather, "follows", strays=_strays),
    "GatherElements": Operator(gather_elements, "follows", strays=_strays),
    "GatherND": Operator(gather_nd, "follows", strays=_strays_nd),
    "ScatterElements": Operator(scatter_elements, "follows", strays=_strays),
    "ScatterND": Operator(scatter_nd, "follows", strays=_strays_nd),
}
