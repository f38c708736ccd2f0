"""One network of a run: its masks, its batch sizes, and what a user should hear of it."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from mcdcli.inputs.text.roles import IDS, token_roles
from mcdcli.models.calls import CALL_VALUES, Batch, Steps, cache_sized_batch
from mcdcli.models.description import UNREACHED
from mcdcli.models.gpu.masks import GpuProgram, HostMasks, KeptMasks
from mcdcli.models.gpu.sizes import gpu_sized_batch
from mcdcli.models.lengths import at_length
from mcdcli.models.network import Network
from mcdcli.models.stages import STAGE_WIDTH, in_runs
from mcdcli.models.trials import TRIAL_LENGTH, trial_of
from mcdcli.records import ANY_LENGTH, Array, Shapes, Tensors
from mcdcli.sampling.mask_store import MaskStore
from mcdcli.sampling.masks import MaskKey
from mcdcli.sampling.spending.stopping import rounds
from mcdcli.sampling.task import check_assumption, meaning_of
from mcdcli.sampling.token_masks import TokenMasks
from mcdcli.settings import Settings

CHUNK_VALUES = 1 << 17  # outputs that are turned into statistics at a time
_TORCH_BATCH_FACTOR = 4  # torch spreads one call over all cores, and each call costs more


class Member:
    """One network of a run, ready for items of one shape."""

    def __init__(self, network: Network, number: int, shapes: Shapes, settings: Settings) -> None:
        self.network, self._shapes, self._number = network, shapes, number
        self.plan, self.program = network.compile(shapes)
        self.meaning = meaning_of(network.description, self.plan, max(shapes, key=len), settings)
        if self.meaning.assumed and not settings.policy:
            check_assumption(self.meaning, self._trial_outputs, settings)
        self.masks: list[HostMasks] = []  # of each round

    def lacks(self) -> Iterator[str]:
        """Say, a sentence each, why this network's passes differ less than they did in training."""
        description = self.network.description
        yield from (f"Dropout stays off at {words}." for words in description.dormant)
        for site, place in zip(self.plan.sites, self.plan.places, strict=True):
            if place.shape == UNREACHED:
                yield f"Dropout stays off at {site.name}: it lies in a branch that the trial items did not take."
        yield from description.damped

    def draw_masks(self, settings: Settings) -> None:
        """Once T is settled. Each round is stratified by itself, and differs from those of a whole run."""
        axes = self._token_axes() if settings.text_column else []
        for at, passes in enumerate(rounds(settings)):
            key = MaskKey(
                settings.seed, passes, self._number, part=(0, at + 1) if settings.stop_early else ()
            )
            masks: HostMasks = TokenMasks(self.plan, axes, key) if any(axes) else MaskStore(self.plan, key)
            if isinstance(self.program, GpuProgram):
                masks = KeptMasks(masks, self.program, passes, settings.passes)
            self.masks.append(masks)

    def trial(self, count: int = 1, length: int = TRIAL_LENGTH) -> Batch:
        """Up to three items that the model is known to take."""
        return self.start(trial_of(self.plan, self.network.description, length)[:count], count)

    def _trial_outputs(self) -> Array:
        """Give the raw outputs of the trial items, the last with zeros for its numbers, where they are no codes."""
        x, description = trial_of(self.plan, self.network.description), self.network.description
        if self.plan.style == "varied" and not description.looks_up:
            x = x.map(np.copy)
            for values in x.arrays:
                if values.dtype.kind == "f" or values.dtype == np.uint8:
                    values[-1] = 0
        return self.start(x, len(x)).plain()

    def start(self, x: Tensors, per_call: int = 1) -> Batch:
        """By position, since the members of an ensemble may name their inputs differently."""
        inputs = zip(self.network.description.inputs, x.arrays, strict=True)
        typed = Tensors({spec.name: np.ascontiguousarray(values, spec.dtype) for spec, values in inputs})
        if not self.plan.any_length:
            return Batch(self.program, self.plan, typed, per_call)
        (length,) = x.shapes[self._shapes.index(ANY_LENGTH)]
        return Batch(self.program, at_length(self.plan, length), typed, per_call)

    def _token_axes(self) -> list[list[int]]:
        """Of each site's mask. Where texts are padded to one length, they are the axes of that size."""
        if self.plan.any_length:
            return [[at for at, more in enumerate(place.shape_growth) if more] for place in self.plan.places]
        specs = self.network.description.inputs
        roles = token_roles(specs)
        ids = [shape for spec, shape in zip(specs, self._shapes, strict=True) if roles.get(spec.name) == IDS]
        return [
            [at for at, size in enumerate(place.shape) if (size,) in ids][:2] for place in self.plan.places
        ]

    @cached_property
    def _steps(self) -> list[Steps]:
        """Of the features, and then of each stage."""
        if not self.plan.any_length:
            return [()]
        short, long, alone = (
            self.trial(count, TRIAL_LENGTH + more).inner_shapes() for count, more in ((3, 0), (3, 8), (1, 0))
        )
        return [
            tuple((at, one[at : at + 1] != a[at : at + 1]) for at in range(len(a)) if a[at] != b[at])
            for a, b, one in zip(short, long, alone, strict=True)
        ]

    def features_of(self, batch: Batch) -> Array:
        """(B, D): the trunk's output."""
        return batch.features(self._steps[0])

    @cached_property
    def usable_stages(self) -> list[int]:
        """Those that give each item a row of its own, the same alone as in a batch."""
        x, steps = trial_of(self.plan, self.network.description), self._steps[1:]
        alone = [self.start(x[at : at + 1]).stages(steps) for at in range(len(x))]
        usable = []
        for at, together in enumerate(self.start(x, len(x)).stages(steps)):
            rows = np.concatenate([each[at] for each in alone])
            slack = 0.05 * np.abs(np.nan_to_num(rows)).max(initial=0)
            if (
                rows.size
                and rows.shape == together.shape
                and np.allclose(rows, together, 0, slack, equal_nan=True)
            ):
                usable.append(at)
        return usable

    def stages_of(self, batch: Batch) -> Array:
        """(B, D): the pooled stages, and then the trunk's output."""
        stages, last = batch.stages(self._steps[1:]), in_runs(self.features_of(batch), 2 * STAGE_WIDTH)
        with np.errstate(over="ignore"):
            return np.hstack([*(stages[at] for at in self.usable_stages), last], dtype=np.float32)

    def batch_size(self) -> int:
        if (self.plan.most or 0) > 1:
            return self.plan.least
        if self.network.device != "cpu":
            return gpu_sized_batch(self.plan)
        size = cache_sized_batch(self.plan)
        return size if self.program.engine == "onnxruntime" else min(size * _TORCH_BATCH_FACTOR, 2048)

    def calls_per_block(self, batch_size: int) -> int:
        """Statistics have a fixed cost, so they are taken over several calls' items, while those stay small."""
        outputs = math.prod(self.meaning.shape) * Settings.passes
        fitting = min(CALL_VALUES // self.plan.widest_in_head, CHUNK_VALUES // outputs) // batch_size
        return min(max(fitting, 1), 8)

    def notes(self, settings: Settings) -> Iterator[str]:
        """What the closing summary should say about how the model was run."""
        inserted = [site for site in self.plan.sites if site.inserted]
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
        description = self.network.description
        if sum(output.real for output in description.outputs) > 1 and not settings.output_name:
            yield f"Of the model's outputs, {description.chosen[0]} was scored; --output-name picks another."
        if self.meaning.assumed and not settings.policy:
            yield f"The {self.meaning.shape[-1]} unsquashed outputs were taken as class logits; see --task."
        if self.network.int8:
            yield f"The trunk of {self.network.path.name} ran in int8."
        elif self.plan.most == 1:
            yield "Items ran one at a time, since the model fixes its batch size or mixes a batch's items."
        if self.program.engine == "torch":
            why = (
                f", as it does not export to ONNX ({fallback})" if (fallback := self.network.fallback) else ""
            )
            yield f"The model ran on torch ({self.network.device}){why}."
        elif self.network.device != "cpu":
            yield f"The model ran on ONNX Runtime ({self.network.device})."
        if self.network.stranded:
            yield self.network.stranded.note
