"""Files that appear whole or not at all."""

import io
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from mcdcli.errors import McdcliError

if sys.platform != "win32":
    import fcntl

_STEM_BYTES = 200  # leaves room for a partial file's tag within the usual 255


@contextmanager
def replacing(path: Path | str, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends without an error.

    `durable` also syncs it to the disk, and clears away the partial files of runs that were killed.
    """
    path = Path(path)
    with _explained(path):
        mode = _mode_of(path)
    if mode is not None and (not stat.S_ISREG(mode) or str(path).startswith(("/dev/std", "/dev/fd/"))):
        # A device or a pipe, such as /dev/null, must not be replaced by a file.
        with _opened(path, path, "a") as file:
            yield file
            file.flush()
        return
    target = Path(os.path.realpath(path))  # a link stays a link
    stem = "." + os.fsdecode(os.fsencode(target.name)[:_STEM_BYTES])
    if durable:
        _clear_partials(target.parent, stem)
    partial = target.with_name(f"{stem}.{os.urandom(4).hex()}.tmp")
    try:
        with _opened(partial, path, "x") as file:
            with suppress(OSError):
                _lock(file.fileno())
            if mode is not None:
                with suppress(OSError):
                    os.chmod(partial, stat.S_IMODE(mode))
            yield file
            with _explained(path):
                if not file.closed:
                    file.flush()
                if durable:
                    _sync(partial)
                if sys.platform == "win32":
                    file.close()
                os.replace(partial, target)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise
    if durable:
        with suppress(OSError):  # not every file system can sync a folder
            _sync(target.parent)


def _mode_of(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except FileNotFoundError:
        return None


class _File(io.FileIO):
    """Only a failed write is this file's fault: the block may raise other errors of its own."""

    shown: Path

    def write(self, data: Any, /) -> int:
        with _explained(self.shown):
            return super().write(data)


@contextmanager
def _opened(path: Path, shown: Path, mode: str) -> Iterator[BinaryIO]:
    with _explained(shown):
        raw = _File(path, mode)
    raw.shown = shown
    file = io.BufferedWriter(raw)
    try:
        yield file
    finally:
        with suppress(OSError, McdcliError):  # a good file is already flushed
            file.close()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except FileNotFoundError as error:
        raise McdcliError(f"Cannot write {path}: its folder does not exist. Create it first.") from error
    except IsADirectoryError as error:
        raise McdcliError(f"Cannot write {path}: it is a folder. Name a file in it.") from error
    except OSError as error:
        raise McdcliError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file of that name is unchanged; "
            "free some space, or choose a place that you may write to."
        ) from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _lock(descriptor: int) -> None:
    """Marks a partial file as in use until its process ends. Windows refuses to delete an open file anyway."""
    if sys.platform != "win32":
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _clear_partials(folder: Path, stem: str) -> None:
    is_partial = re.compile(re.escape(stem) + r"\.[0-9a-f]{8}\.tmp").fullmatch
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if is_partial(entry.name):
                with suppress(OSError):
                    with open(entry.path, "r+b") as partial:
                        _lock(partial.fileno())
                    os.unlink(entry.path)
