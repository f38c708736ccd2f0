"""Keep torch's 8-bit products from overflowing, as they do on x86 processors without VNNI.

A file does not say whether it was quantised with `reduce_range`, and an unusual item can overflow even so.
"""

import re

import torch

from mcdcli.errors import McdcliError
from mcdcli.models.torch import jit
from mcdcli.models.torch.jit import Graph, Node
from mcdcli.models.torch.quantised.float_equivalents import float_equivalent

_PRODUCT = re.compile(r"quantized::(linear|conv(_transpose)?[123]d)(_relu)?(_dynamic)?")
_NO_EQUIVALENT = re.compile(r"quantized::(linear_(leaky_relu|tanh)|conv2d_add(_relu)?)")


def without_overflow(graph: Graph) -> dict[int, Node]:
    """Multiply in floating point where products would overflow. Return the new node for each replaced `unique()`."""
    products = [node for node in _in_use(graph, _PRODUCT) if not _keeps_to_seven_bits(node)]
    if not products or not products_overflow():
        return {}
    replaced = {}
    for node in products:
        dynamic = node.kind().endswith("_dynamic")
        with graph.insert_point_guard(node):
            equivalent = float_equivalent(graph, node, [node.inputsAt(0).unique()] if dynamic else [])
            result = jit.tensor_op(graph, "aten::relu", equivalent) if "_relu" in node.kind() else equivalent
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
    """Dynamic quantisation measures each input's range, and takes `reduce_range` as an argument."""
    return node.kind().endswith("_dynamic") and bool(jit.constant(node.inputsAt(2)))
