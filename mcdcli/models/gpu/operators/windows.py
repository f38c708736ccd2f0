"""Convolutions and pooling. ONNX pads each side by itself, where torch pads both alike."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from mcdcli.models.gpu.operators.operator import Ints, Operator, require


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

    @property
    def suits_pooling(self) -> bool:
        """Tell whether torch's pooling can do the padding itself."""
        pairs = zip(self.before, self.kernel, strict=True)
        return self.before == self.after and all(2 * width <= size for width, size in pairs)

    def sharing(self, totals: Ints, auto_pad: str) -> Self:
        """Return the window with so much padding shared between the sides."""
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
        return replace(self, before=before, after=after)

    def overhang(self, x: Tensor, ceil_mode: int) -> Ints:
        """Return how far the last window of `ceil_mode` reaches beyond the padding. None may start in that."""
        found = []
        for size, step, span, before, after in zip(
            x.shape[2:], self.strides, self.spans, self.before, self.after, strict=True
        ):
            last = math.ceil((before + size + after - span) / step) * step
            found.append(last + span - (before + size + after) if ceil_mode and last < before + size else 0)
        return found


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
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [size * step for size, step in zip(x.shape[2:], window.strides, strict=True)]
    if output_shape:
        sizes = zip(whole.shape[2:], more, output_shape[-len(more) :], strict=True)
        totals = [size + extra - wanted for size, extra, wanted in sizes]
        window = window.sharing([max(total, 0) for total in totals], auto_pad)
        more = [extra - min(total, 0) for extra, total in zip(more, totals, strict=True)]
    after = [extra - width for extra, width in zip(more, window.after, strict=True)]
    whole = _padded(whole, [-width for width in window.before], after)
    return whole if bias is None else whole + bias.reshape(-1, *[1] * len(more))


def max_pool(x: Tensor, ceil_mode: int = 0, storage_order: int = 0, **sliding: Any) -> Tensor:
    if not x.is_floating_point():  # CUDA pools no integers
        return max_pool(x.float(), ceil_mode, **sliding).to(x.dtype)
    window, pool = _Window.over(x, **sliding), _function("max_pool", x)
    if window.suits_pooling:
        return pool(x, window.kernel, window.strides, window.before, window.dilations, bool(ceil_mode))
    after = [sum(pair) for pair in zip(window.after, window.overhang(x, ceil_mode), strict=True)]
    return pool(
        _padded(x, window.before, after, -math.inf), window.kernel, window.strides, 0, window.dilations
    )


def average_pool(x: Tensor, ceil_mode: int = 0, count_include_pad: int = 0, **sliding: Any) -> Tensor:
    window = _Window.over(x, **sliding)
    pool = _function("avg_pool", x)
    require(window.spans == window.kernel, "AveragePool with dilations")
    if window.suits_pooling:
        return pool(x, window.kernel, window.strides, window.before, bool(ceil_mode), bool(count_include_pad))
    overhang = window.overhang(x, ceil_mode)

    def means(values: Tensor, in_padding: float) -> Tensor:
        values = _padded(
            _padded(values, window.before, window.after, in_padding), [0] * len(overhang), overhang
        )
        return pool(values, window.kernel, window.strides)

    return means(x, 0) / means(torch.ones_like(x[:1, :1]), count_include_pad)


OPERATORS = {
    "AveragePool": Operator(average_pool, "follows"),
    "Conv": Operator(conv, "half"),
    "ConvTranspose": Operator(conv_transpose, "half"),
    "MaxPool": Operator(max_pool, "follows"),
}
