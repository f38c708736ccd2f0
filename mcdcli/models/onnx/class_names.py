"""The class names that an ONNX graph gives to the columns of one of its outputs."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import onnx_ir as ir

from mcdcli.models.choices import usable_names
from mcdcli.models.onnx.editing import constant
from mcdcli.models.onnx.outputs import declared_shape

_RELAYS = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
# Each column stays where it is, so a name holds on both sides of these.
_KEEPS_COLUMNS = {
    *_RELAYS,
    *("Softmax", "LogSoftmax", "Sigmoid", "Normalizer", "LpNormalization", "Exp", "Log", "Clip"),
    *("Add", "Sub", "Mul", "Div", "QuantizeLinear", "DequantizeLinear"),
}
_LOOKUPS = {"ArrayFeatureExtractor", "Gather", "GatherElements", "GatherND"}
_SHIFTS = {("Add", 0): 1, ("Add", 1): 1, ("Sub", 0): -1}  # by the label's place among the inputs
_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


def class_names_of(graph: ir.Graph, scores: ir.Value) -> tuple[str, ...]:
    """From a ZipMap, what the best column's number is turned into, a classifier node, or a constant output."""
    origin, width = _origin(scores), (declared_shape(scores) or (None,))[-1]
    readers = [node for node in graph if node.inputs and node.inputs[0] and _origin(node.inputs[0]) is origin]
    found = [_listed(node) for node in readers if node.op_type == "ZipMap"]
    choosers = ("ArgMax", "TopK", *(("Greater", "GreaterOrEqual", "Round") if width == 1 else ()))
    for node in readers:
        if node.op_type in choosers:
            found += _looked_up(node.outputs[-1], _numbers(max(width, 2) if width else 0))
    if (source := origin.producer()) is not None and (own := _listed(source)):
        # A wrapper may have numbered the classes for the classifier, and name them afterwards.
        found += [*_looked_up(source.outputs[0], own), own]
    for output in graph.outputs:
        listed = constant(output) if re.search("class|label", output.name or "", re.I) else None
        if listed is not None and listed.dtype.kind != "f":
            found.append(_texts(listed.ravel().tolist()))
    return next(filter(None, map(usable_names, found)), ())


def _origin(value: ir.Value) -> ir.Value:
    while (node := value.producer()) is not None and node.op_type in _KEEPS_COLUMNS and node.inputs[0]:
        value = node.inputs[0]
    return value


def _looked_up(label: ir.Value, names: list[str]) -> Iterator[list[str]]:
    """What becomes of the columns' present `names`, if those are known. The last step comes first."""
    for node, position in label.uses():
        if node.op_type in _RELAYS and position == 0:
            yield from _looked_up(node.outputs[0], names)
        elif table := _table(node, position, names):
            renamed = [table.get(name, "") for name in names or _numbers(len(table))]
            yield from _looked_up(node.outputs[0], renamed)
            yield renamed


def _table(node: ir.Node, position: int, names: list[str]) -> dict[str, str]:
    if node.op_type in ("LabelEncoder", "CategoryMapper"):
        keys = _attribute(node, "keys_int64s", "keys_strings", "cats_int64s")
        values = _attribute(node, "values_strings", "values_int64s", "cats_strings", "classes_strings")
        return dict(zip(keys or _numbers(len(values)), values, strict=False))
    stored = constant(node.inputs[1 - position]) if len(node.inputs) == 2 else None
    if stored is None:
        return {}
    if node.op_type in _LOOKUPS and position == 1 and stored.size == max(stored.shape, default=0):
        return dict(zip(_numbers(stored.size), _texts(stored.ravel().tolist()), strict=True))
    if stored.size == 1 and stored.dtype.kind == "i" and (sign := _SHIFTS.get((node.op_type, position))):
        return {name: str(int(name) + sign * stored.item()) for name in names if name.isdecimal()}
    return {}


def _numbers(count: int) -> list[str]:
    return [str(at) for at in range(count)]


def _listed(node: ir.Node) -> list[str]:
    return _attribute(node, *_LISTS)


def _attribute(node: ir.Node, *names: str) -> list[str]:
    return next((_texts(node.attributes[name].value) for name in names if name in node.attributes), [])


def _texts(labels: Iterable[Any]) -> list[str]:
    return [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in labels]
