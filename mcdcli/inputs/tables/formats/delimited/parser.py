"""Rows of delimited text as columns. Arrow parses them, and Python splits the few that Arrow would misread."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mcdcli.arrow import from_numpy, text_array, text_bytes, to_flags
from mcdcli.errors import McdcliError
from mcdcli.inputs.tables.fields import Field
from mcdcli.inputs.tables.formats.delimited.rows import split_cells
from mcdcli.inputs.tables.formats.reader import Parsed, Request
from mcdcli.inputs.tables.formats.text_stream import NOT_UTF8
from mcdcli.inputs.tables.values import parse_column
from mcdcli.settings.encodings import is_utf8
from mcdcli.settings.missing_values import MISSING
from mcdcli.types import Array

_NULLS = [each for each in MISSING if each not in ("-", ".")]  # these two would slow every number down
_ARROW_COLUMNS = 4096  # Arrow spends kilobytes on each column, however few the rows
_PADDING = re.compile(rb"[ \r\n] ")


@dataclass(frozen=True)
class CsvParser:
    table: str
    names: tuple[str, ...]
    delimiter: str
    width: int  # the usual number of cells, which trailing delimiters make more than the names
    request: Request
    padding: tuple[str, ...]  # by column, what even a verbatim field loses: see `padding_of`

    def parse(self, rows: pa.RecordBatch) -> Parsed:
        """Parse rows such as `find_rows` gives."""
        columns, places = self._by_arrow(rows)
        others = np.flatnonzero(places < 0).tolist()
        if not others:
            return Parsed(columns, {}, partial(self._suspect_cells, rows))
        texts, faults = self._by_python(rows, others)
        if columns:
            places[others] = len(columns[0]) + np.arange(len(others))
            texts = [self._merged(*both, places) for both in zip(columns, texts, strict=True)]
        return Parsed(texts, faults, partial(self._suspect_cells, rows))

    def spell(self, rows: pa.RecordBatch, row: int, fields: Sequence[Field] | None) -> bytes:
        cells = split_cells(rows["text"][row].as_py(), self.delimiter)
        if fields is not None and len(cells) == len(self.names):
            cells = [cells[field.place] for field in fields]
        return ascii(cells).encode()

    def _by_arrow(self, rows: pa.RecordBatch) -> tuple[list[pa.Array], Array]:
        """Return the requested columns, and each row's place in them: -1 where it is left to Python."""
        places = np.full(len(rows), -1)
        regular = ~to_flags(pc.or_(rows["odd"], rows["quote_line"].cast(pa.bool_())))
        data = bytes(text_bytes(rows["text"] if regular.all() else rows["text"].filter(from_numpy(regular))))
        if not self._suits_arrow(data):
            return [], places
        # Arrow would take a point for the decimal mark, and the file has not yet shown that it is.
        typed = self.request.style.mark is not None or b"." not in data
        try:
            table, ragged = self._read_csv(data, pa.float64() if typed else pa.string())
        except pa.ArrowInvalid:  # a cell is no plain number
            table, ragged = self._read_csv(data, pa.string())
        read = np.delete(np.flatnonzero(regular), ragged)
        if not len(table) or len(read) != len(table):
            return [], places
        (batch,) = table.combine_chunks().to_batches()
        places[read] = np.arange(len(read))
        for at in range(len(self.names), self.width):
            places[read[to_flags(pc.binary_length(batch[str(at)]).cast(pa.bool_()))]] = -1
        columns = [batch[str(field.place)] for field in self.request.fields]
        for at, field in enumerate(self.request.fields):
            if field in self.request.as_text and b" " in bytes(text_bytes(text := columns[at])):
                if not field.verbatim:
                    columns[at] = pc.ascii_trim(text, " ")
                elif padding := self.padding[field.place]:
                    columns[at] = pc.replace_substring_regex(text, padding, "")
                if b'"' in data:  # Arrow does not say which spaces were inside quotes
                    places[read[to_flags(pc.not_equal(columns[at], text))]] = -1
        return columns, places

    def _suits_arrow(self, data: bytes) -> bool:
        if not data or not self.request.fields or self.width > _ARROW_COLUMNS or not is_utf8(data):
            return False
        is_padded = self.delimiter == " " and (data.startswith(b" ") or _PADDING.search(data))
        return not is_padded and not data.startswith(b"\xef\xbb\xbf")

    def _read_csv(self, data: bytes, numbers: pa.DataType) -> tuple[pa.Table, list[int]]:
        """Read the requested columns and any trailing ones. Also list the rows of another width, which are skipped."""
        request, ragged = self.request, []
        types = {
            str(each.place): pa.string() if each in request.as_text else numbers for each in request.fields
        }
        types |= {str(at): pa.string() for at in range(len(self.names), self.width)}

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            ragged.append(row.number - 1)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(self.width)))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=_NULLS,
                decimal_point=request.style.mark or ".",
                check_utf8=False,
            ),
        )
        return table, ragged

    def _by_python(self, rows: pa.RecordBatch, chosen: list[int]) -> tuple[list[pa.Array], dict[int, str]]:
        """Return the requested columns of some rows, as text, and the faults among those rows."""
        some, width = rows.take(from_numpy(np.array(chosen))), len(self.names)
        paddings = {each: self.padding[each.place] if each.verbatim else None for each in self.request.fields}
        split: dict[str | None, list[list[str]]] = {each: [] for each in paddings.values()}
        faults = {}
        for row, text, quote_line in zip(
            chosen, some["text"].to_pylist(), some["quote_line"].to_pylist(), strict=True
        ):
            cells = split_cells(text, self.delimiter)
            if quote_line:
                faults[row] = (
                    f"a quote on line {quote_line} makes one cell of lines that look like rows; remove the quote "
                    "if they are rows, or else the cell's line breaks"
                )
            elif len(cells) < width or any(cell.strip() for cell in cells[width:]):
                faults[row] = self._misfit(self._suspect_cells(rows, row))
            elif not is_utf8(text):
                faults[row] = NOT_UTF8
            for padding, found in split.items():
                own = cells if padding is None else split_cells(text, self.delimiter, padding)
                found.append(own + [""] * (width - len(own)))
        texts = text_array(
            cells[field.place] for field, padding in paddings.items() for cells in split[padding]
        )
        return [texts.slice(at * len(chosen), len(chosen)) for at in range(len(paddings))], faults

    def _merged(self, column: pa.Array, texts: pa.Array, places: Array) -> pa.Array:
        others = texts if column.type == texts.type else from_numpy(parse_column(texts, self.request.style))
        return pa.concat_arrays([column, others]).take(from_numpy(places))

    def _misfit(self, cells: list[str]) -> str:
        width = len(self.names)
        if len(cells) < width:
            return f"only {len(cells)} of {width} cells; it ends before column {self.names[len(cells)]}"
        count = max(at for at, cell in enumerate(cells, 1) if cell.strip())
        return f"{count} cells for {width} columns; one may hold an unquoted {self.delimiter!r}"

    def _suspect_cells(self, rows: pa.RecordBatch, row: int) -> list[str]:
        """Split a row that is no good data. Refuse the file if it is a header with another column order."""
        cells = split_cells(rows["text"][row].as_py(), self.delimiter)
        if self._name_set.isdisjoint(cells):
            return cells
        filled = [cell.lstrip("\ufeff") for cell in cells if cell]
        moved = {cell for cell, name in zip(filled, self.names, strict=False) if cell != name}
        if len(self._name_set.intersection(filled)) * 2 > len(self.names) > 1 and moved & self._name_set:
            raise McdcliError(
                f"{self.table} has a second header on line {rows['line'][row]}, with another column order. "
                "Split the file there, and name both parts."
            )
        return cells

    @cached_property
    def _name_set(self) -> frozenset[str]:
        return frozenset(self.names)
