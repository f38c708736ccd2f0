"""An ONNX file with its dropout marked: the `Draft` of this format."""

import copy
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from mcdcli.errors import McdcliError
from mcdcli.models import choices
from mcdcli.models.description import Description, Plan, Probe
from mcdcli.models.marks import in_order, mask_shape, only_chosen, still_asked_for, with_dropout_flags
from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx.class_names import namings_by_trial, namings_of
from mcdcli.models.onnx.cutting import cut_at_masks
from mcdcli.models.onnx.dropout import (
    adopt_keras_draws,
    bare_attention,
    freeze_batch_norm,
    mark_dropout,
    undo_scaling,
)
from mcdcli.models.onnx.inputs import describe_inputs, keep_used_inputs, looks_up
from mcdcli.models.onnx.layers import find_layers, mark_before
from mcdcli.models.onnx.outputs import describe_outputs
from mcdcli.models.onnx.quantised import FLOORED_WARNING, float_after, is_floored, still_clips
from mcdcli.models.onnx.reading import read_model
from mcdcli.models.onnx.runtime import FEATURES, MASK, SCORES, STAGE, OrtProgram, feeds, open_session
from mcdcli.models.onnx.unsigned import PRODUCTS, make_unsigned
from mcdcli.models.stages import stage_layers
from mcdcli.models.survey import last_line
from mcdcli.records import Tensors
from mcdcli.settings import Settings

_PARTS = ("mcdcli_values", "mcdcli_noise")
_DYNAMIC_QUANTISERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_INTEGER_PRODUCTS = {*PRODUCTS, *_DYNAMIC_QUANTISERS}


class _RuntimeRefusedError(McdcliError):
    pass


def open_onnx(path: Path, settings: Settings, stages: bool) -> "OnnxDraft":
    model = read_model(path)
    _refuse_unknown_operators(model)
    try:
        return OnnxDraft(model, settings, stages)
    except _RuntimeRefusedError as error:
        # ORT lacks many float64 kernels, and may be older than the file's opset.
        newest = re.search(r"till opset (\d+)", str(error.__cause__))
        model = read_model(path, narrow=not newest, opset=int(newest[1]) if newest else None)
        return OnnxDraft(model, settings, stages)


def _refuse_unknown_operators(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        if node.domain not in ("", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc"):
            raise McdcliError(
                f"The model needs the custom operator {node.domain}:{node.op_type}, which ONNX Runtime lacks; "
                "export the network alone, without steps such as decoding the image."
            )
        if node.op_type == "SVMClassifier" and "prob_a" not in node.attributes:
            raise McdcliError(
                "The model is an SVM, whose margins are no probabilities; fit it with probability=True."
            )
        if node.op_type == "NonMaxSuppression":
            raise choices.detector_refusal("it has a NonMaxSuppression node")


class OnnxDraft:
    def __init__(self, model: ir.Model, settings: Settings, stages: bool) -> None:
        self._model = model
        graph = model.graph
        freeze_batch_norm(graph)
        adopt_keras_draws(graph)
        outputs, values = describe_outputs(graph)
        chosen = choices.choose_outputs(outputs, settings)
        by_name = {output.name: value for output, value in zip(outputs, values, strict=True)}
        tried = namings_by_trial(model, outputs, values, list(by_name).index(chosen[0]))
        namings = namings_of(graph, by_name[chosen[0]], tried)
        edit.prune(graph, [_joined(graph, [by_name[name] for name in chosen])])
        marks, unrevived = mark_dropout(model)
        reached = {value.name for value in edit.ancestors(graph.outputs, through_shapes=False)}
        dormant = [words for name, words in unrevived.items() if name in reached]
        dormant += model.metadata_props.get("mcdcli.dormant", "").splitlines()  # of a folder's export
        keep_used_inputs(graph)
        self._refuse_randomness()
        live = edit.ancestors(graph.outputs, through_shapes=False)
        known = edit.values_by_name(graph)
        marks = [mark for mark in marks if known[mark.output] in live]
        layers, nodes = find_layers(
            graph, live, {known[mark.output] for mark in marks if not mark.site.revived}
        )
        warnings, damped = [], []
        if marks and (bare := bare_attention(graph, marks)):
            remedy = "use torch.export with that dropout on"
            if lost := choices.lost_attention([mark.site for mark in marks], layers, remedy):
                dormant += lost
            elif not settings.only_dropout:
                warnings.append(choices.lost_attention_warning(bare, remedy))
        marks = with_dropout_flags(
            marks, layers, settings, lambda at, rate: mark_before(graph, nodes[at], rate).name or ""
        )
        graph.sort()
        all_marks = in_order(marks, (node.outputs[0].name for node in graph))
        self._marks = marks = only_chosen(all_marks, settings)
        undo_scaling(graph, marks)
        asked_for = still_asked_for(dormant, settings)
        quantised = any("Quantize" in node.op_type or node.op_type.startswith("QLinear") for node in graph)
        if quantised:
            known = edit.values_by_name(graph)
            marked = [known[mark.output] for mark in marks]
            replaced = float_after(graph, marked)
            nodes = [replaced.get(node, node) for node in nodes]
            live |= {node.outputs[0] for node in replaced.values()}
            damped += [choices.CLIPPED_WARNING] if still_clips(graph, marked) else []
            damped += [FLOORED_WARNING] if is_floored(graph.outputs[0]) else []
        make_unsigned(graph, stored_too=False)  # the runtime sees to stored weights, where it needs to
        self._layers = [next(value.name for value in node.outputs if value in live) for node in nodes]
        self._add_features(nodes)
        for number, at in enumerate(stage_layers(layers, self._once) if stages else ()):
            graph.outputs.append(edit.add_node(graph, "Identity", nodes[at].inputs[:1], f"{STAGE}{number}"))
        specs, batch = describe_inputs(graph)
        baked = [shape[0] for _, shape in _fixed_reshapes(graph) if 0 < shape[0] <= 1024]
        self.description = Description(
            format="onnx",
            inputs=specs,
            batch_sizes=(batch,) if batch else tuple(dict.fromkeys([1, 2, *baked[:1]])),
            outputs=tuple(outputs),
            chosen=chosen,
            sites=tuple(mark.site for mark in self._marks),
            layers=tuple(layers),
            namings=namings,
            has_trees=any(node.op_type.startswith("TreeEnsemble") for node in graph),
            warnings=tuple(warnings),
            dormant=asked_for,
            damped=tuple(damped),
            quantised=quantised,
            sites_off=len(all_marks) - len(self._marks) + len(dormant) - len(asked_for),
            looks_up=looks_up(graph),
            mixes_items=_mixes_items(graph),
        )
        self._session = self._open_probe()

    def probe(self, x: Tensors) -> Probe:
        output, *found = self._session.run(None, feeds(self._session, x))
        shapes = [tuple(map(int, shape)) for shape in found]
        count = len(self._marks)
        masks, tensors = shapes[:count], shapes[count : 2 * count]
        rest = shapes[2 * count :]
        choices.check_noise_fits(self.description.chosen, rest[len(self._once) :])
        layers = list(zip(rest, self._once, strict=False))
        masks = list(map(mask_shape, self.description.sites, masks, tensors))
        return Probe(np.asarray(output), masks, tensors, layers)

    def loosened(self, batch: int) -> "OnnxDraft | None":
        twin = copy.copy(self)
        twin._model = self._model.clone()
        graph = twin._model.graph
        for source in graph.inputs:
            if source.shape is not None:
                source.shape = ir.Shape(["batch", *source.shape.dims[1:]])
        for node, shape in _fixed_reshapes(graph):
            if shape[0] == batch:
                node.attributes.pop("allowzero", None)
                free = np.array([0 if -1 in shape else -1, *shape[1:]], np.int64)
                node.replace_input_with(1, edit.add_node(graph, "Identity", [free]))
        graph.sort()
        try:
            twin._session = twin._open_probe()
        except McdcliError:
            return None
        return twin

    def program(self, plan: Plan, x: Tensors) -> OrtProgram:
        model = self._model.clone()
        graph, known = model.graph, edit.values_by_name(model.graph)
        for mark in self._marks:
            marked = known[mark.output]
            masked = edit.add_node(graph, "Mul", [_source_of(marked), _mask_input(graph, marked)])
            if mark.site.shifts:
                masked = edit.add_node(graph, "Add", [masked, _mask_input(graph, marked)])
            edit.redirect(marked, masked)
        edit.prune(graph, list(graph.outputs))
        return cut_at_masks(model, plan, self.description, x)

    def _refuse_randomness(self) -> None:
        for value in edit.ancestors(self._model.graph.outputs, through_shapes=False):
            node = value.producer()
            if node is not None and node.op_type in (*edit.RANDOM, "Dropout"):
                raise choices.randomness_refusal(f"{edit.name_of(node)} ({node.op_type})")

    def _add_features(self, layers: list[ir.Node]) -> None:
        graph = self._model.graph
        known = edit.values_by_name(graph)
        marked = [known[mark.output] for mark in self._marks]
        masked = edit.descendants(graph, marked)
        self._once = [known[name] not in masked for name in self._layers]
        if marked and not edit.ancestors(marked[:1]).isdisjoint(known[name] for name in self._layers):
            features = _source_of(marked[0])
        else:
            features = (layers[-1].inputs[0] if layers else None) or _estimators_input(graph)
            features = _source_of(features) if features in marked else features
        graph.outputs.append(edit.add_node(graph, "Identity", [features], FEATURES))

    def _open_probe(self) -> Any:
        model = self._model.clone()
        graph, known = model.graph, edit.values_by_name(model.graph)
        watched = [
            *(mark.draw for mark in self._marks),
            *(mark.output for mark in self._marks),
            *self._layers,
            *(_PARTS if len(self.description.chosen) == 2 else ()),
        ]
        edit.prune(
            graph, [graph.outputs[0], *(edit.add_node(graph, "Shape", [known[name]]) for name in watched)]
        )
        # Only an optimised session keeps these from overflowing.
        optimise = any(node.op_type in _INTEGER_PRODUCTS for node in graph.all_nodes())
        try:
            return open_session(edit.serialised(model), optimise=optimise)
        except Exception as error:  # ORT's errors share no base class
            unknown = re.search(r"No Op registered for (\w+)", str(error))
            cause = f"it has no operator {unknown[1]}" if unknown else last_line(error)
            raise _RuntimeRefusedError(
                f"ONNX Runtime cannot load the model ({cause}); export it again with standard operators."
            ) from error


def _mask_input(graph: ir.Graph, marked: ir.Value) -> ir.Value:
    mask = edit.add_input(graph, f"{MASK}{len(graph.inputs) - 1}", np.float32, None)
    return edit.add_node(graph, "Cast", [mask], to=ir.DataType.DOUBLE) if edit.is_double(marked) else mask


def _estimators_input(graph: ir.Graph) -> ir.Value:
    """For a graph with no weight layer, such as a forest's."""
    first, *others = graph.inputs
    if not others and first.dtype != ir.DataType.STRING:
        return first
    estimators = (node for node in graph if node.op_type.startswith(("TreeEnsemble", "Linear", "SVM")))
    return next((node.inputs[0] for node in estimators), None) or graph.outputs[0]


def _source_of(marked: ir.Value) -> ir.Value:
    node = marked.producer()
    assert node is not None and node.inputs[0] is not None
    return node.inputs[0]


def _mixes_items(graph: ir.Graph) -> bool:
    """Dynamic quantisation scales by a whole batch's range, and a branch on the data is taken for all of it."""
    data = edit.descendants(graph, graph.inputs, through_shapes=False)
    return any(
        node.op_type in _DYNAMIC_QUANTISERS or (node.op_type == "If" and node.inputs[0] in data)
        for node in graph
    )


def _joined(graph: ir.Graph, outputs: list[ir.Value]) -> ir.Value:
    """The scores as one tensor, with a variance head's columns after them."""
    for value in outputs:
        value.shape = None
    if len(outputs) == 1:
        return edit.add_node(graph, "Identity", outputs, SCORES)
    columns = [
        edit.add_node(graph, "Flatten", [value], name, axis=1)
        for value, name in zip(outputs, _PARTS, strict=True)
    ]
    return edit.add_node(graph, "Concat", columns, SCORES, axis=1)


def _fixed_reshapes(graph: ir.Graph) -> list[tuple[ir.Node, list[int]]]:
    dynamic = edit.descendants(graph, graph.inputs, through_shapes=False)
    found = [
        (node, edit.constant(node.inputs[1]))
        for node in graph
        if node.op_type == "Reshape" and node.inputs[0] in dynamic
    ]
    return [(node, shape.tolist()) for node, shape in found if shape is not None and shape.size]
