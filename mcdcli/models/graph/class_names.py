"""The class names that a graph gives to the columns of its scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcdcli.models.description import Output
from mcdcli.models.graph.label_trials import likely_widths, needs_trial, tried_namings
from mcdcli.models.graph.view import GraphView, Role, Value
from mcdcli.models.naming import NAMES_CLASSES, Naming
from mcdcli.types import Array

_ARITHMETIC = ("add", "sub", "rsub", "mul", "div")
_REVERSES = {("neg", 0), ("rsub", 0), ("sub", 1), ("div", 1)}  # with the place of the computed operand
_CUTOFFS = {"gt": 1, "ge": 1, "round": 1, "lt": -1, "le": -1}  # 1 if high scores give 1
_GIVES_WHOLE_NUMBERS = ("argmin", "gt", "ge", "lt", "le", "eq", "ne", "sign")


class _Origin(NamedTuple):
    """The earliest value that has the same columns as some later one."""

    value: Value
    direction: int  # -1 if the later one falls as this rises


def find_namings(view: GraphView, outputs: Sequence[Output], chosen: int) -> tuple[Naming, ...]:
    """Return what the graph calls the classes of the output `chosen`, the most reliable first.

    Names come from a ZipMap, from what the best column's number is turned into (`classes[scores.argmax(1)]`),
    from a classifier node, from a stored output, or from running the graph's last steps.
    """
    origin = _origin(view, view.outputs[chosen])
    tried = _namings_by_trial(view, outputs, chosen)
    zipmaps = (each for each in view.values if each.op == "zipmap")
    zipped = [_own_naming(view, each) for each in zipmaps if _direction(view, each.operand(), origin)]
    # A table names the classes even if the graph goes on to compute with its entry; mere arithmetic does not.
    computed = [_naming(view, label, origin) for label in (*view.outputs, *reversed(view.lookup_results()))]
    named = (
        value
        for output, value in zip(outputs, view.outputs, strict=True)
        if NAMES_CLASSES.search(output.name)
    )
    stored = [
        Naming("list", each) for each in (*map(view.stored_labels, named), *view.returned_lists) if each
    ]
    if own := _own_naming(view, origin.value):
        # A wrapper may have numbered the classes for the classifier, and name them afterwards.
        found = [*zipped, *(each for each in computed if each != own), *tried, own, *stored]
    else:
        found = [*zipped, *computed, *stored, *tried]
    return tuple(filter(None, found))


def is_label(view: GraphView, value: Value, if_rounded: bool = True) -> bool:
    """Return whether a value holds labels or indices, for a format that declares no types."""
    if (value.has(Role.KEEPS_RANGE) and value.op != "mean") or value.op in ("remainder", "fmod"):
        return is_label(view, value.operand(), if_rounded)
    if view.lookup(value) or view.stored_labels(value):
        return True
    if step := _whole_arithmetic(view, value):  # a regressor may round, and then change its unit
        return is_label(view, step[0], if_rounded=False)
    if value.op == "round":
        return if_rounded
    return _is_best_index(value) or value.op in _GIVES_WHOLE_NUMBERS


def _naming(view: GraphView, label: Value, origin: _Origin) -> Naming | None:
    """Return what `label` is for each class of the scores that come from `origin`, if it is a label."""
    if label in origin.value.siblings:
        return _own_naming(view, label) if label.index == 0 else None
    if _is_best_index(label):
        return Naming("best") if _direction(view, label.operand(), origin) else None
    if label.op == "argmin":
        return Naming("best") if _direction(view, label.operand(), origin) < 0 else None
    if label.op in _CUTOFFS:
        direction = _direction(view, label.operand(), origin) * _CUTOFFS[label.op]
        return Naming("cutoff", backwards=direction < 0) if direction else None
    if lookup := view.lookup(label):
        key = _naming(view, lookup.key, origin)
        return key and key.looked_up(lookup.table)
    if step := _whole_arithmetic(view, label):
        operand = _naming(view, step[0], origin)
        return operand and operand.scaled(*step[1:])
    return _naming(view, label.operand(), origin) if label.has(Role.KEEPS_LABELS) else None


def _own_naming(view: GraphView, value: Value) -> Naming | None:
    names = view.own_classes(value)
    return Naming("list", names) if names else None


def _is_best_index(value: Value) -> bool:
    return value.op in ("argmax", "argsort") or (value.op in ("max", "topk", "sort") and value.index == 1)


def _whole_arithmetic(view: GraphView, value: Value) -> tuple[Value, int, int] | None:
    """Return (x, a, b) if a value is a * x + b, for stored whole numbers a and b."""
    if value.op not in ("add", "sub", "rsub", "mul"):
        return None
    if any(view.number(each) != 1 for each in value.operands[2:]):  # torch's `alpha`
        return None
    for at in (0, 1):
        number = view.number(value.operand(1 - at))
        if number is None or not number.is_integer():
            continue
        operand, whole = value.operand(at), int(number)
        if value.op == "mul":
            return operand, whole, 0
        if value.op == "add":
            return operand, 1, whole
        is_subtracted = (at == 1) == (value.op == "sub")
        return (operand, -1, whole) if is_subtracted else (operand, 1, -whole)
    return None


def _origin(view: GraphView, value: Value) -> _Origin:
    direction = 1
    while value.has(Role.KEEPS_COLUMNS) and value.operands:
        at = 1 if value.op in _ARITHMETIC and view.constant(value.operand()) is not None else 0
        factor = view.constant(value.operand(1 - at)) if value.op in ("mul", "div") else None
        if factor is not None and np.asarray(factor < 0).all():
            direction = -direction
        if (value.op, at) in _REVERSES:
            direction = -direction
        value = value.operand(at)
    return _Origin(value, direction)


def _direction(view: GraphView, value: Value, origin: _Origin) -> int:
    """Return 1 if a value rises with the scores (or one item's), -1 if it falls, and 0 if it is something else."""
    value, direction = _origin(view, value)
    if value is origin.value:
        return direction * origin.direction
    if value.op == "select" and view.number(value.operand(1)) == 0:
        return direction * _direction(view, value.operand(), origin)
    return 0


def _namings_by_trial(view: GraphView, outputs: Sequence[Output], chosen: int) -> list[Naming]:
    """Return the namings of the label outputs that `_naming` cannot read."""
    scores = view.outputs[chosen]
    origin, found = _origin(view, scores), []
    for label, value in zip(outputs, view.outputs, strict=True):
        if value is scores or not needs_trial(label, _naming(view, value, origin)):
            continue
        if view.own_classes(origin.value) and origin.value.siblings[0] in view.ancestors([value]):
            found += _try_classifier_labels(view, origin.value.siblings[0], value, label)
        else:
            found += _try_logits(view, scores, outputs[chosen], value, label)
    return found


def _try_logits(
    view: GraphView, scores: Value, declared: Output, value: Value, label: Output
) -> list[Naming]:
    """Try an output that branches off from the scores after the last weight layer."""
    data = view.descendants(view.inputs)
    of_label, of_scores = view.ancestors([value]) & data, view.ancestors([scores]) & data
    shared = [each for each in view.values if each in of_label and each in of_scores and not each.nested]
    apart = of_label ^ of_scores
    if (
        not shared
        or value in of_scores
        or any(apart.intersection(each.results) for each in view.weight_layers())
    ):
        return []
    tail = view.tail(_origin(view, shared[-1]).value, scores, value)
    return tried_namings(tail, label, likely_widths(declared, view.find_layers(of_scores)[0]))


def _try_classifier_labels(view: GraphView, own_label: Value, value: Value, label: Output) -> list[Naming]:
    """Try what the graph makes of each label that a scikit-learn classifier node gives."""
    classes, tail = view.own_classes(own_label), view.tail(own_label, value)

    def run(logits: Array) -> list[Array]:
        assert tail is not None
        return [logits, *tail(np.array([classes[logits.argmax()]]))]

    return tried_namings(tail and run, label, [len(classes)])
