"""What a graph calls its classes. How many there are is known only once it has run."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from mcdcli.errors import UsageError

NAMES_CLASSES = re.compile("class|label", re.IGNORECASE)  # of an output that is stored, not computed


@dataclass(frozen=True)
class Naming:
    """A stored list of names; or what the graph makes of the best column's number, or of a cutoff's 0 and 1."""

    source: Literal["list", "best", "cutoff"]
    listed: tuple[str, ...] | None = None  # None: the names are numbers, from `first` on
    first: int = 0
    step: int = 1
    backwards: bool = False  # the cutoff answers 1 for the low scores
    tried: bool = False  # found by running the graph, and not by reading it

    @property
    def is_bare(self) -> bool:
        """Return whether these are only the columns' numbers, which are no names."""
        return self == Naming(self.source, backwards=self.backwards)

    def scaled(self, times: int, plus: int) -> "Naming":
        if self.listed is None:
            return replace(self, first=self.first * times + plus, step=self.step * times)
        with suppress(ValueError):
            return replace(self, listed=tuple(name and str(int(name) * times + plus) for name in self.listed))
        return replace(self, listed=())

    def looked_up(self, table: Mapping[str, str]) -> "Naming":
        names = self._first(len(table)) if self.listed is None else self.listed
        return replace(self, listed=tuple(table.get(name, "") for name in names))

    def names(self, columns: int, classes: int) -> tuple[str, ...]:
        """Return the names if they fit, or else nothing. One column can stand for two classes."""
        fits = {
            "list": len(self.listed or ()) == classes,
            "best": columns > 1,
            "cutoff": (columns, classes) == (1, 2),
        }
        names = self._first(classes) if fits[self.source] else ()
        names = names[::-1] if self.backwards else names
        # A table that gives two columns one label groups the classes, and does not name them.
        return names if all(names) and len(set(names)) == classes else ()

    def _first(self, count: int) -> tuple[str, ...]:
        if self.listed is not None:
            return self.listed[:count]
        return tuple(str(self.first + self.step * at) for at in range(count))


UNKNOWN_LABELS = Naming("list", (), tried=True)  # of a label output that could be neither read nor tried


def class_names(namings: Sequence[Naming], columns: int, classes: int) -> tuple[str, ...]:
    """Return the names by the first naming that fits. Those after `UNKNOWN_LABELS` may not be the model's last word."""
    telling = (each for each in takewhile(UNKNOWN_LABELS.__ne__, namings) if not each.is_bare)
    return next(filter(None, (each.names(columns, classes) for each in telling)), ())


def refuse_unknown_labels(namings: Sequence[Naming]) -> None:
    if UNKNOWN_LABELS in namings:
        raise UsageError(
            "The model has a label output of its own, and mcdcli cannot tell which label goes with which score. "
            "Give the labels in the order of the scores with --classes; for one score, the low one's first."
        )


def table_labels(entries: Sequence[Any]) -> tuple[str, ...]:
    """Return a table's entries as labels.

    A table of fractions holds something else, such as thresholds, and gives none.
    """
    if not all(each.is_integer() for each in entries if isinstance(each, float)):
        return ()
    whole = (int(each) if isinstance(each, float) else each for each in entries)
    return tuple(each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in whole)


def by_place(labels: Sequence[str]) -> dict[str, str]:
    """Return the labels by index, counted from the start and from the end, as a tensor or a list is."""
    return {str(at): labels[at] for at in range(-len(labels), len(labels))}


def numbered_names(count: int) -> tuple[str, ...]:
    """Return the names that classes have where nothing names them."""
    return tuple(map(str, range(count)))
