"""What `score` was asked to do, and the check that it will write over nothing that it reads."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from mcdcli.errors import UsageError
from mcdcli.inputs.signatures import image_format, read_head
from mcdcli.settings import Settings
from mcdcli.settings.loading import settings_beside

OnProgress: TypeAlias = Callable[[int, float | None], None]  # items done, and their share if it is known


@dataclass(frozen=True)
class Request:
    model: Path
    inputs: tuple[str, ...]
    settings: Settings
    config: Path | None = None
    output: Path | None = None
    metrics_file: Path | None = None
    scheduler: str | None = None
    debug: bool = False

    @property
    def state(self) -> Path | None:
        """Where `--incremental` keeps its state. Every spelling of one output leads to one file."""
        return Path(f"{os.path.realpath(self.output)}.state") if self.output else None

    @property
    def written(self) -> list[Path]:
        """What must not be read back, if it lies in an input folder."""
        journal = Path(f"{self.state}-journal") if self.state else None
        paths = (self.output, self.state, journal, self.metrics_file, self.settings.maps)
        return [path for path in paths if path]


def check_destinations(request: Request) -> None:
    """Refuse, before any work, a destination that cannot be written or that the run also reads."""
    given = (("-o", request.output), ("--metrics-file", request.metrics_file))
    destinations = [(flag, path) for flag, path in given if path]
    for flag, path in destinations:
        if path.is_dir():
            raise UsageError(f"{flag} names the folder {path}; name a file in it.")
        if not path.parent.is_dir():
            raise UsageError(f"{flag} names a file in {path.parent}, which is no folder; create it first.")
        if path.is_file() and os.access(path, os.R_OK) and image_format(read_head(str(path))):
            raise UsageError(f"{flag} would overwrite {path}, which is an image; choose another name.")
        for role, read in _files_read(request) if path.is_file() else ():
            if _same_file(path, read):
                raise UsageError(f"{flag} would overwrite {path}, which is {role}; choose another name.")


def _files_read(request: Request) -> Iterator[tuple[str, Path | int | None]]:
    from mcdcli.models.files import model_files

    settings = request.settings
    yield from (("an input", 0 if name == "-" else Path(name)) for name in request.inputs)
    yield "the settings file", request.config
    yield "the model's settings file", settings_beside(request.model)
    yield "the scaler", settings.scaler
    yield "part of the policy", settings.policy.novelty_file if settings.policy else None
    for model in (request.model, *settings.ensemble):
        yield "the model", model
        yield from (("part of the model", file) for file in model_files(model))


def _same_file(path: Path, other: Path | int | None) -> bool:
    try:
        return other is not None and os.path.samestat(os.stat(path), os.stat(other))
    except OSError:
        return False
