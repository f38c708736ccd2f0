"""Columns by name, forgiving spaces and letter case."""

import math
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from mcdcli.errors import UsageError

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__")
_MEMBER = re.compile(r"(.+?)(?:\[\d+\])+")  # of a list column


def is_glob(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def unnamed(position: int) -> str:
    """Name a column that has no name, as pandas does."""
    return f"Unnamed: {position}"


def is_unnamed(name: str) -> bool:
    return _UNNAMED.fullmatch(name) is not None


def listed(names: Sequence[str], most: int = 40) -> str:
    if len(names) <= most:
        return ", ".join(names) or "none"
    return f"{', '.join(names[: most - 1])}, {len(names) - most:,} more, {names[-1]}"


class Columns:
    def __init__(self, names: Sequence[str], table: str) -> None:
        self.names, self.table = list(names), table
        self._places: dict[str, list[int]] = defaultdict(list)
        for at, name in enumerate(names):
            self._places[folded(name)].append(at)

    def all_called(self, name: str) -> list[int]:
        """Find the columns of this name. An exact match wins, so that columns x and X stay apart."""
        places = self._places.get(folded(name), [])
        return [at for at in places if self.names[at] == name] or places

    def find(self, name: str) -> int | None:
        places = self.all_called(name)
        if len(places) > 1:
            raise UsageError(f"{self.table} has {len(places)} columns called {name}; rename all but one.")
        return places[0] if places else None

    def require(self, name: str, wanted_by: str) -> int:
        if (place := self.find(name)) is None:
            raise UsageError(
                f"{self.table} has no column {name!r}, which {wanted_by} names. Its columns are "
                f"{listed(self.names)}. Rename one; or if these are not its columns, set --skip-rows "
                "or --delimiter."
            )
        return place

    def members(self, name: str) -> list[int]:
        """Find the columns that a column of lists is spread over."""
        return self._lists.get(folded(name), [])

    def for_input(self, name: str) -> list[int]:
        """Find the columns of a model's input, in whose name an exporter may have put underscores for symbols."""
        if (place := self.find(name)) is not None:
            return [place]
        alike = [at for at, each in enumerate(self._identifiers) if each == identifier(name)]
        if len(alike) > 1:
            raise UsageError(
                f"The columns {listed([self.names[at] for at in alike])} of {self.table} could each be the "
                f"model's input {name}; say which with --input {shlex.quote(f'{name}=COLUMN')}."
            )
        return alike or self.members(name)

    def matching(self, pattern: str, among: Iterable[int] | None = None) -> list[int]:
        """Find the columns of this name, or else those `among` some places that it matches as a glob."""
        if found := self.all_called(pattern) or self.members(pattern):
            return found
        places = list(range(len(self.names)) if among is None else among) if is_glob(pattern) else []
        exact = [at for at in places if fnmatchcase(self.names[at], pattern)]
        return exact or [at for at in places if fnmatchcase(folded(self.names[at]), folded(pattern))]

    def expanded(self, patterns: Sequence[str], among: Sequence[int] | None = None) -> tuple[str, ...]:
        """Replace globs and lists by the names of their columns. Any other name stays, for `require` to judge."""
        names: list[str] = []
        for pattern in patterns:
            places = [] if self.all_called(pattern) else self.matching(pattern, among)
            names += [self.names[at] for at in places] or [pattern]
        return tuple(dict.fromkeys(names))

    @cached_property
    def _identifiers(self) -> list[str]:
        return list(map(identifier, self.names))

    @cached_property
    def _lists(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for at, name in enumerate(self.names):
            if member := _MEMBER.fullmatch(name):
                found[folded(member[1])].append(at)
        return dict(found)


def list_shape(names: Sequence[str]) -> tuple[int, ...] | None:
    """Return the shape of a column of lists, if these are all its members."""
    first, last = (_MEMBER.fullmatch(name) for name in (names[0], names[-1]))
    if not first or not last or first[1] != last[1]:
        return None
    shape = tuple(int(each) + 1 for each in re.findall(r"\d+", names[-1][last.end(1) :]))
    return shape if math.prod(shape) == len(names) else None


def identifier(name: str) -> str:
    """Fold a name as exporters do, which turn its other marks into underscores."""
    return folded(re.sub(r"\W", "_", name))
