"""Arithmetic, logic and activations."""

from functools import reduce

import torch
from onnx_ir import DataType
from torch import Tensor
from torch.nn import functional

from mcdcli.models.gpu.operators.operator import TYPES, Operator, require


def div(x: Tensor, y: Tensor) -> Tensor:
    return torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def power(x: Tensor, exponent: Tensor) -> Tensor:
    # CUDA's result may fall just short of a whole number, which would then be cut.
    require(x.is_floating_point() or not exponent.is_floating_point(), "Pow of integers to a float")
    return torch.pow(x, exponent).to(x.dtype)


def mod(x: Tensor, y: Tensor, fmod: int = 0) -> Tensor:
    return torch.fmod(x, y) if fmod else torch.remainder(x, y)


def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    return x if min is None and max is None else torch.clamp(x, min, max)


def cast(x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Change the type. The other two attributes are for eight-bit floats."""
    require(to in TYPES, f"Cast to {DataType(to).name.lower()}")
    return _as_type(x, TYPES[DataType(to)])


def _as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Turn a float that no integer holds into the lowest one, as x86 does. CUDA would make NaN a valid index."""
    if x.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        wide = torch.int64 if dtype == torch.int64 else torch.int32
        lowest = float(torch.iinfo(wide).min)
        x = x.where(x.abs() < -lowest, lowest).to(wide)
    return x.to(dtype)


def is_inf(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (torch.isneginf(x) & bool(detect_negative)) | (torch.isposinf(x) & bool(detect_positive))


def relu(x: Tensor) -> Tensor:
    """In float16, multiply what is below 0 by 0. That turns an overflow into NaN with no further pass over memory."""
    return functional.leaky_relu(x, 0.0) if x.dtype == torch.float16 else x.relu()


def hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


def selu(x: Tensor, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return gamma * functional.elu(x, alpha)


def swish(x: Tensor, alpha: float = 1.0) -> Tensor:
    return functional.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x)


OPERATORS = {
    "Abs": Operator(torch.abs, "follows"),
    "Add": Operator(torch.add, "follows"),
    "And": Operator(torch.logical_and),
    "Cast": Operator(cast),
    "CastLike": Operator(lambda x, like, saturate=1, round_mode="up": _as_type(x, like.dtype)),
    "Ceil": Operator(torch.ceil),
    "Celu": Operator(lambda x, alpha=1.0: functional.celu(x, alpha)),
    "Clip": Operator(clip),
    "Cos": Operator(torch.cos),
    "Div": Operator(div, divides=True),
    "Elu": Operator(lambda x, alpha=1.0: functional.elu(x, alpha)),
    "Equal": Operator(torch.eq),
    "Erf": Operator(torch.erf),
    "Exp": Operator(torch.exp),
    "Floor": Operator(torch.floor),
    "Gelu": Operator(lambda x, approximate="none": functional.gelu(x, approximate=approximate), "follows"),
    "Greater": Operator(torch.gt),
    "GreaterOrEqual": Operator(torch.ge),
    "HardSigmoid": Operator(hard_sigmoid),
    "HardSwish": Operator(functional.hardswish, "follows"),
    "Identity": Operator(lambda x: x, "follows"),
    "IsInf": Operator(is_inf),
    "IsNaN": Operator(torch.isnan),
    "LeakyRelu": Operator(lambda x, alpha=0.01: functional.leaky_relu(x, alpha), "follows"),
    "Less": Operator(torch.lt),
    "LessOrEqual": Operator(torch.le),
    "Log": Operator(torch.log),
    "Max": Operator(lambda *parts: reduce(torch.maximum, parts)),
    "Mean": Operator(lambda *parts: reduce(torch.add, parts) / len(parts)),
    "Min": Operator(lambda *parts: reduce(torch.minimum, parts)),
    "Mish": Operator(functional.mish, "follows"),
    "Mod": Operator(mod, divides=True),
    "Mul": Operator(torch.mul, "follows"),
    "Neg": Operator(torch.neg, "follows"),
    "Not": Operator(torch.logical_not),
    "Or": Operator(torch.logical_or),
    "Pow": Operator(power),
    "PRelu": Operator(lambda x, slope: torch.where(x < 0, x * slope, x), "follows"),
    "Reciprocal": Operator(torch.reciprocal),
    "Relu": Operator(relu, "follows"),
    "Round": Operator(torch.round),
    "Selu": Operator(selu),
    "Sigmoid": Operator(torch.sigmoid),
    "Sign": Operator(lambda x: x.where(x.isnan(), x.sign())),
    "Sin": Operator(torch.sin),
    "Softplus": Operator(functional.softplus),
    "Softsign": Operator(functional.softsign),
    "Sqrt": Operator(torch.sqrt),
    "Sub": Operator(torch.sub, "follows"),
    "Sum": Operator(lambda *parts: reduce(torch.add, parts), "follows"),
    "Swish": Operator(swish, "follows"),
    "Tanh": Operator(torch.tanh),
    "Where": Operator(torch.where, "follows"),
    "Xor": Operator(torch.logical_xor),
}
