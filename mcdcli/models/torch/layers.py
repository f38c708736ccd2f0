"""A flat graph's weight layers, and what the first one says about the input."""

import math
from dataclasses import dataclass

import torch

from mcdcli.models.choices import distinct
from mcdcli.models.description import Layer
from mcdcli.models.torch import jit
from mcdcli.models.torch.dropout import marker
from mcdcli.models.torch.hidden_dropout import RECURRENT, name_of
from mcdcli.models.torch.jit import Graph, Node, Value
from mcdcli.records import InputSpec

_CONVOLUTIONS = (
    "convolution",
    "_convolution",
    "_convolution_mode",
    *(f"conv{t}{n}d" for n in "123" for t in ("", "_transpose")),
)
# Each operator's kind, and which inputs hold its data and its weights.
_OPERATORS = {
    **{f"aten::{name}": ("linear", 0, 1) for name in ("linear", "matmul", "mm")},
    "aten::addmm": ("linear", 1, 2),
    **{
        f"quantized::linear{relu}{how}": ("linear", 0, 1)
        for relu in ("", "_relu")
        for how in ("", "_dynamic")
    },
    **{f"quantized::conv{n}d{relu}": ("convolution", 0, 1) for n in "123" for relu in ("", "_relu")},
    **{f"aten::{name}": ("convolution", 0, 1) for name in _CONVOLUTIONS},
    **dict.fromkeys(RECURRENT, ("recurrent", 0, 2)),
}
_REARRANGES = {
    f"aten::{name}"
    for name in ("permute", "transpose", "view", "reshape", "unsqueeze", "cat", "repeat", "expand", "slice")
}

# A grid that is wider by dropout's own factor holds the kept values exactly, where the old would clip.
_QUANTISE_AGAIN = """
def f(x: Tensor, like: Tensor, rate: float):
    return torch.quantize_per_tensor(x, like.q_scale() / (1 - rate), like.q_zero_point(), like.dtype)
"""


@dataclass(frozen=True)
class WeightNode:
    node: Node

    @property
    def data_position(self) -> int:
        return _OPERATORS[self.node.kind()][1]

    @property
    def data(self) -> Value:
        return self.node.inputsAt(self.data_position)

    @property
    def weights(self) -> Value:
        return self.node.inputsAt(_OPERATORS[self.node.kind()][2])

    @property
    def tensor(self) -> torch.Tensor | None:
        stored = None if self.node.kind().startswith("quantized") else jit.constant(self.weights)
        stored = stored[0] if isinstance(stored, list) else stored
        return stored if torch.is_tensor(stored) else None

    @property
    def fan_in(self) -> int:
        if self.tensor is None:
            return 1
        by_rows = self.node.kind() in ("aten::matmul", "aten::mm", "aten::addmm")
        return int(self.tensor.shape[0] if by_rows else math.prod(self.tensor.shape[1:]))


def find_layers(
    graph: Graph, marked: set[int], names: dict[int, str]
) -> tuple[list[Layer], list[WeightNode]]:
    """Those that the output depends on, in order."""
    flow, source = jit.Flow(graph), next(graph.inputs()).unique()
    live = flow.ancestors(graph.outputs())
    found = [WeightNode(node) for node in jit.nodes(graph) if node.kind() in _OPERATORS]
    found = [
        each
        for each in found
        if any(value.unique() in live for value in each.node.outputs())
        and source in flow.ancestors([each.data])
        and source not in flow.ancestors([each.weights])
    ]
    earlier = flow.ancestors(each.data for each in found)
    labels = [
        (each.tensor is not None and names.get(each.tensor.data_ptr())) or name_of(each.node)
        for each in found
    ]
    layers = [
        Layer(
            name=name,
            kind=_OPERATORS[each.node.kind()][0],
            fan_in=each.fan_in,
            last=earlier.isdisjoint(value.unique() for value in each.node.outputs()),
            after_dropout=each.data.unique() in marked,
        )
        for each, name in zip(found, distinct(labels), strict=True)
    ]
    return layers, found


def is_weight_layer(node: Node) -> bool:
    return node.kind() in _OPERATORS


def mark_before(graph: Graph, layer: WeightNode, rate: float) -> str:
    """Put a site on a layer's input, in floating point, and return its name."""
    kind, data = layer.node.kind(), layer.data
    whole = kind.startswith("quantized::") and not kind.endswith("_dynamic")
    with graph.insert_point_guard(layer.node):
        marked = marker(graph, jit.tensor_op(graph, "aten::dequantize", data) if whole else data)
        (fed,) = (
            jit.inline(graph, _QUANTISE_AGAIN, [marked, data, graph.insertConstant(rate)])
            if whole
            else [marked]
        )
    layer.node.replaceInput(layer.data_position, fed)
    return jit.named(marked)


def copied_input(graph: Graph, layer: WeightNode) -> Value:
    """As the layer gets it, whatever is later done to it in place."""
    kind = layer.node.kind()
    whole = kind.startswith("quantized::") and not kind.endswith("_dynamic")
    with graph.insert_point_guard(layer.node):
        return graph.insert("aten::dequantize" if whole else "aten::clone", [layer.data])


def guess_spec(graph: Graph, layers: list[WeightNode], dtype: str) -> InputSpec:
    """A scripted file records no input, but its first layer's weights give the channels or the width."""
    weights = layers[0].tensor if layers else None
    if weights is None:
        return InputSpec(None, dtype)
    kind = _OPERATORS[layers[0].node.kind()][0]
    before = jit.Flow(graph).ancestors([layers[0].data])
    steps = {
        node.kind() for node in jit.nodes(graph) if any(each.unique() in before for each in node.outputs())
    }
    if kind == "linear" and not steps & {"aten::embedding", "aten::cat", "aten::slice", "aten::index"}:
        return InputSpec(None, dtype, width=layers[0].fan_in)
    if (
        kind == "convolution"
        and not steps & _REARRANGES
        and jit.number(jit.argument(layers[0].node, "groups")) == 1
    ):
        return InputSpec((weights.shape[1], *[None] * (weights.dim() - 2)), dtype)
    return InputSpec(None, "int64" if "aten::embedding" in steps else dtype)
