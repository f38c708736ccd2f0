"""A model that is kept open, and scores of arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from mcdcli.api import CollectedRows, File, Function, Model
from mcdcli.checks.prepared import items_of
from mcdcli.checks.registry import rule_of
from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.given import as_inputs, is_frame
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.scaling_check import ScalingCheck
from mcdcli.inputs.source import Input, Kind
from mcdcli.inputs.tables.scaler import read_scaler
from mcdcli.inputs.text.files import tokenizer_hash
from mcdcli.inspection.first_run import listing_missing_flags
from mcdcli.models.files import check_arch
from mcdcli.models.hub.export import with_own_tokenizer
from mcdcli.models.metadata.resolution import resolve_metadata
from mcdcli.models.modules import SavedModule, is_module
from mcdcli.monitoring.drift import watch_run
from mcdcli.outputs.permissions import limited_by
from mcdcli.sampling.decoder import interpret
from mcdcli.sampling.figures import figures_of, positive_probability
from mcdcli.sampling.parts import with_gaps
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Sampler
from mcdcli.sampling.task_inference import make_task
from mcdcli.scoring import run
from mcdcli.scoring.destinations import AN_INPUT, check_destinations
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.scoring.request import Request, RunOptions, with_kept_columns
from mcdcli.scoring.scores import ScoredPart, Scores
from mcdcli.scoring.shards import map_in_order, shard_size
from mcdcli.scoring.tally import Tally, tally_of
from mcdcli.settings import Settings, load_settings
from mcdcli.settings.cores import available_threads
from mcdcli.settings.values import AUTO
from mcdcli.tasks import TASKS, Multiclass, Task
from mcdcli.types import STRING, Array, InputSpec, Items, OnProgress, Shape, Shapes, Tensors
from mcdcli.upgrade.figures import with_old_figures

__all__ = ["Scorer", "Scores", "model_precision", "summarize"]

Result = TypeVar("Result")
Arrays = ArrayLike | Mapping[str, ArrayLike]


def _naming_its_module(method: Function) -> Function:
    """Make a method's errors call a live module by its class."""

    @wraps(method)
    def run(self: "Scorer", *args: Any, **keywords: Any) -> Any:
        with self._module.named_in_errors() if self._module else nullcontext():
            return method(self, *args, **keywords)

    return cast(Function, run)


class Scorer:
    """A model with T fixed dropout masks. Several threads may share one.

    Keywords are the long flags, with underscores. They win over `config`, and over the TOML file beside
    the model.
    """

    def __init__(self, model: Model, *, config: File | None = None, **settings: Any) -> None:
        self._module = SavedModule(model, config, settings) if is_module(model) else None
        self._path = self._module.path if self._module else Path(model)
        self._open(None if config is None else Path(config), settings)

    @_naming_its_module
    def _open(self, config: Path | None, settings: Mapping[str, Any]) -> None:
        loaded = load_settings(self._path, config, settings)
        check_arch([self._path, *loaded.ensemble], loaded.arch)
        if loaded.scaler:  # read once, as the model is
            layer, rows = loaded.origin("scaler"), read_scaler(loaded.scaler).rows()
            loaded = loaded.with_layer(layer, {**loaded.layers[layer], "scaler": rows})
        self._given = loaded = with_own_tokenizer(self._path, loaded)
        self._settings = self._resolved(None)
        self._pipeline = Pipeline(self._path, self._settings)
        self._by_kind: dict[Kind, Pipeline] = {}
        self._tokenizer_hash = tokenizer_hash(loaded)
        self._threads = available_threads(loaded)
        self._scaling = ScalingCheck(self._settings)

    @_naming_its_module
    def score_inputs(self, inputs: Any, *, progress: OnProgress | None = None) -> pa.Table:
        """Return the rows of `mcdcli.score`, for the same kinds of inputs. All reading and scaling settings apply."""
        given, tally, rows = as_inputs(inputs), Tally(), CollectedRows()
        pipeline = self._pipeline_for(given)
        request = Request(self._path, given, pipeline.settings, RunOptions())
        check_destinations(
            [], [(AN_INPUT, each) for each in request.inputs], [("--maps", self._settings.maps)]
        )
        with listing_missing_flags(self._path, given, pipeline.settings), limited_by(given):
            run.score(request, tally, watch_run, progress, rows.open, pipeline, pipeline.bindings)
        return rows.table(tally)

    @_naming_its_module
    def sample(self, x: Arrays) -> Array:
        """Return every pass: (T, B, K) probabilities or values. Binary: K = 1. Segmentation: (T, B, K, H, W).

        `x` is an array or a data frame, as in `score`. A frame's row that cannot be read is NaN.
        """
        if is_frame(x):
            pipeline, shapes, shards = self._read(x)
            sampler = pipeline.model.bind(shapes)
            parts = [
                with_gaps(sampler.sample(each.x).swapaxes(0, 1), each.read).swapaxes(0, 1) for each in shards
            ]
        else:
            sampler, parts = self._map(Sampler.sample, x)
        passes, task = np.concatenate(parts, axis=1), sampler.task
        if not task.predicts_classes:
            return passes[..., : len(task.names)]
        if len(task.predictions) == 2:
            passes = positive_probability(passes, task)
        return np.moveaxis(passes, -1, 2)

    @_naming_its_module
    def score(self, x: Arrays) -> Scores:
        """Score B items, and return one array of length B per column.

        An array goes to the model as it is. A data frame is matched by name and scaled, as in `score_inputs`.
        """
        if self._settings.spot_check and self._settings.origin("spot_check") == "flag":
            raise UsageError("spot_check picks items by their ids, and Scores have none; use score_inputs.")
        if is_frame(x):
            return self._score_frame(x)
        if (policy := self._settings.policy) and policy.group and policy.needs_group:
            raise UsageError(
                "The policy's promise is for each group, and an array names none; use score_inputs."
            )

        def scored(sampler: Sampler, tensors: Tensors) -> ScoredPart:
            items = items_of(tensors, self._pipeline.model.specs, self._settings)
            part = ScoredPart(self._pipeline.score(items).verdict, self._settings)
            if sampler.on_gpu:
                _ = part.columns  # on this thread, since the caller's alone could not keep up
            return part

        return Scores(self._map(scored, x, judged=True)[1])

    def _score_frame(self, frame: Any) -> Scores:
        pipeline, shapes, shards = self._read(frame)
        pipeline.check_rule(shapes)
        parts, tally = [], Tally()
        for scored in map_in_order(pipeline.score, shards, self._threads):
            parts.append(
                ScoredPart(scored.verdict, pipeline.settings, scored.items.faults, scored.items.notes)
            )
            tally.add(tally_of(scored.items, scored.verdict))
        tally.give_warnings()
        return Scores(parts)

    def _read(self, frame: Any) -> tuple[Pipeline, Shapes, Iterator[Items]]:
        given = as_inputs(frame)
        pipeline = self._pipeline_for(given)
        source = pipeline.open(given, bindings=pipeline.bindings)
        pipeline.model.foresee(source.shapes, source.has_at_least)
        size = shard_size(source, pipeline.model.bind(source.shapes), self._threads, False)
        shards = (
            self._scaling.check_frame(each.load(), pipeline.model.specs) for each in source.shards(size)
        )
        return pipeline, source.shapes, shards

    def _resolved(self, kind: Kind | None) -> Settings:
        return with_old_figures(self._path, resolve_metadata(self._path, self._given, lambda: kind).warned())

    def _pipeline_for(self, inputs: Sequence[Input]) -> Pipeline:
        """Return the pipeline for this kind of input, since what is declared about pictures applies only to some."""
        if tokenizer_hash(self._given) != self._tokenizer_hash:  # each call reads it anew
            raise McdcliError("The model's tokenizer changed while it was in use; make a new Scorer.")
        if (kind := input_kind(inputs, self._given)) not in self._by_kind:
            settings = self._resolved(kind)
            pipeline = self._pipeline if settings == self._settings else Pipeline(self._path, settings)
            if pipeline.model.hashes != self._pipeline.model.hashes:
                raise McdcliError(f"{self._path} changed while it was in use; make a new Scorer.")
            self._by_kind[kind] = pipeline
        pipeline = self._by_kind[kind]
        return pipeline.keeping(with_kept_columns(inputs, pipeline.settings).keep)

    def _map(
        self, work: Callable[[Sampler, Tensors], Result], x: Arrays, judged: bool = False
    ) -> tuple[Sampler, list[Result]]:
        specs = self._pipeline.model.specs
        wanted = ", ".join(spec.name for spec in specs)
        if len(specs) > 1 and not isinstance(x, Mapping):
            raise UsageError(f"The model has several inputs, so x must be a dict with the keys {wanted}.")
        if isinstance(x, Mapping) and x.keys() != {spec.name for spec in specs}:
            raise UsageError(f"x holds {', '.join(map(str, x))}, but the model's inputs are {wanted}.")
        items = Tensors({s.name: self._checked(x[s.name] if isinstance(x, Mapping) else x, s) for s in specs})
        if len(counts := {len(each) for each in items.arrays}) > 1:
            raise UsageError(f"The arrays of x hold {sorted(counts)} items; give each input one row an item.")
        self._scaling.check(items, specs)
        self._pipeline.model.foresee(items.shapes, lambda count: len(items) >= count)
        sampler = self._pipeline.model.bind(items.shapes)
        if judged:
            self._pipeline.check_rule(items.shapes)
        rule_of(sampler.task, self._settings)  # refuses a wrong threshold before any work
        # Several parts a thread, so that all finish together; but no part so small that a thread costs more.
        least = sampler.batch_size if sampler.on_gpu else min(sampler.batch_size, 256)
        size = min(sampler.block_size, max(-(-len(items) // (4 * self._threads)), least))
        parts = [items[start : start + size] for start in range(0, len(items), size)] or [items]
        if len(parts) == 1 or self._threads == 1:
            return sampler, [work(sampler, part) for part in parts]
        return sampler, list(map_in_order(partial(work, sampler), parts, self._threads))

    def _checked(self, x: ArrayLike, spec: InputSpec) -> Array:
        name = "x" if len(self._pipeline.model.specs) == 1 else f"x[{spec.name!r}]"
        if is_frame(x):
            raise UsageError(
                f"{name} is a data frame; give one frame in place of the dict, to have it scaled."
            )
        items = np.asarray(x, STRING) if spec.dtype == STRING else _numbers(x, name)
        # A trace's shape is only that of its example.
        wanted = None if self._pipeline.model.networks[0].description.format == "torchscript" else spec.shape
        if not _is_batch(items.shape, wanted):
            words = ", ".join("any" if size is None else str(size) for size in wanted) if wanted else "..."
            raise UsageError(
                f"{name} has shape {items.shape}, but the model takes a batch of shape (B, {words})."
            )
        takes_integers = np.dtype(spec.dtype).kind not in ("f", STRING)
        with np.errstate(invalid="ignore"):
            if takes_integers and not np.array_equal(items.astype(spec.dtype), items):
                raise UsageError(
                    f"The model takes {spec.dtype}, which cannot hold x's values; do not rescale them."
                )
        return items


def summarize(samples: ArrayLike, task: str | None = None, **settings: Any) -> Scores:
    """Score passes from anywhere: (T, B, K) probabilities or values, or (T, B) for K = 1.

    Segmentation takes (T, B, K, H, W). Keywords are the long flags; `output_kind="logits"` takes logits.
    """
    loaded = load_settings(None, None, {"task": task, **settings})
    savings = {"stop_early": loaded.stop_early, "only_dropout": loaded.only_dropout}
    savings |= {"precision": loaded.precision != "float32", "compile": loaded.origin("compile") == "flag"}
    for name, given in (savings | {'passes="auto"': loaded.passes == AUTO}).items():
        if given:
            raise UsageError(f"{name} is for running a model, and these passes have been run; remove it.")
    passes = _numbers(samples, "samples")
    passes = passes[..., None] if passes.ndim == 2 else passes
    task_type = TASKS[loaded.task] if loaded.task else Multiclass
    rank, shape = (5, "(T, B, K, H, W)") if task_type.per_pixel else (3, "(T, B, K)")
    if passes.ndim != rank or len(passes) < 2 or 0 in passes.shape[2:]:
        raise UsageError(f"samples has shape {passes.shape}; give {shape} with T of 2 or more.")
    passes = np.moveaxis(passes, 2, -1)
    width = passes.shape[-1]
    if loaded.task is None and width == 1:
        raise UsageError(
            'One column could be a probability or a value; pass task="binary" or task="regression".'
        )
    resolved = make_task(task_type, width, loaded)
    values = interpret(passes, loaded.output_kind or "probabilities", resolved, loaded)
    if resolved.predicts_classes:
        _check_probabilities(passes, values, resolved)
    verdict = Verdict(rule_of(resolved, loaded), figures_of([values], resolved, loaded))
    return Scores([ScoredPart(verdict, loaded)])


def model_precision(rate: float, length_scale: float, train_size: int, l2: float) -> float:
    """Return τ = (1 - rate) l² / (2 N λ), for the loss term λ·ΣW². torch's `weight_decay` is 2λ."""
    if not (0 <= rate < 1 and length_scale > 0 and train_size > 0 and l2 > 0):
        raise UsageError("model_precision takes a rate from 0 to below 1, and the other three above 0.")
    return (1 - rate) * length_scale**2 / (2 * train_size * l2)


def _check_probabilities(passes: Array, values: Array, task: Task) -> None:
    """Refuse passes that gave no probabilities, or classes that do not add up to 1."""
    out_of_range = np.isnan(values) & np.isfinite(passes).all(axis=-1, keepdims=True)
    must_add_up = values.shape[-1] > 1 and not task.separate_outputs
    if out_of_range.any() or (must_add_up and (np.abs(values.sum(axis=-1) - 1) > 0.02).any()):
        raise UsageError('samples are not probabilities; pass output_kind="logits", or another task.')


def _numbers(values: ArrayLike, name: str) -> Array:
    try:
        array = np.asarray(values)
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{name} must be an array of numbers: {error}") from error


def _is_batch(shape: Shape, wanted: Sequence[int | None] | None) -> bool:
    """Tell whether an array holds items of the wanted shape, in which None stands for anything."""
    if not shape or 0 in shape[1:]:
        return False
    if wanted is None:
        return True
    return len(shape) == len(wanted) + 1 and all(
        a in (None, b) for a, b in zip(wanted, shape[1:], strict=True)
    )
