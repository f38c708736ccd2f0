"""A run's model files and settings, packed for workers that share no folder with the driver."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from mcdcli.models.files import model_files
from mcdcli.records import Shapes
from mcdcli.settings import Settings


@dataclass(frozen=True)
class Parcel:
    files: dict[str, bytes]  # by relative path; each member has a folder of its own
    members: tuple[str, ...]  # the model, then the ensemble
    settings: Settings
    shapes: Shapes

    @classmethod
    def pack(cls, model: Path, settings: Settings, shapes: Shapes) -> Self:
        files, members = {}, []
        for number, member in enumerate((model, *settings.ensemble)):
            members.append(f"{number}/{member.name}")
            for file in model_files(member):
                # External weights lie beside the model, or beside what it links to.
                folder = member.parent if file.is_relative_to(member.parent) else member.resolve().parent
                if file.is_absolute() and not folder.is_absolute():
                    folder = member.resolve().parent
                files[f"{number}/{file.relative_to(folder).as_posix()}"] = file.read_bytes()
        for name, file in settings.policy.files.items() if settings.policy else ():
            files[name] = file.read_bytes()
        return cls(files, tuple(members), settings, shapes)

    def unpack(self, folder: Path) -> tuple[Path, Settings]:
        """Write the files into a folder; give the model's path, and settings that name the copies."""
        for name, data in self.files.items():
            os.makedirs((folder / name).parent, exist_ok=True)
            (folder / name).write_bytes(data)
        model, *ensemble = (folder / member for member in self.members)
        if policy := self.settings.policy:
            moved = {name: replace(policy.checks[name], file=folder / name) for name in policy.files}
            policy = replace(policy, checks={**policy.checks, **moved})
        return model, replace(self.settings, ensemble=tuple(ensemble), policy=policy)
