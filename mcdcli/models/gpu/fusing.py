"""Replace what exporters spell out by single operators, for which torch has one kernel each.

A pattern is fused only where nothing else reads its inner values. So attention with a mask of ours inside stays.
"""

import math

import onnx_ir as ir

from mcdcli.models.gpu.operators.layers import ATTENTION, SAFE_SOFTMAX
from mcdcli.models.onnx import editing as edit


def fuse(model: ir.Model) -> None:
    graph, names = model.graph, [value.name for value in model.graph.outputs]
    for node in list(graph):
        if node.op_type == "Softmax":
            _attention(graph, node)
            _safe_softmax(graph, node)
        elif node.op_type == "Erf":
            _gelu(graph, node)
        elif node.op_type == "Sigmoid":
            _swish(graph, node)
        elif node.op_type == "MatMul":
            _dense(graph, node)
    edit.prune(graph, edit.named_outputs(graph, names))


def _attention(graph: ir.Graph, softmax: ir.Node) -> None:
    """Fuse MatMul(Softmax(MatMul(q, k) * scale), v), where the softmax is over the last of four axes."""
    scores, scale = _unscaled(softmax.inputs[0])
    first, second = scores.producer() if scores else None, _reader(softmax, "MatMul")
    if not (first and second and _reader(first)) or first.op_type != "MatMul":
        return
    (query, key), (weights, value) = first.inputs, second.inputs
    if _rank_of(key) == 4 and softmax.attributes.get_int("axis") in (-1, 3) and weights is softmax.outputs[0]:
        fused = edit.add_node(graph, ATTENTION, [query, key, value], scale=scale)
        edit.redirect(second.outputs[0], fused)


def _safe_softmax(graph: ir.Graph, softmax: ir.Node) -> None:
    """Fuse Where(IsNaN(p), 0, p), which torch exports with masked attention. An IsNaN would rule out float16."""
    weights = softmax.outputs[0]
    readers = {node.op_type: node for node, _ in weights.uses() if node.graph is graph}
    test, choice = readers.get("IsNaN"), readers.get("Where")
    if not (test and choice) or softmax.attributes.get_int("axis") != -1:
        return
    condition, zero, otherwise = choice.inputs
    stored = edit.constant(zero) if zero else None
    is_zero = stored is not None and stored.shape in ((), (1,)) and not stored.any()
    if is_zero and condition is test.outputs[0] and otherwise is weights:
        edit.redirect(choice.outputs[0], edit.add_node(graph, SAFE_SOFTMAX, softmax.inputs, axis=-1))


def _gelu(graph: ir.Graph, erf: ir.Node) -> None:
    """Fuse x * (1 + Erf(x / √2)) * 0.5, with the half after x or before it."""
    x, scale = _unscaled(erf.inputs[0])
    plus_one = _reader(erf, "Add")
    if (
        not plus_one
        or 1 not in map(_number, plus_one.inputs)
        or not math.isclose(scale, 0.5**0.5, rel_tol=1e-6)
    ):
        return
    factors: list[ir.Value | None] = []
    node = plus_one
    while len(factors) < 2 and (product := _reader(node, "Mul")):
        factors += [each for each in product.inputs if each is not node.outputs[0]]
        node = product
    if len(factors) == 2 and x in factors and 0.5 in map(_number, factors):
        edit.redirect(node.outputs[0], edit.add_node(graph, "Gelu", [x]))


def _swish(graph: ir.Graph, sigmoid: ir.Node) -> None:
    """Fuse x * Sigmoid(x)."""
    if (product := _reader(sigmoid, "Mul")) and sigmoid.inputs[0] in product.inputs:
        edit.redirect(product.outputs[0], edit.add_node(graph, "Swish", sigmoid.inputs))


def _dense(graph: ir.Graph, product: ir.Node) -> None:
    """Fuse MatMul(x, weights) + bias, as a layer over tokens is exported."""
    weights, plus = product.inputs[1], _reader(product, "Add")
    if not plus or weights is None or (stored := weights.const_value) is None:
        return
    bias = plus.inputs[plus.inputs[0] is product.outputs[0]]
    is_layer = len(stored.shape) == 2 and stored.dtype.is_floating_point()
    if is_layer and bias and bias.const_value is not None and bias.const_value.shape == stored.shape[1:]:
        edit.redirect(plus.outputs[0], edit.add_node(graph, "Gemm", [*product.inputs, bias]))


def _reader(node: ir.Node, op: str | None = None) -> ir.Node | None:
    """Return the one node that reads this one's output, if it is such an operator."""
    uses = node.outputs[0].uses()
    if len(uses) != 1 or node.outputs[0].is_graph_output():
        return None
    ((reader, _),) = uses
    return reader if op in (None, reader.op_type) and reader.graph is node.graph else None


def _number(value: ir.Value | None) -> float | None:
    """Return a stored number that broadcasts to no further axis."""
    stored = None if value is None else value.const_value
    return float(stored.numpy().item()) if stored is not None and stored.numpy().ndim == 0 else None


def _unscaled(value: ir.Value | None) -> tuple[ir.Value | None, float]:
    """Look behind a product with a number, or a division by one. Return what lies there, and the factor."""
    node = value.producer() if value else None
    if node and node.op_type in ("Mul", "Div") and _reader(node) and (number := _number(node.inputs[1])):
        return node.inputs[0], number if node.op_type == "Mul" else 1 / number
    return value, 1.0


def _rank_of(key: ir.Value | None) -> int:
    """Tell the rank of attention's keys by the Transpose that turns them, since the graph declares no shapes."""
    while key is not None and (node := key.producer()):
        if node.op_type == "Transpose":
            return len(node.attributes.get_ints("perm", ()))
        key = node.inputs[0] if node.op_type in ("Mul", "Div") else None
    return 0
