"""Puts the trained head on the frozen network, as an ordinary ONNX file."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from scipy.special import expit, log_softmax

from mcdcli.adaptation.frozen import Frozen, renumber
from mcdcli.adaptation.head import Head, Lesson
from mcdcli.errors import McdcliError
from mcdcli.models import adapted
from mcdcli.models.calls import Batch
from mcdcli.models.network import open_on_cpu
from mcdcli.models.onnx import editing as edit
from mcdcli.settings import Settings
from mcdcli.tasks import Multilabel, Task
from mcdcli.types import Array
from mcdcli.version import __version__

_UNUSABLE = (
    "With the new head, the model does not give the answers that it was trained to, so nothing was written. Try "
    "another export of the model, such as one that ends in its logits."
)
# These describe the old outputs.
_OUTDATED = ("names", "mcdcli.inactive")


def adapted_model(frozen: Frozen, head: Head, lesson: Lesson, rate: float, notes: adapted.Adapted) -> bytes:
    """Return the file. It ends in a log-softmax, or in a sigmoid for each label, so that the graph shows its task."""
    model, side, task = frozen.model, lesson.side, lesson.task
    expected = head.outputs(_trial_of(frozen, lesson))
    graph = model.graph
    edit.prune(graph, list(filter(None, (frozen.stages, frozen.prior))))  # any earlier head goes

    def node(op: str, *inputs: ir.Value | Array, **attributes: Any) -> ir.Value:
        given = [each.astype(np.float32) if isinstance(each, np.ndarray) else each for each in inputs]
        return edit.add_node(graph, op, given, **attributes)

    def layer(name: str, x: ir.Value, weights: Array) -> ir.Value:
        stored = ir.Value(name=f"adapted.{name}.weight", const_value=ir.tensor(weights.astype(np.float32)))
        graph.register_initializer(stored)
        return node("MatMul", x, stored)

    centred = node("Sub", frozen.stages, head.centre)
    if frozen.passes_gaps:
        centred = node("Where", node("IsNaN", centred), np.array(0), centred)
    linear = node("Add", layer("hidden", centred, head.axes), head.offsets)
    hidden = node("Relu", node("Concat", linear, node("Neg", linear), axis=1))

    steady = node("Add", layer("steady", hidden, (1 - head.exposed) * head.weights), head.bias)
    if (prior := frozen.prior) is None or not lesson.prior.any():
        steady = node("Add", steady, head.trust * lesson.columns()[0][0])
    else:
        if side is not None:
            prior = node("Concat", prior, _log_odds(graph, prior, side), axis=1)
        steady = node("Add", steady, node("Mul", prior, head.trust))
    if model.opset_imports[""] < 12:
        dropped = node("Dropout", hidden, label="adapted.dropout", ratio=rate)
    else:
        dropped = node("Dropout", hidden, np.array(rate), label="adapted.dropout")
    result = node("Add", layer("output", dropped, head.exposed * head.weights), steady)

    if side is not None:
        result = _shared_out(graph, result, side)
    name = "logits" if task.predicts_classes else "values"
    if lesson.has_softmax:
        result, expected = node("LogSoftmax", result, axis=1), log_softmax(expected, axis=1)
    elif isinstance(task, Multilabel):
        result, expected, name = node("Sigmoid", result), expit(expected), "probabilities"
    output = edit.add_node(graph, "Identity", [result], name)
    width = len(head.bias) - (side is not None)
    output.type, output.shape = (
        ir.TensorType(ir.DataType.FLOAT),
        ir.Shape([(graph.inputs[0].shape or ["batch"])[0], width]),
    )
    edit.prune(graph, [output])
    renumber(model)
    _describe(model, task, notes)
    data = edit.serialised(model)
    _check(data, frozen, expected)
    return data


def _trial_of(frozen: Frozen, lesson: Lesson) -> Lesson:
    """Return the trial items as a head takes them."""
    computed = frozen.run(frozen.trial)
    zeros = np.zeros((len(frozen.trial), lesson.targets.shape[1]))
    return replace(
        lesson, stages=computed.stages, prior=computed.prior if lesson.prior.any() else zeros, targets=zeros
    )


def _check(data: bytes, frozen: Frozen, expected: Array) -> None:
    """Refuse a file that `score` would not open, or that does not answer as the head was trained to."""
    with tempfile.TemporaryDirectory(prefix="mcdcli-") as scratch:
        (path := Path(scratch, "adapted.onnx")).write_bytes(data)
        try:
            plan, program = open_on_cpu(path, Settings()).compile(frozen.plan.shapes)
            found = Batch(program, plan, frozen.trial).plain()[0]
        except McdcliError as error:
            raise McdcliError(_UNUSABLE) from error
    slack = 0.01 * np.abs(np.nan_to_num(expected)).max(axis=1, keepdims=True) + 0.01
    if not (np.abs(found - expected) <= slack)[np.isfinite(expected)].all():
        raise McdcliError(_UNUSABLE)


def _part(graph: ir.Graph, value: ir.Value, columns: Array) -> ir.Value:
    return edit.add_node(graph, "Gather", [value, np.flatnonzero(columns).astype(np.int64)], axis=1)


def _log_sum(graph: ir.Graph, logits: ir.Value) -> ir.Value:
    """Return logsumexp of (B, K), as (B, 1). Unlike ONNX's own reduction, this is the same in every opset."""
    differences = edit.add_node(graph, "Sub", [logits, edit.add_node(graph, "LogSoftmax", [logits], axis=1)])
    return _part(graph, differences, np.array([True]))


def _log_odds(graph: ir.Graph, logits: ir.Value, side: Array) -> ir.Value:
    return edit.add_node(
        graph, "Sub", [_log_sum(graph, _part(graph, logits, each)) for each in (side, ~side)]
    )


def _shared_out(graph: ir.Graph, columns: ir.Value, side: Array) -> ir.Value:
    """Turn the classes' logits, and then the side's, into logits whose softmax gives that side its share."""
    inside, outside = (_part(graph, columns, each) for each in (side, ~side))
    odds = _part(graph, columns, np.arange(len(side) + 1) == len(side))
    inside = edit.add_node(graph, "Add", [edit.add_node(graph, "LogSoftmax", [inside], axis=1), odds])
    outside = edit.add_node(graph, "LogSoftmax", [outside], axis=1)
    both = edit.add_node(graph, "Concat", [inside, outside], axis=1)
    order = np.argsort(np.concatenate([np.flatnonzero(side), np.flatnonzero(~side)])).astype(np.int64)
    return edit.add_node(graph, "Gather", [both, order], axis=1)


def _describe(model: ir.Model, task: Task, notes: adapted.Adapted) -> None:
    """Write the metadata. An exporter's notes on the nodes may name its machine's folders, so they go."""
    for node in model.graph.all_nodes():
        node.doc_string = None
        node.metadata_props.clear()
    for key in [key for key in model.metadata_props if key.lower() in _OUTDATED]:
        del model.metadata_props[key]
    if task.predicts_classes:
        model.metadata_props["names"] = json.dumps(task.names, ensure_ascii=False)
    model.metadata_props[adapted.KEY] = notes.encoded()
    model.producer_name, model.producer_version = "mcdcli", __version__
