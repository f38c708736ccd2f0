"""Resize, one axis after another. torch's own knows only some of ONNX's ways to place a pixel."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcdcli.models.gpu.operators.operator import Ints, Operator, require

_TIE = 1e-6  # ONNX Runtime takes a place this near to a half for one
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda places: places.floor() + (places - places.floor() - 0.5 > _TIE),
    "round_prefer_ceil": lambda places: places.floor() + (places - places.floor() - 0.5 >= -_TIE),
    "floor": torch.floor,
    "ceil": torch.ceil,
}


def resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: Ints | None = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    require(not antialias, "Resize with antialias")
    require(keep_aspect_ratio_policy == "stretch", "Resize that keeps the aspect ratio")
    require(mode == "nearest" or x.is_floating_point(), "Resize that blends integers")
    axes = axes or list(range(x.ndim))
    olds = [x.shape[axis] for axis in axes]
    scales = scales or [new / old for new, old in zip(sizes or [], olds, strict=True)]
    sizes = sizes or [math.floor(np.float32(old * scale)) for old, scale in zip(olds, scales, strict=True)]
    if sizes == olds:  # ONNX Runtime then copies, even where a scale is a little above 1
        return x
    for axis, old, new, scale in zip(axes, olds, sizes, scales, strict=True):
        if scale == 1:
            continue
        places = _sources(x, old, new, scale, coordinate_transformation_mode)
        if mode == "nearest":
            x = x.index_select(axis, _ROUNDINGS[nearest_mode](places).long().clamp(0, old - 1))
        else:
            x = _blended(
                x, axis % x.ndim, places, cubic_coeff_a if mode == "cubic" else None, exclude_outside
            )
    return x


def _sources(x: Tensor, old: int, new: int, scale: float, way: str) -> Tensor:
    """Return where each new pixel lies among the old ones."""
    places = torch.arange(new, dtype=torch.float32, device=x.device)
    # CUDA divides by a plain number through its reciprocal, which may land just short of a whole number.
    scales = torch.full_like(places, scale)
    if way == "asymmetric":
        return places / scales
    if way == "align_corners":
        return places * (old - 1) / torch.full_like(places, max(new - 1, 1))
    if way == "tf_half_pixel_for_nn":
        return (places + 0.5) / scales
    require(way in ("half_pixel", "pytorch_half_pixel"), f"Resize in mode {way}")
    return places if way == "pytorch_half_pixel" and new == 1 else (places + 0.5) / scales - 0.5


def _blended(x: Tensor, axis: int, places: Tensor, cubic: float | None, exclude_outside: int) -> Tensor:
    """Interpolate linearly, or with the cubic kernel of this coefficient."""
    offsets, size = (0, 1) if cubic is None else (-1, 0, 1, 2), x.shape[axis]
    taps = torch.stack([places.floor() + offset for offset in offsets])
    far = (taps - places).abs()
    weights = 1 - far
    if cubic is not None:
        inner, outer = ((cubic + 2) * far - cubic - 3) * far**2 + 1, (((far - 5) * far + 8) * far - 4) * cubic
        weights = torch.where(far <= 1, inner, outer)
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < size))
        weights = weights / weights.sum(0)
    weights = weights.to(x.dtype).reshape(len(taps), -1, *[1] * (x.ndim - axis - 1))
    taps = taps.long().clamp(0, size - 1)
    total = x.index_select(axis, taps[0]) * weights[0]
    for at in range(1, len(offsets)):
        total = torch.addcmul(total, x.index_select(axis, taps[at]), weights[at])
    return total


def upsample(x: Tensor, scales: list[float], mode: str = "nearest") -> Tensor:
    """Resize as before opset 11."""
    require(mode != "nearest" or min(scales) >= 1, "Resize of opset 10 that shrinks")
    old_ways: dict[str, Any] = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return resize(x, None, scales, mode=mode, **old_ways)


OPERATORS = {
    "Resize": Operator(resize, "follows", (1, 2, 3)),
    "Upsample": Operator(upsample, "follows", (1,)),
}
