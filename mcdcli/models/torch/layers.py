"""A flat graph's weight layers, and dropout inserted before them."""

import math
from dataclasses import dataclass

import torch

from mcdcli.models.torch import jit
from mcdcli.models.torch.dropout import marker
from mcdcli.models.torch.hidden_dropout import RECURRENT
from mcdcli.models.torch.jit import Graph, Node, Value

CONVOLUTIONS = (
    *("aten::convolution", "aten::_convolution", "aten::_convolution_mode"),
    *(f"aten::conv{t}{n}d" for n in "123" for t in ("", "_transpose")),
)
# Each operator's kind, and which inputs hold its data and its weights.
OPERATORS = {
    **{f"aten::{name}": ("linear", 0, 1) for name in ("linear", "matmul", "mm")},
    "aten::addmm": ("linear", 1, 2),
    **{
        f"quantized::linear{relu}{how}": ("linear", 0, 1)
        for relu in ("", "_relu")
        for how in ("", "_dynamic")
    },
    **{f"quantized::conv{n}d{relu}": ("convolution", 0, 1) for n in "123" for relu in ("", "_relu")},
    **dict.fromkeys(CONVOLUTIONS, ("convolution", 0, 1)),
    **dict.fromkeys(RECURRENT, ("recurrent", 0, 2)),
}

# A grid that is wider by dropout's own factor holds the kept values exactly, where the old would clip.
_QUANTISE_AGAIN = """
def f(x: Tensor, like: Tensor, rate: float):
    return torch.quantize_per_tensor(x, like.q_scale() / (1 - rate), like.q_zero_point(), like.dtype)
"""


@dataclass(frozen=True)
class WeightNode:
    """A node with weights, as it is now: edits to the graph show through."""

    node: Node

    @property
    def kind(self) -> str:
        return OPERATORS[self.node.kind()][0]

    @property
    def takes_integers(self) -> bool:
        return bool(self.node.kind().startswith("quantized::") and not self.node.kind().endswith("_dynamic"))

    @property
    def data_position(self) -> int:
        return OPERATORS[self.node.kind()][1]

    @property
    def data(self) -> Value:
        return self.node.inputsAt(self.data_position)

    @property
    def weights(self) -> Value:
        return self.node.inputsAt(OPERATORS[self.node.kind()][2])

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

    @property
    def fan_out(self) -> int:
        kind = self.node.kind()
        if self.tensor is None or kind in RECURRENT:
            return 0
        if self.tensor.dim() == 1:
            return 1
        by_rows = kind in ("aten::matmul", "aten::mm", "aten::addmm") or "transpose" in kind
        return int(self.tensor.shape[1 if by_rows else 0])


def is_weight_layer(node: Node) -> bool:
    return node.kind() in OPERATORS


def mark_before(graph: Graph, layer: WeightNode, rate: float) -> str:
    """Put a site on a layer's input, in floating point, and return its name."""
    data = layer.data
    with graph.insert_point_guard(layer.node):
        if layer.takes_integers:
            marked = marker(graph, jit.tensor_op(graph, "aten::dequantize", data))
            (fed,) = jit.inline(graph, _QUANTISE_AGAIN, [marked, data, graph.insertConstant(rate)])
        else:
            fed = marked = marker(graph, data)
    layer.node.replaceInput(layer.data_position, fed)
    return jit.named(marked)


def copied_input(graph: Graph, layer: WeightNode) -> Value:
    """Return a copy of a layer's input, which later edits in place do not reach."""
    with graph.insert_point_guard(layer.node):
        return graph.insert("aten::dequantize" if layer.takes_integers else "aten::clone", [layer.data])
