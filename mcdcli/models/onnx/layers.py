"""An ONNX graph's weight layers, and dropout inserted before them."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mcdcli.models.description import Layer
from mcdcli.models.onnx.editing import add_node, constant, input_at, name_of

_OF_SCIKIT_LEARN = ("LinearClassifier", "LinearRegressor")  # their weights are attributes
# Each operator's kind, and which of its inputs holds the weights.
OPERATORS = {
    **dict.fromkeys(("Gemm", "FusedGemm", "MatMul", "FusedMatMul", "MatMulInteger"), ("linear", 1)),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits"), ("linear", 1)),
    **dict.fromkeys(("QLinearMatMul", "QGemm"), ("linear", 3)),
    **dict.fromkeys(("Conv", "FusedConv", "ConvTranspose", "ConvInteger"), ("convolution", 1)),
    "QLinearConv": ("convolution", 3),
    **dict.fromkeys(_OF_SCIKIT_LEARN, ("linear", 1)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), ("recurrent", 2)),
}
_QUANTISED_BIAS = {"QGemm": 6, "QLinearConv": 8}  # counted in steps of the input's grid


def is_layer(node: ir.Node) -> bool:
    """Tell whether dropout may go before a node. A linear SVM gives margins, which would pass for logits."""
    if node.op_type == "LinearClassifier":
        return node.attributes.get_string("post_transform", "NONE") != "NONE"
    return node.op_type in OPERATORS


def describe_layer(node: ir.Node) -> Layer:
    kind = OPERATORS[node.op_type][0]
    if node.op_type in _OF_SCIKIT_LEARN:
        rows = len(node.attributes.get_floats("intercepts") or [0])
        return Layer(
            name_of(node), kind, len(node.attributes.get_floats("coefficients") or ()) // rows, fan_out=rows
        )
    return Layer(_layer_name(node), kind, _fan_in(node), alias=name_of(node), fan_out=_fan_out(node))


def mark_before(graph: ir.Graph, layer: ir.Node, rate: float) -> ir.Value:
    """Put an Identity on a layer's input, in floating point, and return its output."""
    data = layer.inputs[0]
    quantiser = data.producer() if data is not None else None
    if quantiser is not None and quantiser.op_type == "DynamicQuantizeLinear":
        marked = add_node(graph, "Identity", quantiser.inputs)
        quantiser.replace_input_with(0, marked)
    elif layer.op_type.startswith("Q"):
        marked = add_node(graph, "Identity", [add_node(graph, "DequantizeLinear", layer.inputs[:3])])
        # A grid that is wider by dropout's own factor holds the kept values exactly, where the old would clip.
        keep = np.array(1 - rate, np.float32)
        layer.replace_input_with(1, add_node(graph, "Div", [layer.inputs[1], keep]))
        layer.replace_input_with(0, add_node(graph, "QuantizeLinear", [marked, *layer.inputs[1:3]]))
        at = _QUANTISED_BIAS.get(layer.op_type)
        if at is not None and (bias := constant(input_at(layer, at))) is not None:
            layer.replace_input_with(
                at, add_node(graph, "Identity", [np.round(bias * keep).astype(np.int32)])
            )
    else:
        marked = add_node(graph, "Identity", [data])
        layer.replace_input_with(0, marked)
    return marked


def weights_of(node: ir.Node) -> ir.Value | None:
    return input_at(node, OPERATORS[node.op_type][1])


def _layer_name(node: ir.Node) -> str:
    """Return the torch module's name where the file lets one tell, so that every export names layers alike."""
    for value in node.inputs[1:]:
        module, _, part = ((value.name if value else None) or "").rpartition(".")
        if module and part in ("weight", "bias", "weight_quantized"):
            return module
    name = name_of(node)
    if name.startswith("/") and name.count("/") > 1:
        scopes = name.split("/")[1:-1]
        # The legacy exporter writes /features/features.0/Conv for features.0.
        kept = [a for a, b in zip(scopes, [*scopes[1:], ""], strict=True) if not b.startswith(f"{a}.")]
        return ".".join(kept)
    return name


def _fan_in(node: ir.Node) -> int:
    shape = _stored_shape(weights_of(node))
    if len(shape) < 2:
        return 1
    kind = OPERATORS[node.op_type][0]
    if kind == "linear":
        return shape[-1] if node.attributes.get_int("transB") else shape[-2]
    return 2 * shape[1] if kind == "recurrent" else math.prod(shape[1:])


def _fan_out(node: ir.Node) -> int:
    shape, kind = _stored_shape(weights_of(node)), OPERATORS[node.op_type][0]
    if kind == "recurrent" or not shape:
        return 0
    if kind == "convolution":
        return shape[1] if node.op_type == "ConvTranspose" else shape[0]
    if len(shape) == 1:
        return 1
    return shape[0] if node.attributes.get_int("transB") else shape[-1]


def _stored_shape(value: ir.Value | None) -> Sequence[int]:
    if value is not None and value.const_value is not None:
        return value.const_value.shape.numpy()
    node = value.producer() if value is not None else None
    if node is None or not node.inputs:
        return () if (array := constant(value)) is None else array.shape
    if node.op_type in ("Reshape", "ConstantOfShape"):
        shape = constant(node.inputs[-1])
        return () if shape is None else [abs(int(size)) for size in shape]
    shape_before = _stored_shape(node.inputs[0])
    return shape_before[::-1] if node.op_type == "Transpose" else shape_before
