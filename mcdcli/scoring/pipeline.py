"""The one way from a source of items to scores. Every command and the API take it, so none can drift."""

import copy
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from mcdcli.arrow import text_array
from mcdcli.cases.grouping import cases_of
from mcdcli.checks.findings import findings_on, signals_of, with_unseen_groups
from mcdcli.checks.quartiles import OF_MODEL, Quartiles
from mcdcli.checks.registry import all_checks, input_checks, load_checks, load_input_checks, rule_of
from mcdcli.errors import UnreadableError, UsageError, warn
from mcdcli.inputs.kinds import open_source
from mcdcli.inputs.source import FileKind, Input, Kind, Opening, Source
from mcdcli.int8.trunk.stored import Int8Trunk
from mcdcli.models.gpu.choosing import for_looking
from mcdcli.models.metadata.resolution import metadata_note
from mcdcli.outputs.atomic import clear_partials_under
from mcdcli.outputs.permissions import note_read
from mcdcli.process import stop_if_interrupted
from mcdcli.sampling.gpu_advice import advice_after
from mcdcli.sampling.loaded_model import LoadedModel
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Keep, Sampled
from mcdcli.scoring.learnt import learnt_by
from mcdcli.scoring.request import refuse_empty_selection
from mcdcli.scoring.rows import result_rows
from mcdcli.scoring.shards import map_in_order, shard_size
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads
from mcdcli.tasks import Task
from mcdcli.types import Array, InputFile, Items, OnProgress, Shapes, Shard, Tensors

if TYPE_CHECKING:
    from PIL.Image import Image

Result = TypeVar("Result")
FIGURES_ONLY = Keep()


@dataclass(frozen=True)
class Scored:
    """B items, with the figures and verdicts of the G that could be read."""

    items: Items
    sampled: Sampled
    verdict: Verdict
    settings: Settings
    outside: Array  # (Q, 3): see `Quartiles.outside`


Job: TypeAlias = Callable[[Scored], Result]  # a module's own function, so that it pickles


@dataclass(frozen=True)
class Done(Generic[Result]):
    result: Result
    write_maps: Callable[[], None] | None  # put off, since a cluster's workers write nothing

    def delivered(self) -> Result:
        if self.write_maps:
            self.write_maps()
        return self.result


class Remote(Protocol):
    """Other machines, each with a pipeline of its own."""

    @property
    def threads(self) -> int: ...

    def map(self, job: Job[Result], shards: Iterable[Shard]) -> Generator[Result, None, None]:
        """Yield the job's results in input order. Only a bounded window of shards is under way."""


@dataclass
class _Memo:
    """What a pipeline remembers from call to call. It rests on the model and the settings."""

    bindings: dict[Hashable, Any] = field(default_factory=dict)
    blanks: dict[Shapes, Scored] = field(default_factory=dict)
    schemas: dict[tuple[Shapes, Kind], pa.Schema] = field(default_factory=dict)
    keeper: "Pipeline | None" = None  # the last that kept other columns


class Pipeline:
    """A model with its settings and its policy's checks. Thread-safe."""

    def __init__(
        self, model: Path, settings: Settings, keep: Keep = FIGURES_ONLY, drives: bool = False
    ) -> None:
        """Open the model. `keep` is what the jobs want beside the figures.

        A pipeline that `drives` a cluster only checks the model and learns its shapes, and so needs no GPU.
        """
        self.settings, self._threads = settings, available_threads(settings)
        self._checks, self._input_checks = load_checks(settings.policy), load_input_checks(settings.policy)
        self._quartiles = Quartiles(settings.policy.usual if settings.policy else ())
        names = {*keep.signals, *(check.name for check in self._checks)}
        self._feature_checks = [check for name, check in all_checks().items() if name in names]
        self._learning_checks = [check for name, check in input_checks().items() if name in names]
        needs: dict[str, Any] = {check.needs: True for check in self._feature_checks}
        self._keep = replace(keep, **needs)
        self.model = LoadedModel(model, for_looking(settings) if drives else settings, self._keep.stages)
        self.learnt = learnt_by([model, *settings.ensemble])
        self._memo = _Memo()

    @property
    def bindings(self) -> dict[Hashable, Any]:
        """For `open`, from a caller that opens many tables in memory and wants nothing else of them."""
        return self._memo.bindings

    def keeping(self, columns: tuple[str, ...]) -> "Pipeline":
        """Return a pipeline with the same open model that keeps these columns."""
        if columns == self.settings.keep:
            return self
        if (other := self._memo.keeper) is None or other.settings.keep != columns:
            other = self._memo.keeper = self._with(self.model, replace(self.settings, keep=columns))
        return other

    def with_int8(self, trunks: Mapping[int, Int8Trunk]) -> Self:
        """Return a pipeline that runs these int8 trunks, by member, before any policy holds them."""
        return self._with(self.model.with_int8(trunks), self.settings)

    def _with(self, model: LoadedModel, settings: Settings) -> Self:
        other = copy.copy(self)
        other.model, other.settings, other._memo = model, settings, _Memo()
        return other

    def open(self, inputs: Sequence[Input], settings: Settings | None = None, **wanted: Any) -> Source:
        """Open the inputs, with `settings` in place of the pipeline's own. For the rest, see `Opening`."""
        greys, settings = bool(self._input_checks or self._learning_checks), settings or self.settings
        return open_source(Opening(inputs, self.model.specs, settings, greys=greys, **wanted))

    def check_rule(self, shapes: Shapes) -> None:
        """Refuse to score under a rule that would let doubtful items through."""
        sampler = self.model.bind(shapes)
        refuse_empty_selection(sampler.task, self.settings)
        if sampler.lacks and self.settings.threshold is None and sampler.task.default_thresholds():
            raise UsageError(
                f"{sampler.lacks[0]} So the default threshold would refer too few items. Run `mcdcli calibrate`, or "
                "give a --threshold of your own."
            )

    def run(
        self,
        source: Source,
        job: Job[Result],
        progress: OnProgress | None = None,
        remote: Remote | None = None,
    ) -> Generator[Result, None, None]:
        """Yield what the job makes of each scored shard, in input order."""
        threads, done = remote.threads if remote else self._threads, 0
        ahead: deque[tuple[int, float | None]] = deque()  # reading runs ahead of the results
        if self.settings.maps:
            clear_partials_under(self.settings.maps)

        self.model.foresee(source.shapes, source.has_at_least)

        def shards() -> Iterator[Shard]:
            size = shard_size(source, self.model.bind(source.shapes), threads, remote is not None)
            for shard in source.shards(size):
                ahead.append((len(shard), source.progress() if progress and not source.count else None))
                for file in shard.files:
                    note_read(file.path)
                yield shard

        def work(shard: Shard) -> Result:
            return self.work(job, shard).delivered()

        with closing(
            remote.map(job, shards()) if remote else map_in_order(work, shards(), threads, source.may_wait)
        ) as results:
            for result in results:
                stop_if_interrupted()
                yield result
                size, share = ahead.popleft()
                done += size
                if progress:
                    progress(done, done / source.count if source.count else share)

    def work(self, job: Job[Result], shard: Shard) -> Done[Result]:
        """Read and score one shard, and run the job on it."""
        scored = self.score(shard.load())
        folder, maps = self.settings.maps, scored.sampled.figures.maps
        if folder is None or maps is None:
            return Done(job(scored), None)
        task = scored.verdict.rule.task
        write = partial(_write_shard_maps, folder, scored.items, shard.files, maps, task, self.settings)
        return Done(job(scored), write)

    def score(self, items: Items) -> Scored:
        """Run the passes, the checks and the rule on items that have been read."""
        sampler, items = self.model.sampler_for(items.x), with_unseen_groups(items, self.settings.policy)
        # A regression's passes are few values, and all that fitting its noise needs.
        passes = self._keep.passes or (self._keep.noise and not sampler.task.predicts_classes)
        sampled = sampler.run(items.x, replace(self._keep, passes=passes), items.placements)
        signals = {check.name: check.signals(sampled) for check in self._feature_checks}
        signals |= {
            check.name: each for check in self._learning_checks if (each := check.signals(items)) is not None
        }
        sampled = replace(sampled, features=None, stages=None, signals=signals)
        sampled = sampled.checked({check.name: check.measure(sampled) for check in self._checks})
        sampled = replace(
            sampled, signals={name: each for name, each in signals.items() if name in self._keep.signals}
        )
        seen, figures = signals_of(items, self._input_checks), sampled.figures
        sampled = sampled.with_findings(findings_on(items, self._input_checks, seen))
        if self.learnt and items.ids.type != "null":  # arrays that are ready for the model are no results
            learnt = self.learnt.of_items(items, cases_of(items, self.settings))
            sampled = replace(sampled, figures=replace(sampled.figures, learnt=learnt))
        verdict = Verdict(rule_of(sampler.task, self.settings), sampled.figures)
        outside = self._quartiles.outside(seen | {OF_MODEL: figures.values["std"][figures.finite]})
        return Scored(items, sampled, verdict, self.settings, outside)

    def nothing(self, shapes: Shapes) -> Scored:
        """Score no items, which shows every column. Refuse a rule that does not suit the model."""
        if (blank := self._memo.blanks.get(shapes)) is None:
            inputs = zip(self.model.specs, shapes, strict=True)
            x = Tensors({spec.name: np.zeros((0, *shape), np.float32) for spec, shape in inputs})
            none = text_array([])
            blank = self.score(Items(none, x, kept=dict.fromkeys(self.settings.carried, none)))
            self._memo.blanks[shapes] = blank
        return blank

    def schema(self, source: Source) -> pa.Schema:
        """Return the columns of a source's result rows."""
        if (key := (source.shapes, source.kind)) not in self._memo.schemas:
            nothing = self.nothing(source.shapes)
            items = replace(
                nothing.items, digests=None if isinstance(source.kind, FileKind) else np.zeros(0, "u8")
            )
            self._memo.schemas[key] = result_rows(items, nothing.verdict, self.settings).schema
        return self._memo.schemas[key]

    def notes(self, source: Source) -> list[str]:
        """Return lines for the closing summary: how the model was run, and how the inputs were read."""
        sampler = self.model.bind(source.shapes)
        return [
            *sampler.notes,
            *advice_after(sampler, source.has_jpegs),
            *metadata_note(self.settings),
            *source.remarks(),
        ]


def _write_shard_maps(
    folder: Path,
    items: Items,
    files: Sequence[InputFile],
    maps: dict[str, Array],
    task: Task,
    settings: Settings,
) -> None:
    """Write the files of --maps. The sources are read again one by one, as a shard of them may not fit in memory."""
    from mcdcli.inputs.images.decoder import open_picture
    from mcdcli.outputs.maps import write_maps
    from mcdcli.segmentation.grid import grids_of

    def source_of(place: int) -> "Image | None":
        if items.placements is None:
            return None
        file = files[place]
        try:
            given = file.path if file.content is None else file.content
            return open_picture(given, settings=settings)
        except UnreadableError as error:
            warn(f"The heat map of {file.id} is drawn on grey, as it could not be read again ({error}).")
            return None

    count, *shape = maps["std"].shape
    grids = grids_of(tuple(shape), count, items.placements, settings.output_frame)
    write_maps(folder, items, maps, task, grids, source_of if settings.maps_size == "source" else None)
