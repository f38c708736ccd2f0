"""Image ids that stay the same when inputs are added, or typed another way.

A plain run names files relative to their folder if it is the only input, and as typed otherwise. Here each
folder keeps the prefix that it had when it was first seen.
"""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from mcdcli.inputs.folders import id_of
from mcdcli.scoring.incremental.compatibility import spellings
from mcdcli.scoring.incremental.ledger import reading_state
from mcdcli.scoring.request import Request
from mcdcli.types import InputFile


class Roots:
    """The input folders that runs have seen, oldest first, each with the prefix of its ids."""

    @reading_state()
    def __init__(self, known: list[dict[str, Any]], request: Request) -> None:
        self.known = [{name: root[name] for name in ("spellings", "prefix")} for root in known]
        self._request = request
        self._prefixes: dict[str, str] = {}

    def file(self, name: str) -> InputFile:
        """Give an id to a file that was named directly."""
        folder, base = os.path.split(name)
        return InputFile(self._prefix(folder or ".", alone=False) + id_of(base), name)

    def rename(self, folder: str, files: Iterable[InputFile]) -> Iterator[InputFile]:
        """Give lasting ids to files whose ids are relative to `folder`."""
        prefix = self._prefix(folder, alone=len(set(self._request.inputs)) == 1)
        real = os.path.realpath(folder)
        inner = [
            (below, root["prefix"]) for root in self.known if (below := _below(real, root["spellings"][1]))
        ]
        if not prefix and not inner:
            return iter(files)
        return (file._replace(id=_renamed(file.id, prefix, inner)) for file in files)

    def _prefix(self, folder: str, alone: bool) -> str:
        if folder not in self._prefixes:
            self._prefixes[folder] = self._look_up(folder, alone)
        return self._prefixes[folder]

    def _look_up(self, folder: str, alone: bool) -> str:
        names = spellings(folder, self._request)
        for root in self.known:
            if set(names) & set(root["spellings"]):
                root["spellings"] = names
                return str(root["prefix"])
        for root in sorted(self.known, key=lambda root: -len(root["spellings"][1])):
            if below := _below(root["spellings"][1], names[1]):
                return str(root["prefix"]) + below
        # A sole input takes over the bare ids if their folder is gone: it was renamed or mounted elsewhere.
        bare = [root["spellings"][1] for root in self.known if not root["prefix"]]
        typed = id_of(folder.replace(os.sep, "/")).rstrip("/") + "/"
        prefix = "" if typed == "./" or (alone and not any(map(os.path.isdir, bare))) else typed
        self.known.append({"spellings": names, "prefix": prefix})
        return prefix


def _below(outer: str, inner: str) -> str:
    """Return the path from a folder to one inside it, ending in a slash; empty if it is not inside."""
    start = os.path.join(outer, "")
    if inner == start or not inner.startswith(start):
        return ""
    return id_of(inner[len(start) :].replace(os.sep, "/")) + "/"


def _renamed(name: str, prefix: str, inner: list[tuple[str, str]]) -> str:
    for below, own in inner:
        if name.startswith(below):
            return own + name[len(below) :]
    return prefix + name
