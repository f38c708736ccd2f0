"""Rewrites a trunk in ONNX's standard integer operators."""

import math

import numpy as np
import onnx_ir as ir

from mcdcli.models.int8.fitting import Fit
from mcdcli.models.int8.products import Product
from mcdcli.models.int8.rounding import Grid, Weights
from mcdcli.models.int8.scheme import Scheme
from mcdcli.models.onnx import editing as edit
from mcdcli.records import Array

_MARGIN = 0.1  # of a grid's span: how far beyond it the first layers' inputs may lie


def write(graph: ir.Graph, scheme: Scheme, fit: Fit) -> Array:
    """Adds W outputs that are to be watched, and returns their bounds (W, 2).

    Rounding would clip an extreme input, and turn a NaN into a number, and the item would look ordinary.
    """
    names, grids = [value.name for value in graph.outputs], fit.grids
    later = edit.descendants(graph, [node.outputs[0] for node in scheme.products])
    results = {node: value for value, node in scheme.held.items()}
    whole: dict[ir.Value | None, ir.Value] = {}
    real: dict[ir.Value | None, ir.Value] = {}  # what stands for a tensor of the float32 graph
    watched, bounds = [], []
    for node in list(graph):
        source, result = edit.input_at(node, 0), results.get(node, node.outputs[0])
        if product := scheme.products.get(node):
            assert source is not None
            if source not in whole:
                floats = real.get(source, source)
                whole[source] = edit.add_node(graph, "QuantizeLinear", [floats, *_operands(grids[source])])
                watched.append(edit.add_node(graph, *_watch(floats, source in later)))
                bounds.append((-math.inf, math.inf) if source in later else _widened(grids[source]))
            if not product.shape:
                real[result] = _linear(graph, whole[source], grids[source], fit.weights[node])
                continue
            whole[result] = _convolution(
                product, whole[source], grids[source], fit.weights[node], grids[result]
            )
        elif node not in results:
            continue
        elif node.op_type == "MaxPool":
            whole[result] = edit.add_node(graph, "MaxPool", [whole[source]], None, None, **node.attributes)
        else:  # the runtime fuses these three steps
            floats = edit.add_node(
                graph, node.op_type, [real[each] for each in node.inputs], None, None, **node.attributes
            )
            whole[result] = edit.add_node(graph, "QuantizeLinear", [floats, *_operands(grids[result])])
        real[result] = edit.add_node(graph, "DequantizeLinear", [whole[result], *_operands(grids[result])])
    for old, new in real.items():
        assert old is not None
        edit.redirect(old, new)
        old.name = f"{old.name}_float32"
    outputs = [
        value if value.name == name else edit.add_node(graph, "Identity", [value], name)
        for name, value in zip(names, graph.outputs, strict=True)
    ]
    edit.prune(graph, outputs + watched)
    return np.array(bounds)


def _watch(floats: ir.Value, is_later: bool) -> tuple[str, list[ir.Value]]:
    """Further in, a sum is enough to show what is no number."""
    return "ReduceSum" if is_later else "Identity", [floats]


def _widened(grid: Grid) -> tuple[float, float]:
    low, high = grid.ends
    return low - _MARGIN * (high - low), high + _MARGIN * (high - low)


def _operands(grid: Grid) -> list[Array]:
    return [np.array(grid.step, np.float32), np.array(grid.zero, np.uint8)]


def _convolution(product: Product, x: ir.Value, grid: Grid, weights: Weights, result: Grid) -> ir.Value:
    graph, steps = product.node.graph, weights.steps.ravel()
    assert graph is not None
    bias = np.rint(weights.bias.ravel() / (steps.astype(np.float64) * grid.step)).astype(np.int32)
    kernel: list[Array] = [weights.whole.reshape(product.shape), steps, np.zeros(len(steps), np.int8)]
    inputs: list[ir.Value | Array] = [x, *_operands(grid), *kernel, *_operands(result), bias]
    return edit.add_node(graph, "QLinearConv", inputs, None, None, **product.node.attributes)


def _linear(graph: ir.Graph, x: ir.Value, grid: Grid, weights: Weights) -> ir.Value:
    columns = np.ascontiguousarray(weights.whole[0].T)
    sums = edit.add_node(graph, "MatMulInteger", [x, columns, _operands(grid)[1]])
    floats = edit.add_node(graph, "Cast", [sums], to=ir.DataType.FLOAT)
    scaled = edit.add_node(graph, "Mul", [floats, weights.steps[0] * np.float32(grid.step)])
    return edit.add_node(graph, "Add", [scaled, weights.bias[0]])
