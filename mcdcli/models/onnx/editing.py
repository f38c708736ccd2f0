"""Questions about an ONNX graph, and small edits to it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from mcdcli.types import Array

RANDOM = {
    "RandomUniform",
    "RandomUniformLike",
    "RandomNormal",
    "RandomNormalLike",
    "Bernoulli",
    "Multinomial",
}
SHAPE_ONLY = {"Shape", "Size"}
_GIVES_FLOAT32 = {
    *("DequantizeLinear", "QGemm", "MatMulIntegerToFloat", "Scaler", "Normalizer", "OneHotEncoder"),
    *("FeatureVectorizer", "LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor", "LabelEncoder"),
    *("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier", "TfIdfVectorizer"),
}
_TYPED_BY_INPUT = {"Where": 1, "CastLike": 1, "OneHot": 2}
_numbers = itertools.count()


def inputs_of(node: ir.Node) -> Iterator[ir.Value]:
    """Yield a node's inputs, with the values that its subgraphs read."""
    yield from (value for value in node.inputs if value is not None)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            for inner in attribute.as_graph():
                yield from inputs_of(inner)
            yield from attribute.as_graph().outputs


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def ancestors(values: Iterable[ir.Value], through_shapes: bool = True) -> set[ir.Value]:
    """Return these values, and all that they are computed from."""
    found, waiting = set(), list(values)
    while waiting:
        value = waiting.pop()
        if value not in found:
            found.add(value)
            node = value.producer()
            if node is not None and (through_shapes or node.op_type not in SHAPE_ONLY):
                waiting += inputs_of(node)
    return found


def descendants(graph: ir.Graph, values: Iterable[ir.Value], through_shapes: bool = True) -> set[ir.Value]:
    """Return these values, and all that is computed from them. The graph is sorted."""
    found = set(values)
    for node in graph:
        if (through_shapes or node.op_type not in SHAPE_ONLY) and not found.isdisjoint(inputs_of(node)):
            found.update(node.outputs)
    return found


def constant(value: ir.Value | None) -> Array | None:
    """Return a value that is stored in the file, perhaps behind a cast."""
    if value is None:
        return None
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        return np.asarray(tensor.numpy())
    node = value.producer()
    if node is not None and node.op_type in ("Identity", "Cast", "CastLike"):
        return constant(node.inputs[0])
    return None


def uniform_constant(value: ir.Value | None) -> float | None:
    """Return the one number that fills a value."""
    node = value.producer() if value is not None else None
    if node is not None and node.op_type in ("Expand", "Identity", "Cast", "CastLike"):
        return uniform_constant(node.inputs[0])
    if node is not None and node.op_type == "ConstantOfShape":
        filler = node.attributes.get_tensor("value")
        return 0.0 if filler is None else float(filler.numpy().item())
    array = constant(value)
    if array is None or not array.size or (array != array.flat[0]).any():
        return None
    return float(array.flat[0])


def declared_shape(value: ir.Value) -> tuple[int | None, ...] | None:
    """Return a value's shape with None for each free size, which exporters write as a name, 0 or -1."""
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) and size > 0 else None for size in value.shape)


def is_double(value: ir.Value | None) -> bool:
    """Return whether a floating-point tensor is float64.

    A graph may change type on the way, and need not declare it.
    """
    while value is not None and value.dtype is None and (node := value.producer()) is not None:
        if node.op_type in _GIVES_FLOAT32:
            return False
        if (named := node.attributes.get("to") or node.attributes.get("dtype")) is not None:
            return bool(named.value == ir.DataType.DOUBLE)
        if node.op_type in ("Constant", "ConstantOfShape"):
            stored = node.attributes.get_tensor("value")
            return stored is not None and stored.dtype == ir.DataType.DOUBLE
        if node.op_type in ("If", "Loop", "Scan"):
            body = (node.attributes.get("then_branch") or node.attributes["body"]).as_graph()
            value = body.outputs[(value.index() or 0) + (node.op_type == "Loop")]
        else:
            value = input_at(node, _TYPED_BY_INPUT.get(node.op_type, 0))
    return value is not None and value.dtype == ir.DataType.DOUBLE


def name_of(node: ir.Node) -> str:
    return node.name or node.outputs[0].name or node.op_type


def add_node(
    graph: ir.Graph,
    op: str,
    inputs: Sequence[ir.Value | Array | None],
    name: str | None = None,
    label: str | None = None,
    **attributes: Any,
) -> ir.Value:
    """Append a node, with arrays as constants, and return its output. Sort the graph afterwards.

    `name` is the output's, and `label` the node's.
    """
    values = [
        add_node(graph, "Constant", [], value=ir.tensor(each)) if isinstance(each, np.ndarray) else each
        for each in inputs
    ]
    fresh = f"mcdcli_{op}_{next(_numbers)}"
    node = ir.node(op, values, attributes, name=label or fresh)
    node.outputs[0].name = name or fresh
    graph.append(node)
    return node.outputs[0]


def add_input(graph: ir.Graph, name: str, dtype: Any, shape: Sequence[int | str | None] | None) -> ir.Value:
    kind = ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype)))
    value = ir.Value(name=name, type=kind, shape=None if shape is None else ir.Shape(shape))
    graph.inputs.append(value)
    return value


def redirect(old: ir.Value, new: ir.Value) -> None:
    """Make whatever read `old`, as an input or as a graph's output, read `new`."""
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def prune(graph: ir.Graph, outputs: Sequence[ir.Value]) -> None:
    """Make these the outputs, and remove the nodes and weights that they do not need."""
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    needed = ancestors(outputs)
    unused = [node for node in graph if needed.isdisjoint(node.outputs)]
    for node in unused:
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
    graph.remove(unused)
    for name in [name for name, value in graph.initializers.items() if value not in needed]:
        del graph.initializers[name]
    graph.sort()


def named_outputs(graph: ir.Graph, names: Sequence[str | None]) -> list[ir.Value]:
    """Return the first outputs under these names. A name belongs to its value, which an edit may have replaced."""
    return [
        value if value.name == name else add_node(graph, "Identity", [value], name)
        for name, value in zip(names, graph.outputs, strict=False)
    ]


def values_by_name(graph: ir.Graph) -> dict[str | None, ir.Value]:
    produced = (value for node in graph for value in node.outputs)
    return {value.name: value for value in (*graph.inputs, *graph.initializers.values(), *produced)}


def serialised(model: ir.Model) -> bytes:
    return bytes(ir.to_proto(model).SerializeToString())
