"""The `GraphView` of a flat torch graph, and its tables of operators."""

import sys
from functools import cache
from typing import Any

import torch

from mcdcli.models.description import Layer, Output
from mcdcli.models.graph.class_names import is_label
from mcdcli.models.graph.view import ACTIVATIONS, GraphView, Lookup, Role, Tail, Value, WeightLayer, roles_of
from mcdcli.models.naming import by_place, table_labels
from mcdcli.models.torch import jit
from mcdcli.models.torch.engine import inference
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.hidden_dropout import name_of
from mcdcli.models.torch.layers import OPERATORS, WeightNode
from mcdcli.types import Array, Cut

EMBEDDINGS = ("embedding", "embedding_bag")

# Most of the neutral names are torch's own, without a namespace or an in-place variant's underscore.
_NEUTRAL_NAMES = {
    **dict.fromkeys(("hardsigmoid", "special_expit"), "sigmoid"),
    **dict.fromkeys(("cat", "stack"), "concat"),
    "log_softmax": "log-softmax",
    "log_sigmoid": "log-sigmoid",
    "If": "choice",
}
_COPIES = ("to", "clone", "contiguous", "detach")
_RESHAPES = ("view", "reshape", "flatten", "squeeze")
_KEEPS_ALL_VALUES = (*_COPIES, *_RESHAPES, "alias", "type_as", "unsqueeze", "permute", "transpose")
_ROLES = {
    Role.COPIES: (*_COPIES, "alias", "to_copy"),
    Role.RESHAPES: (*_RESHAPES, "unsqueeze", "permute", "transpose", "t"),
    Role.KEEPS_ALL_VALUES: _KEEPS_ALL_VALUES,
    Role.KEEPS_RANGE: (
        *(*_KEEPS_ALL_VALUES, "slice", "select", "clamp", "mean", "amax", "dequantize"),
        *("__interpolate", "upsample_bilinear2d", "upsample_nearest2d"),
    ),
    Role.KEEPS_COLUMNS: (
        *(*_COPIES, *_RESHAPES, *ACTIVATIONS),
        *("add", "sub", "rsub", "mul", "div", "neg", "exp", "log"),
    ),
    Role.KEEPS_LABELS: (
        *(*_KEEPS_ALL_VALUES, "select", "slice", "__getitem__"),
        *("ListConstruct", "item", "Int", "IntImplicit", "tolist"),
    ),
}
_LOOKUPS = ("index", "index_select", "take", "gather", "__getitem__")
_COPIES_OF_CONSTANTS = ("lift_fresh_copy", "detach", "clone", "alias")
_SHARES_MEMORY = ("slice", "select", "view", "narrow", "squeeze", "unsqueeze")


class TorchView(GraphView):
    """Without `model`, the view knows the flow of data, but no names of outputs or modules."""

    def __init__(self, graph: jit.Graph, model: FlatModel | None = None) -> None:
        self._graph, self._model = graph, model
        self._known: dict[int, Value] = {}
        self.values = []
        self.returned_lists = model.lists if model else ()
        self._add_block(graph, nested=False)
        self.by_name = {value.native.debugName(): value for value in self.values}
        self.inputs = [self[each] for each in graph.inputs()]
        self.outputs = [self[each] for each in graph.outputs()]

    def __getitem__(self, native: jit.Value) -> Value:
        if (key := native.unique()) not in self._known:
            self._known[key] = Value(native)
        return self._known[key]

    def _add_block(self, block: Any, nested: bool) -> None:
        for node in block.nodes():
            blocks = list(node.blocks())
            self._add_node(node, blocks, nested)
            for inner in blocks:
                self._add_block(inner, nested=True)

    def _add_node(self, node: jit.Node, blocks: list[Any], nested: bool) -> None:
        kind = node.kind()
        results, operands = [self[each] for each in node.outputs()], [self[each] for each in node.inputs()]
        returned = [[self[each] for each in block.outputs()] for block in blocks]
        sources = []
        if kind not in jit.SHAPE_ONLY and not kind.endswith("_like"):
            sources = [*operands, *(value for each in returned for value in each)]
        op, roles = _operator(kind)
        for at, value in enumerate(results):
            value.op, value.roles, value.nested = op, roles, nested
            value.operands, value.siblings, value.sources = operands, results, sources
            if op == "choice":
                value.operands = [each[at] for each in returned]
            elif op == "concat":
                value.operands = operands[0].operands
        self.values += results
        written = [self[each] for block in blocks for each in block.inputs()]
        if operands and jit.mutates(node) and not any(each.uses() for each in node.outputs()):
            written.append(operands[0])
            while written[-1].op in _SHARES_MEMORY:
                written.append(written[-1].operand())
        for value in written:
            value.later_sources += sources

    def constant(self, value: Value) -> Any:
        return jit.constant(_past_copies(value).native)

    def number(self, value: Value) -> float | None:
        return jit.number(value.native)

    def declared_outputs(self) -> list[Output]:
        assert self._model is not None
        named = zip(self._model.output_names, self.outputs, strict=True)
        return [Output(name, real=not is_label(self, value)) for name, value in named]

    def weight_layers(self) -> list[WeightLayer]:
        found = []
        for value in self.values:
            if value.has(Role.HAS_WEIGHTS) and value.index == 0:
                layer = WeightNode(value.native.node())
                found.append(WeightLayer(layer, self[layer.data], self[layer.weights], value.siblings))
        return found

    def describe_layer(self, layer: WeightLayer) -> Layer:
        assert self._model is not None
        own: WeightNode = layer.node
        module = None if own.tensor is None else self._model.module_names.get(own.tensor.data_ptr())
        return Layer(module or name_of(own.node), own.kind, own.fan_in, fan_out=own.fan_out)

    def is_edited(self, value: Value) -> bool:
        return any(jit.mutates(use.user) for use in value.native.uses())

    def cut(self, value: Value) -> tuple[Value, Cut] | None:
        whole = value.operand()
        if value.op in ("ListUnpack", "__getitem__") and whole.op == "unbind":
            axis = jit.constant(whole.operand(1).native)
            index = value.index if value.op == "ListUnpack" else jit.constant(value.operand(1).native)
            return None if None in (axis, index) else (whole.operand(), (axis, index))
        given = value.operands[1:]
        if value.op not in ("select", "slice", "index_select") or any(
            each.op != "Constant" for each in given
        ):
            return None
        match [jit.constant(each.native) for each in given]:
            case [axis, int(index)]:
                return whole, (axis, index)
            case [axis, torch.Tensor() as indices] if indices.dim() == 1:
                return whole, (axis, tuple(indices.tolist()))
            case [axis, int() | None as start, int() | None as stop, 1]:
                return whole, (axis, start or 0, sys.maxsize if stop is None else stop)
        return None

    def embeddings(self) -> list[tuple[Value, int]]:
        return [
            (value.operand(1), len(table))
            for value in self.values
            if value.op in EMBEDDINGS
            and value.index == 0
            and not value.nested  # a branch may keep other codes away
            and torch.is_tensor(table := jit.constant(value.operand().native))
        ]

    def gap_checks(self, source: Value) -> list[Value]:
        early = self.descendants([source], stop=lambda value: value.has(Role.HAS_WEIGHTS))
        tested = (value.operand() for value in self.values if value.op in ("nan_to_num", "isnan"))
        return [value for value in tested if value in early]

    def lookup(self, value: Value) -> Lookup | None:
        if value.op == "where" and len(value.operands) == 3:
            sides = [self.number(_past_copies(value.operand(at))) for at in (2, 1)]
            table = by_place(_labels(sides))
            return Lookup(table, value.operand()) if table else None
        if value.op not in _LOOKUPS:
            return None
        stored = self.constant(value.operand())
        if isinstance(stored, dict):
            table = dict(zip(map(str, stored), _labels(list(stored.values())), strict=False))
        else:
            table = by_place(_labels(stored))
        if not table:
            return None
        return Lookup(table, value.operand(jit.position(value.native.node(), "index") or 1))

    def lookup_results(self) -> list[Value]:
        return [value for value in self.values if self.lookup(value)]

    def stored_labels(self, value: Value) -> tuple[str, ...]:
        stored = self.constant(value)
        return () if isinstance(stored, torch.Tensor) and stored.is_floating_point() else _labels(stored)

    def tail(self, start: Value, *ends: Value) -> Tail | None:
        name = jit.named(start.native)
        graph = self._graph.copy()
        outputs, given = list(graph.outputs()), list(graph.inputs())
        jit.set_outputs(graph, [outputs[self.outputs.index(each)] for each in ends])
        jit.values_by_name(graph)[name].replaceAllUsesWith(graph.addInput().setType(jit.TENSOR))
        jit.drop_notes_and_assertions(graph)
        jit.drop_dead_code(graph)
        if any(each.uses() for each in given):
            return None
        for _ in given:
            graph.eraseInput(0)
        graph.makeMultiOutputIntoTuple()
        function = jit.as_function(graph)

        def run(logits: Array) -> list[Array]:
            with inference("cpu"):
                return [each.numpy() for each in function(torch.from_numpy(logits))]

        return run


@cache
def _operator(kind: str) -> tuple[str, frozenset[Role]]:
    """Return the neutral name and the roles of an operator such as aten::add_."""
    name = kind.partition("::")[2]
    if not name.startswith("__"):
        name = name.strip("_")
    name = _NEUTRAL_NAMES.get(name, name)
    return name, frozenset([Role.HAS_WEIGHTS]) if kind in OPERATORS else roles_of(name, _ROLES)


def _past_copies(value: Value) -> Value:
    while value.op in _COPIES_OF_CONSTANTS and value.operands:
        value = value.operand()
    return value


def _labels(table: object) -> tuple[str, ...]:
    if isinstance(table, torch.Tensor) and table.dim() == 1:
        table = table.tolist()
    if isinstance(table, list) and all(isinstance(each, int | float | str) for each in table):
        return table_labels(table)
    return ()
