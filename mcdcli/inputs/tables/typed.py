"""Tables whose columns have types, as Arrow holds them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import text_array, text_scalar, to_floats
from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.limits import MAX_COLUMNS
from mcdcli.inputs.tables.cells import Cells, Piece, Selection, bad_numbers, parse_column, rows_per_piece
from mcdcli.inputs.tables.columns import Columns
from mcdcli.inputs.tables.dialect import without_usual
from mcdcli.inputs.tables.numbers import NumberStyle, guess_style
from mcdcli.records import Array
from mcdcli.settings import Settings

_SAMPLE_ROWS = 1000
_MIXED = pa.struct({"number": pa.float64(), "text": pa.string()})  # a data frame's column of both


@dataclass(frozen=True)
class TypedPiece:
    columns: dict[int, pa.Array]
    names: tuple[str, ...]
    first_row: int
    count: int

    def __len__(self) -> int:
        return self.count

    def place(self, row: int) -> str:
        return f"row {self.first_row + row}"

    def content(self, row: int, columns: Sequence[int] | None) -> bytes:
        return ascii([str(self.columns[at][row]) for at in columns or self.columns]).encode()

    def read(self, selection: Selection) -> Cells:
        values = np.empty((self.count, len(selection.numeric)))
        for at, column in enumerate(selection.numeric):
            values[:, at] = _numbers(self.columns[column], selection.style)
        problems = {
            row: selection.style.complaint(self._cell(row, column), self.names[column])
            for row, column in bad_numbers(values, selection, self._cell).items()
        }
        return Cells(values, [_texts(self.columns[at]) for at in selection.text], problems)

    def _cell(self, row: int, column: int) -> str:
        return str(_texts(self.columns[column].slice(row, 1))[0].as_py())


class TypedTable(ABC):
    has_header = True

    def __init__(self, schema: pa.Schema, rows: int, name: str, settings: Settings) -> None:
        if len(schema) > MAX_COLUMNS:
            raise McdcliError(f"{name} has more than the limit of {MAX_COLUMNS:,} columns; drop some.")
        self._schema, self._rows, self._name = schema, rows, name
        self._settings, self._usual = without_usual(settings)
        self._done = 0
        self.columns = Columns([each.strip() for each in schema.names], name)

    def first_cells(self, column: int) -> list[str]:
        batch = next(self._batches(_SAMPLE_ROWS, [column]), None)
        return [] if batch is None else list(_texts(batch.column(0)).to_pylist())

    def number_style(self, numeric: Sequence[int]) -> NumberStyle:
        for at in numeric:
            if not (_is_number(kind := self._schema.field(at).type) or _is_text(kind) or kind == _MIXED):
                raise UsageError(
                    f"Column {self.columns.names[at]} of {self._name} holds {kind}, not numbers. "
                    "Leave it out with --ignore-columns, or store each value in a column of its own."
                )
        if self._settings.decimal:
            return NumberStyle(self._settings.decimal, grouped=True)
        texts = [at for at in numeric if _is_text(self._schema.field(at).type)]
        columns = {self.columns.names[at]: self.first_cells(at) for at in texts}
        return guess_style(columns, ",", self._name, self._usual.decimal)

    def pieces(self, size: int, selection: Selection) -> Iterator[Piece]:
        wanted, names = sorted({*selection.numeric, *selection.text}), tuple(self.columns.names)
        for batch in self._batches(rows_per_piece(size, len(wanted)), wanted):
            columns = {at: batch.column(self._schema.names[at]) for at in wanted}
            self._done += batch.num_rows
            yield TypedPiece(columns, names, self._done - batch.num_rows + 1, batch.num_rows)

    def share(self) -> float | None:
        return float(self._done / self._rows) if self._rows else 1.0

    def remarks(self) -> list[str]:
        return []

    def _batches(self, size: int, columns: list[int]) -> Iterator[pa.RecordBatch]:
        names = [self._schema.names[at] for at in columns]
        if twice := [name for name in names if len(self._schema.get_all_field_indices(name)) > 1]:
            raise UsageError(f"{self._name} has several columns called {twice[0]}; rename all but one.")
        return self._read(size, names)

    @abstractmethod
    def _read(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]: ...


class FrameTable(TypedTable):
    """A table in memory."""

    def __init__(self, table: pa.Table, name: str, settings: Settings) -> None:
        super().__init__(table.schema, len(table), name, settings)
        self._table = table

    def close(self) -> None:
        pass

    def _read(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        for start in range(0, self._rows, size):
            # Copied, or a piece would carry its whole columns to a cluster's worker.
            yield pa.concat_batches(self._table.select(names).slice(start, size).to_batches())


def _is_number(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return kind in (pa.bool_(), pa.null()) or any(test(kind) for test in tests)


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _numbers(column: pa.Array, style: NumberStyle) -> Array:
    if column.type == _MIXED:
        numbers, texts = column.flatten()
        return np.where(np.isnan(to_floats(numbers)), parse_column(texts, style), to_floats(numbers))
    if _is_text(column.type):
        return parse_column(_texts(column), style)
    return to_floats(column.cast(pa.float64(), safe=False))


def _texts(column: pa.Array) -> pa.Array:
    if column.type == _MIXED:
        return column.flatten()[1]
    if pa.types.is_floating(column.type):
        # pandas turns whole-number ids into floats once one is missing, and Arrow would write 1e+10.
        numbers = to_floats(column.cast(pa.float64()))
        if (np.abs(numbers) >= 1e10).any():
            return text_array("" if n is None else repr(n).removesuffix(".0") for n in column.to_pylist())
    if not isinstance(column, pa.ExtensionArray):
        try:
            return pc.coalesce(column.cast(pa.string()), text_scalar(""))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    return text_array("" if value is None else str(value) for value in column.to_pylist())
