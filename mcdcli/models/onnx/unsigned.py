"""Unsigned weights for unsigned 8-bit activations: the same products, by kernels that cannot overflow."""

import numpy as np
import onnx
import onnx_ir as ir

from mcdcli.models.onnx.editing import add_node, constant, input_at, serialised

# For each operator, where the activations' zero point, the weights, and the weights' zero point are.
PRODUCTS = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (2, 3, 5)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (2, 1, 3)),
    "MatMulIntegerToFloat": (4, 1, 5),
    "QAttention": (6, 1, 7),
}
# These quantise their own activations, as unsigned. Where each tensor of weights and its zero point are.
_DYNAMIC = {"DynamicQuantizeMatMul": [(1, 3)], "DynamicQuantizeLSTM": [(1, 9), (2, 11)]}


def with_unsigned_weights(data: bytes) -> bytes:
    model = ir.from_proto(onnx.load_model_from_string(data))
    make_unsigned(model.graph, stored_too=True)
    return serialised(model)


def make_unsigned(graph: ir.Graph, stored_too: bool) -> None:
    """Make the weights unsigned that meet unsigned activations.

    Signed activations keep their signed weights, with which they do not overflow.
    """
    for node in list(graph.all_nodes()):
        for weights, zero in _met_by_unsigned(node):
            wanted = stored_too or constant(node.inputs[weights]) is None
            if wanted and _is_signed(node.inputs[weights], input_at(node, zero)):
                node.resize_inputs(max(len(node.inputs), zero + 1))
                _shift(node, weights)
                _shift(node, zero)
    graph.sort()


def _met_by_unsigned(node: ir.Node) -> list[tuple[int, int]]:
    if node.op_type not in PRODUCTS:
        return _DYNAMIC.get(node.op_type, [])
    own_zero, weights, zero = PRODUCTS[node.op_type]
    return [] if _is_signed(node.inputs[0], input_at(node, own_zero)) else [(weights, zero)]


def _is_signed(value: ir.Value | None, zero_point: ir.Value | None) -> bool:
    """Return whether a tensor is int8.

    A zero point has its tensor's type. A graph need not declare the type of either.
    """
    value = zero_point or value
    while value is not None and value.dtype is None and (node := value.producer()) is not None:
        if (named := node.attributes.get_int("to") or node.attributes.get_int("output_dtype")) is not None:
            return named == ir.DataType.INT8
        if node.op_type == "Constant":
            return (stored := constant(value)) is not None and stored.dtype == np.int8
        value = input_at(node, 2 if node.op_type.endswith("QuantizeLinear") else 0)
    return value is not None and value.dtype == ir.DataType.INT8


def _shift(node: ir.Node, at: int) -> None:
    """Add 128 to an input by operators, since it may be computed. The runtime folds them where it is not."""
    graph, signed = node.graph, node.inputs[at] or np.zeros((), np.int8)
    assert graph is not None
    wide = add_node(graph, "Cast", [signed], to=ir.DataType.INT32)
    shifted = add_node(graph, "Add", [wide, np.array(128, np.int32)])
    node.replace_input_with(at, add_node(graph, "Cast", [shifted], to=ir.DataType.UINT8))
