"""One network of a run, with its masks and batch sizes, and the checks that an ensemble's members fit together."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.text.roles import IDS, token_roles
from mcdcli.models.calls import CALL_VALUES, Batch, Steps, as_inputs, cache_sized_batch
from mcdcli.models.description import UNREACHED, Site
from mcdcli.models.gpu.masks import GpuProgram, HostMasks, KeptMasks
from mcdcli.models.gpu.sizes import chunk_values, gpu_sized_batch
from mcdcli.models.naming import class_names
from mcdcli.models.network import Network
from mcdcli.models.probing import TRIAL_LENGTH, at_length, trial_of
from mcdcli.models.stages import STAGE_WIDTH, in_runs
from mcdcli.sampling.mask_store import MaskStore
from mcdcli.sampling.masks import MaskKey
from mcdcli.sampling.stopping import rounds
from mcdcli.sampling.task_inference import check_assumption, infer_decoder
from mcdcli.sampling.token_masks import TokenMasks
from mcdcli.settings import Settings
from mcdcli.types import ANY_LENGTH, Array, Shapes, Tensors, type_name

CHUNK_VALUES = 1 << 17  # outputs that are turned into statistics at a time
# A segmentation's chunk, and the passes in it: merging chunks costs as much as the moments of a few passes.
PIXEL_CHUNK_VALUES, _PIXEL_PASSES = 1 << 18, 4
_TORCH_BATCH_FACTOR = 4  # torch spreads one call over all cores, and each call costs more


class Member:
    """One network of a run, ready for items of one shape."""

    def __init__(self, network: Network, number: int, shapes: Shapes, settings: Settings) -> None:
        self.network, self._number = network, number
        self.plan, self.program = network.compile(shapes)
        self.device = network.device  # the network may move on, for items of another shape
        self.precision = settings.precision  # `PrecisionCheck` may turn float16 into float32
        self.chunk_values = (
            chunk_values(self.program.memory) if isinstance(self.program, GpuProgram) else CHUNK_VALUES
        )
        self.decoder = infer_decoder(network.description, self.plan, max(shapes, key=len), settings)
        if self.decoder.assumed and not settings.policy:
            check_assumption(self.decoder, self._trial_outputs, settings)
        self.masks: list[HostMasks] = []  # of each round

    def lacks(self) -> Iterator[str]:
        """Say, a sentence each, why this network's passes differ less than they did in training."""
        description = self.network.description
        yield from (f"Dropout stays off at {words}." for words in description.inactive_dropout)
        for site, place in zip(self.plan.sites, self.plan.places, strict=True):
            if place.shape == UNREACHED:
                yield f"Dropout stays off at {site.name}: it lies in a branch that the trial items did not take."
        yield from description.spread_warnings

    def draw_masks(self, settings: Settings) -> None:
        """Draw the masks, once T is settled. Each round is stratified by itself, unlike those of a whole run."""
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
        """Start a batch of up to three items that the model is known to take."""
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
        """Run the trunk on a batch. Inputs go by position, since members may name theirs differently."""
        plan = self.plan
        if plan.any_length:
            (length,) = x.shapes[plan.shapes.index(ANY_LENGTH)]
            plan = at_length(plan, length)
        return Batch(self.program, plan, as_inputs(x.arrays, self.network.description), per_call)

    def _token_axes(self) -> list[list[int]]:
        """Return the axes of tokens of each site's mask. For padded texts, those are the axes of that size."""
        if self.plan.any_length:
            return [[at for at, more in enumerate(place.shape_growth) if more] for place in self.plan.places]
        specs = self.network.description.inputs
        roles = token_roles(specs)
        ids = [
            shape for spec, shape in zip(specs, self.plan.shapes, strict=True) if roles.get(spec.name) == IDS
        ]
        return [
            [at for at, size in enumerate(place.shape) if (size,) in ids][:2] for place in self.plan.places
        ]

    @cached_property
    def _steps(self) -> list[Steps]:
        """The axes that grow with a text's length: of the features, and then of each stage."""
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
        """Return the trunk's output, (B, D)."""
        return batch.features(self._steps[0])

    @cached_property
    def usable_stages(self) -> list[int]:
        """The stages that give each item a row of its own, the same alone as in a batch."""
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
        """Return the pooled stages and then the trunk's output, (B, D)."""
        stages, last = batch.stages(self._steps[1:]), in_runs(self.features_of(batch), 2 * STAGE_WIDTH)
        with np.errstate(over="ignore"):
            return np.hstack([*(stages[at] for at in self.usable_stages), last], dtype=np.float32)

    def batch_size(self) -> int:
        if (self.plan.most or 0) > 1:
            return self.plan.least
        if isinstance(self.program, GpuProgram):
            return gpu_sized_batch(self.plan, self.program.memory)
        size = cache_sized_batch(self.plan)
        return size if self.program.engine == "onnxruntime" else min(size * _TORCH_BATCH_FACTOR, 2048)

    def calls_per_block(self, batch_size: int) -> int:
        """Return how many calls' items to take statistics of at once, since those have a fixed cost."""
        outputs = math.prod(self.decoder.shape) * Settings.passes
        fitting = min(CALL_VALUES // self.plan.widest_in_head, CHUNK_VALUES // outputs) // batch_size
        return min(max(fitting, 1), 8)

    def pictures_per_block(self) -> int | None:
        """Return how few of a segmentation's items leave room in a chunk for several passes of each."""
        needs_full_calls = self.program.engine != "onnxruntime" or (self.plan.most or 0) > 1
        if needs_full_calls or not self.decoder.task.per_pixel:
            return None
        return max(PIXEL_CHUNK_VALUES // (_PIXEL_PASSES * math.prod(self.decoder.shape)), 1)

    def notes(self, settings: Settings) -> Iterator[str]:
        """Yield what the closing summary should say about how the model was run."""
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
        if self.decoder.assumed and not settings.policy:
            yield f"The {self.decoder.shape[-1]} raw outputs were taken as class logits; see --task."
        if self.network.int8:
            yield f"The trunk of {self.network.path.name} ran in int8."
        elif self.plan.most == 1:
            yield "Items ran one at a time, since the model fixes its batch size or mixes a batch's items."
        if self.program.engine == "torch":
            fallback = self.network.fallback
            why = f", as it does not export to ONNX ({fallback})" if fallback else ""
            half = f" in {self.precision}" if self.precision != "float32" else ""
            yield f"The model ran on torch ({self.device}){half}{why}."
        if self.network.cpu_fallback_reason:
            yield self.network.cpu_fallback_reason.note


def check_members(members: Sequence[Member], settings: Settings) -> None:
    """Refuse members that do not fit together, and passes that could not differ."""
    first = members[0]
    for member in members[1:]:
        for what, describe in (("inputs", _inputs), ("outputs", _outputs)):
            if describe(member) != describe(first):
                raise UsageError(
                    f"The members of an ensemble must have the same {what}, but {first.network.path} has "
                    f"{describe(first)} and {member.network.path} has {describe(member)}."
                )
    width = first.decoder.shape[-1]
    named = {class_names(each.network.description.namings, width, max(width, 2)) for each in members} - {()}
    if len(named) > 1:
        raise UsageError(f"The members of an ensemble name their classes differently: {sorted(named)}.")
    if any(each.differ for member in members for each in member.masks) or _networks_differ(members, settings):
        return
    if any(member.plan.sites for member in members):
        raise McdcliError(
            f"All {settings.passes} dropout masks came out alike, so the passes could not differ; "
            "raise -T or the rate (--dropout)."
        )
    raise McdcliError(
        "The members of the ensemble are one network without dropout, so every pass would agree and look "
        "certain; train them apart, or add --dropout."
    )


def warn_of_rare_drops(sites: Sequence[Site], passes: int) -> None:
    rarest = min(sites, key=lambda site: site.rate, default=None)
    if rarest is not None and round(rarest.rate * passes, 6) < 1:
        warn(
            f"At rate {rarest.rate:g} some units of {rarest.name} are never dropped in "
            f"{passes} passes; -T {math.ceil(round(1 / rarest.rate, 6))} would suffice."
        )


def _networks_differ(members: Sequence[Member], settings: Settings) -> bool:
    first, *others = (member.decoder.decode(member.trial(3).plain(), settings) for member in members)
    if len({member.network.hash for member in members}) > 1 and np.ptp(first, axis=1).max() == 0:
        return True  # trial items that all score alike, as in a tree's outermost leaf, show nothing
    return not all(np.allclose(each, first, rtol=1e-4, atol=1e-12, equal_nan=True) for each in others)


def _inputs(member: Member) -> str:
    dtypes = (spec.dtype for spec in member.network.description.inputs)
    kinds = ("floating-point" if each.startswith("float") else type_name(each) for each in dtypes)
    return f"{' and '.join(kinds)} input"


def _outputs(member: Member) -> str:
    return f"{spelled(member.decoder.shape)} per item ({member.decoder.task.name})"
