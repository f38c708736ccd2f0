"""Run quantised layers in floating point, where whole numbers would clip or overflow.

After dropout their ranges clip, for the reason that `models/onnx/quantised.py` gives. On x86 processors without VNNI
their products overflow: a file does not say whether it was quantised with `reduce_range`, and an unusual item can
overflow even so.
"""

import re
from collections.abc import Collection

import torch

from mcdcli.errors import McdcliError
from mcdcli.models.torch import jit
from mcdcli.models.torch.jit import Graph, Node, Value
from mcdcli.models.torch.view import TorchView

_HAS_EQUIVALENT = re.compile(r"quantized::(linear|conv[123]d|add|mul|hardswish)(_relu)?")
_CONVERTS = ("aten::quantize_per_tensor", "aten::dequantize")
_PRODUCT = re.compile(r"quantized::(linear|conv(_transpose)?[123]d)(_relu)?(_dynamic)?")
_NO_EQUIVALENT = re.compile(r"quantized::(linear_(leaky_relu|tanh)|conv2d_add(_relu)?)")


def float_after(graph: Graph, marked: Collection[Value]) -> dict[int, Node] | None:
    """Return the new node for each replaced output's `unique()`; or None, with no edit, if a step has no float form."""
    view = TorchView(graph)
    head = {value.native.unique() for value in view.descendants(view[each] for each in marked)}
    nodes = [node for node in jit.nodes(graph) if any(value.unique() in head for value in node.outputs())]
    whole = [node for node in nodes if node.kind().startswith("quantized") and "_dynamic" not in node.kind()]
    if not whole and not any(node.kind() == _CONVERTS[0] for node in nodes):
        return {}
    has_equivalents = all(_HAS_EQUIVALENT.fullmatch(node.kind()) for node in whole)
    if not has_equivalents or any(_joins(node, head) for node in nodes):
        return None
    replaced = {}
    for node in nodes:
        if node.kind() in _CONVERTS:
            node.output().replaceAllUsesWith(node.inputsAt(0))
        elif _HAS_EQUIVALENT.fullmatch(node.kind()):
            with graph.insert_point_guard(node):
                equivalent = _float_equivalent(graph, node, head)
                result = _with_relu(graph, node, equivalent)
            head.add(result.unique())
            node.output().replaceAllUsesWith(result)
            replaced[node.output().unique()] = equivalent.node()
    return replaced


def _joins(node: Node, head: Collection[int]) -> bool:
    """Return whether a node concatenates a tensor from before the dropout, which may still be quantised."""
    return node.kind() == "aten::cat" and any(
        part.unique() not in head for part in node.inputsAt(0).node().inputs()
    )


def without_overflow(graph: Graph) -> dict[int, Node]:
    """Multiply in floating point where products would overflow. Return the new node for each replaced `unique()`."""
    products = [node for node in _in_use(graph, _PRODUCT) if not _keeps_to_seven_bits(node)]
    if not products or not products_overflow():
        return {}
    replaced = {}
    for node in products:
        dynamic = node.kind().endswith("_dynamic")
        with graph.insert_point_guard(node):
            equivalent = _float_equivalent(graph, node, [node.inputsAt(0).unique()] if dynamic else [])
            result = _with_relu(graph, node, equivalent)
            if not dynamic:
                grid = node.inputsAt(2), node.inputsAt(3), graph.insert("prim::dtype", [node.inputsAt(0)])
                result = jit.tensor_op(graph, "aten::quantize_per_tensor", result, *grid)
        node.output().replaceAllUsesWith(result)
        replaced[node.output().unique()] = equivalent.node()
    return replaced


def refuse_overflow(graph: Graph) -> None:
    """Refuse the fused operators that would overflow.

    These have no exact form. They do not export either, so each machine that runs them comes here.
    """
    if (found := _in_use(graph, _NO_EQUIVALENT)) and products_overflow():
        raise McdcliError(
            f"The model's {found[0].kind()} can overflow on this processor, which lacks VNNI, and give wrong "
            "scores; quantise it for the x86 backend, or score the model from before quantisation."
        )


def products_overflow() -> bool:
    """Try whether 8-bit products overflow here, which depends on torch's backend as well as on the processor."""
    ops, step = torch.ops.quantized, 16 / 255
    x = torch.quantize_per_tensor(torch.ones(2, 16, 1, 1), 1 / 255, 0, torch.quint8)
    weights = torch.quantize_per_tensor(torch.ones(8, 16, 1, 1), 1 / 127, 0, torch.qint8)
    sums = (
        ops.linear(x.flatten(1), ops.linear_prepack(weights.flatten(1), None), step, 0),
        ops.conv2d(x, ops.conv2d_prepack(weights, None, [1, 1], [0, 0], [1, 1], 1), step, 0),
    )
    return any(float(each.dequantize().min()) < 15 for each in sums)


def _in_use(graph: Graph, kinds: re.Pattern[str]) -> list[Node]:
    return [node for node in jit.nodes(graph) if kinds.fullmatch(node.kind()) and node.output().uses()]


def _keeps_to_seven_bits(node: Node) -> bool:
    """Tell whether a dynamic product has `reduce_range`, which only it takes as an argument."""
    return node.kind().endswith("_dynamic") and bool(jit.constant(node.inputsAt(2)))


def _float_equivalent(graph: Graph, node: Node, head: Collection[int]) -> Value:
    """Return a quantised operator's result before any ReLU and rounding. The values in `head` are floats already."""

    def real(at: int) -> Value:
        value = node.inputsAt(at)
        is_float = value.unique() in head or value.type().kind() != "TensorType"
        return value if is_float else jit.tensor_op(graph, "aten::dequantize", value)

    operator = node.kind().replace("quantized::", "aten::").removesuffix("_dynamic").removesuffix("_relu")
    if operator == "aten::hardswish":
        return graph.insert(operator, [real(0)])
    if operator in ("aten::add", "aten::mul"):
        return graph.insert(operator, [real(0), real(1)])
    packed = jit.constant(node.inputsAt(1))
    name = operator.removeprefix("aten::")
    weights, bias = getattr(torch.ops.quantized, f"{name}_unpack")(packed)
    stored = [weights.dequantize(), None if bias is None else bias.detach()]
    if name != "linear":
        axes = weights.dim() - 2  # a 1-D convolution is packed as a 2-D one
        stride, padding, extra, dilation = (
            list(sizes)[-axes:]
            for sizes in (packed.stride(), packed.padding(), packed.output_padding(), packed.dilation())
        )
        rest = [extra, packed.groups(), dilation] if packed.transpose() else [dilation, packed.groups()]
        stored += [stride, padding, *rest]
    return jit.tensor_op(graph, operator, real(0), *stored)


def _with_relu(graph: Graph, node: Node, value: Value) -> Value:
    return jit.tensor_op(graph, "aten::relu", value) if "_relu" in node.kind() else value
