"""Columns by name, forgiving spaces and letter case."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from mcdcli.errors import UsageError

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__")


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def unnamed(position: int) -> str:
    """As pandas calls it."""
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
        """An exact match wins, so that columns x and X stay apart."""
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
