"""A model with its dropout off, as an ONNX graph that gives its pooled stages and its answer."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from mcdcli.adaptation.pooling import pooled_stages, reshaped
from mcdcli.errors import McdcliError
from mcdcli.models.adapted import Adapted
from mcdcli.models.calls import (
    ModelFailedError,
    by_length,
    cache_sized_batch,
    called,
    filled,
)
from mcdcli.models.description import Description, Plan
from mcdcli.models.graph.marks import NO_SITES
from mcdcli.models.network import Network, open_on_cpu
from mcdcli.models.onnx import editing as edit
from mcdcli.models.onnx.reading import normalised
from mcdcli.models.onnx.runtime import OrtProgram, feeds, open_session
from mcdcli.models.probing import TRIAL_LENGTH, trial_of
from mcdcli.sampling.decoder import OutputDecoder
from mcdcli.sampling.parts import join, take
from mcdcli.settings import Settings
from mcdcli.types import ANY_LENGTH, Array, Shapes, Tensors

# An adapted model keeps these values under these names, so that its head can be replaced.
STAGES, PRIOR = "adapted_stages", "adapted_prior"
# Added to a probability before its log. Only a softmax gives small ones exactly, and not as a difference from 1.
_SOFTMAX_FLOOR, _FLOOR = 1e-7, 1e-3


@dataclass(frozen=True)
class Computed:
    """What a frozen network makes of N items. The answers are logits, or a regression's values."""

    stages: Array  # (N, D)
    prior: Array  # (N, K) the answer that a new head corrects; (N, 0) if there is none
    answer: Array  # (N, K) that of the model as it was given, which differs if that is adapted already


def open_frozen(model: Path, settings: Settings) -> Network:
    return open_on_cpu(model, replace(settings, dropout=None, dropout_at=(), only_dropout=NO_SITES))


def compile_frozen(network: Network, shapes: Shapes) -> tuple[Plan, bytes]:
    """Return the plan, and the whole network as ONNX. Its outputs are its last layer's input, and its scores."""
    plan, program = network.prepare(shapes)
    if not isinstance(program, OrtProgram):
        raise McdcliError(
            f"{network.path} does not export to ONNX ({network.fallback}), and adapt writes an ONNX file. Export "
            "the model to ONNX yourself, or train it further in torch."
        )
    return plan, program.files["trunk"]


class Frozen:
    """The part of an adapted model that is not trained. Thread-safe."""

    def __init__(
        self,
        data: bytes,
        plan: Plan,
        description: Description,
        decoder: OutputDecoder,
        settings: Settings,
        earlier: Adapted | None,
    ) -> None:
        """`data` is what `compile_frozen` gave. Of a model that was adapted `earlier`, the head is not kept."""
        self.model, self.plan = normalised(onnx.load_model_from_string(data)), plan
        self.batch_size = plan.most or settings.batch_size or cache_sized_batch(plan)
        self.passes_gaps = description.has_trees and settings.missing == "nan"
        graph = self.model.graph
        for source, spec in zip(graph.inputs, description.inputs, strict=True):
            source.name = spec.name  # the export of a torch file numbers them
        renumber(self.model)
        known = edit.values_by_name(graph)
        if earlier:
            self.stages, self.widths = known[STAGES], earlier.stage_widths
        else:
            stages = pooled_stages(self.model, plan, description, settings)
            self.widths = tuple(width for _, width in stages)
            self.stages = edit.add_node(graph, "Concat", [each for each, _ in stages], STAGES, axis=1)
        answer = _answer(graph, description, decoder, settings)
        self.prior = known.get(PRIOR) if earlier else edit.add_node(graph, "Identity", [answer], PRIOR)
        edit.prune(graph, [self.stages, answer, *([self.prior] if self.prior else [])])
        self._session = open_session(edit.serialised(self.model))

        self.trial = trial_of(plan, description)
        self._blank = take(self._call(self.trial[:1]), np.zeros(1, np.intp))

    def run(self, x: Tensors) -> Computed:
        """Run any number of items. One that the model fails on gets NaN."""
        groups, places = by_length(x) if ANY_LENGTH in x.shapes else ([(0, x)], np.arange(len(x)))
        calls = [take(self._blank, np.zeros(0, np.intp))]
        for length, alike in groups:
            step = max(self.batch_size * TRIAL_LENGTH // max(length, TRIAL_LENGTH), 1)
            calls += [self._guarded(alike[start : start + step]) for start in range(0, len(alike), step)]
        return take(join(calls), places)

    def _guarded(self, x: Tensors) -> Computed:
        try:
            return self._call(x)
        except ModelFailedError:
            if len(x) == 1:
                return replace(self._blank, answer=self._blank.answer * np.nan)
        return join([self._guarded(x[at : at + 1]) for at in range(len(x))])

    def _call(self, x: Tensors) -> Computed:
        outputs = called(self._session.run, None, feeds(self._session, filled(x, self.plan.least)))
        stages, answer, *prior = (each[: len(x)] for each in outputs)
        failed = np.isinf(stages) if self.passes_gaps else ~np.isfinite(stages)
        answer = np.where(failed.any(axis=1, keepdims=True), np.nan, answer)
        return Computed(stages, prior[0] if prior else answer[:, :0], answer)


def renumber(model: ir.Model) -> None:
    """Name what mcdcli added by its place. The editors' own names differ from run to run, and would clash later."""
    for number, node in enumerate(model.graph.all_nodes()):
        if (node.name or "").startswith(("mcdcli_", "frozen_")):
            node.name = f"frozen_{number}"
        if (node.outputs[0].name or "").startswith(("mcdcli_", "frozen_")):
            node.outputs[0].name = f"frozen_{number}_output"
    passes.NameFixPass()(model)


def _answer(
    graph: ir.Graph, description: Description, decoder: OutputDecoder, settings: Settings
) -> ir.Value:
    """Turn the raw scores into (B, K) logits, or into a regression's values in their own units."""
    task, (width,) = decoder.task, decoder.shape
    value = reshaped(graph, graph.outputs[-1], (width,))
    if not task.predicts_classes:
        if task.has_variance:
            columns = np.arange(width).reshape(decoder.noise_runs, 2, -1)[:, 0].ravel()
            value = edit.add_node(graph, "Gather", [value, columns], axis=1)
        value = edit.add_node(graph, "Mul", [value, np.array(settings.target_std or 1, np.float32)])
        return edit.add_node(graph, "Add", [value, np.array(settings.target_mean or 0, np.float32)])
    has_sigmoids = task.separate_outputs or width == 1
    if decoder.kind == "logits" or (decoder.kind == "log-probabilities" and not has_sigmoids):
        return value
    if decoder.kind == "log-probabilities":
        value = edit.add_node(graph, "Exp", [value])
    floor = np.array(_SOFTMAX_FLOOR if description.final_activation == "softmax" else _FLOOR, np.float32)

    def log(chance: ir.Value) -> ir.Value:
        return edit.add_node(graph, "Log", [edit.add_node(graph, "Add", [chance, floor])])

    if not has_sigmoids:
        return log(value)
    against = edit.add_node(graph, "Sub", [np.array(1, np.float32), value])
    return edit.add_node(graph, "Sub", [log(value), log(against)])
