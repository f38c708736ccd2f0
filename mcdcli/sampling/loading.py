"""Open a model and its ensemble, and refuse what could only look certain."""

import copy
import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

from mcdcli.errors import McdcliError, NoDropoutError, UsageError, warn
from mcdcli.inputs.text.files import tokenizer_hash
from mcdcli.models.int8.stored import Int8Trunk, unpacked
from mcdcli.models.marks import refuse_keeping_all
from mcdcli.models.network import Network
from mcdcli.records import Shapes
from mcdcli.sampling.ensemble import warn_of_rare_drops
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.sampling.sampler import Sampler
from mcdcli.sampling.specs import input_specs, with_members_gaps
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads
from mcdcli.settings.values import AUTO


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
        self._check_policy()
        self._check_inputs()
        self._check_dropout()
        self.specs = with_members_gaps(self.specs, self.networks[1:])
        for at, trunk in unpacked(int8).items() if int8 else ():
            self.networks[at].int8 = trunk

    def with_int8(self, trunks: Mapping[int, Int8Trunk]) -> Self:
        twin = copy.copy(self)
        twin.networks, twin._samplers = list(map(copy.copy, self.networks)), {}
        for at, trunk in trunks.items():
            twin.networks[at].int8 = trunk
        return twin

    def bind(self, shapes: Shapes) -> Sampler:
        with self._lock:
            if shapes not in self._samplers:
                self._samplers[shapes] = Sampler(self.networks, shapes, self.settings)
            return self._samplers[shapes]

    def _check_policy(self) -> None:
        policy = self.settings.policy
        if policy is not None and tuple(policy.model_hashes) != self.hashes:
            raise UsageError(
                f"The policy was calibrated for another model than {self.networks[0].path}, so its guarantee "
                "does not hold; use that model, or run `mcdcli calibrate` again."
            )
        if policy is not None and policy.tokenizer_hash not in (None, tokenizer_hash(self.settings)):
            raise UsageError(
                "The policy was calibrated with another tokenizer, so its guarantee does not hold; name that one "
                "with --tokenizer, or run `mcdcli calibrate` again."
            )
        if policy is not None and policy.mask_version != MASK_VERSION:
            raise UsageError(
                f"The policy needs masks of version {policy.mask_version}, and this mcdcli draws version "
                f"{MASK_VERSION}; upgrade mcdcli, or run `mcdcli calibrate` again."
            )

    def _check_inputs(self) -> None:
        """Members are fed by position, so several inputs must be the same ones in the same order."""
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
            raise NoDropoutError(
                f"{self.networks[0].path} has no dropout that reaches its output, so every pass would agree and "
                "look certain. Export it with its dropout (torch.jit.trace and torch.export keep it), or "
                f"insert some before its last layer:\n    {NoDropoutError.KEYWORD}"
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
