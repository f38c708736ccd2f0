"""Open a model and its ensemble, and refuse what could only look certain."""

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from mcdcli.errors import McdcliError, NoDropoutError, UsageError, warn
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.text.files import tokenizer_hash
from mcdcli.inputs.text.roles import LENGTH, token_roles
from mcdcli.int8.trunk.stored import Int8Trunk, unpacked
from mcdcli.models.gpu.choosing import may_start_gpu
from mcdcli.models.graph.marks import refuse_keeping_all
from mcdcli.models.network import Network
from mcdcli.models.probing import ShapeRefusedError
from mcdcli.sampling.budget import GPU_CALL_WORK, GPU_START_WORK
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.sampling.member import warn_of_rare_drops
from mcdcli.sampling.sampler import Sampler
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads
from mcdcli.settings.values import AUTO
from mcdcli.types import ANY_LENGTH, InputSpec, Shape, Shapes, Tensors


class LoadedModel:
    """The networks of a run, before the items' shape is known."""

    def __init__(self, model: str | os.PathLike[str], settings: Settings, stages: bool = False) -> None:
        """With `stages`, the first network also gives what its trunk computes on the way."""
        int8 = settings.policy and settings.policy.int8
        self.settings = settings = _on_the_cpu(settings) if int8 else settings
        threads = available_threads(settings)
        self.networks = [Network(Path(model), settings, threads, stages)]
        self.networks += [Network(path, settings, threads) for path in settings.ensemble]
        self.hashes = tuple(network.hash for network in self.networks)
        self.specs = input_specs(self.networks[0], settings)
        self._samplers: dict[Shapes, Sampler] = {}
        self._lock = threading.Lock()
        # Under --device auto: the work that would repay the start of a GPU, until one is started.
        self._awaits_gpu = may_start_gpu(settings) and self.networks[0].device == "cpu"
        self._work_to_start = GPU_START_WORK * threads
        self._check_policy()
        self._check_inputs()
        self._check_dropout()
        self.specs = _with_shared_imputation(self.specs, self.networks[1:])
        if int8:
            for at, trunk in unpacked(int8).items():
                self.networks[at].int8 = trunk

    def with_int8(self, trunks: Mapping[int, Int8Trunk]) -> Self:
        """Return a copy in which these members, by number, run their trunk in int8."""
        quantised = copy.copy(self)
        quantised.networks, quantised._samplers = list(map(copy.copy, self.networks)), {}
        for at, trunk in trunks.items():
            quantised.networks[at].int8 = trunk
        return quantised

    def bind(self, shapes: Shapes) -> Sampler:
        """Return the sampler for items of these shapes, building it once."""
        with self._lock:
            if shapes not in self._samplers:
                self._samplers[shapes] = Sampler(self.networks, shapes, self.settings)
            return self._samplers[shapes]

    def foresee(self, shapes: Shapes, has_at_least: Callable[[int], bool]) -> None:
        """Start a GPU under --device auto, if the items that are about to come are enough to repay that."""
        if self._awaits_gpu and has_at_least(self._work_to_start // self.bind(shapes).item_work + 1):
            self._start_gpu()

    def sampler_for(self, x: Tensors) -> Sampler:
        """Return the sampler that is to run these items. Work that could not be foreseen starts a GPU as it adds up."""
        if self._awaits_gpu and (work := len(x) * self.bind(x.shapes).item_work) >= GPU_CALL_WORK:
            self._work_to_start -= work
            if self._work_to_start <= 0:
                self._start_gpu()
        return self.bind(x.shapes)

    def _start_gpu(self) -> None:
        """Have the next samplers built on the GPU. Those that other threads hold finish on the CPU."""
        from mcdcli.models.torch.devices import available_device

        with self._lock:
            if self._awaits_gpu and (device := available_device("auto")) != "cpu":
                self._samplers = {}
                for network in self.networks:
                    network.device = device
            self._awaits_gpu = False

    def _check_policy(self) -> None:
        if (policy := self.settings.policy) is None:
            return
        if tuple(policy.model_hashes) != self.hashes:
            raise UsageError(
                f"The policy was calibrated for another model than {self.networks[0].path}, so its guarantee "
                "does not hold; use that model, or run `mcdcli calibrate` again."
            )
        if policy.tokenizer_hash not in (None, tokenizer_hash(self.settings)):
            raise UsageError(
                "The policy was calibrated with another tokenizer, so its guarantee does not hold; name that one "
                "with --tokenizer, or run `mcdcli calibrate` again."
            )
        if policy.mask_version != MASK_VERSION:
            raise UsageError(
                f"The policy needs masks of version {policy.mask_version}, and this mcdcli draws version "
                f"{MASK_VERSION}; upgrade mcdcli, or run `mcdcli calibrate` again."
            )

    def _check_inputs(self) -> None:
        """Refuse members whose inputs differ in order, since they are fed by position."""
        first, *others = ([spec.name for spec in each.description.inputs] for each in self.networks)
        for network, names in zip(self.networks[1:], others, strict=True):
            if len(names) != len(first) or (names != first and len(first) > 1):
                raise UsageError(
                    f"The members of an ensemble must have the same inputs, but {self.networks[0].path} has "
                    f"{', '.join(first)} and {network.path} has {', '.join(names)}."
                )

    def _check_dropout(self) -> None:
        for network in self.networks:
            for words in network.description.warnings:
                warn(words)
        sites = [site for network in self.networks for site in network.description.sites]
        if not sites and len(set(self.hashes)) == 1:
            if not self.networks[0].description.takes_dropout:
                raise McdcliError(
                    f"{self.networks[0].path} has no dropout, and no layer to put some before, so every pass "
                    "would agree and look certain. Fit several such models, and give the others with --ensemble."
                )
            raise NoDropoutError().restate(
                f"{self.networks[0].path} has no dropout that reaches its output, so every pass would agree and "
                "look certain. Export it with its dropout (torch.jit.trace and torch.export keep it), or "
                "insert some before its last layer:",
                {"--dropout": str(NoDropoutError.RATE)},
            )
        refuse_keeping_all([network.description for network in self.networks], self.settings)
        if self.settings.passes != AUTO:
            warn_of_rare_drops(sites, self.settings.passes)
        elif not sites:
            raise UsageError(
                "-T auto has no passes to choose, as members without dropout run once; remove it."
            )


def _on_the_cpu(settings: Settings) -> Settings:
    if settings.engine == "torch" or settings.device not in ("auto", "cpu"):
        given = "--engine torch" if settings.engine == "torch" else f"--device {settings.device}"
        raise UsageError(
            f"The policy's int8 trunk runs on ONNX Runtime and the CPU; remove {given}, or run "
            "`mcdcli calibrate` again without --int8."
        )
    return replace(settings, device="cpu")


def input_specs(network: Network, settings: Settings) -> tuple[InputSpec, ...]:
    """Return a model's inputs, with what the settings add to what its file says.

    A trace's example input gives the default sizes, but does not rule out others.
    """
    specs, traced = network.description.inputs, network.description.format == "torchscript"
    roles = token_roles(specs) if settings.text_column else {}
    sequences = [name for name, role in roles.items() if role != LENGTH]
    if traced and settings.size:
        specs = tuple(_of_any_size(spec, settings) for spec in specs)
    if traced and sequences and not settings.shape and _takes_any_length(network, sequences):
        specs = tuple(replace(spec, shape=(None,)) if spec.name in sequences else spec for spec in specs)
    shapes: dict[str, Shape] = {}
    for name, shape in settings.shape:
        names = [name] if name and name not in sequences else sequences or [_only_open(specs)]
        shapes |= dict.fromkeys(names, shape)
    if unknown := shapes.keys() - {spec.name for spec in specs}:
        raise UsageError(f"--shape names {min(unknown)}, but the model's inputs are {_names(specs)}.")
    if sequences and len(shapes.get(sequences[0], (1,))) != 1:
        raise UsageError("For a text, --shape is one number: the tokens that the model takes, such as 128.")
    return tuple(_shaped(spec, shapes[spec.name], traced) if spec.name in shapes else spec for spec in specs)


def _with_shared_imputation(specs: Sequence[InputSpec], others: Sequence[Network]) -> tuple[InputSpec, ...]:
    """Let a missing value through only where every member of an ensemble imputes it."""

    def all_fill(at: int, spec: InputSpec) -> bool:
        theirs = (each.description.inputs[at] for each in others)
        return all(each.imputes and each.imputed in ((), spec.imputed) for each in theirs)

    return tuple(
        spec if all_fill(at, spec) else replace(spec, imputes=False, imputed=())
        for at, spec in enumerate(specs)
    )


def _of_any_size(spec: InputSpec, settings: Settings) -> InputSpec:
    if (shape := spec.shape) is None or len(shape) != 3:
        return spec
    looks_last = (shape[2] or 5) <= 4 < (shape[0] or 0)
    channels_last = looks_last or (settings.layout == "nhwc" and not spec.channels_first)
    return replace(spec, shape=(None, None, shape[2]) if channels_last else (shape[0], None, None))


def _takes_any_length(network: Network, sequences: Sequence[str]) -> bool:
    specs = network.description.inputs
    if not all(spec.shape is not None and all(spec.shape) for spec in specs):
        return False  # scripted, and so free already
    with suppress(ShapeRefusedError):
        network.compile(
            tuple(ANY_LENGTH if s.name in sequences else tuple(n or 0 for n in s.shape or ()) for s in specs)
        )
        return True
    return False


def _only_open(specs: Sequence[InputSpec]) -> str:
    open_ones = [spec for spec in specs if len(specs) == 1 or spec.shape is None or None in spec.shape]
    if len(open_ones) != 1:
        raise UsageError(f"The model's inputs are {_names(specs)}; say which is meant with --shape NAME=AxB.")
    return open_ones[0].name


def _shaped(spec: InputSpec, shape: Shape, traced: bool) -> InputSpec:
    own = spec.shape
    if (
        own is not None
        and not traced
        and (len(own) != len(shape) or any(a not in (None, b) for a, b in zip(own, shape, strict=True)))
    ):
        raise UsageError(
            f"--shape is {spelled(shape)}, but the model's input {spec.name} takes {spelled(own)}; make them agree."
        )
    return replace(spec, shape=shape, width=None)


def _names(specs: Sequence[InputSpec]) -> str:
    return ", ".join(spec.name for spec in specs)
