"""Find an ONNX graph's dropout, and leave an Identity node at each site for a mask to replace."""

import math
import re
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from mcdcli.models.description import Site
from mcdcli.models.graph.dropout_patterns import (
    DropoutPattern,
    Use,
    arithmetic,
    mask_from_bernoulli,
    mask_from_uniform,
)
from mcdcli.models.graph.marks import Mark
from mcdcli.models.messages import Inactive, inactive_at
from mcdcli.models.onnx.editing import (
    SHAPE_ONLY,
    add_node,
    descendants,
    input_at,
    is_double,
    name_of,
    redirect,
    uniform_constant,
    values_by_name,
)

_ARITHMETIC = {
    **{op: op.lower() for op in ("Add", "Sub", "Mul", "Div", "Less", "Greater")},
    "LessOrEqual": "less",
    "GreaterOrEqual": "greater",
}


def freeze_batch_norm(graph: ir.Graph) -> None:
    """Put BatchNorm that was exported in training mode back on its stored statistics."""
    for node in graph.all_nodes():
        if node.op_type == "BatchNormalization":
            node.attributes.pop("training_mode", None)
            if not any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
                node.resize_outputs(1)


def adopt_keras_draws(graph: ir.Graph) -> None:
    """Put a uniform draw in place of the TensorFlow operator that Keras exports for active dropout.

    No runtime has it.
    """
    for node in [node for node in graph if node.op_type == "StatelessRandomUniformV2"]:
        shape = add_node(graph, "Cast", node.inputs[:1], to=ir.DataType.INT64)
        draw = add_node(
            graph, "RandomUniformLike", [add_node(graph, "ConstantOfShape", [shape])], label=node.name
        )
        redirect(node.outputs[0], draw)
        graph.remove(node, safe=True)
    graph.sort()


def mark_dropout(model: ir.Model) -> tuple[list[Mark], dict[str, list[Inactive]]]:
    """Return the sites with a rate above 0; and notes on those that can take no mask, by their output's name."""
    marks, unusable = [], {}
    for node in list(model.graph.all_nodes()):
        found = _dropout_node(node, model) if node.op_type == "Dropout" else _dropout_pattern(node)
        if found is None or (graph := node.graph) is None:
            continue
        data = found.data
        if not math.isclose(found.factor, 1, rel_tol=1e-6):
            dtype = np.float64 if is_double(data) else np.float32
            data = add_node(graph, "Mul", [data, np.array(found.factor, dtype)])
        marked = add_node(graph, "Identity", [data])
        redirect(found.result, marked)
        name = _site_name(node)
        if not round(found.rate, 6) < 1:
            unusable[marked.name or ""] = inactive_at([name], "its rate is not a stored number below 1")
        elif graph is not model.graph and found.rate > 0:
            unusable[marked.name or ""] = inactive_at([name], "it lies inside an If or Loop node")
        elif round(found.rate, 6) > 0:
            draw = marked if node.op_type == "Dropout" else node.outputs[0]
            site = Site(name, found.rate, "alpha" if found.alpha else _kind(found.data))
            noted = node.metadata_props.get("mcdcli.kind", "")  # by a folder's export
            site = replace(site, kind=noted.removeprefix("unscaled "), revived=True) if noted else site
            marks.append(
                Mark(site, marked.name or "", draw.name or "", unscaled=noted.startswith("unscaled"))
            )
        if node.op_type == "Dropout" and not any(value.uses() for value in node.outputs):
            graph.remove(node, safe=True)
    model.graph.sort()
    return marks, unusable


def undo_scaling(graph: ir.Graph, marks: list[Mark]) -> None:
    """Cancel a mask's scaling of what it keeps, at the sites whose training had none."""
    known = values_by_name(graph)
    for mark in marks:
        if mark.unscaled and (idle := known[mark.output].producer()) is not None:
            keep = np.array(1 - mark.site.rate, np.float32)
            idle.replace_input_with(0, add_node(graph, "Mul", [idle.inputs[0], keep]))
    graph.sort()


def bare_attention(graph: ir.Graph, marks: list[Mark]) -> int:
    """Return how many attention layers have no site on their weights."""
    data, sites = descendants(graph, graph.inputs, through_shapes=False), {mark.output for mark in marks}

    def weighs_data(value: ir.Value) -> bool:
        return value.name not in sites and any(
            (node.op_type == "MatMul" and at == 0 and node.inputs[1] in data)
            or (node.op_type in ("Identity", "Cast", "Where", "Reshape") and weighs_data(node.outputs[0]))
            for node, at in value.uses()
        )

    return sum(
        node.op_type in ("Attention", "MultiHeadAttention")
        or (node.op_type == "Softmax" and weighs_data(node.outputs[0]))
        for node in graph
    )


def _site_name(node: ir.Node) -> str:
    """Return the torch module's or Keras layer's name where the exporter recorded it."""
    scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes", "").strip("[]").split(", ")
    return (scopes[-2].strip("'") if len(scopes) > 1 else "") or re.sub(
        r"/(stateless_)?dropout/(stateless_)?random_uniform/.*", "", name_of(node)
    )


def _kind(data: ir.Value) -> str:
    source = data.producer()
    while (
        source is not None
        and source.op_type in ("Reshape", "Transpose", "Squeeze", "Cast")
        and source.inputs[0]
    ):
        source = source.inputs[0].producer()
    if source is not None and source.op_type in ("LSTM", "GRU", "RNN"):
        return "recurrent"
    return "attention" if source is not None and source.op_type == "Softmax" else "element"


def _dropout_node(node: ir.Node, model: ir.Model) -> DropoutPattern:
    rate: float | None = 0.5
    if model.opset_imports[""] < 12:
        rate = node.attributes.get_float("ratio", 0.5)
    elif input_at(node, 1) is not None:
        rate = uniform_constant(node.inputs[1])
    return DropoutPattern(node.inputs[0], node.outputs[0], math.nan if rate is None else rate)


def _dropout_pattern(node: ir.Node) -> DropoutPattern | None:
    if node.op_type in ("RandomUniform", "RandomUniformLike"):
        low, high = node.attributes.get_float("low", 0.0), node.attributes.get_float("high", 1.0)
        return mask_from_uniform(node.outputs[0], low, high, _uses)
    if node.op_type == "Bernoulli" and (chance := uniform_constant(node.inputs[0])) is not None:
        return mask_from_bernoulli(node.outputs[0], chance, _uses)
    return None


def _uses(value: ir.Value) -> list[Use]:
    return [
        _use(node, index)
        for node, index in value.uses()
        if node.op_type not in SHAPE_ONLY and (node.op_type, index) != ("CastLike", 1)
    ]


def _use(node: ir.Node, index: int) -> Use:
    op, result = node.op_type, node.outputs[0]
    if op in _ARITHMETIC:
        other = node.inputs[1 - index]
        return arithmetic(_ARITHMETIC[op], result, index == 0, uniform_constant(other), other)
    if op in ("Identity", "Cast", "CastLike"):
        return Use("affine", result)
    if op == "Not":
        return Use("affine", result, 1, -1)
    if op == "Floor":
        return Use("floor", result)
    if op == "Where" and index == 0:
        chosen, otherwise = map(uniform_constant, node.inputs[1:])
        if chosen is not None and otherwise is not None:
            return Use("affine", result, otherwise, chosen - otherwise)
        if otherwise == 0:
            return Use("times", result, data=node.inputs[1])
        if chosen == 0:
            return Use("times_not", result, data=node.inputs[2])
    return Use("other")
