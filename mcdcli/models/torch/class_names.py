"""The class names that a flat graph gives to the columns of one of its outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from mcdcli.models.description import Output
from mcdcli.models.label_trials import Tail, likely_widths, needs_trial, tried_namings
from mcdcli.models.naming import NAMES_CLASSES, Naming
from mcdcli.models.torch import jit
from mcdcli.models.torch.engine import inference
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.jit import Graph, Value
from mcdcli.models.torch.layers import find_layers, is_weight_layer
from mcdcli.models.torch.outputs import (
    KEEPS_ALL_VALUES,
    SQUASHES,
    label_table,
    operator_of,
    stored,
    stored_labels,
    whole_arithmetic,
)
from mcdcli.records import Array

_RELAYS_AN_INDEX = {
    *KEEPS_ALL_VALUES,
    *("select", "slice", "ListConstruct", "item", "Int", "IntImplicit", "tolist", "__getitem__"),
}
_ARITHMETIC = {"add", "sub", "rsub", "mul", "div"}
_KEEPS_COLUMNS = {
    *_ARITHMETIC,
    *SQUASHES,
    *("to", "clone", "detach", "contiguous", "squeeze", "flatten", "view", "reshape"),
    *("exp", "log", "neg"),
}
_TURNS_ROUND = {("neg", 0), ("rsub", 0), ("sub", 1), ("div", 1)}  # with the place of the computed operand
_CUTOFFS = {"gt": 1, "ge": 1, "round": 1, "lt": -1, "le": -1}


class _Origin(NamedTuple):
    value: Value
    direction: int  # -1 if what is made of it falls as it rises


def namings_of(flat: FlatModel, scores: Value) -> tuple[Naming, ...]:
    """From what the best column's number is turned into, as in `classes[scores.argmax(1)]`, or a stored output."""
    origin, outputs = _origin(scores), list(flat.graph.outputs())
    # A lookup in a loop reaches no output directly.
    lookups = [node.output() for node in jit.nodes(flat.graph) if label_table(node)]
    made = (_naming(label, origin) for label in (*outputs, *reversed(lookups)))
    named = (
        each for name, each in zip(flat.output_names, outputs, strict=True) if NAMES_CLASSES.search(name)
    )
    lists = filter(None, (*map(stored_labels, named), *flat.lists))
    return (*filter(None, made), *(Naming("list", each) for each in lists))


def namings_by_trial(graph: Graph, outputs: Sequence[Output], chosen: int) -> list[Naming]:
    """Of the outputs that `namings_of` cannot read, and that part from the scores after the last weight layer."""
    values, found = list(graph.outputs()), []
    scores = values[chosen]
    for at, (label, value) in enumerate(zip(outputs, values, strict=True)):
        if at == chosen or not needs_trial(label, _naming(value, _origin(scores))):
            continue
        flow = jit.Flow(graph)
        own, theirs = (flow.ancestors([each]) & flow.descendants(graph.inputs()) for each in (value, scores))
        shared = [each for node in graph.nodes() for each in node.outputs() if each.unique() in own & theirs]
        weighted = {
            each.unique() for node in jit.nodes(graph) if is_weight_layer(node) for each in node.outputs()
        }
        if shared and value.unique() not in theirs and weighted.isdisjoint(own ^ theirs):
            tail = _tail(graph, _origin(shared[-1]).value, chosen, at)
            found += tried_namings(
                tail, label, likely_widths(outputs[chosen], find_layers(graph, set(), {})[0])
            )
    return found


def _tail(graph: Graph, start: Value, *ends: int) -> Tail | None:
    name = jit.named(start)
    graph = graph.copy()
    outputs, given = list(graph.outputs()), list(graph.inputs())
    jit.set_outputs(graph, [outputs[at] for at in ends])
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


def _naming(label: Value, origin: _Origin) -> Naming | None:
    """What `label` is for each class of the scores that come from `origin`, if it is a label."""
    operator, node = operator_of(label), label.node()
    if operator in ("argmax", "argsort") or (operator in ("max", "topk", "sort") and label.offset() == 1):
        return Naming("best") if _direction(node.inputsAt(0), origin) else None
    if operator == "argmin":
        return Naming("best") if _direction(node.inputsAt(0), origin) < 0 else None
    if operator in _CUTOFFS:
        direction = _direction(node.inputsAt(0), origin) * _CUTOFFS[operator]
        return Naming("cutoff", backwards=direction < 0) if direction else None
    if table := label_table(node):
        index = _naming(jit.argument(node, "index") or node.inputsAt(int(operator != "where")), origin)
        return index and index.looked_up(table)
    if (step := whole_arithmetic(label)) is not None:
        operand = _naming(step[0], origin)
        return operand and operand.scaled(*step[1:])
    return _naming(node.inputsAt(0), origin) if operator in _RELAYS_AN_INDEX and node.inputsSize() else None


def _origin(value: Value) -> _Origin:
    direction = 1
    while (operator := operator_of(value)) in _KEEPS_COLUMNS and (operands := list(value.node().inputs())):
        at = int(operator in _ARITHMETIC and stored(operands[0]) is not None)
        factor = stored(operands[1 - at]) if operator in ("mul", "div") else None
        direction *= -1 if factor is not None and (torch.as_tensor(factor) < 0).all() else 1
        direction *= -1 if (operator, at) in _TURNS_ROUND else 1
        value = operands[at]
    return _Origin(value, direction)


def _direction(value: Value, origin: _Origin) -> int:
    """1 if it rises with the scores, perhaps those of one item alone; -1 if it falls; 0 if it is something else."""
    value, direction = _origin(value)
    if value.unique() == origin.value.unique():
        return direction * origin.direction
    if operator_of(value) == "select" and jit.number(value.node().inputsAt(1)) == 0:
        return direction * _direction(value.node().inputsAt(0), origin)
    return 0
