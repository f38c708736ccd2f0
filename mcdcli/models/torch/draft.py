"""A TorchScript or .pt2 file with its dropout marked: the `Draft` of these formats."""

import copy
from dataclasses import replace
from pathlib import Path

import torch

from mcdcli.models import choices
from mcdcli.models.calls import filled
from mcdcli.models.description import UNREACHED, Description, Output, Plan, Probe
from mcdcli.models.marks import in_order, mask_shape, only_chosen, still_asked_for, with_dropout_flags
from mcdcli.models.stages import stage_layers
from mcdcli.models.torch import jit
from mcdcli.models.torch.class_names import namings_by_trial, namings_of
from mcdcli.models.torch.devices import move_graph
from mcdcli.models.torch.dropout import bare_attention, freeze_statistics, is_random, mark_dropout
from mcdcli.models.torch.engine import TorchProgram
from mcdcli.models.torch.exported import load_exported
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.hidden_dropout import expose_dropout, name_of
from mcdcli.models.torch.jit import Graph, Value
from mcdcli.models.torch.layers import (
    WeightNode,
    copied_input,
    find_layers,
    guess_spec,
    mark_before,
    with_traits,
)
from mcdcli.models.torch.outputs import describe_outputs
from mcdcli.models.torch.quantised.clipping import float_after
from mcdcli.models.torch.quantised.overflow import refuse_overflow, without_overflow
from mcdcli.models.torch.torchscript import load_torchscript
from mcdcli.models.torch.watching import Watcher, settled_branches
from mcdcli.records import InputSpec, Shape, Tensors
from mcdcli.settings import Settings

_SIDE_BY_SIDE = """
def f(values: Tensor, noise: Tensor):
    return torch.cat([values.reshape(values.size(0), -1), noise.reshape(noise.size(0), -1)], 1)
"""


def open_torch(
    path: Path, format: str, settings: Settings, device: str, threads: int, stages: bool
) -> "TorchDraft":
    flat = load_exported(path) if format == "pt2" else load_torchscript(path)
    draft = TorchDraft(flat, format, settings, device, threads, stages)
    if not draft.has_revived or any(site.revived for site in draft.description.sites):
        return draft
    # A training branch whose mask is off gives the mean of training, which need not be what eval mode gives.
    plain = TorchDraft(load_torchscript(path, revive=False), format, settings, device, threads, stages)
    plain.description = replace(plain.description, sites_off=draft.description.sites_off)
    return plain


class TorchDraft:
    def __init__(
        self, flat: FlatModel, format: str, settings: Settings, device: str, threads: int, stages: bool
    ) -> None:
        self._device, self._threads = device, threads
        self._graph = graph = flat.graph
        self._owner = flat.owner
        outputs = describe_outputs(flat)
        chosen = self._keep_chosen(flat, outputs, settings)
        freeze_statistics(graph)
        bare = bare_attention(graph) if flat.recorded else 0
        dormant = [*flat.dormant, *expose_dropout(graph)]
        marks, unrated = mark_dropout(graph, flat.recorded)
        self._refuse_randomness()
        live, known = jit.Flow(graph).ancestors(graph.outputs()), jit.values_by_name(graph)
        marks = [mark for mark in marks if known[mark.output].unique() in live]
        dormant += [words for name, words in unrated.items() if known[name].unique() in live]
        self.has_revived = any(mark.site.revived for mark in marks)
        marked = {known[mark.output].unique() for mark in marks if not mark.site.revived}
        layers, nodes = find_layers(graph, marked, flat.module_names)
        remedy = "script the model, or export it with dropout on"
        lost = choices.lost_attention([mark.site for mark in marks], layers, remedy) if bare else []
        dormant += lost
        asked_for = still_asked_for(dormant, settings)
        specs = _input_specs(flat, nodes)
        marks = with_dropout_flags(
            marks, layers, settings, lambda at, rate: mark_before(graph, nodes[at], rate)
        )
        all_marks = in_order(marks, jit.values_by_name(graph))
        self._marks = marks = only_chosen(all_marks, settings)
        quantised = any(node.kind().startswith("quantized") for node in jit.nodes(graph))
        warnings = [mark.doubt for mark in self._marks if mark.doubt]
        known = jit.values_by_name(graph)
        replaced = float_after(graph, [known[mark.output] for mark in marks])
        damped = (choices.CLIPPED_WARNING,) if replaced is None else ()
        refuse_overflow(graph)
        replaced = (replaced or {}) | without_overflow(graph)
        nodes = [WeightNode(replaced.get(each.node.outputsAt(0).unique(), each.node)) for each in nodes]
        self._layers = [jit.named(each.node.outputsAt(0)) for each in nodes]
        self._features = jit.named(self._find_features(nodes))
        usable = [once and not jit.enclosing(each.node) for each, once in zip(nodes, self._once, strict=True)]
        self._stages = stage_layers(layers, usable) if stages else []
        move_graph(graph, device)
        if bare and not lost and not settings.only_dropout:
            warnings.append(choices.lost_attention_warning(bare, remedy))
        self.description = Description(
            format=format,
            inputs=specs,
            batch_sizes=tuple(dict.fromkeys([1, flat.batch or 2, 2])),
            outputs=tuple(outputs),
            chosen=chosen,
            sites=tuple(mark.site for mark in self._marks),
            layers=tuple(layers),
            namings=self._namings,
            warnings=tuple(warnings),
            dormant=asked_for,
            damped=damped,
            quantised=quantised,
            sites_off=len(all_marks) - len(self._marks) + len(dormant) - len(asked_for),
            looks_up=any(node.kind().startswith("aten::embedding") for node in jit.nodes(graph)),
            mixes_items=_mixes_items(graph),
        )
        self._watcher = self._new_watcher()

    def probe(self, x: Tensors) -> Probe:
        output, records = self._watcher.run(x)

        def shape(name: str) -> Shape:
            return next(iter(records[name]), UNREACHED)

        choices.check_noise_fits(self.description.chosen, [shape(name) for name in self._parts])
        tensors = [shape(mark.output) for mark in self._marks]
        masks = [mask_shape(mark.site, shape(mark.draw), shape(mark.output)) for mark in self._marks]
        layers = [(shape(name), once) for name, once in zip(self._layers, self._once, strict=True)]
        return Probe(output.cpu().numpy(), masks, tensors, layers)

    def loosened(self, batch: int) -> "TorchDraft | None":
        """A recording holds `x.view(x.size(0), -1)` with its example's batch size."""
        twin = copy.copy(self)
        twin._graph = graph = self._graph.copy()
        changed = False
        for node in [node for node in jit.nodes(graph) if node.kind() in ("aten::view", "aten::reshape")]:
            shape = jit.constant(node.inputsAt(1))
            if isinstance(shape, list) and shape[:1] == [batch]:
                with graph.insert_point_guard(node):
                    first = (
                        jit.add(graph, "aten::size", [node.inputsAt(0), 0], jit.INT).output()
                        if -1 in shape
                        else -1
                    )
                    free = jit.add(graph, "prim::ListConstruct", [first, *shape[1:]], jit.list_of(jit.INT))
                node.replaceInput(1, free.output())
                changed = True
        twin._watcher = twin._new_watcher()
        return twin if changed else None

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
        stages = [copied_input(graph, WeightNode(known[self._layers[at]].node())) for at in self._stages]
        jit.set_outputs(graph, [*graph.outputs(), known[self._features], *stages])
        for node in [node for node in jit.nodes(graph) if node.kind() == "aten::dropout"]:
            node.output().replaceAllUsesWith(node.inputsAt(0))
        with graph.insert_point_guard(next(graph.nodes())):
            for name, taken in settled.items():
                known[name].replaceAllUsesWith(graph.insertConstant(taken))
        jit.fold_constants(graph)
        jit.drop_notes_and_assertions(graph)
        jit.drop_dead_code(graph)
        return TorchProgram(graph, self._device, self._threads, plan, x, self._owner)

    def _keep_chosen(self, flat: FlatModel, outputs: list[Output], settings: Settings) -> tuple[str, ...]:
        graph, chosen = self._graph, choices.choose_outputs(outputs, settings)
        by_name = dict(zip(flat.output_names, graph.outputs(), strict=True))
        values = [by_name[name] for name in chosen]
        tried = namings_by_trial(graph, outputs, flat.output_names.index(chosen[0]))
        self._namings = (*namings_of(flat, values[0]), *tried)
        self._parts: list[str] = []
        if len(values) == 2:
            values = jit.inline(graph, _SIDE_BY_SIDE, values)
            self._parts = [jit.named(part) for part in values[0].node().inputsAt(0).node().inputs()]
        jit.set_outputs(graph, values)
        jit.drop_dead_code(graph)
        return chosen

    def _refuse_randomness(self) -> None:
        graph = self._graph.copy()
        jit.drop_dead_code(graph)
        for node in jit.nodes(graph):
            if is_random(node) or node.kind() == "aten::native_dropout":
                raise choices.randomness_refusal(f"{name_of(node)} ({node.kind()})")

    def _find_features(self, layers: list[WeightNode]) -> Value:
        graph = self._graph
        known, flow = jit.values_by_name(graph), jit.Flow(graph)
        marked = {known[mark.output].unique(): known[mark.output] for mark in self._marks}
        self._once = [flow.ancestors([each.data]).isdisjoint(marked) for each in layers]
        first = list(marked.values())[:1]
        has_trunk = not flow.ancestors(first).isdisjoint(known[name].unique() for name in self._layers)
        for value in [*(first if has_trunk else ()), *(each.data for each in reversed(layers))]:
            value = value.node().inputsAt(0) if value.unique() in marked else value
            if not jit.enclosing(value.node()):
                return value
        return next(graph.inputs())

    def _new_watcher(self) -> Watcher:
        sites = [name for mark in self._marks for name in (mark.draw, mark.output)]
        return Watcher(self._graph, [*sites, *self._layers, *self._parts], self._device)


def _input_specs(flat: FlatModel, layers: list[WeightNode]) -> tuple[InputSpec, ...]:
    weights = layers[0].tensor if layers else None
    dtype = "float64" if weights is not None and weights.dtype == torch.float64 else "float32"
    graph, specs = flat.graph, []
    for at, (name, source) in enumerate(zip(flat.input_names, graph.inputs(), strict=True)):
        spec = flat.specs[at] if flat.specs else guess_spec(graph, source, layers, dtype)
        spec = replace(spec, name=name, dtype="float32" if spec.dtype.endswith("float16") else spec.dtype)
        specs.append(with_traits(spec, graph, source, layers))
    return tuple(specs)


def _mixes_items(graph: Graph) -> bool:
    """Dynamic quantisation scales by a whole batch's range, and a branch on the data is taken for all of it."""
    data = jit.Flow(graph).descendants(graph.inputs())
    branches = [
        node.inputsAt(0) for node in jit.nodes(graph) if node.kind() == "prim::If" and node.outputsSize()
    ]
    return any(each.unique() in data for each in branches) or any(
        node.kind().endswith("_dynamic") for node in jit.nodes(graph)
    )
