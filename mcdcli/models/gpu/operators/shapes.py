"""Operators that measure, make or rearrange tensors."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from mcdcli.models.gpu.operators.operator import Ints, Operator, require
from mcdcli.types import Array

_NO_END = (2**31 - 1, 2**63 - 1)  # ONNX Runtime then slices to the end, in either direction


def shape_of(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return torch.tensor(x.shape[start:end], dtype=torch.int64)


def constant_of_shape(shape: Ints, value: Array | None = None) -> Tensor:
    filler = torch.zeros((), dtype=torch.float32) if value is None else torch.tensor(value).reshape(())
    return filler.expand(shape)


def arange(start: Tensor, limit: float, delta: Tensor, stash_type: int = 1) -> Tensor:
    """Count in the type of `start`, on the host."""
    require(start.device.type == delta.device.type == "cpu", "Range that starts by the items' values")
    count = max(math.ceil((limit - start.item()) / delta.item()), 0)
    return start + torch.arange(count, dtype=start.dtype) * delta


def reshape(x: Tensor, shape: Ints, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[at] if size == 0 and not allowzero else size for at, size in enumerate(shape)])


def flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if not axes:
        return x.squeeze()
    if any(x.shape[axis] != 1 for axis in axes):  # torch would pass over it
        raise ValueError(f"cannot squeeze the axes {axes} of {tuple(x.shape)}")
    return x.squeeze(axes)


def unsqueeze(x: Tensor, axes: Ints | int) -> Tensor:
    axes = [axes] if isinstance(axes, int) else axes
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def transpose(x: Tensor, perm: Ints | None = None) -> Tensor:
    return x.permute(perm or list(reversed(range(x.ndim))))


def expand(x: Tensor, shape: Ints) -> Tensor:
    sizes = [1] * (x.ndim - len(shape)) + shape
    new = len(sizes) - x.ndim
    return x.expand([-1 if size == 1 and at >= new else size for at, size in enumerate(sizes)])


def split(
    x: Tensor, split: Ints | None = None, axis: int = 0, num_outputs: int = 1, evenly: bool = False
) -> tuple[Tensor, ...]:
    size = math.ceil(x.shape[axis] / num_outputs)
    last = size if evenly else x.shape[axis] - size * (num_outputs - 1)
    return tuple(x.split(split or [*[size] * (num_outputs - 1), last], axis))


def slice_of(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    cuts = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    for axis, start, end, step in cuts:
        size = x.shape[axis]
        start, end, _ = slice(max(start, -size), None if end in _NO_END else end, step).indices(size)
        if step < 0:  # torch only steps forward
            x, start, end, step = x.flip(axis), size - 1 - start, size - 1 - end, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, min(step, size + 1)),)]
    return x


def pad(
    x: Tensor,
    pads: Ints,
    value: float | list[float] | None = None,
    axes: Ints | None = None,
    mode: str = "constant",
) -> Tensor:
    require(mode in ("constant", "edge", "reflect", "wrap"), f"Pad in mode {mode}")
    listed = axes or range(x.ndim)
    for axis, before, after in zip(listed, pads[: len(listed)], pads[len(listed) :], strict=True):
        if before or after:
            x = _padded(x, axis % x.ndim, before, after, mode, value[0] if isinstance(value, list) else value)
    return x


def _padded(x: Tensor, axis: int, before: int, after: int, mode: str, value: float | None) -> Tensor:
    """Pad one axis. A width below 0 cuts."""
    length, cut = before + x.shape[axis] + after, max(-before, 0)
    if mode == "constant":
        widths = [0, 0] * (x.ndim - axis - 1) + [max(before, 0), max(after, 0)]
        return functional.pad(x, widths, value=value).narrow(axis, cut, length)
    size = x.shape[axis] - cut - max(-after, 0)
    if size < 1 or (mode == "reflect" and max(before, after) >= size):  # as ONNX Runtime and torch do
        raise ValueError(f"an axis of {size} is too short to pad by {max(before, after)} in mode {mode}")
    places = torch.arange(length, device=x.device) - max(before, 0)
    if mode == "reflect" and size > 1:
        places = size - 1 - (places % (2 * size - 2) - (size - 1)).abs()
    return x.index_select(axis, cut + (places % size if mode == "wrap" else places.clamp(0, size - 1)))


def trilu(x: Tensor, k: int | Ints | None = None, upper: int = 1) -> Tensor:
    k = k[0] if isinstance(k, list) else k or 0
    return x.triu(k) if upper else x.tril(k)


def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


def space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    x = functional.pixel_unshuffle(x, blocksize)
    return x.unflatten(1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2) if mode == "DCR" else x


OPERATORS = {
    "Concat": Operator(lambda *parts, axis: torch.cat(parts, axis), "follows"),
    "ConstantOfShape": Operator(constant_of_shape, plain=(0,)),
    "DepthToSpace": Operator(depth_to_space, "follows"),
    "Expand": Operator(expand, "follows", (1,)),
    "Flatten": Operator(flatten, "follows"),
    "Pad": Operator(pad, "follows", (1, 2, 3)),
    "Range": Operator(arange, plain=(1,)),
    "Reshape": Operator(reshape, "follows", (1,)),
    "Shape": Operator(shape_of),
    "Size": Operator(lambda x: torch.tensor(x.numel())),
    "Slice": Operator(slice_of, "follows", (1, 2, 3, 4)),
    "SpaceToDepth": Operator(space_to_depth, "follows"),
    "Split": Operator(split, "follows", (1,)),
    "Squeeze": Operator(squeeze, "follows", (1,)),
    "Tile": Operator(lambda x, repeats: x.repeat(repeats), "follows", (1,)),
    "Transpose": Operator(transpose, "follows"),
    "Trilu": Operator(trilu, "follows", (1,)),
    "Unsqueeze": Operator(unsqueeze, "follows", (1,)),
}
