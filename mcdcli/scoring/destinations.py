"""No command writes over what it reads, or finds out only at its end that it cannot write."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, TypeAlias

from mcdcli.errors import UsageError
from mcdcli.inputs.signatures import image_format, read_head
from mcdcli.models.files import model_files
from mcdcli.settings import Settings
from mcdcli.settings.loading import settings_beside

Named: TypeAlias = tuple[str, Any]  # a flag or a role, and a path; anything else in its place is passed over
AN_INPUT = "both an input and an output"


def check_destinations(
    written: Sequence[Named], read: Iterable[Named] = (), folders: Sequence[Named] = ()
) -> None:
    """`written` are files, and `folders` are written into."""
    files = [(flag, path) for flag, path in written if path]
    check_distinct(files)
    for flag, path in files:
        if path.is_dir():
            raise UsageError(f"{flag} {path} is a folder; name a file in it.")
        if not path.parent.is_dir():
            raise UsageError(f"{flag} {path}: the folder {path.parent} does not exist; create it first.")
        if path.is_file() and os.access(path, os.R_OK) and image_format(read_head(str(path))):
            raise UsageError(f"{flag} would overwrite {path}, which is an image; choose another name.")
    present = [(flag, at) for flag, at in (*files, *folders) if at and (at.is_file() or at.is_dir())]
    for role, source in read if present else ():
        for flag, path in present:
            if _same_file(path, source):
                raise UsageError(f"{flag} would overwrite {path}, which is {role}; choose another name.")


def check_distinct(written: Sequence[Named]) -> None:
    for (flag, path), (other, same) in combinations(written, 2):
        if path and same and os.path.realpath(path) == os.path.realpath(same):
            raise UsageError(f"{other} and {flag} would both write {path}; give each its own file.")


def files_read(model: Path, inputs: Iterable[Any], settings: Settings) -> Iterator[Named]:
    """Those of any run of a model, but for its settings files."""
    yield from ((AN_INPUT, each) for each in inputs)
    yield "the scaler", settings.scaler
    for file in settings.policy.files.values() if settings.policy else ():
        yield "part of the policy", file
    for member in (model, *settings.ensemble):
        yield "the model", member
        yield from (("part of the model", file) for file in model_files(member))


def settings_files(model: Path | None, config: Path | None) -> list[Named]:
    return [("the settings file", config), ("the model's settings file", settings_beside(model))]


def _same_file(path: Path, other: Any) -> bool:
    """Compares files, not names, so links and a redirected standard input count too."""
    try:
        is_stdin = isinstance(other, str) and other == "-"
        return os.path.samestat(os.stat(path), os.stat(sys.stdin.fileno() if is_stdin else os.fspath(other)))
    except (OSError, ValueError, TypeError, AttributeError):
        return False
