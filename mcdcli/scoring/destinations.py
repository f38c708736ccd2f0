"""No command writes over what it reads, or finds out only at its end that it cannot write."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any, TypeAlias

from mcdcli.errors import UsageError
from mcdcli.inputs.file_types import image_format, read_head
from mcdcli.models.files import model_files
from mcdcli.models.metadata.sources import statements_of
from mcdcli.settings import Settings
from mcdcli.settings.loading import files_named, is_policy, settings_beside

Named: TypeAlias = tuple[str, Any]  # a flag or a role, and a path; anything else in its place is passed over
AN_INPUT = "both an input and an output"
_MODEL_SUFFIXES = (".onnx", ".pt", ".pt2", ".pth")


def check_destinations(
    written: Sequence[Named],
    read: Iterable[Named] = (),
    folders: Sequence[Named] = (),
    replaces_model: bool = False,
) -> None:
    """Refuse to write over anything that is `read`. `written` are files, and `folders` are written into."""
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
    if not present:  # listing what is read may open the model
        return
    for role, source in read:
        for flag, path in present:
            if _same_file(path, source):
                raise UsageError(f"{flag} would overwrite {path}, which is {role}; choose another name.")
    for flag, path in present:
        if path.is_file() and path.suffix.lower() in _MODEL_SUFFIXES and not replaces_model:
            raise UsageError(
                f"{flag} would overwrite {path}, which is named as a model; choose another name."
            )


def check_page(flag: str, path: Path | None) -> None:
    """Refuse a page that a later run would take for a model's settings."""
    if path and path.suffix.lower() == ".toml":
        raise UsageError(
            f"{flag} would overwrite {path}, where settings belong; give the page the suffix .html."
        )


def check_distinct(written: Sequence[Named]) -> None:
    for (flag, path), (other, same) in combinations(written, 2):
        if path and same and os.path.realpath(path) == os.path.realpath(same):
            raise UsageError(f"{other} and {flag} would both write {path}; give each its own file.")


def files_read(model: Path, inputs: Iterable[Any], settings: Settings) -> Iterator[Named]:
    """Yield the files that any run of a model reads, but for its settings files."""
    yield from ((AN_INPUT, each) for each in inputs)
    yield "the scaler", settings.scaler
    if settings.policy:
        yield from (("part of the policy", file) for file in settings.policy.files.values())
    for member in (model, *settings.ensemble):
        yield "the model", member
        yield from (("part of the model", file) for file in model_files(member))
        yield from (("where the model declares its settings", each.source) for each in statements_of(member))


def settings_files(model: Path | None, config: Path | None, classes: Any) -> Iterator[Named]:
    """Yield the settings files, and the files that they name. `classes` is what that flag was given."""
    yield "the settings file", config
    yield "the model's settings file", settings_beside(model)
    yield from _lists(model, config, classes)


def spared_by_policy(model: Path, config: Path | None, classes: Any) -> list[Named]:
    """Return the settings files that a new policy may not replace: all but its own source, or an earlier policy."""
    beside = settings_beside(model)
    is_shared = beside and config and not _same_file(beside, config) and not is_policy(beside)
    own = [("the model's settings file, which runs without --config rely on", beside)] if is_shared else []
    return [*own, *_lists(model, config, classes)]


def _lists(model: Path | None, config: Path | None, classes: Any) -> Iterator[Named]:
    yield "the list of classes", classes
    for file in (config, settings_beside(model)):
        yield from ((f"named in {file}", each) for each in files_named(file))


def _same_file(path: Path, other: Any) -> bool:
    """Compare files, not names, so links and a redirected standard input count too."""
    try:
        is_stdin = isinstance(other, str) and other == "-"
        source = sys.stdin.fileno() if is_stdin else os.path.expanduser(other)
        return os.path.samestat(os.stat(path), os.stat(source))
    except (OSError, ValueError, TypeError, AttributeError):
        return False
