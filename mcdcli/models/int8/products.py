"""Convolutions and linear layers in one form: G groups, each a matrix (O, D) times rows of D inputs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from mcdcli.models.onnx.editing import constant, input_at
from mcdcli.records import Array, Shape


@dataclass(frozen=True)
class Product:
    node: ir.Node
    matrix: Array  # (G, O, D)
    bias: Array  # (G, O)
    shape: Shape  # of a convolution's weights; empty for a linear layer

    def places(self, output: Array) -> int:
        """At how many it was applied to give this."""
        return output.size // self.bias.size

    def outputs_at(self, output: Array, places: Array) -> Array:
        """(G, R, O), for R places."""
        rows = np.moveaxis(output, 1, -1) if self.shape else output.reshape(-1, self.bias.size)
        picked = rows[np.unravel_index(places, rows.shape[:-1])]
        return np.asarray(picked.reshape(len(places), *self.bias.shape).swapaxes(0, 1))

    def inputs_at(self, x: Array, output: Array, places: Array) -> Array:
        """(G, R, D): what the weights meet there."""
        groups, _, width = self.matrix.shape
        if not self.shape:
            return np.asarray(x.reshape(1, -1, width)[:, places])
        kernel, attributes = self.shape[2:], self.node.attributes
        strides, gaps = (attributes.get_ints(name) or [1] * len(kernel) for name in ("strides", "dilations"))
        reach = [(size - 1) * gap + 1 for size, gap in zip(kernel, gaps, strict=True)]
        needed = (np.array(output.shape[2:]) - 1) * strides + reach - x.shape[2:]
        before = self._padding_before(np.maximum(needed, 0))
        padded = np.pad(x, [(0, 0), (0, 0), *zip(before, np.maximum(needed - before, 0), strict=True)])
        axes: Any = tuple(range(2, x.ndim))
        windows: Any = sliding_window_view(padded, reach, axes)
        windows = windows[(..., *(slice(None, None, gap) for gap in gaps))]
        item, *where = np.unravel_index(places, (len(output), *output.shape[2:]))
        corners = (at * stride for at, stride in zip(where, strides, strict=True))
        picked = windows[(item, slice(None), *corners)]
        return np.asarray(picked.reshape(len(places), groups, width).swapaxes(0, 1))

    def _padding_before(self, total: Array) -> Array:
        how = self.node.attributes.get_string("auto_pad", "NOTSET")
        if how.startswith("SAME"):
            return np.asarray((total + (how == "SAME_LOWER")) // 2)
        return np.array((self.node.attributes.get_ints("pads") or [0] * len(total))[: len(total)])


def product_of(node: ir.Node) -> Product | None:
    """None for any other node, and for a layer whose weights are computed or are not float32."""
    if node.domain or node.op_type not in ("Conv", "Gemm", "MatMul"):
        return None
    attributes, weights = node.attributes, constant(node.inputs[1])
    bias = np.zeros(1, np.float32) if input_at(node, 2) is None else constant(node.inputs[2])
    if weights is None or bias is None or weights.dtype != np.float32 or not np.isfinite(weights).all():
        return None
    shape: Shape = ()
    if node.op_type == "Conv":
        shape = weights.shape
        matrix = weights.reshape(attributes.get_int("group", 1), -1, math.prod(shape[1:]))
    elif weights.ndim != 2 or attributes.get_int("transA") or math.prod(bias.shape[:-1]) > 1:
        return None
    else:
        matrix = (weights if attributes.get_int("transB") else weights.T)[None]
        matrix, bias = matrix * attributes.get_float("alpha", 1.0), bias * attributes.get_float("beta", 1.0)
    biases = np.broadcast_to(bias.ravel(), math.prod(matrix.shape[:2])).reshape(matrix.shape[:2])
    return Product(node, matrix, biases, shape)
