"""How the items of a labelled sample belong together: in cases, and in groups such as sites."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.errors import UsageError
from mcdcli.records import Array

MOST_GROUPS = 200


def group_name(cell: str | None) -> str:
    return unicodedata.normalize("NFC", (cell or "").strip())


@dataclass(frozen=True)
class Strata:
    """Of N items in C cases."""

    cases: Cases
    by_case: bool = False  # or else each item is a case
    groups: dict[str, Array] = field(default_factory=dict)  # (C,) bool: the cases that have an item in it

    @classmethod
    def plain(cls, count: int) -> Self:
        return cls(Cases.alone(count))

    @classmethod
    def of(cls, used: Array, cases: Sequence[str] | None, groups: Sequence[str] | None) -> Self:
        """Of the `used` items. A group that has none of them is there, and empty."""
        every = Cases.alone(len(used)) if cases is None else Cases.named(cases)
        own = every.among(used)
        if groups is None:
            return cls(own, cases is not None)
        cells = np.array(list(map(group_name, groups)), object)
        names = sorted(set(cells[used]) | set(cells) - {""})
        if len(names) > MOST_GROUPS:
            raise UsageError(
                f"--group has {len(names):,} distinct values; name a column such as a site or a camera."
            )
        return cls(own, cases is not None, {name: own.highest(cells[used] == name) for name in names})

    @property
    def noun(self) -> str:
        return "cases" if self.by_case else "items"

    def among(self, cases: Array) -> tuple[Array, Self]:
        """Some cases, by number: their items, and the strata of those."""
        items = self.cases.items_of(cases)
        groups = {name: members[cases] for name, members in self.groups.items()}
        return items, type(self)(self.cases.among(items), self.by_case, groups)
