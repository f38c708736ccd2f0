"""Rows of delimited text as numbers and strings: by Arrow where they are regular, else one by one."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mcdcli.arrow import from_numpy, text_array, text_bytes, to_floats
from mcdcli.errors import McdcliError
from mcdcli.inputs.tables.cells import Cells, Selection, bad_numbers, parse_column
from mcdcli.inputs.tables.delimited.rows import Rows, split_cells
from mcdcli.inputs.tables.numbers import MISSING, NumberStyle
from mcdcli.records import Array

_NULLS = [each for each in MISSING if each not in ("-", ".")]  # these two would slow every number down
_ARROW_COLUMNS = 4096  # Arrow spends kilobytes on each column, however few the rows


@dataclass(frozen=True)
class CsvPiece:
    rows: Rows
    delimiter: str
    names: tuple[str, ...]
    table: str

    def __len__(self) -> int:
        return len(self.rows)

    def place(self, row: int) -> str:
        return f"line {self.rows.lines[row]}"

    def content(self, row: int, columns: Sequence[int] | None) -> bytes:
        cells = self.rows.cells(row, self.delimiter)
        is_shifted = len(cells) != len(self.names)
        return ascii(cells if columns is None or is_shifted else [cells[at] for at in columns]).encode()

    def read(self, selection: Selection) -> Cells:
        cells = self._read_regular(selection) or self._read_apart(selection)
        cells = cells or self.read_one_by_one(selection)
        written = lru_cache(1)(lambda row: self.rows.cells(row, self.delimiter) + [""] * len(self.names))
        for row, column in bad_numbers(cells.values, selection, lambda row, at: written(row)[at]).items():
            if row not in cells.problems:
                found = self.rows.cells(row, self.delimiter)
                self._refuse_other_header(found, row)
                cells.problems[row] = selection.style.complaint(found[column], self.names[column])
        return cells

    def read_one_by_one(self, selection: Selection) -> Cells:
        width, problems = len(self.names), {}
        numeric: list[str] = []
        texts: list[list[str]] = [[] for _ in selection.text]
        for row in range(len(self)):
            cells = self.rows.cells(row, self.delimiter)
            if len(cells) < width or any(cell.strip() for cell in cells[width:]):
                self._refuse_other_header(cells, row)
                problems[row] = self._misfit(cells)
                cells += [""] * (width - len(cells))
            numeric += [cells[at] for at in selection.numeric]
            for text, at in zip(texts, selection.text, strict=True):
                text.append(cells[at])
        values = parse_column(text_array(numeric), selection.style).reshape(len(self), len(selection.numeric))
        return Cells(values.copy(), [text_array(text) for text in texts], problems)

    def _read_apart(self, selection: Selection) -> Cells | None:
        """A few irregular rows should not cost all the others Arrow's speed."""
        delimiters = np.flatnonzero(np.frombuffer(self.rows.data, np.uint8) == ord(self.delimiter))
        counts = np.diff(np.searchsorted(delimiters, self.rows.bounds))
        apart = self.rows.odd | (counts != np.bincount(counts).argmax())
        usual, others = np.flatnonzero(~apart), np.flatnonzero(apart)
        if not len(usual) or not len(others):
            return None
        most = replace(self, rows=self.rows.without(others.tolist()))._read_regular(selection)
        if most is None:
            return None
        few = replace(self, rows=self.rows.without(usual.tolist())).read_one_by_one(selection)
        order = np.argsort(np.concatenate([usual, others]))
        return Cells(
            np.concatenate([most.values, few.values])[order],
            [
                pa.concat_arrays(both).take(from_numpy(order))
                for both in zip(most.texts, few.texts, strict=True)
            ],
            {int(others[row]): problem for row, problem in few.problems.items()},
        )

    def _misfit(self, cells: list[str]) -> str:
        width = len(self.names)
        if len(cells) < width:
            return f"only {len(cells)} of {width} cells; it ends before column {self.names[len(cells)]}"
        count = max(at for at, cell in enumerate(cells, 1) if cell.strip())
        return f"{count} cells for {width} columns; one may hold an unquoted {self.delimiter!r}"

    def _refuse_other_header(self, cells: list[str], row: int) -> None:
        cells = [cell.lstrip("\ufeff") for cell in cells if cell]
        if len(set(cells) & set(self.names)) * 2 > len(self.names) > 1 and tuple(cells) != self.names:
            moved = [cell for cell, name in zip(cells, self.names, strict=False) if cell != name]
            if set(moved) & set(self.names):
                raise McdcliError(
                    f"{self.table} has a second header on {self.place(row)}, with another column order. "
                    "Split the file there, and name both parts."
                )

    def _read_regular(self, selection: Selection) -> Cells | None:
        data = self.rows.data
        if self.rows.odd.any() or len(self.names) > _ARROW_COLUMNS or data.startswith(b"\xef\xbb\xbf"):
            return None
        if self.delimiter == " " and (b"  " in data or data[0] == 32 or b"\n " in data or b"\r " in data):
            return None
        # Arrow would take a point for the decimal mark, and the file has not yet shown that it is.
        may_be_typed = selection.style.mark is not None or b"." not in data
        for typed in (True, False) if may_be_typed and selection.numeric else (False,):
            with contextlib.suppress(pa.ArrowInvalid):
                return self._read_with_arrow(selection, typed)
        return None

    def _read_with_arrow(self, selection: Selection, typed: bool) -> Cells | None:
        count = len(split_cells(self.rows.row(0).decode(), self.delimiter))
        if not len(self.names) <= count <= _ARROW_COLUMNS:
            return None
        as_text = {*selection.text, *range(len(self.names), count)}
        types = {str(at): pa.string() for at in as_text}
        types |= {
            str(at): pa.float64() if typed else pa.string() for at in selection.numeric if at not in as_text
        }
        table = pyarrow.csv.read_csv(
            pa.BufferReader(self.rows.data),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(self.rows.data) + 1,
                column_names=list(map(str, range(count))),
            ),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=_NULLS,
                decimal_point=selection.style.mark or ".",
                check_utf8=False,
            ),
        )
        if table.num_rows != len(self):
            return None
        (batch,) = table.combine_chunks().to_batches()
        if any(len(text_bytes(batch.column(str(at)))) for at in range(len(self.names), count)):
            return None
        texts = [batch.column(str(at)) for at in selection.text]
        if b" " in self.rows.data:
            trimmed = [pc.ascii_trim(text, " ") for text in texts]
            if b'"' in self.rows.data and trimmed != texts:
                return None  # Arrow does not say which spaces were inside quotes
            texts = trimmed
        return Cells(_matrix(batch, selection.numeric, selection.style), texts, {})


def _matrix(batch: pa.RecordBatch, numeric: tuple[int, ...], style: NumberStyle) -> Array:
    batch = batch.select(list(map(str, numeric)))
    if numeric and pa.string() not in batch.schema.types:
        return np.asarray(batch.to_tensor(null_to_nan=True, row_major=True).to_numpy())
    values = np.empty((batch.num_rows, len(numeric)))
    for at, column in enumerate(batch.columns):
        values[:, at] = parse_column(column, style) if column.type == pa.string() else to_floats(column)
    return values
