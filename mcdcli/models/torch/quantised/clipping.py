"""Run what follows dropout in floating point, for the reason that `models/onnx/quantised.py` gives."""

import re
from collections.abc import Collection

from mcdcli.models.torch import jit
from mcdcli.models.torch.jit import Graph, Node, Value
from mcdcli.models.torch.quantised.float_equivalents import float_equivalent
from mcdcli.models.torch.view import TorchView

_HAS_EQUIVALENT = re.compile(r"quantized::(linear|conv[123]d|add|mul|hardswish)(_relu)?")
_CONVERTS = ("aten::quantize_per_tensor", "aten::dequantize")


def float_after(graph: Graph, marked: Collection[Value]) -> dict[int, Node] | None:
    """Return the new node for each replaced output's `unique()`; or None, with no edit, if a step has no float form."""
    view = TorchView(graph)
    head = {value.native.unique() for value in view.descendants(view[each] for each in marked)}
    nodes = [node for node in jit.nodes(graph) if any(value.unique() in head for value in node.outputs())]
    whole = [node for node in nodes if node.kind().startswith("quantized") and "_dynamic" not in node.kind()]
    if not whole and not any(node.kind() == _CONVERTS[0] for node in nodes):
        return {}
    if not all(_HAS_EQUIVALENT.fullmatch(node.kind()) for node in whole) or any(
        _joins(n, head) for n in nodes
    ):
        return None
    replaced = {}
    for node in nodes:
        if node.kind() in _CONVERTS:
            node.output().replaceAllUsesWith(node.inputsAt(0))
        elif _HAS_EQUIVALENT.fullmatch(node.kind()):
            with graph.insert_point_guard(node):
                equivalent = float_equivalent(graph, node, head)
                result = (
                    jit.tensor_op(graph, "aten::relu", equivalent)
                    if node.kind().endswith("_relu")
                    else equivalent
                )
            head.add(result.unique())
            node.output().replaceAllUsesWith(result)
            replaced[node.output().unique()] = equivalent.node()
    return replaced


def _joins(node: Node, head: Collection[int]) -> bool:
    """Return whether a node concatenates a tensor from before the dropout, which may still be quantised."""
    return node.kind() == "aten::cat" and any(
        part.unique() not in head for part in node.inputsAt(0).node().inputs()
    )
