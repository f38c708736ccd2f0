"""Run what follows dropout in floating point, in a statically quantised graph.

Its ranges were measured with dropout off. Dropout widens every later activation, so those ranges would clip
the passes and hide much of their spread. The weights keep their quantised values, and the trunk is left alone.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from mcdcli.models.onnx.editing import add_node, ancestors, constant, descendants, input_at

_ON_ANY_TYPE = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("MaxPool", "Gather", "Slice", "Resize"),
}
# Each integer operator's equivalent, where its operands start (a tensor, its scale, its zero point), where the
# output's scale is, and where the bias is.
_EQUIVALENTS: dict[str, tuple[str, tuple[int, ...], int, int | None]] = {
    "QLinearMatMul": ("MatMul", (0, 3), 6, None),
    "QLinearConv": ("Conv", (0, 3), 6, 8),
    "QGemm": ("Gemm", (0, 3), 7, 6),
    **{f"QLinear{op}": (op, (0, 3), 6, None) for op in ("Add", "Mul")},
    **{
        f"QLinear{op}": (op, (0,), 3, None)
        for op in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    },
}
_ABSORBS_CLIPS = {"Gemm", "MatMul", "Conv", "ConvTranspose", "Add"}

FLOORED_WARNING = (
    "The quantised output's range starts at 0, so passes below 0 count as 0. If the network had no last ReLU, "
    "the spread of values near 0 is too small; score the model from before quantisation."
)


def float_after(graph: ir.Graph, marked: Sequence[ir.Value]) -> dict[ir.Node, ir.Node]:
    """Run what follows the sites in floating point, and return the new node for each old one.

    The old ones stay behind, unused.
    """
    head = descendants(graph, marked, through_shapes=False)
    real: dict[ir.Value | None, ir.Value] = {}  # for an integer tensor, the values that it stands for
    replaced = {}
    for node in [node for node in graph if not head.isdisjoint(node.outputs)]:
        source, result = input_at(node, 0), node.outputs[0]
        if node.op_type == "QuantizeLinear" and source is not None:
            real[result] = _activated(graph, source, *node.inputs[1:])
        elif node.op_type == "DequantizeLinear" and source in real:
            result.replace_all_uses_with(real[source])
        elif node.op_type in _ON_ANY_TYPE and source in real:
            real[result] = _like(graph, node, node.op_type, [real[source], *node.inputs[1:]])
        elif (
            node.op_type in _EQUIVALENTS and (equivalent := _float_equivalent(graph, node, real)) is not None
        ):
            replaced[node] = equivalent.producer() or node
            at = _EQUIVALENTS[node.op_type][2]
            if input_at(node, at) is None:  # a QGemm may give floats itself
                result.replace_all_uses_with(equivalent)
            else:
                real[result] = _activated(graph, equivalent, *node.inputs[at : at + 2])
        elif node.op_type in _ABSORBS_CLIPS:
            _store_weights_as_floats(graph, node)
    graph.sort()
    return replaced


def still_clips(graph: ir.Graph, marked: Sequence[ir.Value]) -> bool:
    head = descendants(graph, marked, through_shapes=False) & ancestors(graph.outputs, through_shapes=False)
    return any((node := value.producer()) is not None and node.op_type == "QuantizeLinear" for value in head)


def _activated(
    graph: ir.Graph, value: ir.Value, scale: ir.Value | None, zero_point: ir.Value | None = None
) -> ir.Value:
    """Apply the ReLU or clip that a quantised range stands for.

    Quantisers delete a ReLU or a clip, and leave its work to the ends of the range.
    """
    step, zero = constant(scale), np.zeros((), np.uint8) if zero_point is None else constant(zero_point)
    if zero is None or zero.dtype.kind not in "iu":
        return value
    limits, node = np.iinfo(zero.dtype), value.producer()
    if step is not None and step.size == 1 and node is not None and node.op_type in _ABSORBS_CLIPS:
        size = step.item()
        low, span = (limits.min - zero.item()) * size, (limits.max - limits.min) * size
        if math.isclose(span, float(f"{span:.3g}"), rel_tol=1e-6):  # a measured range is never so round
            floored = add_node(graph, "Max", [value, np.array(low, np.float32)])
            return add_node(graph, "Min", [floored, np.array(low + span, np.float32)])
    is_bounded = node is not None and node.op_type in ("Softmax", "Sigmoid", "Relu", "Clip")
    if is_bounded or not (zero == limits.min).all():
        return value
    floored = add_node(graph, "Relu", [value])
    floored.meta["guessed"] = True
    return floored


def is_floored(output: ir.Value) -> bool:
    """Return whether an output ends in a ReLU that was only guessed.

    An output that was always positive has the same range as one whose ReLU was deleted.
    """
    node = output.producer()
    if node is not None and node.op_type in _ON_ANY_TYPE and node.inputs[0] is not None:
        return is_floored(node.inputs[0])
    return bool(output.meta.get("guessed"))


def _float_equivalent(
    graph: ir.Graph, node: ir.Node, real: dict[ir.Value | None, ir.Value]
) -> ir.Value | None:
    op, starts, _, bias_at = _EQUIVALENTS[node.op_type]
    if node.attributes.get_int("channels_last"):
        return None
    axis = 0 if op == "Conv" or node.attributes.get_int("transB") else -1
    operands = [
        real.get(node.inputs[at]) or _dequantised(graph, node.inputs[at : at + 3], axis) for at in starts
    ]
    if bias_at is not None and (bias := input_at(node, bias_at)) is not None:
        step = add_node(graph, "Mul", [node.inputs[1], node.inputs[4]])
        step = add_node(graph, "Mul", [step, np.array(node.attributes.get_float("alpha", 1.0), np.float32)])
        operands.append(add_node(graph, "Mul", [add_node(graph, "Cast", [bias], to=ir.DataType.FLOAT), step]))
    return _like(graph, node, op, operands)


def _like(graph: ir.Graph, node: ir.Node, op: str, inputs: Sequence[ir.Value | None]) -> ir.Value:
    attributes = {
        name: each for name, each in node.attributes.items() if name not in ("opset", "channels_last")
    }
    return add_node(graph, op, inputs, None, None, **attributes)


def _dequantised(graph: ir.Graph, operand: Sequence[ir.Value | None], axis: int) -> ir.Value:
    whole, step, zero = map(constant, [*operand, None][:3])
    if whole is None or step is None or (zero is None and any(operand[2:])):
        return add_node(graph, "DequantizeLinear", operand)
    shape = [-1 if at == axis % whole.ndim else 1 for at in range(whole.ndim)]
    centred = whole.astype(np.float32) - (0 if zero is None else zero.astype(np.float32).reshape(shape))
    return add_node(graph, "Identity", [np.asarray(centred * step.reshape(shape), np.float32)])


def _store_weights_as_floats(graph: ir.Graph, layer: ir.Node) -> None:
    """Dequantise a layer's weights, or the runtime might fuse them into a kernel that quantises its input again."""
    for at, value in enumerate(layer.inputs):
        node = value.producer() if value is not None else None
        if node is None or node.op_type != "DequantizeLinear" or node.attributes.get_int("block_size"):
            continue
        if all(constant(each) is not None for each in node.inputs):
            layer.replace_input_with(at, _dequantised(graph, node.inputs, node.attributes.get_int("axis", 1)))
