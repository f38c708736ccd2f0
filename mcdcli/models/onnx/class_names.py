"""The class names that an ONNX graph gives to the columns of one of its outputs."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx_ir as ir

from mcdcli.models.choices import usable_names
from mcdcli.models.onnx.editing import constant

_RELAYS = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
# Each column stays where it is, so a name holds on both sides of these.
_KEEPS_COLUMNS = {*_RELAYS, "Softmax", "LogSoftmax", "Sigmoid", "Normalizer"}
_KEEPS_COLUMNS |= {"QuantizeLinear", "DequantizeLinear"}
_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


def class_names_of(graph: ir.Graph, scores: ir.Value) -> tuple[str, ...]:
    """From a ZipMap, a table that the best column's number is looked up in, or a classifier node."""
    origin = _origin(scores)
    readers = [node for node in graph if node.inputs and node.inputs[0] and _origin(node.inputs[0]) is origin]
    found = [_listed(node) for node in readers if node.op_type == "ZipMap"]
    for node in readers:
        if node.op_type in ("ArgMax", "TopK"):
            found += _looked_up(node.outputs[-1])
    if (source := origin.producer()) is not None and (own := _listed(source)):
        # A wrapper may have numbered the classes for the classifier, and name them afterwards.
        numbered = own == [str(at) for at in range(len(own))]
        found += [*(_looked_up(source.outputs[0]) if numbered else ()), own]
    return next(filter(None, map(usable_names, found)), ())


def _origin(value: ir.Value) -> ir.Value:
    while (node := value.producer()) is not None and node.op_type in _KEEPS_COLUMNS and node.inputs[0]:
        value = node.inputs[0]
    return value


def _looked_up(index: ir.Value) -> Iterator[list[str]]:
    for node, position in index.uses():
        if node.op_type in _RELAYS and position == 0:
            yield from _looked_up(node.outputs[0])
        elif node.op_type in ("ArrayFeatureExtractor", "Gather") and position == 1:
            if (table := constant(node.inputs[0])) is not None and table.size == max(table.shape, default=0):
                yield _texts(table.ravel().tolist())
        elif node.op_type in ("LabelEncoder", "CategoryMapper"):
            keys = _attribute(node, "keys_int64s", "cats_int64s")
            names = _attribute(node, "values_strings", "values_int64s", "cats_strings", "classes_strings")
            by_key = dict(zip(keys or map(str, range(len(names))), names, strict=False))
            yield [by_key.get(str(at), "") for at in range(len(by_key))]


def _listed(node: ir.Node) -> list[str]:
    return _attribute(node, *_LISTS)


def _attribute(node: ir.Node, *names: str) -> list[str]:
    return next((_texts(node.attributes[name].value) for name in names if name in node.attributes), [])


def _texts(labels: Iterable[Any]) -> list[str]:
    return [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in labels]
