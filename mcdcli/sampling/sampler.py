"""T passes of a model, or of an ensemble, on items of one shape."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.models.calls import CALL_VALUES, cache_sized_batch
from mcdcli.models.network import Network
from mcdcli.models.survey import last_line
from mcdcli.records import Array, Shape
from mcdcli.sampling.figures import Figures, figures_of, join_figures
from mcdcli.sampling.member import CHUNK_VALUES, BlankRun, Member, Run
from mcdcli.sampling.readout import temper
from mcdcli.sampling.referral import make_rule
from mcdcli.scoring.scores import ScoreTable
from mcdcli.settings import Settings

Result = TypeVar("Result")

_TORCH_BATCH_FACTOR = 4  # torch spreads one call over all cores, and each call costs more
_GPU_BATCH_FACTOR = 32
_USUAL_PASSES = 20


@dataclass(frozen=True)
class Observation:
    """Probabilities over the model's own outputs, before `--positive` and any temperature; or values."""

    passes: Array  # (T, B, K)
    plain: Array  # (1, B, K): the first member with dropout off
    features: Array  # (B, D)


class Sampler:
    """Methods run on the calling thread and are thread-safe. `x` is (B, *item_shape), for any B."""

    def __init__(self, networks: Sequence[Network], item_shape: Shape, settings: Settings) -> None:
        self.settings, self.item_shape = settings, item_shape
        self._members = [Member(network, at, item_shape, settings) for at, network in enumerate(networks)]
        first = self._members[0]
        self.readout = first.meaning.readout
        make_rule(self.readout, settings)  # refuses wrong thresholds before any item is read
        self._check_members()
        # Members without dropout are repeated beside those that have it, so that all weigh the same.
        self._repeats = settings.passes if any(member.plan.sites for member in self._members) else 1
        self.passes = self._repeats * len(self._members)
        self.batch_size = settings.batch_size or min(map(_batch_size, self._members))
        self.block_size = self.batch_size * min(
            _calls_per_block(member, self.batch_size) for member in self._members
        )
        self.shard_size = max(self.block_size, self.batch_size * 2, 4)
        self.notes = list(
            dict.fromkeys(note for member in self._members for note in _notes(member, settings))
        )
        self._novelty = None
        if settings.policy is not None:
            from mcdcli.checks.applying import load_novelty

            self._novelty = load_novelty(settings.policy)

    def table(self, x: Array) -> ScoreTable:
        return ScoreTable(self.figures(x), self.readout, self.settings)

    def figures(self, x: Array) -> Figures:
        return join_figures(self._each_batch(self._figures, x))

    def sample(self, x: Array) -> Array:
        """(T, B, K), or (T, B, H, W, K), after any temperature."""
        parts = self._each_batch(lambda run: np.concatenate(list(self._tempered(run))), x)
        return np.concatenate(parts, axis=1)

    def observe(self, x: Array) -> Observation:
        def observed(run: Run) -> tuple[Array, Array, Array]:
            return np.concatenate(list(run.chunks())), run.plain(), run.features()

        passes, plain, features = zip(*self._each_batch(observed, x), strict=True)
        return Observation(
            np.concatenate(passes, axis=1), np.concatenate(plain, axis=1), np.concatenate(features)
        )

    def _figures(self, run: Run) -> Figures:
        figures = figures_of(self._tempered(run), self.readout, self.settings)
        return (
            figures
            if self._novelty is None
            else replace(figures, novelty=self._novelty.distance(run.features()))
        )

    def _tempered(self, run: Run) -> Iterator[Array]:
        temperature = self.settings.policy.temperature if self.settings.policy else 1.0
        return (temper(chunk, self.readout, temperature) for chunk in run.chunks())

    def _each_batch(self, work: Callable[[Run], Result], x: Array) -> list[Result]:
        if not len(x):
            return [work(BlankRun(self._members[0], self.passes, 0))]
        size = self.block_size
        return [
            each for start in range(0, len(x), size) for each in self._guarded(work, x[start : start + size])
        ]

    def _guarded(self, work: Callable[[Run], Result], x: Array) -> list[Result]:
        """A batch that fails is halved: memory may have run out, or the model may choke on one item."""
        try:
            return [work(Run(self._members, self._repeats, self.settings, x, self.batch_size))]
        except McdcliError:
            raise
        except Exception as error:  # each runtime has errors of its own
            cause = last_line(error)
            short_of_memory = isinstance(error, MemoryError) or "memory" in str(error).lower()
            if len(x) == 1 and short_of_memory:
                raise MemoryError from error
        if len(x) == 1:
            for member in self._members:
                member.trial().plain()  # raises if the fault is the machine's, and not the item's
            warn(f"The model failed on an item, which is referred as nonfinite ({cause}).")
            return [work(BlankRun(self._members[0], self.passes, 1))]
        if short_of_memory:
            self.batch_size = self.block_size = max(min(self.batch_size, len(x)) // 2, 1)
        return [*self._guarded(work, x[: len(x) // 2]), *self._guarded(work, x[len(x) // 2 :])]

    def _check_members(self) -> None:
        first = self._members[0]
        for member in self._members[1:]:
            for what, describe in (("inputs", _inputs), ("outputs", _outputs)):
                if describe(member) != describe(first):
                    raise UsageError(
                        f"The members of an ensemble must have the same {what}, but {first.network.path} has "
                        f"{describe(first)} and {member.network.path} has {describe(member)}."
                    )
        named = {member.network.description.class_names for member in self._members} - {()}
        if len(named) > 1:
            raise UsageError(f"The members of an ensemble name their classes differently: {sorted(named)}.")
        if any(member.masks.differ for member in self._members) or self._networks_differ():
            return
        if any(member.plan.sites for member in self._members):
            raise McdcliError(
                f"All {self.settings.passes} dropout masks came out alike, so the passes could not differ; "
                "raise -T or the rate (--dropout)."
            )
        raise McdcliError(
            "The members of the ensemble are one network without dropout, so every pass would agree and look "
            "certain; train them apart, or add --dropout."
        )

    def _networks_differ(self) -> bool:
        first, *others = (
            member.meaning.read(member.trial(3).plain(), self.settings) for member in self._members
        )
        if len({member.network.hash for member in self._members}) > 1 and np.ptp(first, axis=1).max() == 0:
            return True  # trial items that all score alike, as in a tree's outermost leaf, show nothing
        return not all(np.allclose(each, first, rtol=1e-4, atol=1e-12, equal_nan=True) for each in others)


def _inputs(member: Member) -> str:
    dtype = member.network.description.spec.dtype
    return "floating-point input" if dtype.startswith("float") else f"{dtype} input"


def _outputs(member: Member) -> str:
    readout = member.meaning.readout
    return f"{'x'.join(map(str, member.meaning.shape))} per item ({readout.task})"


def _batch_size(member: Member) -> int:
    if (member.plan.most or 0) > 1:
        return member.plan.least
    size = cache_sized_batch(member.plan)
    if member.network.device != "cpu":
        return size * _GPU_BATCH_FACTOR
    return size if member.program.engine == "onnxruntime" else min(size * _TORCH_BATCH_FACTOR, 2048)


def _calls_per_block(member: Member, batch_size: int) -> int:
    """Statistics have a fixed cost, so they are taken over several calls' items, while those stay small."""
    outputs = math.prod(member.meaning.shape) * _USUAL_PASSES
    fitting = min(CALL_VALUES // member.plan.widest_in_head, CHUNK_VALUES // outputs) // batch_size
    return min(max(fitting, 1), 8)


def _notes(member: Member, settings: Settings) -> Iterator[str]:
    """What the closing summary should say about how the model was run."""
    inserted = [site for site in member.plan.sites if site.inserted]
    if inserted:
        where = inserted[0].name if len(inserted) == 1 else f"before {len(inserted)} layers"
        yield (
            f"Dropout was inserted {where} at rate {inserted[0].rate:g}. The rate is your choice; "
            "`mcdcli evaluate` shows whether it helps."
        )
    elif settings.dropout is not None and settings.dropout_at:
        yield "No dropout was inserted: those layers already have it. --dropout alone overrides its rates."
    elif settings.dropout is not None:
        yield f"The model's dropout rates were overridden with {settings.dropout:g}."
    description = member.network.description
    if sum(output.real for output in description.outputs) > 1 and not settings.output_name:
        yield f"Of the model's outputs, {description.chosen[0]} was scored; --output-name picks another."
    if member.meaning.assumed:
        yield f"The {member.meaning.shape[-1]} unsquashed outputs were taken as class logits; see --task."
    if member.plan.most == 1:
        yield "Items ran one at a time, since the model fixes its batch size or mixes a batch's items."
    if member.program.engine == "torch":
        why = (
            f", as it does not export to ONNX ({member.network.fallback})" if member.network.fallback else ""
        )
        yield f"The model ran on torch ({member.network.device}){why}."
