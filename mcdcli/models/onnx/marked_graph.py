"""An ONNX file with its dropout marked."""

import copy
import re
from pathlib import Path

import numpy as np
import onnx_ir as ir

from mcdcli.errors import McdcliError
from mcdcli.models import adapted
from mcdcli.models.calls import last_line
from mcdcli.models.description import Plan, Probe
from mcdcli.models.graph.marked_graph import GraphFacts, MarkedGraph, OwnDropout
from mcdcli.models.graph.marks import mask_shape
from mcdcli.models.messages import (
    CLIPPED_WARNING,
    Inactive,
    check_noise_fits,
    detector_refusal,
    randomness_refusal,
)
from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx.cutting import cut_at_masks
from mcdcli.models.onnx.dropout import (
    adopt_keras_draws,
    bare_attention,
    freeze_batch_norm,
    mark_dropout,
    undo_scaling,
)
from mcdcli.models.onnx.inputs import describe_inputs, keep_used_inputs, looks_up
from mcdcli.models.onnx.layers import mark_before
from mcdcli.models.onnx.quantised import FLOORED_WARNING, float_after, is_floored, still_clips
from mcdcli.models.onnx.reading import read_model
from mcdcli.models.onnx.runtime import FEATURES, MASK, SCORES, STAGE, OrtProgram, feeds, open_session
from mcdcli.models.onnx.unsigned import PRODUCTS, make_unsigned
from mcdcli.models.onnx.view import OnnxView
from mcdcli.models.stages import stage_layers
from mcdcli.settings import Settings
from mcdcli.types import InputSpec, Tensors

_PARTS = ("mcdcli_values", "mcdcli_noise")
_DYNAMIC_QUANTISERS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_INTEGER_PRODUCTS = {*PRODUCTS, *_DYNAMIC_QUANTISERS}


class _RuntimeRefusedError(McdcliError):
    pass


def open_onnx(path: Path, settings: Settings, stages: bool) -> "MarkedOnnxGraph":
    model = read_model(path)
    _refuse_unknown_operators(model)
    try:
        return MarkedOnnxGraph(model, settings, stages)
    except _RuntimeRefusedError as error:
        # ORT lacks many float64 kernels, and may be older than the file's opset.
        newest = re.search(r"till opset (\d+)", str(error.__cause__))
        model = read_model(path, narrow=not newest, opset=int(newest[1]) if newest else None)
        return MarkedOnnxGraph(model, settings, stages)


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
            raise detector_refusal("it has a NonMaxSuppression node")


class MarkedOnnxGraph(MarkedGraph):
    _attention_remedy = "use torch.export with that dropout on"

    def __init__(self, model: ir.Model, settings: Settings, stages: bool) -> None:
        self._model = model
        super().__init__(settings, stages)

    def probe(self, x: Tensors) -> Probe:
        output, *found = self._session.run(None, feeds(self._session, x))
        shapes = [tuple(map(int, shape)) for shape in found]
        count = len(self._marks)
        masks, tensors = shapes[:count], shapes[count : 2 * count]
        rest = shapes[2 * count :]
        check_noise_fits(self.description.chosen, rest[len(self._once) :])
        layers = list(zip(rest, self._once, strict=False))
        masks = list(map(mask_shape, self.description.sites, masks, tensors))
        return Probe(np.asarray(output), masks, tensors, layers)

    def with_free_batch(self, batch: int) -> "MarkedOnnxGraph | None":
        freed = copy.copy(self)
        freed._model = self._model.clone()
        graph = freed._model.graph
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
            freed._prepare_probe()
        except McdcliError:
            return None
        return freed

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

    @property
    def _graph(self) -> ir.Graph:
        return self._model.graph

    def _view(self) -> OnnxView:
        return OnnxView(self._model)

    def _restore_inference_mode(self) -> None:
        freeze_batch_norm(self._graph)
        adopt_keras_draws(self._graph)

    def _keep_outputs(self, values: list[ir.Value]) -> None:
        edit.prune(self._graph, [_joined(self._graph, values)])

    def _replace_dropout(self) -> OwnDropout:
        # A folder's export lists what it lost, as lines of a name, a tab and a note.
        lines = self._model.metadata_props.get("mcdcli.inactive", "").splitlines()
        lost = [Inactive(name, note) for name, _, note in (line.partition("\t") for line in lines)]
        return OwnDropout(*mark_dropout(self._model), lost)

    def _refuse_randomness(self) -> None:
        for value in edit.ancestors(self._graph.outputs, through_shapes=False):
            node = value.producer()
            if node is not None and node.op_type in (*edit.RANDOM, "Dropout"):
                raise randomness_refusal(f"{edit.name_of(node)} ({node.op_type})")

    def _describe_inputs(self) -> tuple[InputSpec, ...]:
        keep_used_inputs(self._graph)
        specs, self._fixed_batch = describe_inputs(self._model)
        return specs

    def _count_bare_attention(self) -> int:
        is_frozen = not self._marks or adapted.KEY in self._model.metadata_props
        return 0 if is_frozen else bare_attention(self._graph, self._marks)

    def _mark_before(self, layer: int, rate: float) -> str:
        return mark_before(self._graph, self._layer_nodes[layer], rate).name or ""

    def _names_in_order(self) -> list[str]:
        self._graph.sort()
        return [node.outputs[0].name or "" for node in self._graph]

    def _apply_dropout_flags(self, settings: Settings) -> None:
        super()._apply_dropout_flags(settings)
        undo_scaling(self._graph, self._marks)  # which needs each site's final rate

    def _dequantise_head(self) -> list[str]:
        graph, warnings = self._graph, []
        live = edit.ancestors(graph.outputs, through_shapes=False)
        self._quantised = any(
            "Quantize" in node.op_type or node.op_type.startswith("QLinear") for node in graph
        )
        if self._quantised:
            marked = self._marked_values()
            replaced = float_after(graph, marked)
            self._layer_nodes = [replaced.get(node, node) for node in self._layer_nodes]
            live |= {node.outputs[0] for node in replaced.values()}
            if still_clips(graph, marked):
                warnings.append(CLIPPED_WARNING)
            if is_floored(graph.outputs[0]):
                warnings.append(FLOORED_WARNING)
        make_unsigned(graph, stored_too=False)  # the runtime sees to stored weights, where it needs to
        self._layer_outputs = [
            next(value.name for value in node.outputs if value in live) for node in self._layer_nodes
        ]
        return warnings

    def _expose_features(self, stages: bool) -> None:
        graph, nodes, marked = self._graph, self._layer_nodes, self._marked_values()
        known, masked = edit.values_by_name(graph), edit.descendants(graph, marked)
        results = [known[name] for name in self._layer_outputs]
        self._once = [value not in masked for value in results]
        if marked and not edit.ancestors(marked[:1]).isdisjoint(results):
            features = _source_of(marked[0])
        else:
            features = (nodes[-1].inputs[0] if nodes else None) or _estimators_input(graph)
            features = _source_of(features) if features in marked else features
        graph.outputs.append(edit.add_node(graph, "Identity", [features], FEATURES))
        if stages:
            for number, at in enumerate(stage_layers(self._layers, self._once)):
                graph.outputs.append(
                    edit.add_node(graph, "Identity", nodes[at].inputs[:1], f"{STAGE}{number}")
                )

    def _marked_values(self) -> list[ir.Value]:
        known = edit.values_by_name(self._graph)
        return [known[mark.output] for mark in self._marks]

    def _facts(self) -> GraphFacts:
        graph, batch = self._graph, self._fixed_batch
        hard_coded = [shape[0] for _, shape in _fixed_reshapes(graph) if 0 < shape[0] <= 1024]
        return GraphFacts(
            format="onnx",
            batch_sizes=(batch,) if batch else tuple(dict.fromkeys([1, 2, *hard_coded[:1]])),
            quantised=self._quantised,
            looks_up=looks_up(graph),
            mixes_items=_mixes_items(graph),
            has_trees=any(node.op_type.startswith("TreeEnsemble") for node in graph),
        )

    def _prepare_probe(self) -> None:
        model = self._model.clone()
        graph, known = model.graph, edit.values_by_name(model.graph)
        watched = [
            *(mark.draw for mark in self._marks),
            *(mark.output for mark in self._marks),
            *self._layer_outputs,
            *(_PARTS if len(self.description.chosen) == 2 else ()),
        ]
        edit.prune(
            graph, [graph.outputs[0], *(edit.add_node(graph, "Shape", [known[name]]) for name in watched)]
        )
        # Only an optimised session keeps these from overflowing.
        optimise = any(node.op_type in _INTEGER_PRODUCTS for node in graph.all_nodes())
        try:
            self._session = open_session(edit.serialised(model), optimise=optimise)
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
    """Return the features of a graph with no weight layer, such as a forest's."""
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
    """Return whether the items of a batch affect each other.

    Dynamic quantisation scales by a whole batch's range, and a branch on the data is taken for all of it.
    """
    data = edit.descendants(graph, graph.inputs, through_shapes=False)
    return any(
        node.op_type in _DYNAMIC_QUANTISERS or (node.op_type == "If" and node.inputs[0] in data)
        for node in graph
    )


def _joined(graph: ir.Graph, outputs: list[ir.Value]) -> ir.Value:
    """Return the scores as one tensor, with a variance head's columns after them."""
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
