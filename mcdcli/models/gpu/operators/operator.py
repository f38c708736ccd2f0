"""What the engine must know of an operator."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from onnx_ir import DataType
from torch import Tensor

from mcdcli.models.gpu.faults import UnsupportedError

Ints: TypeAlias = list[int]

TYPES = {
    DataType.BOOL: torch.bool,
    DataType.UINT8: torch.uint8,
    DataType.INT8: torch.int8,
    DataType.INT16: torch.int16,
    DataType.INT32: torch.int32,
    DataType.INT64: torch.int64,
    DataType.FLOAT: torch.float32,
    DataType.DOUBLE: torch.float64,
}


@dataclass(frozen=True)
class Operator:
    run: Callable[..., Any]
    # Under --precision float16 it computes in float16; or does so if its inputs are, which suits only those
    # that leave an overflow in sight; or computes in float32.
    precision: Literal["half", "follows", "single"] = "single"
    plain: tuple[int, ...] = ()  # the inputs that it takes as Python's numbers and lists, such as sizes
    # For a lookup: from its table's shape, its indices and its attributes, whether any index is out of range.
    strays: Callable[..., Any] | None = None
    stored: tuple[str, ...] = ()  # the attributes that it takes as further inputs, in float32 on the device
    divides: bool = False  # by its second input


def without_infinities(x: Tensor) -> Tensor:
    """Turn float16's infinities into NaN, which a maximum keeps. After a product, they may stand for any number."""
    return x.nan_to_num(math.nan, math.nan, math.nan) if x.dtype == torch.float16 else x


def require(condition: object, what: str) -> None:
    if not condition:
        raise UnsupportedError(what)
