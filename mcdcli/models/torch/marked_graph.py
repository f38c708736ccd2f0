"""A TorchScript or .pt2 file with its dropout marked."""

import copy
from dataclasses import replace
from pathlib import Path

from mcdcli.models.calls import filled
from mcdcli.models.description import UNREACHED, Plan, Probe
from mcdcli.models.graph.marked_graph import GraphFacts, MarkedGraph, OwnDropout
from mcdcli.models.graph.marks import mask_shape
from mcdcli.models.messages import CLIPPED_WARNING, check_noise_fits, randomness_refusal
from mcdcli.models.stages import stage_layers
from mcdcli.models.torch import jit
from mcdcli.models.torch.devices import move_graph
from mcdcli.models.torch.dropout import bare_attention, freeze_statistics, is_random, mark_dropout
from mcdcli.models.torch.engine import TorchProgram
from mcdcli.models.torch.exported import load_exported
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.hidden_dropout import expose_dropout, name_of
from mcdcli.models.torch.inputs import describe_inputs
from mcdcli.models.torch.jit import Graph, Value
from mcdcli.models.torch.layers import WeightNode, copied_input, mark_before
from mcdcli.models.torch.quantised import float_after, refuse_overflow, without_overflow
from mcdcli.models.torch.torchscript import load_torchscript
from mcdcli.models.torch.view import TorchView
from mcdcli.models.torch.watching import Watcher, settled_branches
from mcdcli.settings import Settings
from mcdcli.types import InputSpec, Shape, Tensors

_SIDE_BY_SIDE = """
def f(values: Tensor, noise: Tensor):
    return torch.cat([values.reshape(values.size(0), -1), noise.reshape(noise.size(0), -1)], 1)
"""


def open_torch(
    path: Path, format: str, settings: Settings, device: str, threads: int, stages: bool
) -> "MarkedTorchGraph":
    flat = load_exported(path) if format == "pt2" else load_torchscript(path)
    marked = MarkedTorchGraph(flat, format, settings, device, threads, stages)
    has_revived = any(site.revived for site in marked.own_sites)
    if not has_revived or any(site.revived for site in marked.description.sites):
        return marked
    # A training branch whose mask is off gives the mean of training, which need not be what eval mode gives.
    plain = MarkedTorchGraph(load_torchscript(path, revive=False), format, settings, device, threads, stages)
    plain.description = replace(plain.description, sites_off=marked.description.sites_off)
    return plain


class MarkedTorchGraph(MarkedGraph):
    _attention_remedy = "script the model, or export it with dropout on"

    def __init__(
        self, flat: FlatModel, format: str, settings: Settings, device: str, threads: int, stages: bool
    ) -> None:
        self._flat, self._graph, self._format = flat, flat.graph, format
        self._device, self._threads = device, threads
        super().__init__(settings, stages)

    def probe(self, x: Tensors) -> Probe:
        output, records = self._watcher.run(x)

        def shape(name: str) -> Shape:
            return next(iter(records[name]), UNREACHED)

        check_noise_fits(self.description.chosen, [shape(name) for name in self._parts])
        tensors = [shape(mark.output) for mark in self._marks]
        masks = [mask_shape(mark.site, shape(mark.draw), shape(mark.output)) for mark in self._marks]
        layers = [(shape(name), once) for name, once in zip(self._layer_outputs, self._once, strict=True)]
        return Probe(output.cpu().numpy(), masks, tensors, layers)

    def with_free_batch(self, batch: int) -> "MarkedTorchGraph | None":
        """Return a copy with a recorded batch size freed.

        A recording holds `x.view(x.size(0), -1)` with its example's batch size.
        """
        freed = copy.copy(self)
        freed._graph = graph = self._graph.copy()
        changed = False
        for node in jit.of_kind(graph, "aten::view", "aten::reshape"):
            shape = jit.constant(node.inputsAt(1))
            if isinstance(shape, list) and shape[:1] == [batch]:
                with graph.insert_point_guard(node):
                    first = -1
                    if -1 in shape:
                        first = jit.add(graph, "aten::size", [node.inputsAt(0), 0], jit.INT).output()
                    free = jit.add(graph, "prim::ListConstruct", [first, *shape[1:]], jit.list_of(jit.INT))
                node.replaceInput(1, free.output())
                changed = True
        freed._watcher = freed._new_watcher()
        return freed if changed else None

    def program(self, plan: Plan, x: Tensors) -> TorchProgram:
        graph = self._graph.copy()
        sizes = [plan.least] if plan.most else [plan.least, plan.least + 1, plan.least + 2]
        settled = settled_branches(
            graph, [filled(x[:size], size) for size in sizes], self._device, plan.any_length
        )
        known = jit.values_by_name(graph)
        for mark, place in zip(self._marks, plan.places, strict=True):
            masks = [graph.addInput().setType(jit.TENSOR) for _ in range(1 + mark.site.shifts)]
            marked = known[mark.output]
            masked = marked.node().inputsAt(0)
            with graph.insert_point_guard(marked.node()):
                for operator, mask in zip(("aten::mul", "aten::add"), masks, strict=False):
                    masked = masked if place.shape == UNREACHED else graph.insert(operator, [masked, mask])
            marked.replaceAllUsesWith(masked)
        stages = [
            copied_input(graph, WeightNode(known[self._layer_outputs[at]].node())) for at in self._stages
        ]
        jit.set_outputs(graph, [*graph.outputs(), known[self._features], *stages])
        for node in jit.of_kind(graph, "aten::dropout"):
            node.output().replaceAllUsesWith(node.inputsAt(0))
        with graph.insert_point_guard(next(graph.nodes())):
            for name, taken in settled.items():
                known[name].replaceAllUsesWith(graph.insertConstant(taken))
        jit.fold_constants(graph)
        jit.drop_notes_and_assertions(graph)
        jit.drop_dead_code(graph)
        return TorchProgram(graph, self._device, self._threads, plan, x, self._flat.owner)

    def _view(self) -> TorchView:
        return TorchView(self._graph, self._flat)

    def _restore_inference_mode(self) -> None:
        freeze_statistics(self._graph)

    def _keep_outputs(self, values: list[Value]) -> None:
        self._parts = []
        if len(values) == 2:
            values = jit.inline(self._graph, _SIDE_BY_SIDE, values)
            self._parts = [jit.named(part) for part in values[0].node().inputsAt(0).node().inputs()]
        jit.set_outputs(self._graph, values)
        jit.drop_dead_code(self._graph)

    def _replace_dropout(self) -> OwnDropout:
        graph, recorded = self._graph, self._flat.recorded
        self._bare_attention = bare_attention(graph) if recorded else 0  # while it is still one operator
        lost = [*self._flat.inactive, *expose_dropout(graph)]
        return OwnDropout(*mark_dropout(graph, recorded), lost)

    def _refuse_randomness(self) -> None:
        graph = self._graph.copy()
        jit.drop_dead_code(graph)
        for node in jit.nodes(graph):
            if is_random(node) or node.kind() == "aten::native_dropout":
                raise randomness_refusal(f"{name_of(node)} ({node.kind()})")

    def _describe_inputs(self) -> tuple[InputSpec, ...]:
        return describe_inputs(self._flat, self._layer_nodes)

    def _count_bare_attention(self) -> int:
        return self._bare_attention

    def _mark_before(self, layer: int, rate: float) -> str:
        return mark_before(self._graph, self._layer_nodes[layer], rate)

    def _names_in_order(self) -> list[str]:
        return list(jit.values_by_name(self._graph))

    def _dequantise_head(self) -> list[str]:
        graph, known = self._graph, jit.values_by_name(self._graph)
        self._quantised = any(node.kind().startswith("quantized") for node in jit.nodes(graph))
        in_head = float_after(graph, [known[mark.output] for mark in self._marks])
        refuse_overflow(graph)
        replaced = (in_head or {}) | without_overflow(graph)
        self._layer_nodes = [
            WeightNode(replaced.get(each.node.outputsAt(0).unique(), each.node)) for each in self._layer_nodes
        ]
        return [CLIPPED_WARNING] if in_head is None else []

    def _expose_features(self, stages: bool) -> None:
        view, layers = self._view(), self._layer_nodes
        marked = [view.by_name[mark.output] for mark in self._marks]
        masked, results = view.descendants(marked), [view[each.node.outputsAt(0)] for each in layers]
        self._layer_outputs = [jit.named(value.native) for value in results]
        self._once = [view[each.data] not in masked for each in layers]
        candidates = [view[each.data] for each in reversed(layers)]
        if not view.ancestors(marked[:1]).isdisjoint(results):  # there is a trunk
            candidates.insert(0, marked[0])
        unmasked = (value.operand() if value in marked else value for value in candidates)
        features = next(
            (value for value in unmasked if not jit.enclosing(value.native.node())), view.inputs[0]
        )
        self._features = jit.named(features.native)
        usable = [once and not value.nested for value, once in zip(results, self._once, strict=True)]
        self._stages = stage_layers(self._layers, usable) if stages else []

    def _facts(self) -> GraphFacts:
        return GraphFacts(
            format=self._format,
            batch_sizes=tuple(dict.fromkeys([1, self._flat.batch or 2, 2])),
            quantised=self._quantised,
            looks_up=any(node.kind().startswith("aten::embedding") for node in jit.nodes(self._graph)),
            mixes_items=_mixes_items(self._graph),
        )

    def _prepare_probe(self) -> None:
        move_graph(self._graph, self._device)
        self._watcher = self._new_watcher()

    def _new_watcher(self) -> Watcher:
        sites = [name for mark in self._marks for name in (mark.draw, mark.output)]
        return Watcher(self._graph, [*sites, *self._layer_outputs, *self._parts], self._device)


def _mixes_items(graph: Graph) -> bool:
    """Return whether the items of a batch affect each other.

    Dynamic quantisation scales by a whole batch's range, and a branch on the data is taken for all of it.
    """
    view, nodes = TorchView(graph), list(jit.nodes(graph))
    data = view.descendants(view.inputs)
    conditions = [node.inputsAt(0) for node in nodes if node.kind() == "prim::If" and node.outputsSize()]
    return any(view[each] in data for each in conditions) or any(
        node.kind().endswith("_dynamic") for node in nodes
    )
