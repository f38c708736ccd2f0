"""T passes of a model, or of an ensemble, on items of one shape."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.encoding.codes import stray_codes
from mcdcli.models.calls import (
    ModelFailedError,
    by_length,
    last_line,
    raise_if_out_of_memory,
)
from mcdcli.models.gpu.arrays import AnyArray, to_host
from mcdcli.models.gpu.faults import as_device_error
from mcdcli.models.network import Network
from mcdcli.models.probing import TRIAL_LENGTH
from mcdcli.sampling import budget, stopping
from mcdcli.sampling.decoder import temper
from mcdcli.sampling.figures import UncertaintyStats, figures_of
from mcdcli.sampling.member import Member, check_members, warn_of_rare_drops
from mcdcli.sampling.parts import join, join_by_rows, take
from mcdcli.sampling.passes import Blank, Passes
from mcdcli.sampling.reducing import reduces_on_device
from mcdcli.settings import Settings
from mcdcli.settings.values import AUTO
from mcdcli.tasks import Task
from mcdcli.types import ANY_LENGTH, Array, Shapes, Tensors

Result = TypeVar("Result")

_one_thread_on_mps = threading.Lock()  # Metal aborts the process if two threads copy or compute at once


@dataclass(frozen=True)
class Keep:
    """What is wanted beside the figures. Each part costs time or memory."""

    plain: bool = False
    passes: bool = False
    noise: bool = False  # the passes, if the task is a regression
    features: bool = False
    stages: bool = False
    pixels: bool = False  # of a segmentation: each one's class and probabilities
    signals: tuple[str, ...] = ()  # of these checks


@dataclass(frozen=True)
class Sampled:
    """What the model made of N items."""

    figures: UncertaintyStats
    plain: UncertaintyStats | None = None  # of one pass of the first member, with dropout off
    # (N, T, K) over the model's own outputs, before any temperature; see `stopping.repeated`
    passes: Array | None = None
    features: Array | None = None  # (N, D), the trunk's output
    stages: Array | None = None  # (N, D), several stages of the trunk
    signals: dict[str, Array] = field(default_factory=dict)  # what each check looks at: (N, ...)

    def __len__(self) -> int:
        return len(self.figures.finite)

    def passes_first(self) -> Array:
        """Return the passes as (T, N, K)."""
        assert self.passes is not None
        return self.passes.swapaxes(0, 1)

    def recomputed(self, task: Task, settings: Settings, temperature: float = 1) -> Self:
        """Compute the figures anew from the passes, under another noise, interval or temperature."""
        passes, counts = temper(self.passes_first(), task, temperature), self.figures.pass_count
        if counts is None:
            figures = figures_of([passes], task, settings)
        else:
            counts = np.nan_to_num(counts, nan=len(passes)).astype(int)
            groups = {count: np.flatnonzero(counts == count) for count in np.unique(counts).tolist()}
            parts = [
                stopping.counted(figures_of([passes[:count, rows]], task, settings), count, len(passes))
                for count, rows in groups.items()
            ]
            figures = join_by_rows(parts, list(groups.values()))
        return replace(self, figures=figures).checked(self.figures.checks)

    def with_findings(self, findings: Array | None) -> Self:
        return replace(self, figures=replace(self.figures, findings=findings))

    def checked(self, measured: dict[str, Array]) -> Self:
        return replace(self, figures=replace(self.figures, checks=self.figures.checks | measured))


class Sampler:
    """Runs the passes. Methods run on the calling thread, are thread-safe, and take any number of items."""

    def __init__(self, networks: Sequence[Network], shapes: Shapes, settings: Settings) -> None:
        members = [Member(network, at, shapes, settings) for at, network in enumerate(networks)]
        self.members, self.task = members, members[0].decoder.task
        plans, sites = [each.plan for each in members], [site for each in members for site in each.plan.sites]
        self.outcome: dict[str, Any] = {}  # the settings that -T auto comes to
        if settings.passes == AUTO:
            self.outcome["passes"] = budget.auto_passes(plans)
            warn_of_rare_drops(sites, self.outcome["passes"])
        self.settings = settings = replace(settings, **self.outcome)
        if settings.stop_early and not sites:
            raise UsageError("--stop-early has no passes to save without dropout; remove it.")
        if settings.stop_early and not stopping.can_stop(self.task):
            raise UsageError(f"--stop-early has no rule for a {self.task.name} task; remove it.")
        for member in members:
            member.draw_masks(settings)
        check_members(members, settings)
        # Members without dropout are repeated beside those that have it, so that all weigh the same.
        self.passes = (settings.passes if sites else 1) * len(members)
        self.batch_size = settings.batch_size or min(member.batch_size() for member in members)
        self.block_size = self.batch_size * min(member.calls_per_block(self.batch_size) for member in members)
        self.shard_size = max(self.block_size, self.batch_size * 2, 4)
        few = [member.pictures_per_block() for member in members]
        self._most_pictures = None if settings.batch_size or None in few else few[0]
        self.on_gpu = any(member.device != "cpu" for member in members)
        self.reduces_on_device = reduces_on_device(members, settings)
        self._check_precision = self._precision_check()
        self.item_work = budget.item_work(plans, settings.passes)
        self.items_run = 0
        self.lacks = [words for member in members for words in member.lacks()]  # why the spread is too small

    def _precision_check(self) -> Callable[[Tensors], None]:
        if self.settings.precision == "float32":
            return lambda x: None
        from mcdcli.sampling.precision_check import PrecisionCheck  # which imports torch

        return PrecisionCheck(self.members, self.settings, self.reduces_on_device).check

    @property
    def notes(self) -> list[str]:
        """What the closing summary should say about how the passes were run."""
        settings = self.settings
        notes = list(dict.fromkeys(note for member in self.members for note in member.notes(settings)))
        if self.outcome:
            notes.append(f"-T auto came to {settings.passes:,} passes.")
        if settings.policy:
            return notes
        notes += self.lacks
        if settings.stop_early:
            notes.append(
                "An item that stops early can hide a rare dissenting pass, so a threshold may refer fewer items; "
                "calibrate with the same flags."
            )
        return notes

    def run(self, x: Tensors, keep: Keep, placements: Array | None = None) -> Sampled:
        """Run the passes on these items, and return their figures. For `placements`, see `Items`."""
        done = 0  # pictures all have one shape, so their batches come in order

        def sampled(passes: Passes) -> Sampled:
            nonlocal done
            found = self._sampled(passes, keep, None if placements is None else placements[done:])
            done += len(found)
            return found

        parts, order = self._each_batch(sampled, x)
        return join(parts) if order is None else take(join(parts), order)

    def sample(self, x: Tensors) -> Array:
        """Return every pass, (T, B, K) or (T, B, H, W, K), after any temperature. No item stops early."""
        parts, order = self._each_batch(
            lambda passes: self._tempered(np.concatenate(to_host(*passes.chunks()))), x
        )
        return np.concatenate(parts, axis=1)[:, slice(None) if order is None else order]

    def _sampled(self, passes: Passes, keep: Keep, placements: Array | None) -> Sampled:
        """Return the figures of one batch, with whatever else `keep` asks for."""

        def figures(chunks: Iterable[AnyArray]) -> UncertaintyStats:
            tempered = map(self._tempered, chunks)
            return figures_of(tempered, self.task, self.settings, placements, keep.pixels)

        if self.settings.stop_early:
            parts, places = [], []
            for rows, own, count in passes.groups():
                chunks = list(own) if keep.passes else own
                counted = stopping.counted(figures(chunks), count, self.passes)
                kept = stopping.repeated(to_host(*chunks), self.passes) if keep.passes else None
                parts.append(Sampled(counted, passes=kept))
                places.append(rows)
            found = join_by_rows(parts, places)
        elif keep.passes:
            chunks = list(passes.chunks())
            found = Sampled(figures(chunks), passes=np.concatenate(to_host(*chunks)).swapaxes(0, 1))
        else:
            found = Sampled(figures(passes.chunks()))
        return replace(
            found,
            plain=figures([passes.plain()]) if keep.plain else None,
            features=passes.features() if keep.features else None,
            stages=passes.stages() if keep.stages else None,
        )

    def _tempered(self, chunk: AnyArray) -> AnyArray:
        return temper(chunk, self.task, self.settings.policy.temperature if self.settings.policy else 1)

    def _each_batch(self, work: Callable[[Passes], Result], x: Tensors) -> tuple[list[Result], Array | None]:
        """Apply `work` to each batch. Also return each item's place in the results, if the order changed."""
        if not len(x):
            return [work(Blank(self.members[0], self.passes, 0))], None
        self.items_run += len(x)
        if ANY_LENGTH not in x.shapes:
            return self._in_blocks(work, x, min(self.block_size, self._most_pictures or len(x))), None
        (groups, places), results = by_length(x), []
        for length, alike in groups:
            fitting = self.batch_size * min(TRIAL_LENGTH / length, 1)
            results += self._in_blocks(work, alike, self.settings.batch_size or max(int(fitting), 1))
        return results, places

    def _in_blocks(self, work: Callable[[Passes], Result], x: Tensors, size: int) -> list[Result]:
        return [
            each for start in range(0, len(x), size) for each in self._guarded(work, x[start : start + size])
        ]

    def _guarded(self, work: Callable[[Passes], Result], x: Tensors) -> list[Result]:
        """Apply `work`, and halve a batch that fails: memory may have run out, or one item may be at fault."""
        try:
            self._check_codes(x)
            return [self._worked(work, x)]
        except MemoryError:
            if len(x) == 1:
                raise
            self.batch_size = self.block_size = max(min(self.batch_size, len(x)) // 2, 1)
        except ModelFailedError as error:
            if len(x) == 1:
                for member in self.members:
                    member.trial().plain()  # raises if the fault is the machine's, and not the item's
                warn(f"The model failed on an item, which is referred as nonfinite ({last_line(error)}).")
                return [work(Blank(self.members[0], self.passes, 1))]
        return [*self._guarded(work, x[: len(x) // 2]), *self._guarded(work, x[len(x) // 2 :])]

    def _worked(self, work: Callable[[Passes], Result], x: Tensors) -> Result:
        on_mps = any(member.device == "mps" for member in self.members)
        try:
            with _one_thread_on_mps if on_mps else nullcontext():
                self._check_precision(x)
                return work(Passes(self.members, self.settings, x, self.batch_size, self.reduces_on_device))
        except RuntimeError as error:  # of the statistics, or of the model: a GPU reports its faults late
            raise_if_out_of_memory(error)
            if device := next((member.device for member in self.members if member.device != "cpu"), None):
                raise as_device_error(error, device) from error
            raise

    def _check_codes(self, x: Tensors) -> None:
        """Fail on a code outside an embedding table, as torch would. Readers check only the first member's."""
        for member in self.members:
            for spec, values in zip(member.network.description.inputs, x.arrays, strict=True):
                if spec.lookups and (strays := stray_codes(spec, values)):
                    row, (at, words) = next(iter(strays.items()))
                    raise ModelFailedError(f"{values[row].flat[at]:g} in {spec.name} {words}")
