"""T passes of a model, or of an ensemble, on items of one shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.models.calls import Batch, cache_sized_batch
from mcdcli.models.description import UNREACHED
from mcdcli.models.network import Network
from mcdcli.predictor.mask_store import MaskStore
from mcdcli.predictor.task import meaning_of
from mcdcli.records import Array, Shape
from mcdcli.settings import Settings
from mcdcli.stats.readout import temper
from mcdcli.stats.referral import make_rule
from mcdcli.stats.scores import ScoreTable
from mcdcli.stats.uncertainty import Figures, figures_of, join_figures

_CHUNK_VALUES = 1 << 17  # outputs that are turned into statistics at a time
_TORCH_BATCH_FACTOR = 8  # torch spreads one call over all cores, and each call costs more
_GPU_BATCH_FACTOR = 64


@dataclass(frozen=True)
class Observation:
    """Probabilities over the model's own outputs, before `--positive` and any temperature; or values."""

    passes: Array  # (T, B, K)
    plain: Array  # (1, B, K): the first member with dropout off
    features: Array  # (B, D)


class _Member:
    def __init__(self, network: Network, number: int, item_shape: Shape, settings: Settings) -> None:
        self.network = network
        self.plan, self.program = network.compile(item_shape)
        self.meaning = meaning_of(network.description, self.plan, item_shape, settings)
        self.masks = MaskStore(self.plan, settings.seed, settings.passes, number)
        for site, layout in zip(self.plan.sites, self.plan.layouts, strict=True):
            if layout.shape == UNREACHED:
                warn(
                    f"Dropout stays off at {site.name}: it lies in a branch that the trial items did not take."
                )

    def start(self, x: Array) -> Batch:
        return Batch(self.program, self.plan, np.ascontiguousarray(x, self.network.description.spec.dtype))


class Sampler:
    """Methods run on the calling thread and are thread-safe. `x` is (B, *item_shape), for any B."""

    def __init__(self, networks: Sequence[Network], item_shape: Shape, settings: Settings) -> None:
        self.settings, self.item_shape = settings, item_shape
        self._members = [_Member(network, at, item_shape, settings) for at, network in enumerate(networks)]
        first = self._members[0]
        self.readout = first.meaning.readout
        make_rule(self.readout, settings)  # refuses wrong thresholds before any item is read
        self._check_members()
        # Members without dropout are repeated beside those that have it, so that all weigh the same.
        self._repeats = settings.passes if any(member.plan.sites for member in self._members) else 1
        self.passes = self._repeats * len(self._members)
        self.batch_size = settings.batch_size or min(map(_batch_size, self._members))
        self.shard_size = self.batch_size * (1 if settings.batch_size else 4)
        self.notes = list(
            dict.fromkeys(note for member in self._members for note in _notes(member, settings))
        )
        self._novelty = None
        if settings.policy is not None:
            from mcdcli.inputs.novelty_file import load_novelty

            self._novelty = load_novelty(settings.policy)

    def table(self, x: Array) -> ScoreTable:
        return ScoreTable(self.figures(x), self.readout, self.settings)

    def figures(self, x: Array) -> Figures:
        if not len(x):
            empty = figures_of([self._no_passes()], self.readout, self.settings)
            return empty if self._novelty is None else replace(empty, novelty=np.zeros(0))
        return join_figures([self._figures(part) for part in self._batches(x)])

    def sample(self, x: Array) -> Array:
        """(T, B, K), or (T, B, H, W, K), after any temperature."""
        parts = [np.concatenate(list(self._tempered(part, self._start(part)))) for part in self._batches(x)]
        return np.concatenate(parts, axis=1) if parts else self._no_passes()

    def observe(self, x: Array) -> Observation:
        if not len(x):
            shaped = self.observe(np.zeros((1, *self.item_shape)))
            return Observation(shaped.passes[:, :0], shaped.plain[:, :0], shaped.features[:0])
        passes, plain, features = [], [], []
        for part in self._batches(x):
            batches = self._start(part)
            passes.append(np.concatenate(list(self._chunks(part, batches))))
            plain.append(self._members[0].meaning.read(batches[0].plain(), self.settings))
            features.append(batches[0].features())
        return Observation(
            np.concatenate(passes, axis=1), np.concatenate(plain, axis=1), np.concatenate(features)
        )

    def _no_passes(self) -> Array:
        return np.zeros((self.passes, 0, *self._members[0].meaning.shape))

    def _batches(self, x: Array) -> list[Array]:
        return [x[start : start + self.batch_size] for start in range(0, len(x), self.batch_size)]

    def _start(self, x: Array) -> list[Batch]:
        return [member.start(x) for member in self._members]

    def _figures(self, x: Array) -> Figures:
        batches = self._start(x)
        figures = figures_of(self._tempered(x, batches), self.readout, self.settings)
        if self._novelty is None:
            return figures
        return replace(figures, novelty=self._novelty.distance(batches[0].features()))

    def _tempered(self, x: Array, batches: list[Batch]) -> Iterator[Array]:
        temperature = self.settings.policy.temperature if self.settings.policy else 1.0
        return (temper(chunk, self.readout, temperature) for chunk in self._chunks(x, batches))

    def _chunks(self, x: Array, batches: list[Batch]) -> Iterator[Array]:
        """(C, B, ...) at a time, until every member's passes are done."""
        most = max(_CHUNK_VALUES // (len(x) * math.prod(self._members[0].meaning.shape)), 1)
        for member, batch in zip(self._members, batches, strict=True):
            if member.plan.sites:
                for masks, count in member.masks.chunks(most):
                    yield member.meaning.read(batch.run(masks, count), self.settings)
            else:
                only = member.meaning.read(batch.plain(), self.settings)
                for start in range(0, self._repeats, most):
                    yield np.repeat(only, min(most, self._repeats - start), axis=0)

    def _check_members(self) -> None:
        first = self._members[0]
        for member in self._members[1:]:
            if (member.meaning.readout, member.meaning.shape) != (self.readout, first.meaning.shape):
                raise UsageError(
                    f"The members of an ensemble must have the same outputs, but {_outputs(first)} "
                    f"and {_outputs(member)}."
                )
        same_network = len({member.network.hash for member in self._members}) == 1
        if same_network and not any(member.masks.differ for member in self._members):
            raise McdcliError(
                f"All {self.settings.passes} dropout masks came out alike, so the passes could not differ; "
                "raise -T or the rate (--dropout)."
            )


def _outputs(member: _Member) -> str:
    shape = "x".join(map(str, member.meaning.shape))
    return f"{member.network.path} gives {shape} ({member.meaning.readout.task})"


def _batch_size(member: _Member) -> int:
    if (member.plan.most or 0) > 1:
        return member.plan.least
    size = cache_sized_batch(member.plan)
    if member.network.device != "cpu":
        return size * _GPU_BATCH_FACTOR
    return size if member.program.engine == "onnxruntime" else min(size * _TORCH_BATCH_FACTOR, 2048)


def _notes(member: _Member, settings: Settings) -> Iterator[str]:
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
    if member.meaning.assumed:
        yield f"The {member.meaning.shape[-1]} unsquashed outputs were taken as class logits; see --task."
    if member.plan.most == 1:
        yield "Items ran one at a time, since the model fixes its batch size or mixes a batch's items."
    if member.program.engine == "torch":
        why = (
            f", as it does not export to ONNX ({member.network.fallback})" if member.network.fallback else ""
        )
        yield f"The model ran on torch ({member.network.device}){why}."
