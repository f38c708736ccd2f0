"""Matrix products, normalisation and softmax."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from mcdcli.models.gpu.operators.operator import Operator, require
from mcdcli.models.gpu.operators.shapes import flatten

ATTENTION, SAFE_SOFTMAX = "mcdcli.Attention", "mcdcli.SafeSoftmax"  # see fusing.py
_MOST_SEQUENCES = 65535  # CUDA's kernels of attention give each a place on one of the grid's short axes


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.mT if transA else a, b.T if transB else b
    if c is not None and alpha and (a.ndim == 2 or c.ndim == 1):
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return torch.addmm(c, rows, b, beta=beta, alpha=alpha).reshape(*a.shape[:-1], b.shape[1])
    product = a @ b if alpha == 1 else a @ b * alpha
    return product if c is None else product + c * beta


def attention(query: Tensor, turned_key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Compute softmax(scale · query · turned_key) · value. torch's kernels keep the softmax in float32."""
    if len(query) == len(turned_key) == len(value) > _MOST_SEQUENCES and query.ndim == value.ndim == 4:
        parts = zip(*(each.split(_MOST_SEQUENCES) for each in (query, turned_key, value)), strict=True)
        return torch.cat([attention(queries, keys, values, scale) for queries, keys, values in parts])
    key = turned_key.transpose(-1, -2).contiguous()
    mixed = functional.scaled_dot_product_attention(query, key, value, scale=scale)
    # The kernels may take a score that is no number for a masked one. No score exceeds this bound.
    bound = _length(query) * _length(key)
    mixed.narrow(-1, 0, 1).masked_fill_(~bound.isfinite(), math.nan)
    return mixed


def _length(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, 2, (-2, -1), True, dtype=torch.promote_types(x.dtype, torch.float32))


def safe_softmax(x: Tensor, axis: int) -> Tensor:
    """Give zeros for a row that is wholly masked. A NaN stays, since it may stand for an overflow."""
    return torch.softmax(x, axis).masked_fill(x.amax(axis, keepdim=True).isneginf(), 0)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    require(spatial and not training_mode, "BatchNormalization in training mode, or for each pixel")
    factor, shape = scale * torch.rsqrt(variance + epsilon), (-1, *[1] * (x.ndim - 2))
    return torch.addcmul((bias - mean * factor).reshape(shape), x, factor.reshape(shape))


def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, num_groups: int = 0, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Normalise groups of channels, or by default each channel alone."""
    require(len(scale) == x.shape[1], "GroupNormalization of opset 18")
    sizes = len(x), x.shape[1], math.prod(x.shape[2:]), num_groups or x.shape[1]
    result, _, factor = torch.native_group_norm(x.contiguous(), scale, bias, *sizes, epsilon)
    _show_overflow(result, factor)
    return result


def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    """Return the result, the mean and the reciprocal of the std."""
    shape = x.shape[axis:]
    is_inner = all(each is None or each.ndim <= len(shape) for each in (scale, bias))
    require(is_inner, "LayerNormalization whose weights have further axes")
    bias = None if bias is None else bias.expand(shape)
    result, mean, factor = torch.native_layer_norm(x, shape, scale.expand(shape), bias, epsilon)
    _show_overflow(result, factor)
    return result, mean, factor


def rms_norm(x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    factor = torch.rsqrt(x.square().mean(list(range(axis % x.ndim, x.ndim)), keepdim=True) + epsilon)
    return x * factor.where(factor > 0, math.nan) * scale


def _show_overflow(result: Tensor, factor: Tensor) -> None:
    """Put a NaN in each group whose variance overflowed, and which would pass for one of equal values."""
    if result.numel():
        result.view(factor.numel(), -1)[:, 0].masked_fill_(factor.flatten() == 0, math.nan)


def lp_norm(x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    length = x.abs().pow(p).sum(axis, keepdim=True).pow(1 / p)
    return torch.where(length == 0, 0, x / length)


def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(size % 2, "LRN of an even size")
    is_finite = x.square().sum(1, keepdim=True).isfinite()  # ONNX Runtime keeps a running sum
    return functional.local_response_norm(x, size, alpha, beta, bias).where(is_finite, math.nan)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """Keep the digits of a near-certain class, which torch's own rounds to 0."""
    largest, place = x.max(axis, keepdim=True)
    others = (x - largest).exp().scatter(axis, place, largest - largest)  # 0, unless it is no number
    return x - largest - others.sum(axis, keepdim=True).log1p()


def softmax(normalise: Callable[..., Tensor], x: Tensor, axis: int = -1, flattens: bool = False) -> Tensor:
    """Normalise along an axis; or, as before opset 13, over all the axes from it on."""
    return normalise(flatten(x, axis), 1).reshape(x.shape) if flattens else normalise(x, axis)


OPERATORS = {
    ATTENTION: Operator(attention, "half"),
    "BatchNormalization": Operator(batch_norm),
    "Einsum": Operator(lambda *parts, equation: torch.einsum(equation, *parts).to(parts[0].dtype), "half"),
    "Gemm": Operator(gemm, "half"),
    "GroupNormalization": Operator(group_norm),
    "InstanceNormalization": Operator(group_norm),
    "LayerNormalization": Operator(layer_norm),
    "LogSoftmax": Operator(partial(softmax, _log_softmax)),
    "LpNormalization": Operator(lp_norm),
    "LRN": Operator(local_response_norm),
    "MatMul": Operator(torch.matmul, "half"),
    "RMSNormalization": Operator(rms_norm),
    SAFE_SOFTMAX: Operator(safe_softmax),
    "Softmax": Operator(partial(softmax, torch.softmax)),
}
