"""A table's stored fields, and the columns that they give: one each, or one for each value of a field of lists."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, to_floats
from mcdcli.inputs.tables.values import MIXED, holds_numbers
from mcdcli.types import Array, Shape

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class Field(NamedTuple):
    place: int  # in the file
    name: str
    shape: Shape = ()  # of its lists; empty where a cell is taken whole
    verbatim: bool = (
        False  # its cells keep the spaces around them, which delimited text and workbooks else drop
    )


class Run(NamedTuple):
    """Neighbours among some chosen columns, all of one field."""

    field: Field
    chosen: slice
    offsets: Array  # their row-major places in its lists


class Fields:
    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = tuple(fields)
        self._starts = [0, *accumulate(math.prod(each.shape) for each in fields)]

    def __iter__(self) -> Iterator[Field]:
        return iter(self._fields)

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
        return field.name + _indices(offset, field.shape)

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


@dataclass(frozen=True)
class Flattened:
    """B lists, of which G have the column's shape."""

    values: pa.Array  # (G * size,) row-major
    rows: Array  # (G,) their places among the B
    size: int
    problems: dict[int, str]  # of those that are neither such nor absent

    def column(self, offset: int, count: int, rows: slice = slice(None)) -> pa.Array:
        """Take the value at one row-major place of each of the `count` lists; null where there is no such list."""
        places = np.full(count, -1)
        places[self.rows] = np.arange(len(self.rows)) * self.size + offset
        return self.values.take(from_numpy(places[rows], places[rows] >= 0))


def depth_of(kind: pa.DataType) -> int:
    """Return how deep lists of numbers are nested, or 0 for any other type."""
    if type(kind) is pa.DataType:  # no type that has parts
        return 0
    if isinstance(kind, pa.FixedShapeTensorType):
        return int(kind.permutation is None or kind.permutation == sorted(kind.permutation))
    depth = 0
    while isinstance(kind, _LISTS):
        kind, depth = kind.value_type, depth + 1
    return depth if holds_numbers(kind) or kind == MIXED else 0


def usual_shape(kind: pa.DataType, first: pa.Array | None) -> Shape:
    """Return the shape that the type states, or else that of most of the `first` lists; empty if neither tells."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return tuple(kind.shape)
    shape = []
    while isinstance(kind, _LISTS):
        lengths = Counter(filter(None, [] if first is None else pc.list_value_length(first).to_pylist()))
        shape.append(getattr(kind, "list_size", None) or max(lengths, key=lengths.__getitem__, default=0))
        kind, first = kind.value_type, None if first is None else pc.list_flatten(first)
    return () if 0 in shape else tuple(shape)


def flatten(column: pa.Array, shape: Shape, name: str) -> Flattened:
    """Lay the lists that have this shape end to end, and say what is wrong with the others."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        column, shape = column.storage, (column.type.storage_type.list_size,)
    rows, problems = np.arange(len(column)), dict[int, str]()
    for depth, side in enumerate(shape):
        if not len(rows):
            return Flattened(from_numpy(np.empty(0)), rows, math.prod(shape), problems)
        lengths = to_floats(pc.list_value_length(column).cast(pa.float64())).reshape(len(rows), -1)
        fits = (lengths == side).all(axis=1)
        for at in np.flatnonzero(~fits):
            first = int((lengths[at] != side).argmax())
            if depth or not np.isnan(found := lengths[at, first]):
                found = int(np.nan_to_num(lengths[at, first]))
                words = "1 value" if found == 1 else f"{found:,} values"
                where = name + _indices(first, shape[:depth])
                problems[int(rows[at])] = f"{words} in column {where}, where the table's lists have {side:,}"
        if not fits.all():
            column, rows = column.filter(from_numpy(np.repeat(fits, lengths.shape[1]))), rows[fits]
        column = pc.list_flatten(column)
    return Flattened(column, rows, math.prod(shape), problems)


def _indices(place: int, shape: Shape) -> str:
    """Spell a row-major place, such as [0][1]."""
    return "".join(f"[{at}]" for at in np.unravel_index(place, shape)) if shape else ""
