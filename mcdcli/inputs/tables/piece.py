"""From a batch of any format to the cells that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import text_scalar
from mcdcli.inputs.tables.fields import Field, Fields, Flattened, flatten
from mcdcli.inputs.tables.formats.reader import Batch, Request
from mcdcli.inputs.tables.numbers import NumberStyle
from mcdcli.inputs.tables.values import holds_numbers, matrix_of, numbers_of, texts_of
from mcdcli.settings.missing_values import MISSING
from mcdcli.types import Array


@dataclass(frozen=True)
class Selection:
    """Which columns to read, by position."""

    numeric: tuple[int, ...] = ()
    text: tuple[int, ...] = ()
    style: NumberStyle = NumberStyle()  # noqa: RUF009
    gaps: bool = False  # a missing number is no problem, and stays NaN
    verbatim: tuple[int, ...] = ()  # places in `text` that keep their spaces, which a tokenizer may see

    def text_fields(self, fields: Fields) -> list[Field]:
        """Return the field that gives each column of `text`."""
        found = [fields.locate(column)[0] for column in self.text]
        for at in self.verbatim:
            found[at] = found[at]._replace(verbatim=True)
        return found


@dataclass(frozen=True)
class Cells:
    """The selected cells of N rows."""

    values: Array  # (N, numeric columns) float64, the caller's to change; meaningless in a row with a problem
    texts: list[pa.Array]  # (N,) strings each
    problems: dict[int, str]  # such as: "n/a" in column bmi


@dataclass(frozen=True)
class Piece:
    """A batch, with all that a worker needs to read it."""

    batch: Batch
    request: Request
    fields: Fields
    unit: str

    def __len__(self) -> int:
        return len(self.batch.numbers)

    def place(self, row: int) -> str:
        """Say where a person finds the row, such as: line 7."""
        return f"{self.unit} {self.batch.numbers[row]}"

    def content(self, row: int, columns: Sequence[int] | None) -> bytes:
        """Return what tells an invalid row from an earlier one: its cells in `columns`, or all, as written."""
        fields = None if columns is None else [self.fields.locate(column)[0] for column in columns]
        return self.batch.spell(self.batch.rows, row, fields)

    def read(self, selection: Selection) -> Cells:
        """Parse the rows. The selection is the one that `Table.pieces` was given."""
        return _Decoder(self, selection).cells()


class _Decoder:
    """Reads one piece."""

    def __init__(self, piece: Piece, selection: Selection) -> None:
        self._fields, self._selection, self._count = piece.fields, selection, len(piece)
        self._parsed = piece.batch.parse(piece.batch.rows)
        self._columns = dict(zip(piece.request.fields, self._parsed.columns, strict=True))
        self._problems: dict[int, str] = {}
        self._lists: dict[Field, Flattened] = {}

    def cells(self) -> Cells:
        selection = self._selection
        if any(field.shape for field in self._columns):
            values, suspect = self._numbers_with_lists()
        else:
            columns = [self._columns[self._fields.locate(column)[0]] for column in selection.numeric]
            values = matrix_of(columns, self._count, selection.style)
            suspect = ~np.isfinite(values)
        if suspect.any():
            self._find_bad_numbers(suspect)
        texts = list(map(self._texts, selection.text, selection.text_fields(self._fields)))
        return Cells(values, texts, {**self._problems, **self._parsed.faults})

    def _numbers_with_lists(self) -> tuple[Array, Array]:
        """Return the (N, F) values, and which of their cells need a look: a list may have thousands of gaps."""
        selection = self._selection
        values = np.full((self._count, len(selection.numeric)), np.nan)
        settled = np.zeros(values.shape, bool)
        for field, chosen, offsets in self._fields.runs(selection.numeric):
            if not field.shape:
                values[:, chosen] = numbers_of(self._columns[field], selection.style)[:, None]
                continue
            lists = self._flattened(field)
            numbers = numbers_of(lists.values, selection.style).reshape(-1, lists.size)[:, offsets]
            values[lists.rows, chosen], settled[:, chosen] = numbers, True
            settled[lists.rows, chosen] = np.isnan(numbers) & (
                selection.gaps and holds_numbers(lists.values.type)
            )
            if not selection.gaps:
                for row in np.setdiff1d(np.arange(self._count), lists.rows).tolist():
                    self._problems.setdefault(row, selection.style.complaint("", field.name))
        return values, ~(np.isfinite(values) | settled)

    def _find_bad_numbers(self, suspect: Array) -> None:
        """Note the first cell of each row that is no number, nor a gap that the selection allows."""
        selection, written = self._selection, self._parsed.written
        for row in np.flatnonzero(suspect.any(axis=1)).tolist():
            if row in self._problems or row in self._parsed.faults:
                continue
            cells = written(row) if written else None
            for at in np.flatnonzero(suspect[row]).tolist():
                column = selection.numeric[at]
                field = self._fields.locate(column)[0]
                cell = cells[column] if cells else self._texts(column, field, slice(row, row + 1))[0].as_py()
                if not (selection.gaps and cell.strip() in MISSING):
                    self._problems[row] = selection.style.complaint(cell, self._fields.name(column))
                    break

    def _texts(self, column: int, field: Field, rows: slice = slice(None)) -> pa.Array:
        if not field.shape:
            return texts_of(self._columns[field][rows])
        offset = self._fields.locate(column)[1]
        return pc.coalesce(
            texts_of(self._flattened(field).column(offset, self._count, rows)), text_scalar("")
        )

    def _flattened(self, field: Field) -> Flattened:
        if field not in self._lists:
            self._lists[field] = lists = flatten(self._columns[field], field.shape, field.name)
            self._problems = lists.problems | self._problems
        return self._lists[field]
