"""The files that a run's inputs name, in output order; and their ids."""

import fnmatch
import os
import re
import shlex
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.file_types import IMAGE_SUFFIXES, is_hidden, suffix_of
from mcdcli.inputs.source import InMemory, Input
from mcdcli.settings import Settings
from mcdcli.types import HEAT_MAP_ENDING, Fault, InputFile

_FIRST_ENTRIES = 100
UNFINISHED = frozenset({"part", "partial", "filepart", "crdownload"})


def id_of(path: str) -> str:
    """Return a path as an id. Bytes that are not UTF-8 are spelled \\xNN, whatever the locale."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def path_of(id: str) -> str:
    """Return the path that `id_of` made an id from."""
    if id.isascii() and "\\x" not in id:
        return id
    spelled = re.sub(rb"\\x([89a-f][0-9a-f])", lambda byte: bytes.fromhex(byte[1].decode()), id.encode())
    return os.fsdecode(spelled)


def look_like_pictures(ids: Sequence[str]) -> bool:
    """Tell whether any of the first ids has an image's suffix."""
    return any(suffix_of(each) in IMAGE_SUFFIXES for each in ids[:20])


class FolderListing(ABC):
    """Walks folders, and holds one folder's names at a time.

    A subfolder that cannot be read is listed too, as an item with a fault.
    """

    others: str  # what the summary calls a file of another kind

    def __init__(
        self,
        inputs: Sequence[Input],
        settings: Settings,
        skip_paths: Iterable[Path] = (),
        quiet: bool = False,
    ) -> None:
        self._inputs, self._settings, self._quiet = list(map(str, inputs)), settings, quiet
        self._in_memory = [each.content for each in inputs if isinstance(each, InMemory)]
        self._outputs = {os.path.realpath(path) for path in skip_paths}
        self._included, self._excluded = _matcher(settings.include), _matcher(settings.exclude)
        self._skipped: Counter[str] = Counter()
        self._other_suffixes: Counter[str] = Counter()
        self.unreadable_folders: list[str] = []
        self.dangling: list[str] = []  # links that are named as no picture, and so may stand for a folder

    def __iter__(self) -> Iterator[InputFile]:
        self._skipped.clear()
        self._other_suffixes.clear()
        self.unreadable_folders.clear()
        if self._in_memory:
            return (
                InputFile(str(at), "", content=each) for at, each in enumerate(self._in_memory[0], start=1)
            )
        return _each_once(self._files()) if self._inputs_overlap() else self._files()

    def remarks(self) -> list[str]:
        lines = []
        if total := self._skipped.total():
            kinds = [f"{count:,} {self._spelled(kind)}" for kind, count in self._skipped.most_common()]
            lines.append(f"Skipped {total:,} {'entry' if total == 1 else 'entries'}: {', '.join(kinds)}.")
        if self.unreadable_folders:
            shown = ", ".join(self.unreadable_folders[:3])
            if len(self.unreadable_folders) > 3:
                shown += ", ..."
            lines.append(f"Folders that could not be read: {len(self.unreadable_folders):,} ({shown}).")
        return lines

    def finds_any(self) -> bool:
        """Tell whether the folders hold any item. One near the top is found without sorting a long listing."""
        for folder in self._inputs:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in islice(entries, _FIRST_ENTRIES):
                    if self._listed_as(entry, "") == entry.name:
                        return True
        walks = (self._walk(os.path.join(folder, ""), "") for folder in self._inputs)
        return any(not file.fault for walk in walks for file in walk)

    def _spelled(self, kind: str) -> str:
        if kind != self.others:
            return kind
        return f"{kind} ({', '.join(suffix for suffix, _ in self._other_suffixes.most_common(4))})"

    def _inputs_overlap(self) -> bool:
        paths = sorted(os.path.join(os.path.abspath(name), "") for name in self._inputs)
        return any(later.startswith(earlier) for earlier, later in pairwise(paths))

    def _files(self) -> Iterator[InputFile]:
        for name in self._inputs:
            if not os.path.isdir(name):
                yield InputFile(self._id_of_input(name), name)
                continue
            alone = len(self._inputs) == 1 and self._settings.id_root is None
            prefix = "" if alone else self._id_of_input(name).rstrip("/") + "/"
            yield from self._walk(os.path.join(name, ""), "" if prefix == "./" else prefix)

    def _id_of_input(self, name: str) -> str:
        root = self._settings.id_root
        if root is None:
            return id_of(name.replace(os.sep, "/"))
        for resolve in (os.path.abspath, os.path.realpath):
            path, base = Path(resolve(name)), Path(resolve(root))
            if path.is_relative_to(base):
                return id_of(path.relative_to(base).as_posix())
        raise UsageError(
            f"{name} is not inside --id-root {shlex.quote(str(root))}; name a folder that holds every input."
        )

    def _walk(self, top: str, prefix: str) -> Iterator[InputFile]:
        try:
            real = os.path.join(os.path.realpath(top), "")
            stack = [("", real, iter(self._entries(top, "", real)))]
        except OSError as error:
            raise McdcliError(f"Cannot read {top}: {error.strerror}. Check its permissions.") from error
        while stack:
            below, real, names = stack[-1]
            for name in names:
                if name[-1] != "/":
                    yield InputFile(prefix + id_of(below + name), top + below + name)
                    continue
                inner = below + name
                target = real + name
                if os.path.islink(target[:-1]):
                    target = os.path.join(os.path.realpath(target), "")
                if any(above.startswith(target) for _, above, _ in stack):
                    self._skipped["looping link"] += 1
                    continue
                try:
                    stack.append((inner, target, iter(self._entries(top + inner, inner, target))))
                    break
                except OSError as error:
                    yield self._unreadable(InputFile(prefix + id_of(inner), top + inner), error)
            else:
                stack.pop()

    def _unreadable(self, folder: InputFile, error: OSError) -> InputFile:
        self.unreadable_folders.append(folder.id)
        if not self._quiet:
            warn(
                f"Cannot read the folder {id_of(folder.path)} ({error.strerror}), so none of it is scored. "
                "Fix its permissions, or leave it out with --exclude."
            )
        return folder._replace(fault=Fault("unreadable", f"cannot list the folder: {error.strerror}", True))

    def _entries(self, folder: str, below: str, real: str) -> list[str]:
        """Return a folder's sorted names. A subfolder's ends in a slash, so the walk has the order of whole paths."""
        ours = [path.removeprefix(real) for path in self._outputs if path.startswith(real)]
        with os.scandir(folder) as entries:
            names = [self._listed_as(entry, below) for entry in entries if entry.name not in ours]
        return sorted(filter(None, names))

    def _listed_as(self, entry: os.DirEntry[str], below: str) -> str | None:
        name = entry.name
        try:
            is_file = entry.is_file()
            is_folder = not is_file and entry.is_dir()
        except OSError:  # a link to itself
            is_file = is_folder = False
        # The file DICOMDIR is a disc's index; a folder of that name holds pictures.
        if is_hidden(name) or (is_file and name.upper() == "DICOMDIR"):
            self._skipped["hidden"] += 1
        elif (self._included or self._excluded) and self._left_out(below + name, is_folder):
            self._skipped["excluded"] += 1
        elif is_folder:
            return name + "/"
        elif name.endswith(HEAT_MAP_ENDING):
            self._skipped["heat map"] += 1
        elif self._is_item(entry, is_file):
            return name
        return None

    def _left_out(self, path: str, is_folder: bool) -> bool:
        if self._excluded and (self._excluded(path) or (is_folder and self._excluded(path + "/"))):
            return True
        return not is_folder and self._included is not None and not self._included(path)

    @abstractmethod
    def _is_item(self, entry: os.DirEntry[str], is_file: bool) -> bool:
        """Tell whether an entry is an item, and count it as skipped if not."""

    def _pass_over(self, entry: os.DirEntry[str], is_file: bool) -> None:
        suffix = suffix_of(entry.name)
        if suffix in UNFINISHED:
            self._skipped["unfinished download"] += 1
        elif not is_file and not os.path.exists(entry.path):
            self._skipped["broken link"] += 1
            self.dangling.append(entry.path)
        else:
            self._skipped[self.others] += 1
            if len(self._other_suffixes) < 100:
                self._other_suffixes["." + id_of(suffix) if suffix else "no suffix"] += 1


def _matcher(globs: Sequence[str]) -> Callable[[str], object] | None:
    """Compile globs that match the end of a path from any folder on, in any letter case."""
    if not globs:
        return None
    spellings = {each for glob in globs for each in (glob.removeprefix("./"), glob.replace("**/", ""))}
    either = "|".join(fnmatch.translate(spelling) for spelling in sorted(spellings))
    return re.compile(f"(?:.*/)?(?:{either})", re.IGNORECASE | re.DOTALL).match


def _each_once(files: Iterator[InputFile]) -> Iterator[InputFile]:
    seen = set()
    for file in files:
        if (path := os.path.abspath(file.path)) not in seen:
            seen.add(path)
            yield file
