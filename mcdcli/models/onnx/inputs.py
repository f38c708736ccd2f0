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
from mcdcli.models.onnx.lexicons import lexicons_of
from mcdcli.models.onnx.outputs import declared_shape
from mcdcli.records import STRING, Array, Cut, InputSpec, Part

Cell: TypeAlias = tuple[ir.Value, int]  # an input, and a place in one item's row of it

_RELAYS = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Imputer"}
_KEEPS_AXES = {"Identity", "Cast", "Add", "Sub", "Mul", "Div", "Pad", "QuantizeLinear", "DequantizeLinear"}
_KEYS = ("cats_strings", "keys_strings", "cats_int64s", "keys_int64s", "keys_floats")
_REGROUPS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}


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
    specs, batch, lookups = [], None, _lookups(graph)
    for value in list(graph.inputs):
        shape, kind = declared_shape(value), value.dtype or ir.DataType.FLOAT
        dtype = STRING if kind == ir.DataType.STRING else kind.numpy().name
        categories = tuple(known.get(cell, ()) for cell in _cells(value) or ()) if known else ()
        fills = [_origin(node.inputs[0]) for node in _first_steps(value) if _fills_gaps(node)]
        traits = {
            "name": value.name or "",
            "channels_first": _meets_convolution(value),
            "imputes": bool(fills),
            "imputed": tuple(each[1] for each in fills if each) if all(fills) else (),
            "lookups": tuple(lookups[value]),
            "categories": categories if any(categories) else (),
            "refuses_unknown": value in strict,
            "lexicons": lexicons_of(graph, value, _cells) if dtype == STRING else (),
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


def _lookups(graph: ir.Graph) -> dict[ir.Value, list[tuple[Part, int]]]:
    found = defaultdict(list)
    for node in graph:
        if node.op_type != "Gather" or node.attributes.get_int("axis", 0) != 0:
            continue
        if (origin := _origin(node.inputs[1])) and (table := edit.constant(node.inputs[0])) is not None:
            found[origin[0]].append((origin[1], len(table)))
    return found


def _origin(value: ir.Value | None, later: Part = ()) -> tuple[ir.Value, Part] | None:
    """The input and the part of it, if a value is no more than that. `later` are cuts of the value itself."""
    if value is None or (node := value.producer()) is None:
        return (value, later) if value is not None and value.is_graph_input() else None
    if node.op_type in ("Identity", "Cast") or (node.op_type in _REGROUPS and not later):
        return _origin(node.inputs[0], later)
    cut = _cut(node, value)
    return _origin(node.inputs[0], (cut, *later)) if cut else None


def _cut(node: ir.Node, output: ir.Value) -> Cut | None:
    if node.op_type not in ("Gather", "ArrayFeatureExtractor", "Slice", "Split"):
        return None
    stored = [_indices(each) for each in node.inputs[1:]]
    if any(each is None or each.ndim > 1 for each in stored):
        return None
    axis = node.attributes.get_int("axis", -1 if node.op_type == "ArrayFeatureExtractor" else 0)
    match node.op_type, [each.tolist() for each in stored if each is not None]:
        case "Gather" | "ArrayFeatureExtractor", [picks]:
            return axis, tuple(picks) if isinstance(picks, list) else picks
        case "Slice", [[start], [stop], [along]] | [[start], [stop], [along], [1]]:
            return along, start, stop
        case "Split", [sizes]:
            at = node.outputs.index(output)
            return axis, sum(sizes[:at]), sum(sizes[: at + 1])
    return None


def _indices(value: ir.Value | None) -> Array | None:
    """Without constant folding, torch stores a slice's bounds as scalars and gives each an axis."""
    if value is not None and (node := value.producer()) is not None and node.op_type == "Unsqueeze":
        return None if (bound := edit.constant(node.inputs[0])) is None else bound[None]
    return edit.constant(value)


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
        # An imputer looks up one key, which stands for the gap.
        is_imputer = node.op_type == "Imputer" or (node.op_type == "LabelEncoder" and len(keys) == 1)
        if node.op_type == "Imputer":
            keys = [each.value for name, each in node.attributes.items() if name.startswith("replaced_value")]
        for cell in (_cells(node.inputs[0]) or ()) if keys else ():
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
