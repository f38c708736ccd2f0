"""An ONNX graph's inputs, and what its first steps show of them."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from mcdcli.errors import McdcliError
from mcdcli.models.messages import input_refusal
from mcdcli.models.naming import table_labels
from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx.lexicons import lexicons_of
from mcdcli.models.onnx.view import OnnxView
from mcdcli.types import STRING, InputSpec

Cell: TypeAlias = tuple[ir.Value, int]  # an input, and a place in one item's row of it

_RELAYS = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Imputer"}
_KEEPS_AXES = {"Identity", "Cast", "Add", "Sub", "Mul", "Div", "Pad", "QuantizeLinear", "DequantizeLinear"}
_KEYS = ("cats_strings", "keys_strings", "cats_int64s", "keys_int64s", "keys_floats")


def keep_used_inputs(graph: ir.Graph) -> None:
    needed = edit.ancestors(graph.outputs)
    used = [value for value in graph.inputs if value in needed]
    if not used:
        raise McdcliError("The model's output depends on none of its inputs; export it again.")
    for value in used:
        if not isinstance(value.type, ir.TensorType):
            raise input_refusal(value.name or "", "a list or a mapping")
        if edit.declared_shape(value) == () and len(used) > 1:
            raise input_refusal(value.name or "", "one number for a whole batch")
    graph.inputs.clear()
    graph.inputs.extend(used)


def describe_inputs(model: ir.Model) -> tuple[tuple[InputSpec, ...], int | None]:
    """Return each input's spec, and the batch size if one is fixed. A lone row gains a batch axis."""
    graph, view = model.graph, OnnxView(model)
    known, strict = _categories(graph)
    specs, batch = [], None
    for value in list(graph.inputs):
        kind = value.dtype or ir.DataType.FLOAT
        dtype = STRING if kind == ir.DataType.STRING else kind.numpy().name
        categories = tuple(known.get(cell, ()) for cell in _cells(value) or ()) if known else ()
        spec = InputSpec(
            None,
            dtype,
            name=value.name or "",
            channels_first=_meets_convolution(value),
            categories=categories if any(categories) else (),
            refuses_unknown=value in strict,
            lexicons=lexicons_of(graph, value, _cells) if dtype == STRING else (),
        )
        spec = view.with_traced_parts(spec, view[value])
        if shape := _with_batch_axis(graph, value, dtype):
            spec, batch = replace(spec, shape=shape[1:]), batch or shape[0]
        specs.append(spec)
    return tuple(specs), batch


def _with_batch_axis(graph: ir.Graph, value: ir.Value, dtype: str) -> tuple[int | None, ...] | None:
    """Add a batch axis to a graph that takes one row of numbers, and return the input's shape."""
    if (shape := edit.declared_shape(value)) is None:
        return None
    if len(graph.inputs) == len(shape) == 1 and (shape[0] or 0) > 1 and dtype != STRING:
        shape = (1, *shape)
        graph.inputs.clear()
        row = edit.add_input(graph, "mcdcli_input", dtype, shape)
        edit.redirect(value, edit.add_node(graph, "Reshape", [row, np.array([-1], np.int64)]))
        graph.sort()
    else:
        value.shape = ir.Shape(shape)
    return shape


def looks_up(graph: ir.Graph) -> bool:
    data = edit.descendants(graph, graph.inputs, through_shapes=False)
    return any(
        node.op_type == "Gather" and node.inputs[0] not in data and node.inputs[1] in data for node in graph
    )


def _meets_convolution(value: ir.Value) -> bool:
    return any(
        (node.op_type.endswith("Conv") and at == 0)
        or (node.op_type in _KEEPS_AXES and _meets_convolution(node.outputs[0]))
        for node, at in value.uses()
    )


def _categories(graph: ir.Graph) -> tuple[dict[Cell, tuple[str, ...]], set[ir.Value]]:
    """Return the categories that encoders look up, and the inputs with an encoder that fails on any other."""
    listed: dict[Cell, list[str]] = defaultdict(list)
    stand_ins: dict[Cell, list[str]] = defaultdict(list)
    strict = set()
    for node in graph:
        keys = next((node.attributes[name].value for name in _KEYS if name in node.attributes), ())
        # An imputer looks up one key, which stands for the gap.
        is_imputer = node.op_type == "Imputer" or (node.op_type == "LabelEncoder" and len(keys) == 1)
        if node.op_type == "Imputer":
            keys = [each.value for name, each in node.attributes.items() if name.startswith("replaced_value")]
        if not keys:
            continue
        for cell in _cells(node.inputs[0]) or ():
            (stand_ins if is_imputer else listed)[cell] += table_labels(keys)
            if node.op_type == "OneHotEncoder" and not node.attributes.get_int("zeros", 1):
                strict.add(cell[0])
    return {cell: tuple(dict.fromkeys(each + stand_ins[cell])) for cell, each in listed.items()}, strict


def _cells(value: ir.Value | None) -> list[Cell] | None:
    """Return where each of one item's values comes from, while the graph only moves them about."""
    if value is None:
        return None
    if (node := value.producer()) is None:
        shape = edit.declared_shape(value) if value.is_graph_input() else None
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
