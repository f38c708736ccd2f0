"""T passes of a model, or of an ensemble, on items of one shape."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np

from mcdcli.errors import warn
from mcdcli.models.calls import ModelFailedError
from mcdcli.models.network import Network
from mcdcli.models.survey import last_line
from mcdcli.models.trials import TRIAL_LENGTH
from mcdcli.records import ANY_LENGTH, Array, Readout, Shapes, Tensors
from mcdcli.sampling.ensemble import check_members
from mcdcli.sampling.figures import Figures, figures_of
from mcdcli.sampling.member import CHUNK_VALUES, Member
from mcdcli.sampling.parts import join, take
from mcdcli.sampling.readout import temper
from mcdcli.settings import Settings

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
    passes: Array | None = None  # (N, T, K) over the model's own outputs, before any temperature
    features: Array | None = None  # (N, D), the trunk's output
    stages: Array | None = None  # (N, D), several stages of the trunk
    clues: dict[str, Array] = field(default_factory=dict)  # what each check looks at: (N, ...)

    def __len__(self) -> int:
        return len(self.figures.finite)

    def passes_first(self) -> Array:
        """(T, N, K)."""
        assert self.passes is not None
        return self.passes.swapaxes(0, 1)

    def refigured(self, readout: Readout, settings: Settings, temperature: float = 1) -> Self:
        """The figures anew, under another noise, interval or temperature."""
        figures = figures_of([temper(self.passes_first(), readout, temperature)], readout, settings)
        return replace(self, figures=figures).checked(self.figures.checks)

    def with_findings(self, findings: Array | None) -> Self:
        return replace(self, figures=replace(self.figures, findings=findings))

    def checked(self, measured: dict[str, Array]) -> Self:
        return replace(self, figures=replace(self.figures, checks=self.figures.checks | measured))


class Sampler:
    """Methods run on the calling thread, are thread-safe, and take any number of items."""

    def __init__(self, networks: Sequence[Network], shapes: Shapes, settings: Settings) -> None:
        members = [Member(network, at, shapes, settings) for at, network in enumerate(networks)]
        self.settings, self._members = settings, members
        self.readout = members[0].meaning.readout
        check_members(members, settings)
        # Members without dropout are repeated beside those that have it, so that all weigh the same.
        self._repeats = settings.passes if any(member.plan.sites for member in members) else 1
        self.passes = self._repeats * len(members)
        self.batch_size = settings.batch_size or min(member.batch_size() for member in members)
        self.block_size = self.batch_size * min(member.calls_per_block(self.batch_size) for member in members)
        self.shard_size = max(self.block_size, self.batch_size * 2, 4)
        self.notes = list(dict.fromkeys(note for member in members for note in member.notes(settings)))

    def run(self, x: Tensors, keep: Keep, placements: Array | None = None) -> Sampled:
        """For `placements`, see `Items`."""
        done = 0  # pictures all have one shape, so their batches come in order

        def figures(chunks: Iterable[Array]) -> Figures:
            ahead = None if placements is None else placements[done:]
            return figures_of(map(self._tempered, chunks), self.readout, self.settings, ahead, keep.pixels)

        def sampled(passes: _Passes) -> Sampled:
            nonlocal done
            chunks = list(passes.chunks()) if keep.passes else passes.chunks()
            found = Sampled(
                figures(chunks),
                figures([passes.plain()]) if keep.plain else None,
                np.concatenate(list(chunks)).swapaxes(0, 1) if keep.passes else None,
                passes.features() if keep.features else None,
                passes.stages() if keep.stages else None,
            )
            done += len(found)
            return found

        parts, order = self._each_batch(sampled, x)
        return join(parts) if order is None else take(join(parts), order)

    def sample(self, x: Tensors) -> Array:
        """(T, B, K), or (T, B, H, W, K), after any temperature."""
        parts, order = self._each_batch(
            lambda passes: self._tempered(np.concatenate(list(passes.chunks()))), x
        )
        return np.concatenate(parts, axis=1)[:, slice(None) if order is None else order]

    def _tempered(self, chunk: Array) -> Array:
        return temper(chunk, self.readout, self.settings.policy.temperature if self.settings.policy else 1)

    def _each_batch(
        self, work: Callable[["_Passes"], Result], x: Tensors
    ) -> tuple[list[Result], Array | None]:
        """The results; and each item's place in them, if that is not its place in x."""
        if not len(x):
            return [work(_Blank(self._members[0], self.passes, 0))], None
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

    def _in_blocks(self, work: Callable[["_Passes"], Result], x: Tensors, size: int) -> list[Result]:
        return [
            each for start in range(0, len(x), size) for each in self._guarded(work, x[start : start + size])
        ]

    def _guarded(self, work: Callable[["_Passes"], Result], x: Tensors) -> list[Result]:
        """A batch that fails is halved: memory may have run out, or the model may choke on one item."""
        try:
            return [work(_Passes(self._members, self._repeats, self.settings, x, self.batch_size))]
        except MemoryError:
            if len(x) == 1:
                raise
            self.batch_size = self.block_size = max(min(self.batch_size, len(x)) // 2, 1)
        except ModelFailedError as error:
            if len(x) == 1:
                for member in self._members:
                    member.trial().plain()  # raises if the fault is the machine's, and not the item's
                warn(f"The model failed on an item, which is referred as nonfinite ({last_line(error)}).")
                return [work(_Blank(self._members[0], self.passes, 1))]
        return [*self._guarded(work, x[: len(x) // 2]), *self._guarded(work, x[len(x) // 2 :])]


class _Passes:
    """The trunks have run on B items. A member without dropout stands for `repeats` passes."""

    def __init__(
        self, members: Sequence[Member], repeats: int, settings: Settings, x: Tensors, per_call: int
    ) -> None:
        self._members, self._repeats, self._settings = members, repeats, settings
        self._batches = [member.start(x, per_call) for member in members]
        self._most = max(CHUNK_VALUES // (len(x) * math.prod(members[0].meaning.shape)), 1)

    def chunks(self) -> Iterator[Array]:
        """(C, B, ...) probabilities or values at a time, until every member's passes are done."""
        for member, batch in zip(self._members, self._batches, strict=True):
            if member.plan.sites:
                for masks, count in member.masks.chunks(batch.plan, self._most):
                    yield member.meaning.read(batch.run(masks, count), self._settings)
            else:
                only = member.meaning.read(batch.plain(), self._settings)
                for start in range(0, self._repeats, self._most):
                    yield np.repeat(only, min(self._most, self._repeats - start), axis=0)

    def plain(self) -> Array:
        """(1, B, ...): the first member with dropout off."""
        return self._members[0].meaning.read(self._batches[0].plain(), self._settings)

    def features(self) -> Array:
        """(B, D)"""
        return self._members[0].features_of(self._batches[0])

    def stages(self) -> Array:
        return self._members[0].stages_of(self._batches[0])


class _Blank(_Passes):
    """NaN in the shapes of real passes, for `count` items that have none."""

    def __init__(self, first: Member, passes: int, count: int) -> None:
        self._first, self._shape = first, (passes, count, *first.meaning.shape)

    def chunks(self) -> Iterator[Array]:
        yield np.broadcast_to(np.nan, self._shape)

    def plain(self) -> Array:
        return np.full((1, *self._shape[1:]), np.nan)

    def features(self) -> Array:
        return np.full((self._shape[1], self._first.features_of(self._first.trial()).shape[1]), np.nan)

    def stages(self) -> Array:
        return np.full(
            (self._shape[1], self._first.stages_of(self._first.trial()).shape[1]), np.nan, np.float32
        )
