"""A run's model files and settings, packed for workers that share no folder with the driver."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from mcdcli.models.files import MODULE_COPIES, is_exported, model_files, model_hash
from mcdcli.models.hub.export import NETWORK, export_of
from mcdcli.settings import Settings
from mcdcli.settings.policy import INT8
from mcdcli.types import Shapes


@dataclass(frozen=True)
class ModelBundle:
    files: dict[str, bytes]  # by relative path; each member has a folder of its own
    members: tuple[str, ...]  # the model, then the ensemble
    settings: Settings
    shapes: Shapes

    @classmethod
    def pack(cls, model: Path, settings: Settings, shapes: Shapes) -> Self:
        files, members = {}, []
        for number, member in enumerate((model, *settings.ensemble)):
            if is_exported(member):  # its export goes, so that the workers need neither library
                members.append(f"{number}/{NETWORK}")
                files[members[-1]] = export_of(member, hash := model_hash(member), settings)
                settings = _known_as(settings, hash, files[members[-1]])
                continue
            members.append(f"{number}/{member.name}")
            if member.parent in MODULE_COPIES:
                settings = _known_as(settings, model_hash(member), member.read_bytes())
            for file in model_files(member):
                # External weights lie beside the model, or beside what it links to.
                folder = member.parent if file.is_relative_to(member.parent) else member.resolve().parent
                if file.is_absolute() and not folder.is_absolute():
                    folder = member.resolve().parent
                files[f"{number}/{file.relative_to(folder).as_posix()}"] = file.read_bytes()
        if settings.policy:
            files |= {name: file.read_bytes() for name, file in settings.policy.files.items()}
        return cls(files, tuple(members), replace(settings, arch=None), shapes)

    def unpack(self, folder: Path) -> tuple[Path, Settings]:
        """Write the files into a folder; return the model's path, and settings that name the copies."""
        for name, data in self.files.items():
            os.makedirs((folder / name).parent, exist_ok=True)
            (folder / name).write_bytes(data)
        model, *ensemble = (folder / member for member in self.members)
        if policy := self.settings.policy:
            moved = {
                name: replace(each, file=folder / name) for name, each in policy.checks.items() if each.file
            }
            policy = replace(policy, int8=policy.int8 and replace(policy.int8, file=folder / INT8))
            # The driver has checked the tokenizer, and sends it with each shard.
            policy = replace(policy, checks={**policy.checks, **moved}, tokenizer_hash=None)
        return model, replace(self.settings, ensemble=tuple(ensemble), policy=policy)


def _known_as(settings: Settings, hash: str, export: bytes) -> Settings:
    """Make a policy that was calibrated for a folder, weights or a module hold for its export."""
    if (policy := settings.policy) is None:
        return settings
    own = hashlib.sha256(export).hexdigest()
    hashes = tuple(own if each == hash else each for each in policy.model_hashes)
    return replace(settings, policy=replace(policy, model_hashes=hashes))
