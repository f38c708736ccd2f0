"""T passes of a model, or of an ensemble, on items of one shape."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.encoders.codes import stray_codes
from mcdcli.models.calls import ModelFailedError
from mcdcli.models.network import Network
from mcdcli.models.survey import last_line
from mcdcli.models.trials import TRIAL_LENGTH
from mcdcli.records import ANY_LENGTH, Array, Shapes, Tensors
from mcdcli.sampling.ensemble import check_members, warn_of_rare_drops
from mcdcli.sampling.figures import Figures, figures_of
from mcdcli.sampling.member import Member
from mcdcli.sampling.parts import join, take
from mcdcli.sampling.passes import Blank, Passes
from mcdcli.sampling.readout import temper
from mcdcli.sampling.spending import budget, stopping
from mcdcli.settings import Settings
from mcdcli.settings.values import AUTO
from mcdcli.tasks import Task

Result = TypeVar("Result")


@dataclass(frozen=True)
class Keep:
    """What is wanted beside the figures. Each part costs time or memory."""

    plain: bool = False
    passes: bool = False
    noise: bool = False  # the passes, if the task is a regression
    features: bool = False
    stages: bool = False
    pixels: bool = False  # of a segmentation: each one's class and probabilities
    clues: tuple[str, ...] = ()  # of these checks


@dataclass(frozen=True)
class Sampled:
    """What the model made of N items."""

    figures: Figures
    plain: Figures | None = None  # of one pass of the first member, with dropout off
    passes: Array | None = (
        None  # (N, T, K) over the model's own outputs, before any temperature; see `stopping.repeated`
    )
    features: Array | None = None  # (N, D), the trunk's output
    stages: Array | None = None  # (N, D), several stages of the trunk
    clues: dict[str, Array] = field(default_factory=dict)  # what each check looks at: (N, ...)

    def __len__(self) -> int:
        return len(self.figures.finite)

    def passes_first(self) -> Array:
        """(T, N, K)."""
        assert self.passes is not None
        return self.passes.swapaxes(0, 1)

    def refigured(self, readout: Task, settings: Settings, temperature: float = 1) -> Self:
        """The figures anew, under another noise, interval or temperature."""
        passes, counts = temper(self.passes_first(), readout, temperature), self.figures.pass_count
        if counts is None:
            figures = figures_of([passes], readout, settings)
        else:
            counts = np.nan_to_num(counts, nan=len(passes)).astype(int)
            groups = {count: np.flatnonzero(counts == count) for count in np.unique(counts).tolist()}
            parts = [
                stopping.counted(figures_of([passes[:count, rows]], readout, settings), count, len(passes))
                for count, rows in groups.items()
            ]
            figures = take(join(parts), stopping.in_order(list(groups.values())))
        return replace(self, figures=figures).checked(self.figures.checks)

    def with_findings(self, findings: Array | None) -> Self:
        return replace(self, figures=replace(self.figures, findings=findings))

    def checked(self, measured: dict[str, Array]) -> Self:
        return replace(self, figures=replace(self.figures, checks=self.figures.checks | measured))


class Sampler:
    """Methods run on the calling thread, are thread-safe, and take any number of items."""

    def __init__(self, networks: Sequence[Network], shapes: Shapes, settings: Settings) -> None:
        members = [Member(network, at, shapes, settings) for at, network in enumerate(networks)]
        self.members, self.readout = members, members[0].meaning.readout
        plans, sites = [each.plan for each in members], [site for each in members for site in each.plan.sites]
        # The settings that -T auto comes to.
        self.outcome: dict[str, Any] = (
            {"passes": budget.auto_passes(plans)} if settings.passes == AUTO else {}
        )
        self.lacks = [words for member in members for words in member.lacks()]  # why the spread is too small
        self.settings = settings = replace(settings, **self.outcome)
        if self.outcome:
            warn_of_rare_drops(sites, settings.passes)
        if settings.stop_early and not (sites and stopping.can_stop(self.readout)):
            cause = (
                f"no rule for a {self.readout.name} task" if sites else "no passes to save without dropout"
            )
            raise UsageError(f"--stop-early has {cause}; remove it.")
        for member in members:
            member.draw_masks(settings)
        check_members(members, settings)
        # Members without dropout are repeated beside those that have it, so that all weigh the same.
        self.passes = (settings.passes if sites else 1) * len(members)
        self.cost = budget.cost(
            plans, settings.passes
        )  # of an item that does not stop early, in plain passes
        self.batch_size = settings.batch_size or min(member.batch_size() for member in members)
        self.block_size = self.batch_size * min(member.calls_per_block(self.batch_size) for member in members)
        self.shard_size = max(self.block_size, self.batch_size * 2, 4)
        self.notes = list(dict.fromkeys(note for member in members for note in member.notes(settings)))
        if self.outcome:
            self.notes.append(f"-T auto came to {settings.passes:,} passes.")
        self.notes += [] if settings.policy else self.lacks
        if settings.stop_early and not settings.policy:
            self.notes.append(
                "An item that stops early can hide a rare dissenting pass, so a threshold may refer fewer items; "
                "calibrate with the same flags."
            )

    def run(self, x: Tensors, keep: Keep, placements: Array | None = None) -> Sampled:
        """For `placements`, see `Items`."""
        done = 0  # pictures all have one shape, so their batches come in order

        def figures(chunks: Iterable[Array]) -> Figures:
            ahead = None if placements is None else placements[done:]
            return figures_of(map(self._tempered, chunks), self.readout, self.settings, ahead, keep.pixels)

        def whole(passes: Passes) -> Sampled:
            chunks = list(passes.chunks()) if keep.passes else passes.chunks()
            return Sampled(
                figures(chunks), passes=np.concatenate(list(chunks)).swapaxes(0, 1) if keep.passes else None
            )

        def stopped(passes: Passes) -> Sampled:
            parts, places = [], []
            for rows, own, count in passes.groups():
                chunks = list(own) if keep.passes else own
                found = stopping.counted(figures(chunks), count, self.passes)
                parts.append(
                    Sampled(found, passes=stopping.repeated(chunks, self.passes) if keep.passes else None)
                )
                places.append(rows)
            return take(join(parts), stopping.in_order(places))

        def sampled(passes: Passes) -> Sampled:
            nonlocal done
            found = replace(
                stopped(passes) if self.settings.stop_early else whole(passes),
                plain=figures([passes.plain()]) if keep.plain else None,
                features=passes.features() if keep.features else None,
                stages=passes.stages() if keep.stages else None,
            )
            done += len(found)
            return found

        parts, order = self._each_batch(sampled, x)
        return join(parts) if order is None else take(join(parts), order)

    def sample(self, x: Tensors) -> Array:
        """(T, B, K), or (T, B, H, W, K), after any temperature. No item stops early."""
        parts, order = self._each_batch(
            lambda passes: self._tempered(np.concatenate(list(passes.chunks()))), x
        )
        return np.concatenate(parts, axis=1)[:, slice(None) if order is None else order]

    def _tempered(self, chunk: Array) -> Array:
        return temper(chunk, self.readout, self.settings.policy.temperature if self.settings.policy else 1)

    def _each_batch(self, work: Callable[[Passes], Result], x: Tensors) -> tuple[list[Result], Array | None]:
        """The results; and each item's place in them, if that is not its place in x."""
        if not len(x):
            return [work(Blank(self.members[0], self.passes, 0))], None
        if ANY_LENGTH not in x.shapes:
            return self._in_blocks(work, x, self.block_size), None
        # Only texts of one length share a call. None is padded, so none can feel its neighbours.
        lengths = np.fromiter(map(len, x.arrays[x.shapes.index(ANY_LENGTH)]), int)
        results = []
        for length in np.unique(lengths).tolist():
            alike = x[lengths == length].map(
                lambda each: np.stack(list(each)) if each.dtype == object else each
            )
            fitting = self.batch_size * min(TRIAL_LENGTH / length, 1)
            results += self._in_blocks(work, alike, self.settings.batch_size or max(int(fitting), 1))
        return results, np.argsort(np.argsort(lengths, kind="stable"))

    def _in_blocks(self, work: Callable[[Passes], Result], x: Tensors, size: int) -> list[Result]:
        return [
            each for start in range(0, len(x), size) for each in self._guarded(work, x[start : start + size])
        ]

    def _guarded(self, work: Callable[[Passes], Result], x: Tensors) -> list[Result]:
        """A batch that fails is halved: memory may have run out, or the model may choke on one item."""
        try:
            self._check_codes(x)
            return [work(Passes(self.members, self.settings, x, self.batch_size))]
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

    def _check_codes(self, x: Tensors) -> None:
        """Every engine then fails where torch would. Readers have checked their items for the first member."""
        for member in self.members:
            for spec, values in zip(member.network.description.inputs, x.arrays, strict=True):
                for row, (at, words) in stray_codes(spec, values).items() if spec.lookups else ():
                    raise ModelFailedError(f"{values[row].flat[at]:g} in {spec.name} {words}")
