"""The items that each row of a labels file names."""

from array import array
from collections.abc import Iterator, Mapping

_NONE = -1


class NamedItems(Mapping[int, list[int]]):
    """Nearly every row names one item, and a list for each of a million rows would take 200 MB."""

    def __init__(self, rows: int) -> None:
        self._rows, self._first = array("q"), array("q", [_NONE]) * rows
        self._several: dict[int, list[int]] = {}

    def add(self, row: int, items: list[int]) -> None:
        self._rows.append(row)
        self._first[row] = items[0]
        if len(items) > 1:
            self._several[row] = items

    def __getitem__(self, row: int) -> list[int]:
        if self._first[row] == _NONE:
            raise KeyError(row)
        return self._several.get(row) or [self._first[row]]

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)
