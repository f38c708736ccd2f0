"""What a flat graph's outputs hold."""

from collections.abc import Sequence
from typing import Any

import torch

from mcdcli.models.choices import Lineage, related, usable_names
from mcdcli.models.description import UNCLEAR, Output
from mcdcli.models.torch import jit
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.jit import Graph, Node, Value
from mcdcli.models.torch.layers import WeightNode, is_weight_layer

_KEEPS_ALL_VALUES = {
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous"),
    *("to", "type_as", "clone", "detach", "alias"),
}
_KEEPS_VALUES = {
    *_KEEPS_ALL_VALUES,
    *("slice", "select", "clamp", "mean", "amax", "dequantize"),
    *("__interpolate", "upsample_bilinear2d", "upsample_nearest2d"),
}
_SQUASHES = {
    "softmax": "softmax",
    "log_softmax": "log-softmax",
    "sigmoid": "sigmoid",
    "hardsigmoid": "sigmoid",
    "special_expit": "sigmoid",
    "log_sigmoid": "log-sigmoid",
}
_LOOKUPS = {"aten::index", "aten::index_select", "aten::take", "aten::gather", "aten::__getitem__"}
_RELAYS_AN_INDEX = {
    *_KEEPS_ALL_VALUES,
    *("select", "slice", "ListConstruct", "item", "Int", "IntImplicit", "tolist", "__getitem__"),
}
_KEEPS_COLUMNS = {
    *_SQUASHES,
    *("to", "clone", "detach", "contiguous", "squeeze", "flatten", "exp", "log", "add", "sub", "mul", "div"),
}
_WHOLE = {"argmax", "argmin", "argsort", "gt", "ge", "lt", "le", "eq", "ne", "round"}


def describe_outputs(flat: FlatModel) -> list[Output]:
    values, flow = list(flat.graph.outputs()), jit.Flow(flat.graph)
    tails = jit.Flow(
        flat.graph, stops_at=lambda node: is_weight_layer(node) and _squash(node.inputsAt(0)) != "softmax"
    )
    squashing = {
        value.unique()
        for node in jit.nodes(flat.graph)
        for value in node.outputs()
        if _operator(value) in (*_SQUASHES, "exp")
    }
    outputs, lineages = [], []
    for name, value in zip(flat.output_names, values, strict=True):
        tail = tails.ancestors([value])
        squash = _squash(value) or (UNCLEAR if tail & squashing else None)
        outputs.append(Output(name, None, not _is_label(value), squash, _order(value)))
        squashed = value.node().inputsAt(0).unique() if _operator(value) in _SQUASHES else None
        lineages.append(Lineage(value.unique(), flow.ancestors([value]), tail, squashed))
    return related(outputs, lineages)


def _order(value: Value) -> str | None:
    operator, node = _operator(value), value.node()
    if operator in (*_KEEPS_ALL_VALUES, *_SQUASHES, "exp"):
        return _order(node.inputsAt(0))
    if operator == "sort" or (operator == "topk" and jit.number(node.inputsAt(1)) != 1):
        return "sorted"
    takes_one = operator in ("topk", "max", "amax")
    return "largest" if takes_one and _operator(node.inputsAt(0)).endswith("softmax") else None


def class_names_of(graph: Graph, scores: Value) -> tuple[str, ...]:
    """From what the best column's number is turned into: `classes[scores.argmax(1)]`, or `argmax(1) + 1`."""
    origin = _origin(scores, *_KEEPS_COLUMNS)
    sources = jit.Flow(graph).ancestors([origin])
    layers = [
        node for node in jit.nodes(graph) if is_weight_layer(node) and node.outputsAt(0).unique() in sources
    ]
    columns = range(WeightNode(layers[-1]).units if layers else 0)
    # A lookup in a loop reaches no output directly.
    lookups = [node.output() for node in jit.nodes(graph) if _label_table(node) is not None]
    for label in (*graph.outputs(), *reversed(lookups)):
        if (names := _labels(label, origin, columns)) and names is not columns:
            return usable_names([str(name) for name in names])
    return ()


def _labels(value: Value, scores: Value, columns: range) -> Sequence[Any]:
    """What `value` is for each column of `scores` that may be the best; or nothing, if it is no label."""
    operator, node = _operator(value), value.node()
    if operator in ("argmax", "max", "topk"):
        chosen_from = _origin(node.inputsAt(0), *_KEEPS_COLUMNS)
        if _operator(chosen_from) == "select" and jit.number(chosen_from.node().inputsAt(1)) == 0:  # one item
            chosen_from = _origin(chosen_from.node().inputsAt(0), *_KEEPS_COLUMNS)
        return columns if _is_label(value) and chosen_from.unique() == scores.unique() else ()
    if (table := _label_table(node)) is not None:
        index = jit.argument(node, "index") or node.inputsAt(1)
        if _labels(index, scores, own := range(len(table))) is own:
            return table
        picked = _labels(index, scores, columns)
        return [table[at] for at in picked] if set(picked) <= set(own) else ()
    if (shift := _shift(value)) is not None:
        return [each + shift[1] for each in _labels(shift[0], scores, columns)]
    return (
        _labels(node.inputsAt(0), scores, columns)
        if operator in _RELAYS_AN_INDEX and node.inputsSize()
        else ()
    )


def _shift(value: Value) -> tuple[Value, int] | None:
    """The other operand and the whole number that is added to it, if that is how `value` is made."""
    operator, operands = _operator(value), list(value.node().inputs())
    if operator not in ("add", "sub") or any(jit.number(factor) != 1 for factor in operands[2:]):
        return None
    for at in (1, 0) if operator == "add" else (1,):
        if (number := jit.number(operands[at])) is not None and number.is_integer():
            return operands[1 - at], int(number if operator == "add" else -number)
    return None


def _label_table(node: Node) -> list[int] | list[str] | None:
    """The stored whole numbers or words that a node picks from."""
    if node.kind() not in _LOOKUPS:
        return None
    table = jit.constant(_origin(node.inputsAt(0), "lift_fresh_copy", "detach", "clone", "alias"))
    if isinstance(table, torch.Tensor) and table.dim() == 1 and not table.is_floating_point():
        return list(map(int, table))
    return table if isinstance(table, list) and all(isinstance(each, int | str) for each in table) else None


def _origin(value: Value, *steps: str) -> Value:
    while _operator(value) in steps and value.node().inputsSize():
        value = value.node().inputsAt(0)
    return value


def _operator(value: Value) -> str:
    name: str = value.node().kind().partition("::")[2]
    return name if name.startswith("__") else name.strip("_")


def _is_label(value: Value) -> bool:
    operator = _operator(value)
    if operator in _KEEPS_VALUES and operator != "mean":
        return _is_label(value.node().inputsAt(0))
    if _label_table(value.node()) is not None:
        return True
    if (shift := _shift(value)) is not None:
        return _is_label(shift[0])
    return operator in _WHOLE or (operator in ("max", "topk", "sort") and value.offset() == 1)


def _squash(value: Value) -> str | None:
    operator, node = _operator(value), value.node()
    if operator in _KEEPS_VALUES:
        return _squash(node.inputsAt(0))
    if operator == "If":
        found = {_squash(list(block.outputs())[value.offset()]) for block in node.blocks()}
        return found.pop() if len(found) == 1 else None
    if operator == "log" and (inner := _squash(node.inputsAt(0))) in ("softmax", "sigmoid"):
        return f"log-{inner}"
    if operator == "exp" and (inner := _squash(node.inputsAt(0))) in ("log-softmax", "log-sigmoid"):
        return inner.removeprefix("log-")
    if operator in ("cat", "stack") and {_squash(part) for part in node.inputsAt(0).node().inputs()} == {
        "sigmoid"
    }:
        return "sigmoid"
    return _SQUASHES.get(operator)
