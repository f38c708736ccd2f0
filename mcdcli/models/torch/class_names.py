"""The class names that a flat graph gives to the columns of one of its outputs."""

from mcdcli.models.naming import Naming, by_place
from mcdcli.models.torch import jit
from mcdcli.models.torch.jit import Graph, Value
from mcdcli.models.torch.outputs import (
    KEEPS_ALL_VALUES,
    SQUASHES,
    label_table,
    operator_of,
    origin_of,
    whole_arithmetic,
)

_RELAYS_AN_INDEX = {
    *KEEPS_ALL_VALUES,
    *("select", "slice", "ListConstruct", "item", "Int", "IntImplicit", "tolist", "__getitem__"),
}
_KEEPS_COLUMNS = {
    *SQUASHES,
    *("to", "clone", "detach", "contiguous", "squeeze", "flatten", "view", "reshape"),
    *("exp", "log", "add", "sub", "mul", "div", "neg"),
}


def namings_of(graph: Graph, scores: Value) -> tuple[Naming, ...]:
    """From what the best column's number is turned into: `classes[scores.argmax(1)]`, or `argmax(1) + 1`."""
    origin = origin_of(scores, *_KEEPS_COLUMNS)
    # A lookup in a loop reaches no output directly.
    lookups = [node.output() for node in jit.nodes(graph) if label_table(node)]
    return tuple(filter(None, (_naming(label, origin) for label in (*graph.outputs(), *reversed(lookups)))))


def _naming(label: Value, origin: Value) -> Naming | None:
    """What `label` is for each class of the scores that come from `origin`, if it is a label."""
    operator, node = operator_of(label), label.node()
    if operator in ("argmax", "argsort") or (operator in ("max", "topk", "sort") and label.offset() == 1):
        return Naming("best") if _comes_from(node.inputsAt(0), origin) else None
    if operator in ("gt", "ge", "round"):
        return Naming("cutoff") if _comes_from(node.inputsAt(0), origin) else None
    if table := label_table(node):
        index = _naming(jit.argument(node, "index") or node.inputsAt(1), origin)
        return index and index.looked_up(by_place(table))
    if (step := whole_arithmetic(label)) is not None:
        operand = _naming(step[0], origin)
        return operand and operand.scaled(*step[1:])
    return _naming(node.inputsAt(0), origin) if operator in _RELAYS_AN_INDEX and node.inputsSize() else None


def _comes_from(value: Value, origin: Value) -> bool:
    """With all its columns, though perhaps for one item alone."""
    value = origin_of(value, *_KEEPS_COLUMNS)
    if operator_of(value) == "select" and jit.number(value.node().inputsAt(1)) == 0:
        return value.unique() == origin.unique() or _comes_from(value.node().inputsAt(0), origin)
    return bool(value.unique() == origin.unique())
