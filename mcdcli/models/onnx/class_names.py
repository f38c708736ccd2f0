"""The class names that an ONNX graph gives to the columns of one of its outputs."""

import re

import onnx_ir as ir

from mcdcli.models.naming import Naming, arithmetic, by_place, table_labels
from mcdcli.models.onnx.editing import constant, input_at

_RELAYS = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
# Each column stays where it is, so a name holds on both sides of these.
_KEEPS_COLUMNS = {
    *_RELAYS,
    *("Softmax", "LogSoftmax", "Sigmoid", "Normalizer", "LpNormalization", "Exp", "Log", "Clip"),
    *("Add", "Sub", "Mul", "Div", "Neg", "QuantizeLinear", "DequantizeLinear"),
}
_LOOKUPS = {"ArrayFeatureExtractor", "Gather", "GatherElements", "GatherND"}
_ENCODERS = {"LabelEncoder", "CategoryMapper"}
_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


def namings_of(graph: ir.Graph, scores: ir.Value) -> tuple[Naming, ...]:
    """From a ZipMap, what the best column's number is turned into, a classifier node, or a constant output."""
    origin = _origin(scores)
    found = [_listed(node) for node in graph if node.op_type == "ZipMap" and _reads(node, origin)]
    # A table names the classes even if the graph goes on to compute with its entry; mere arithmetic does not.
    lookups = [node.outputs[0] for node in reversed(graph) if node.op_type in (*_LOOKUPS, *_ENCODERS)]
    made = [_naming(label, origin) for label in (*graph.outputs, *lookups)]
    # A wrapper may have numbered the classes for the classifier, and name them afterwards.
    own = None if (source := origin.producer()) is None else _listed(source)
    found += [*(each for each in made if each != own), own]
    for output in graph.outputs:
        listed = constant(output) if re.search("class|label", output.name or "", re.I) else None
        if listed is not None and listed.dtype.kind != "f":
            found.append(Naming("list", table_labels(listed.ravel().tolist())))
    return tuple(filter(None, found))


def _origin(value: ir.Value) -> ir.Value:
    while (node := value.producer()) is not None and node.op_type in _KEEPS_COLUMNS and node.inputs[0]:
        value = node.inputs[0]
    return value


def _reads(node: ir.Node, origin: ir.Value) -> bool:
    return node.inputs[0] is not None and _origin(node.inputs[0]) is origin


def _naming(label: ir.Value | None, origin: ir.Value) -> Naming | None:
    """What `label` is for each class of the scores that come from `origin`, if it is a label."""
    if label is None or (node := label.producer()) is None or not node.inputs:
        return None
    if node is origin.producer():
        return _listed(node) if label is node.outputs[0] else None
    if node.op_type in ("ArgMax", "TopK"):
        return Naming("best") if label is node.outputs[-1] and _reads(node, origin) else None
    if node.op_type in ("Greater", "GreaterOrEqual", "Round"):
        return Naming("cutoff") if _reads(node, origin) else None
    if table := _table(node):
        index = _naming(node.inputs[-1], origin)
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
    stored = constant(input_at(node, 0)) if node.op_type in _LOOKUPS else None
    if stored is None or stored.size != max(stored.shape, default=0):
        return {}
    return by_place(table_labels(stored.ravel().tolist()))


def _listed(node: ir.Node) -> Naming | None:
    names = _attribute(node, *_LISTS)
    return Naming("list", names) if names else None


def _attribute(node: ir.Node, *names: str) -> tuple[str, ...]:
    return next((table_labels(node.attributes[name].value) for name in names if name in node.attributes), ())
