"""A flat graph's weight layers, and what the first ones say about each input."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from mcdcli.models.choices import distinct
from mcdcli.models.description import Layer
from mcdcli.models.torch import jit
from mcdcli.models.torch.dropout import marker
from mcdcli.models.torch.hidden_dropout import RECURRENT, name_of
from mcdcli.models.torch.jit import Graph, Node, Value
from mcdcli.records import Cut, InputSpec, Part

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
_COPIES = {f"aten::{name}" for name in ("to", "_to_copy", "clone", "contiguous", "detach", "alias")}
_REGROUPS = {
    f"aten::{name}"
    for name in ("view", "reshape", "flatten", "squeeze", "unsqueeze", "t", "transpose", "permute")
}
_UNPACKS = ("prim::ListUnpack", "aten::__getitem__")
_LOOKUPS = ("aten::embedding", "aten::embedding_bag")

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

    @property
    def fan_out(self) -> int:
        kind = self.node.kind()
        if self.tensor is None or kind in RECURRENT:
            return 0
        if self.tensor.dim() == 1:
            return 1
        by_rows = kind in ("aten::matmul", "aten::mm", "aten::addmm") or "transpose" in kind
        return int(self.tensor.shape[1 if by_rows else 0])


def find_layers(
    graph: Graph, marked: set[int], names: dict[int, str]
) -> tuple[list[Layer], list[WeightNode]]:
    """Those that the output depends on, in order."""
    flow = jit.Flow(graph)
    live, data = flow.ancestors(graph.outputs()), flow.descendants(graph.inputs())
    found = [WeightNode(node) for node in jit.nodes(graph) if node.kind() in _OPERATORS]
    found = [
        each
        for each in found
        if any(value.unique() in live for value in each.node.outputs())
        and each.data.unique() in data
        and each.weights.unique() not in data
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
            fan_out=each.fan_out,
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


def guess_spec(graph: Graph, source: Value, layers: list[WeightNode], dtype: str) -> InputSpec:
    """A scripted file records no input, but the first layer that it meets gives the channels or the width."""
    first, steps = _first_layer(graph, source, layers)
    if first is None or (weights := first.tensor) is None:
        return InputSpec(None, dtype)
    kind = _OPERATORS[first.node.kind()][0]
    if kind == "linear" and not steps & {
        *_LOOKUPS,
        "aten::cat",
        "aten::slice",
        "aten::index",
        "another input",
    }:
        return InputSpec(None, dtype, width=first.fan_in)
    if _is_plain_convolution(first, steps):
        return InputSpec((weights.shape[1], *[None] * (weights.dim() - 2)), dtype)
    as_numbers = jit.Flow(graph, lambda node: node.kind() in _LOOKUPS).descendants([source])
    only_looked_up = not any(each.data.unique() in as_numbers for each in layers)
    return InputSpec(None, "int64" if only_looked_up or _is_index(graph, source) else dtype)


def with_traits(spec: InputSpec, graph: Graph, source: Value, layers: list[WeightNode]) -> InputSpec:
    first, steps = _first_layer(graph, source, layers)
    early = jit.Flow(graph, is_weight_layer).descendants([source])
    fills = [
        _part_of(source, node.inputsAt(0))
        for node in jit.nodes(graph)
        if node.kind().rstrip("_") in ("aten::nan_to_num", "aten::isnan")
        and node.inputsAt(0).unique() in early
    ]
    return replace(
        spec,
        channels_first=first is not None and _is_plain_convolution(first, steps),
        imputes=bool(fills),
        imputed=() if None in fills else tuple(each for each in fills if each is not None),
        lookups=tuple(_lookups(graph, source)),
    )


def _lookups(graph: Graph, source: Value) -> Iterator[tuple[Part, int]]:
    for node in jit.nodes(graph):
        if node.kind() in _LOOKUPS and not jit.enclosing(node):  # a branch may keep other codes away
            table, part = jit.constant(node.inputsAt(0)), _part_of(source, node.inputsAt(1))
            if torch.is_tensor(table) and part is not None:
                yield part, len(table)


def _part_of(source: Value, value: Value, later: Part = ()) -> Part | None:
    """Which part of an input a value is, while the graph only cuts it up. `later` are cuts of the value itself."""
    if any(jit.mutates(use.user) for use in value.uses()):
        return None
    if value.unique() == source.unique():
        return later
    node = value.node()
    if node.kind() in _COPIES or (node.kind() in _REGROUPS and not later):
        return _part_of(source, node.inputsAt(0), later)
    if node.kind() in _UNPACKS and (whole := node.inputsAt(0).node()).kind() == "aten::unbind":
        axis = jit.constant(whole.inputsAt(1))
        index = value.offset() if node.inputsSize() == 1 else jit.constant(node.inputsAt(1))
        return None if None in (axis, index) else _part_of(source, whole.inputsAt(0), ((axis, index), *later))
    cut = _cut(node)
    return _part_of(source, node.inputsAt(0), (cut, *later)) if cut else None


def _cut(node: Node) -> Cut | None:
    if node.kind() not in ("aten::select", "aten::slice", "aten::index_select"):
        return None
    _, *given = node.inputs()
    if any(each.node().kind() != "prim::Constant" for each in given):
        return None
    match [jit.constant(each) for each in given]:
        case [axis, int(index)]:
            return axis, index
        case [axis, torch.Tensor() as indices] if indices.dim() == 1:
            return axis, tuple(indices.tolist())
        case [axis, int() | None as start, int() | None as stop, 1]:
            return axis, start or 0, sys.maxsize if stop is None else stop
    return None


def _first_layer(graph: Graph, source: Value, layers: list[WeightNode]) -> tuple[WeightNode | None, set[str]]:
    """That an input meets, and the operators on the way."""
    flow = jit.Flow(graph)
    reached = flow.descendants([source])
    first = next((each for each in layers if each.data.unique() in reached), None)
    before = flow.ancestors([first.data] if first else [])
    steps = {
        node.kind() for node in jit.nodes(graph) if any(each.unique() in before for each in node.outputs())
    }
    others = sum(each.unique() in before for each in graph.inputs()) > 1
    return first, steps | ({"another input"} if others else set())


def _is_plain_convolution(first: WeightNode, steps: set[str]) -> bool:
    return (
        first.node.kind().removeprefix("aten::") in _CONVOLUTIONS
        and not steps & {*_REARRANGES, *_LOOKUPS}
        and jit.number(jit.argument(first.node, "groups")) == 1
    )


def _is_index(graph: Graph, source: Value) -> bool:
    """Whether it is looked up with no change of type, as only whole numbers can be."""
    unchanged = jit.Flow(
        graph, lambda node: node.kind() in (*_LOOKUPS, "aten::to", "aten::bucketize", "aten::argmax")
    ).descendants([source])
    return any(node.inputsAt(1).unique() in unchanged for node in jit.nodes(graph) if node.kind() in _LOOKUPS)
