"""A run's model files and settings, packed for workers that share no folder with the driver."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from mcdcli.models.files import model_files
from mcdcli.records import Shape
from mcdcli.settings import Settings


@dataclass(frozen=True)
class Parcel:
    files: dict[str, bytes]  # by relative path; each member has a folder of its own
    members: tuple[str, ...]  # the model, then the ensemble
    settings: Settings
    item_shape: Shape

    @classmethod
    def pack(cls, model: Path, settings: Settings, item_shape: Shape) -> Self:
        files, members = {}, []
        for number, member in enumerate((model, *settings.ensemble)):
            members.append(f"{number}/{member.name}")
            for file in model_files(member):
                # External weights lie beside the model, or beside what it links to.
                folder = member.parent if file.is_relative_to(member.parent) else member.resolve().parent
                if file.is_absolute() and not folder.is_absolute():
                    folder = member.resolve().parent
                files[f"{number}/{file.relative_to(folder).as_posix()}"] = file.read_bytes()
        if settings.policy and settings.policy.novelty_file:
            files["novelty"] = settings.policy.novelty_file.read_bytes()
        return cls(files, tuple(members), settings, item_shape)

    def unpack(self, folder: Path) -> tuple[Path, Settings]:
        """Write the files into a folder; give the model's path, and settings that name the copies."""
        for name, data in self.files.items():
            os.makedirs((folder / name).parent, exist_ok=True)
            (folder / name).write_bytes(data)
        model, *ensemble = (folder / member for member in self.members)
        policy = self.settings.policy
        if policy and policy.novelty_file:
            policy = replace(policy, novelty_file=folder / "novelty")
        return model, replace(self.settings, ensemble=tuple(ensemble), policy=policy)
