"""Convolutions and pooling. ONNX pads each side by itself, where torch pads both alike."""

import math
from dataclasses import dataclass, replace
from functools import partial
from operator import gt
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from mcdcli.models.gpu.operators.operator import Ints, Operator, require, without_infinities


@dataclass(frozen=True)
class _Window:
    """How a kernel slides, for each axis of space."""

    kernel: Ints
    strides: Ints
    dilations: Ints
    before: Ints
    after: Ints

    @classmethod
    def over(
        cls,
        x: Tensor,
        kernel_shape: Ints,
        strides: Ints | None = None,
        dilations: Ints | None = None,
        pads: Ints | None = None,
        auto_pad: str = "NOTSET",
    ) -> Self:
        rank = len(kernel_shape)
        require(rank <= 3, "a window of more than three axes")
        pads = pads or [0] * 2 * rank
        window = cls(kernel_shape, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
        if not auto_pad.startswith("SAME"):
            return window
        sides = zip(x.shape[2:], window.strides, window.spans, strict=True)
        totals = [max((math.ceil(size / step) - 1) * step + span - size, 0) for size, step, span in sides]
        return window.sharing(totals, auto_pad)

    @property
    def spans(self) -> Ints:
        return [(size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilations, strict=True)]

    @classmethod
    def pooling(cls, x: Tensor, auto_pad: str = "NOTSET", **sliding: Any) -> Self:
        window = cls.over(x, auto_pad=auto_pad, **sliding)
        # ONNX Runtime pads these otherwise than ONNX says.
        leaves_gaps = window.spans != window.kernel or any(map(gt, window.strides, window.kernel))
        require(not (leaves_gaps and auto_pad.startswith("SAME")), "pooling with gaps and SAME padding")
        return window

    def room(self, x: Tensor) -> Ints:
        """Return how far the window can move. That is below 0 if the input is too short for it."""
        sides = zip(self.before, x.shape[2:], self.after, self.spans, strict=True)
        return [before + size + after - span for before, size, after, span in sides]

    def suits_pooling(self, x: Tensor) -> bool:
        """Tell whether torch's pooling can do the padding itself."""
        is_narrow = all(2 * width <= size for width, size in zip(self.before, self.kernel, strict=True))
        return self.before == self.after and is_narrow and min(self.room(x)) >= 0

    def sharing(self, totals: Ints, auto_pad: str) -> Self:
        """Return the window with so much padding shared between the sides."""
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
        return replace(self, before=before, after=after)

    def pooled(self, pool: Any, x: Tensor, ceil_mode: int, in_padding: float, beyond: float) -> Tensor:
        """Pad by hand, and pool. The last window may reach `beyond` the padding, but may not start there."""
        counts, overhang = [], []
        for room, step, size, before in zip(
            self.room(x), self.strides, x.shape[2:], self.before, strict=True
        ):
            moves = math.ceil(room / step) if ceil_mode else math.trunc(room / step)  # as ONNX Runtime
            moves -= ceil_mode and moves * step >= before + size
            if moves < -1:
                raise ValueError(f"an axis of {size} is too short for a window of {self.spans}")
            counts.append(moves + 1)
            overhang.append(max(max(moves, 0) * step - room, 0))
        x = _padded(_padded(x, self.before, self.after, in_padding), [0] * len(counts), overhang, beyond)
        return pool(x, self.kernel, self.strides)[(..., *map(slice, counts))]


def _padded(x: Tensor, before: Ints, after: Ints, value: float = 0) -> Tensor:
    widths = [width for sides in reversed(list(zip(before, after, strict=True))) for width in sides]
    return functional.pad(x, widths, value=value) if any(widths) else x


def _function(name: str, x: Tensor) -> Any:
    return getattr(functional, f"{name}{x.ndim - 2}d")


def laid_out(x: Tensor) -> Tensor:
    """Put the channels of a float16 picture or kernel last in memory, which tensor cores need."""
    return x.contiguous(memory_format=torch.channels_last) if x.dtype == torch.float16 and x.ndim == 4 else x


def conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, group: int = 1, **sliding: Any) -> Tensor:
    window = _Window.over(x, **{"kernel_shape": list(weight.shape[2:]), **sliding})
    padding: Ints | int = window.before
    if window.before != window.after:
        x, padding = _padded(x, window.before, window.after), 0
    return _function("conv", x)(laid_out(x), weight, bias, window.strides, padding, window.dilations, group)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    auto_pad: str = "NOTSET",
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    **sliding: Any,
) -> Tensor:
    window = _Window.over(x, **{"kernel_shape": list(weight.shape[2:]), **sliding})
    whole = _function("conv_transpose", x)(
        laid_out(x), weight, None, window.strides, 0, 0, group, window.dilations
    )
    more = output_padding or [0] * len(window.kernel)
    if output_shape or auto_pad.startswith("SAME"):
        reached = [size + extra for size, extra in zip(whole.shape[2:], more, strict=True)]
        same = [size * step for size, step in zip(x.shape[2:], window.strides, strict=True)]
        wanted = output_shape[-len(more) :] if output_shape else list(map(min, same, reached))
        if any(
            goal - size >= step
            for goal, size, step in zip(wanted, whole.shape[2:], window.strides, strict=True)
        ):
            raise ValueError(f"a transposed convolution of {tuple(x.shape)} cannot fill {wanted}")
        totals = [size - goal for size, goal in zip(reached, wanted, strict=True)]
        window = window.sharing([max(total, 0) for total in totals], auto_pad)
        more = [extra - min(total, 0) for extra, total in zip(more, totals, strict=True)]
    after = [extra - width for extra, width in zip(more, window.after, strict=True)]
    whole = _padded(whole, [-width for width in window.before], after)
    if not all(whole.shape[2:]):
        raise ValueError(f"the padding leaves nothing of a transposed convolution of {tuple(x.shape)}")
    return whole if bias is None else whole + bias.reshape(-1, *[1] * len(more))


def max_pool(
    x: Tensor, ceil_mode: int = 0, storage_order: int = 0, after_relu: bool = False, **sliding: Any
) -> Tensor:
    if not x.is_floating_point():  # CUDA pools no integers
        return max_pool(x.float(), ceil_mode, **sliding).clamp(min=torch.iinfo(x.dtype).min).to(x.dtype)
    x, window = x if after_relu else without_infinities(x), _Window.pooling(x, **sliding)
    pool = partial(_function("max_pool", x), dilation=window.dilations)
    if window.suits_pooling(x):
        return pool(x, window.kernel, window.strides, window.before, ceil_mode=bool(ceil_mode))
    return window.pooled(pool, x, ceil_mode, -math.inf, -math.inf)


def average_pool(
    x: Tensor, ceil_mode: int = 0, count_include_pad: int = 0, whole_windows: bool = False, **sliding: Any
) -> Tensor:
    window, pool = _Window.pooling(x, **sliding), _function("avg_pool", x)
    require(window.spans == window.kernel, "AveragePool with dilations")
    if window.suits_pooling(x) and min(x.shape[2:]) >= max(window.kernel):  # or torch refuses in three axes
        return pool(x, window.kernel, window.strides, window.before, bool(ceil_mode), bool(count_include_pad))
    beyond = count_include_pad and whole_windows and not ceil_mode  # the end of too short an input
    shares = window.pooled(pool, torch.ones_like(x[:1, :1]), ceil_mode, count_include_pad, beyond)
    return window.pooled(pool, x, ceil_mode, 0, 0) / shares


OPERATORS = {
    "AveragePool": Operator(average_pool, "follows"),
    "Conv": Operator(conv, "half"),
    "ConvTranspose": Operator(conv_transpose, "half"),
    "MaxPool": Operator(max_pool, "follows"),
}
