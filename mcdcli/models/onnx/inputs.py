"""An ONNX graph's inputs, and what its first steps show of them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from mcdcli.errors import McdcliError
from mcdcli.models.choices import input_refusal
from mcdcli.models.naming import table_labels
from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx.layers import is_weight_layer
from mcdcli.models.onnx.outputs import declared_shape
from mcdcli.records import STRING, InputSpec

Cell: TypeAlias = tuple[ir.Value, int]  # an input, and a place in one item's row of it

_RELAYS = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Imputer"}
_KEEPS_AXES = {"Identity", "Cast", "Add", "Sub", "Mul", "Div", "Pad", "QuantizeLinear", "DequantizeLinear"}
_KEYS = ("cats_strings", "keys_strings", "cats_int64s", "keys_int64s")


def keep_used_inputs(graph: ir.Graph) -> None:
    needed = edit.ancestors(graph.outputs)
    used = [value for value in graph.inputs if value in needed]
    if not used:
        raise McdcliError("The model's output depends on none of its inputs; export it again.")
    for value in used:
        if not isinstance(value.type, ir.TensorType):
            raise input_refusal(value.name or "", "a list or a mapping")
        if declared_shape(value) == () and len(used) > 1:
            raise input_refusal(value.name or "", "one number for a whole batch")
    graph.inputs.clear()
    graph.inputs.extend(used)


def describe_inputs(graph: ir.Graph) -> tuple[tuple[InputSpec, ...], int | None]:
    """Also the batch size, if one is fixed. A lone row gains a batch axis."""
    known, strict = _categories(graph)
    specs, batch = [], None
    for value in list(graph.inputs):
        shape, kind = declared_shape(value), value.dtype or ir.DataType.FLOAT
        dtype = STRING if kind == ir.DataType.STRING else kind.numpy().name
        categories = tuple(known.get(cell, ()) for cell in _cells(value) or ()) if known else ()
        traits = {
            "name": value.name or "",
            "channels_first": _meets_convolution(value),
            "imputes": any(map(_fills_gaps, _first_steps(value))),
            "categories": categories if any(categories) else (),
            "refuses_unknown": value in strict,
        }
        if (
            shape is not None
            and len(graph.inputs) == len(shape) == 1
            and (shape[0] or 0) > 1
            and dtype != STRING
        ):
            graph.inputs.clear()
            row = edit.add_input(graph, "mcdcli_input", dtype, shape := (1, *shape))
            edit.redirect(value, edit.add_node(graph, "Reshape", [row, np.array([-1], np.int64)]))
            graph.sort()
        elif shape is not None:
            value.shape = ir.Shape(shape)
        batch = batch or (shape[0] if shape else None)
        specs.append(InputSpec(shape[1:] if shape else None, dtype, **traits))  # type: ignore[arg-type]
    return tuple(specs), batch


def looks_up(graph: ir.Graph) -> bool:
    data = edit.descendants(graph, graph.inputs, through_shapes=False)
    return any(
        node.op_type == "Gather" and node.inputs[0] not in data and node.inputs[1] in data for node in graph
    )


def _first_steps(value: ir.Value) -> Iterator[ir.Node]:
    """The nodes that an input passes before any weight layer."""
    seen, waiting = set(), [value]
    while waiting:
        for node, _ in waiting.pop().uses():
            if node not in seen and not is_weight_layer(node) and node.op_type not in edit.SHAPE_ONLY:
                seen.add(node)
                waiting += node.outputs
                yield node


def _fills_gaps(node: ir.Node) -> bool:
    if node.op_type == "Imputer":
        return math.isnan(node.attributes.get_float("replaced_value_float", 0.0))
    compares_itself = node.op_type == "Equal" and node.inputs[0] is node.inputs[1]
    return compares_itself or node.op_type == "IsNaN" or node.op_type.startswith("TreeEnsemble")


def _meets_convolution(value: ir.Value) -> bool:
    return any(
        (node.op_type.endswith("Conv") and at == 0)
        or (node.op_type in _KEEPS_AXES and _meets_convolution(node.outputs[0]))
        for node, at in value.uses()
    )


def _categories(graph: ir.Graph) -> tuple[dict[Cell, tuple[str, ...]], set[ir.Value]]:
    """Those that encoders look up; and the inputs with one that fails on any other."""
    listed: dict[Cell, list[str]] = defaultdict(list)
    stand_ins: dict[Cell, list[str]] = defaultdict(list)
    strict = set()
    for node in graph:
        keys = next((node.attributes[name].value for name in _KEYS if name in node.attributes), ())
        for cell in (_cells(node.inputs[0]) or ()) if keys else ():
            # An imputer of texts looks up one key, which stands for the gap.
            is_imputer = node.op_type == "LabelEncoder" and len(keys) == 1
            (stand_ins if is_imputer else listed)[cell] += table_labels(keys)
            if node.op_type == "OneHotEncoder" and not node.attributes.get_int("zeros", 1):
                strict.add(cell[0])
    return {cell: tuple(dict.fromkeys(each + stand_ins[cell])) for cell, each in listed.items()}, strict


def _cells(value: ir.Value | None) -> list[Cell] | None:
    """Where each of one item's values comes from, while the graph only moves them about."""
    if value is None:
        return None
    if (node := value.producer()) is None:
        shape = declared_shape(value) if value.is_graph_input() else None
        sizes = [size or 0 for size in shape[1:]] if shape else [0]
        return [(value, at) for at in range(math.prod(sizes))] or None
    if node.op_type in _RELAYS or node.op_type == "Where":
        return _cells(node.inputs[2 if node.op_type == "Where" else 0])
    across = node.attributes.get_int("axis", 0) in (1, -1)
    if node.op_type == "Concat" and across:
        parts = [_cells(each) for each in node.inputs]
        return [cell for part in parts for cell in part or ()] if all(parts) else None
    if node.op_type == "ArrayFeatureExtractor" or (node.op_type == "Gather" and across):
        cells, places = _cells(node.inputs[0]), edit.constant(node.inputs[1])
        if cells and places is not None and places.max(initial=0) < len(cells):
            return [cells[at] for at in places.ravel().tolist()]
    if node.op_type == "Slice" and len(node.inputs) == 4 and (cells := _cells(node.inputs[0])):
        start, end, axis = (np.array(edit.constant(each)).ravel().tolist() for each in node.inputs[1:])
        return cells[start[0] : end[0]] if axis in ([1], [-1]) and None not in start + end else None
    return None
