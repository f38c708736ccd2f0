"""Consecutive rows of a typed table."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, text_scalar
from mcdcli.inputs.tables.cells import Cells, Selection, bad_numbers
from mcdcli.inputs.tables.typed.fields import Field, Fields
from mcdcli.inputs.tables.typed.lists import Spread, spread
from mcdcli.inputs.tables.typed.values import Flaw, column_of, is_number, numbers_of, texts_of


@dataclass(frozen=True)
class TypedPiece:
    columns: dict[int, pa.Array]  # by a field's place
    fields: Fields
    first_row: int
    count: int

    def __len__(self) -> int:
        return self.count

    def place(self, row: int) -> str:
        return f"row {self.first_row + row}"

    def content(self, row: int, columns: Sequence[int] | None) -> bytes:
        places = [field.place for field in self.fields.behind(columns)] if columns else self.columns
        return ascii([str(self.columns[at][row]) for at in places]).encode()

    def read(self, selection: Selection) -> Cells:
        return read_columns(lambda field: self.columns[field.place], self.fields, self.count, selection)


def read_columns(
    column_of_field: Callable[[Field], pa.Array], fields: Fields, count: int, selection: Selection
) -> Cells:
    stored, problems = cache(column_of_field), dict[int, str]()

    @cache
    def lists(field: Field) -> Spread:
        found = spread(stored(field), field.shape, field.name)
        problems.update(found.problems | problems)
        return found

    def texts(column: int, rows: slice = slice(None)) -> pa.Array:
        field, offset = fields.locate(column)
        if not field.shape:
            return texts_of(stored(field)[rows])
        places = np.full(count, -1)
        places[lists(field).rows] = np.arange(len(lists(field).rows)) * math.prod(field.shape) + offset
        chosen = lists(field).values.take(from_numpy(places[rows], places[rows] >= 0))
        return pc.coalesce(texts_of(chosen), text_scalar(""))

    def cell(row: int, column: int) -> str:
        return str(texts(column, slice(row, row + 1))[0].as_py())

    values = np.empty((count, len(selection.numeric)))
    settled = np.zeros(
        values.shape, bool
    )  # gaps whose cells need no look, of which a list may have thousands
    for field, chosen, offsets in fields.runs(selection.numeric):
        if not field.shape:
            values[:, chosen] = numbers_of(stored(field), selection.style)[:, None]
            continue
        found = lists(field)
        numbers = numbers_of(found.values, selection.style).reshape(-1, math.prod(field.shape))
        values[:, chosen], settled[:, chosen] = np.nan, True
        values[found.rows, chosen] = numbers[:, offsets]
        is_plain = selection.gaps and is_number(found.values.type)
        settled[found.rows, chosen] = np.isnan(numbers[:, offsets]) & is_plain
        for row in () if selection.gaps else np.setdiff1d(np.arange(count), found.rows).tolist():
            problems.setdefault(row, selection.style.complaint("", field.name))
    unsettled = np.where(settled, 0, values) if settled.any() else values
    for row, column in bad_numbers(unsettled, selection, cell).items():
        problems.setdefault(row, selection.style.complaint(cell(row, column), fields.name(column)))
    return Cells(values, list(map(texts, selection.text)), problems)


def read_values(
    values_of: Callable[[Field], list[Any]], fields: Fields, count: int, selection: Selection
) -> Cells:
    """From Python's values, which need not agree in type."""
    as_text, flaws = set(fields.behind(selection.text)), dict[int, str]()

    def column(field: Field) -> pa.Array:
        values = values_of(field)
        for row, value in enumerate(values):
            if isinstance(value, Flaw):
                flaws.setdefault(row, f"{value.what} in column {field.name}{value.remedy}")
        return column_of(values, len(field.shape), field in as_text)

    cells = read_columns(column, fields, count, selection)
    return Cells(cells.values, cells.texts, cells.problems | flaws)
