"""The class names that an ONNX graph gives to the columns of one of its outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from mcdcli.models.description import Output
from mcdcli.models.label_trials import Tail, likely_widths, needs_trial, tried_namings
from mcdcli.models.naming import NAMES_CLASSES, Naming, arithmetic, by_place, table_labels
from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx.editing import constant, input_at
from mcdcli.models.onnx.layers import find_layers, is_weight_layer
from mcdcli.models.onnx.runtime import open_session
from mcdcli.records import Array

_ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
_RELAYS = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
# Each column stays where it is, so a name holds on both sides of these.
_KEEPS_COLUMNS = {
    *_RELAYS,
    *("Softmax", "LogSoftmax", "Sigmoid", "Normalizer", "LpNormalization", "Exp", "Log", "Clip"),
    *("Neg", "QuantizeLinear", "DequantizeLinear"),
    *_ARITHMETIC,
}
_LOOKUPS = {"ArrayFeatureExtractor", "Gather", "GatherElements", "GatherND"}
_ENCODERS = {"LabelEncoder", "CategoryMapper"}
_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_CUTOFFS = {"Greater": 1, "GreaterOrEqual": 1, "Round": 1, "Less": -1, "LessOrEqual": -1}


class _Origin(NamedTuple):
    value: ir.Value
    direction: int  # -1 if what is made of it falls as it rises


def namings_of(graph: ir.Graph, scores: ir.Value, tried: Sequence[Naming]) -> tuple[Naming, ...]:
    """From a ZipMap, what the best column's number is turned into, a classifier node, or a constant output."""
    origin = _origin(scores)
    found = [_listed(node) for node in graph if node.op_type == "ZipMap" and _direction(node, origin)]
    # A table names the classes even if the graph goes on to compute with its entry; mere arithmetic does not.
    lookups = [node.outputs[0] for node in reversed(graph) if node.op_type in (*_LOOKUPS, *_ENCODERS)]
    made = [_naming(label, origin) for label in (*graph.outputs, *lookups)]
    # A wrapper may have numbered the classes for the classifier, and name them afterwards.
    own = None if (source := origin.value.producer()) is None else _listed(source)
    found += [*(each for each in made if each != own), *(tried if own else ()), own]
    for output in graph.outputs:
        listed = constant(output) if NAMES_CLASSES.search(output.name or "") else None
        if listed is not None and listed.dtype.kind != "f":
            found.append(Naming("list", table_labels(listed.ravel().tolist())))
    return (*filter(None, found), *(() if own else tried))


def namings_by_trial(
    model: ir.Model, outputs: Sequence[Output], values: Sequence[ir.Value], chosen: int
) -> list[Naming]:
    """Of the outputs that `namings_of` cannot read, and that part from the scores after the last weight layer."""
    graph, scores, found = model.graph, values[chosen], []
    for label, value in zip(outputs, values, strict=True):
        if value is scores or not needs_trial(label, _naming(value, _origin(scores))):
            continue
        source = _origin(scores).value.producer()
        if source and _listed(source) and source.outputs[0] in edit.ancestors([value]):
            found += _relabelled(model, source, value, label)
            continue
        data = edit.descendants(graph, graph.inputs, through_shapes=False)
        own, theirs = (edit.ancestors([each], through_shapes=False) & data for each in (value, scores))
        shared = [each for node in graph for each in node.outputs if each in own and each in theirs]
        apart = (each.producer() for each in own ^ theirs)
        if shared and value not in theirs and not any(node and is_weight_layer(node) for node in apart):
            start = _origin(shared[-1]).value
            tail = _tail(model, start, np.float64 if edit.is_double(start) else np.float32, scores, value)
            found += tried_namings(
                tail, label, likely_widths(outputs[chosen], find_layers(graph, theirs, ())[0])
            )
    return found


def _relabelled(model: ir.Model, classifier: ir.Node, value: ir.Value, label: Output) -> list[Naming]:
    """What the graph makes of each label that a scikit-learn classifier node gives."""
    own = _attribute(classifier, *_LISTS)
    dtype = object if "classlabels_strings" in classifier.attributes else np.int64
    tail = _tail(model, classifier.outputs[0], dtype, value)

    def run(logits: Array) -> list[Array]:
        assert tail is not None
        return [logits, *tail(np.array([own[logits.argmax()]]))]

    return tried_namings(tail and run, label, [len(own)])


def _tail(model: ir.Model, start: ir.Value, dtype: Any, *ends: ir.Value) -> Tail | None:
    model = model.clone()
    graph, known = model.graph, edit.values_by_name(model.graph)
    outputs = [edit.add_node(graph, "Identity", [known[each.name]]) for each in ends]
    graph.inputs.clear()
    edit.redirect(known[start.name], edit.add_input(graph, "mcdcli_logits", dtype, None))
    try:
        edit.prune(graph, outputs)
        for node in graph:
            for value in node.outputs:
                value.shape = None
        session = open_session(edit.serialised(model), optimise=False)
    except Exception:  # it needs more than that value; ORT's errors share no base class
        return None
    return lambda logits: session.run(None, {"mcdcli_logits": logits.astype(dtype)})


def _origin(value: ir.Value) -> _Origin:
    direction = 1
    while (node := value.producer()) is not None and node.op_type in _KEEPS_COLUMNS:
        at = int(node.op_type in _ARITHMETIC and constant(node.inputs[0]) is not None)
        if (operand := node.inputs[at]) is None:
            break
        factor = constant(node.inputs[1 - at]) if node.op_type in ("Mul", "Div") else None
        direction *= -1 if factor is not None and (factor < 0).all() else 1
        direction *= -1 if node.op_type == "Neg" or (at and node.op_type in ("Sub", "Div")) else 1
        value = operand
    return _Origin(value, direction)


def _direction(node: ir.Node, origin: _Origin) -> int:
    """1 if what the node reads rises with the scores, -1 if it falls, and 0 if it is something else."""
    read = None if node.inputs[0] is None else _origin(node.inputs[0])
    return read.direction * origin.direction if read and read.value is origin.value else 0


def _naming(label: ir.Value | None, origin: _Origin) -> Naming | None:
    """What `label` is for each class of the scores that come from `origin`, if it is a label."""
    if label is None or (node := label.producer()) is None or not node.inputs:
        return None
    if node is origin.value.producer():
        return _listed(node) if label is node.outputs[0] else None
    if node.op_type in ("ArgMax", "TopK"):
        return Naming("best") if label is node.outputs[-1] and _direction(node, origin) else None
    if node.op_type == "ArgMin":
        return Naming("best") if _direction(node, origin) < 0 else None
    if node.op_type in _CUTOFFS:
        direction = _direction(node, origin) * _CUTOFFS[node.op_type]
        return Naming("cutoff", backwards=direction < 0) if direction else None
    if table := _table(node):
        index = _naming(node.inputs[0 if node.op_type == "Where" else -1], origin)
        return index and index.looked_up(table)
    if node.op_type in (*_RELAYS, "Gather", "Slice"):
        return _naming(node.inputs[0], origin)
    for at in (0, 1) if node.op_type in ("Add", "Sub", "Mul") else ():
        stored = constant(node.inputs[at])
        number = float(stored.item()) if stored is not None and stored.size == 1 else None
        if step := arithmetic(node.op_type.lower(), number, number_first=at == 0):
            operand = _naming(node.inputs[1 - at], origin)
            return operand and operand.scaled(*step)
    return None


def _table(node: ir.Node) -> dict[str, str]:
    if node.op_type in _ENCODERS:
        keys = _attribute(node, "keys_int64s", "keys_strings", "cats_int64s")
        values = _attribute(node, "values_strings", "values_int64s", "cats_strings", "classes_strings")
        return dict(zip(keys, values, strict=False)) if keys else by_place(values)
    if node.op_type == "Where":
        sides = [constant(each) for each in node.inputs[:0:-1]]
        entries = [each.item() for each in sides if each is not None and each.size == 1]
        return by_place(table_labels(entries)) if len(entries) == 2 else {}
    stored = constant(input_at(node, 0)) if node.op_type in _LOOKUPS else None
    if stored is None or stored.size != max(stored.shape, default=0):
        return {}
    return by_place(table_labels(stored.ravel().tolist()))


def _listed(node: ir.Node) -> Naming | None:
    names = _attribute(node, *_LISTS)
    return Naming("list", names) if names else None


def _attribute(node: ir.Node, *names: str) -> tuple[str, ...]:
    return next((table_labels(node.attributes[name].value) for name in names if name in node.attributes), ())
