"""A table's stored fields, and the columns that they give: one each, or many for a field of lists."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from mcdcli.inputs.tables.lists import indices
from mcdcli.types import Array, Shape


class Field(NamedTuple):
    place: int  # in the file
    name: str
    shape: Shape = ()  # of its lists; empty where a cell is taken whole


class Run(NamedTuple):
    """Neighbours among some chosen columns, all of one field."""

    field: Field
    chosen: slice
    offsets: Array  # their row-major places in its lists


class Fields:
    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = tuple(fields)
        self._starts = [0, *accumulate(math.prod(each.shape) for each in fields)]

    def column_names(self) -> list[str]:
        return [
            field.name + "".join(index)
            for field in self._fields
            for index in product(*([f"[{at}]" for at in range(side)] for side in field.shape))
        ]

    def locate(self, column: int) -> tuple[Field, int]:
        """Return a column's field, and its row-major place in that field's lists."""
        at = bisect_right(self._starts, column) - 1
        return self._fields[at], column - self._starts[at]

    def name(self, column: int) -> str:
        field, offset = self.locate(column)
        return field.name + indices(offset, field.shape)

    def runs(self, columns: Sequence[int]) -> Iterator[Run]:
        chosen = np.fromiter(columns, np.intp, len(columns))
        owners = np.searchsorted(self._starts, chosen, "right") - 1
        edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
        for start, end in pairwise(edges):
            owner = owners[start]
            yield Run(self._fields[owner], slice(start, end), chosen[start:end] - self._starts[owner])

    def behind(self, columns: Sequence[int]) -> list[Field]:
        """Return the fields that give these columns, in their order, each once."""
        if self._starts[-1] == len(self._fields):
            return [self._fields[column] for column in dict.fromkeys(columns)]
        return list(dict.fromkeys(run.field for run in self.runs(columns)))
