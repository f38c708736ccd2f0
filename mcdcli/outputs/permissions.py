"""Keeps what a command writes no more readable than what it read.

A command notes each file that it takes items or labels from, and `atomic.replacing` asks what that allows.
"""

import os
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from mcdcli.errors import warn

PRIVATE = 0o600
_NO_GROUP = -1


class _Barriers:
    """The files and folders that keep other users away from a command's inputs."""

    def __init__(self) -> None:
        self._by_group: dict[int, set[Path]] = {}  # by the group that may still pass
        self._folders: set[str] = set()  # those already looked at, as they were spelled
        self._lock = threading.Lock()

    def note(self, path: str) -> None:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            status, path = os.stat(path), os.path.realpath(path)
        if stat.S_ISREG(status.st_mode):
            self._add(path, status, stat.S_IROTH, stat.S_IRGRP)
            path = os.path.dirname(path)
        elif not stat.S_ISDIR(status.st_mode):
            return  # a pipe's permissions say nothing of what goes through it
        if path not in self._folders:
            self._folders.add(path)
            real = Path(os.path.realpath(path))
            for folder in (real, *real.parents):
                self._add(folder, folder.stat(), stat.S_IXOTH, stat.S_IXGRP)

    def _add(self, path: str | Path, status: os.stat_result, for_others: int, for_group: int) -> None:
        if status.st_mode & for_others:
            return
        with self._lock:
            paths = self._by_group.setdefault(
                status.st_gid if status.st_mode & for_group else _NO_GROUP, set()
            )
            if len(paths) < 256:  # more than any output has folders above it
                paths.add(Path(path))

    def before(self, target: Path) -> dict[int, Path]:
        """Give one barrier of each group, but for the folders that the target lies behind as well."""
        above = set(target.parents)
        with self._lock:
            return {group: min(paths - above) for group, paths in self._by_group.items() if paths - above}


_CURRENT: ContextVar[_Barriers | None] = ContextVar("barriers", default=None)


@contextmanager
def limited_by(paths: Iterable[Any]) -> Iterator[None]:
    """Limit the files written in this block by these paths, and by those that `note_read` is given in it."""
    token = _CURRENT.set(_Barriers())
    try:
        for path in paths:
            note_read(path)
        yield
    finally:
        _CURRENT.reset(token)


def note_read(path: Any) -> None:
    """Note a file or a folder that is read. Anything that is no path, or names nothing, is passed over."""
    if (barriers := _CURRENT.get()) and isinstance(path, str | os.PathLike) and path != "":
        with suppress(OSError, ValueError):
            barriers.note("/dev/stdin" if path == "-" else os.path.expanduser(path))


def limit(file: Path, like: os.stat_result, target: Path) -> Path | None:
    """Give a file the mode and the group of `like`, as far as the inputs allow that at the real path `target`.

    Returns the input that keeps some readers out, if one does.
    """
    barriers = _CURRENT.get()
    found = barriers.before(target) if barriers else {}
    mode = stat.S_IMODE(like.st_mode)
    if not found:
        _takes_group(file, like.st_gid)
    elif _NO_GROUP in found or len(found) > 1 or not _takes_group(file, min(found)):
        mode &= ~(stat.S_IRWXG | stat.S_IRWXO)
    else:
        mode &= ~stat.S_IRWXO
    with suppress(OSError):  # not every file system has modes
        if mode != stat.S_IMODE(file.stat().st_mode):
            os.chmod(file, mode)
    return found[min(found)] if like.st_mode & ~mode & (stat.S_IRGRP | stat.S_IROTH) else None


def restrict(path: Path) -> Path | None:
    """Limit a file or a folder that is already there. Returns what `limit` does."""
    return limit(path, path.stat(), Path(os.path.realpath(path)))


def warn_of_fewer_readers(path: Path, barrier: Path) -> None:
    warn(f"Fewer users can now read {path}: it draws on {barrier}, which is closed to them.")


def _takes_group(file: Path, group: int) -> bool:
    with suppress(OSError):
        if file.stat().st_gid != group:
            os.chown(file, -1, group)
        return True
    return False
