"""A delimited text file: its dialect guessed from the first rows, the rest streamed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.limits import MAX_COLUMNS
from mcdcli.inputs.tables.cells import PIECE_BYTES, Piece, Selection, rows_per_piece
from mcdcli.inputs.tables.columns import Columns, folded
from mcdcli.inputs.tables.delimited.delimiters import guess_delimiter
from mcdcli.inputs.tables.delimited.headers import Top, column_names, find_top
from mcdcli.inputs.tables.delimited.piece import CsvPiece
from mcdcli.inputs.tables.delimited.rows import (
    Rows,
    blank_rows,
    copies_of,
    find_rows,
    is_doubled_ending,
    line_ends,
    regrouped,
    stream_rows,
)
from mcdcli.inputs.tables.delimited.text_stream import TextStream, shown_name
from mcdcli.inputs.tables.dialect import without_usual
from mcdcli.inputs.tables.numbers import NumberStyle, guess_style, is_word, quoted
from mcdcli.settings import Settings

_SAMPLE_LINES = 1000
_SAMPLE_BYTES = 128 << 10
_FEWEST_LINES = 20  # however long they are, up to:
_MOST_BYTES = 4 << 20
_SEPARATOR_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t ]*(?:\r\n|\r|\n)', re.IGNORECASE)
_ONE_COMMA_COLUMN = re.compile(rb"[^,\r\n]*[^\W\d][^,\r\n]*[\r\n]+(?:[-+]?\d+(?:,\d+)?[\r\n]+)+")


class CsvTable:
    def __init__(
        self, stream: TextStream, name: str, settings: Settings, known: Sequence[str], one_column: bool
    ) -> None:
        """`known` names help to find the header. With `one_column`, 1,5 under a lone name is one number."""
        self._name = shown_name(name)
        self._settings, self._usual = without_usual(settings)
        self._stream = stream
        self.skipped_line: int | None = None  # of the first empty row that has data below it
        self._empty_line: int | None = None
        self._chunks = self._stream.chunks()
        self._head, self._line = b"", 1  # text that is read but not yet handed on, and its first line
        self._header = b""
        self._remarks: list[str] = []
        try:
            self._find_delimiter(one_column)
            self._find_columns({folded(each) for each in known})
        except BaseException:
            self.close()
            raise

    def first_cells(self, column: int) -> list[str]:
        width = len(self.columns.names)
        return [cells[column] for cells in self._first_rows if len(cells) >= width]

    def number_style(self, numeric: Sequence[int]) -> NumberStyle:
        if self._settings.decimal:
            return NumberStyle(self._settings.decimal, grouped=True)
        columns = {self.columns.names[at]: self.first_cells(at) for at in numeric[:5000]}
        return guess_style(columns, self.delimiter, self._name, self._usual)

    def pieces(self, size: int, selection: Selection) -> Iterator[Piece]:
        names = tuple(self.columns.names)
        chunks, self._head = chain([self._head] if self._head else [], self._chunks), b""
        runs = map(self._data_rows, stream_rows(chunks, self.delimiter, self._line))
        for rows in regrouped(runs, rows_per_piece(size, len(names)), PIECE_BYTES):
            yield CsvPiece(rows, self.delimiter, names, self._name)

    def share(self) -> float | None:
        return self._stream.share()

    def remarks(self) -> list[str]:
        legacy = f"{self._name} is not UTF-8 and was read as Windows-1252; --encoding names another."
        return self._remarks + [legacy] * self._stream.read_as_cp1252

    def close(self) -> None:
        self._stream.close()

    def _data_rows(self, rows: Rows) -> Rows:
        width = len(self.columns.names)
        repeats = copies_of(self._header, rows) if self._header and width > 1 else []
        blank = blank_rows(rows, self.delimiter, width)
        data = rows.without(blank + repeats)
        if self._empty_line is None:
            real = (at for at in blank if not is_doubled_ending(rows, at))
            self._empty_line = next((int(rows.lines[at]) for at in real), None)
        if self._empty_line and len(data) and data.lines[-1] > self._empty_line:
            self.skipped_line = self._empty_line
        return data

    def _sample(self) -> bytes:
        """The first whole lines of what is left."""
        while len(ends := line_ends(self._head)) < _FEWEST_LINES and len(self._head) < _MOST_BYTES:
            if not (chunk := next(self._chunks, b"")):
                break
            self._head += chunk
        count = max(int(ends.searchsorted(_SAMPLE_BYTES)), _FEWEST_LINES)
        count = min(count, _SAMPLE_LINES, len(ends), max(2, int(ends.searchsorted(_MOST_BYTES))))
        return self._head[: ends[count - 1]] if count else b""

    def _skip_lines(self, count: int) -> None:
        while count and (self._head or self._sample()):
            ends = line_ends(self._head)[:count]
            self._head, self._line, count = self._head[ends[-1] :], self._line + len(ends), count - len(ends)

    def _find_delimiter(self, one_column: bool) -> None:
        declared = _SEPARATOR_LINE.match(self._sample())
        self._skip_lines(max(self._settings.skip_rows or 0, bool(declared)))
        while (sample := self._sample()) and not sample.strip(b" \t\r\n,;|"):
            self._skip_lines(len(line_ends(sample)))
        if not sample:
            what = "has nothing left after --skip-rows; lower it" if self._settings.skip_rows else "is empty"
            raise EmptyTableError(f"{self._name} {what}.")
        if given := self._settings.delimiter or (declared and declared[1].decode()):
            self.delimiter = given
        elif one_column and b"," in sample and _ONE_COMMA_COLUMN.fullmatch(sample):
            self.delimiter = ";"
        else:
            self._refuse_too_wide(max(sample.count(mark, 0, line_ends(sample)[0]) for mark in b",;\t|") // 2)
            self.delimiter = guess_delimiter(sample, self._name, self._usual.delimiter)

    def _find_columns(self, known: set[str]) -> None:
        rows = find_rows(self._sample(), self.delimiter, self._line, final=True)[0]
        rows = rows.without(blank_rows(rows, self.delimiter, 2))
        if not len(rows):
            raise EmptyTableError(f"{self._name} is empty.")
        first = [rows.cells(at, self.delimiter) for at in range(len(rows))]
        self._refuse_too_wide(max(map(len, first)))
        top = self._find_top(first, known)
        self._first_rows = first[top.data :]
        self.has_header = top.header is not None
        start = top.data if top.header is None else top.header
        self.columns = Columns(
            column_names(first[start] if self.has_header else None, self._first_rows), self._name
        )
        if start:
            self._remarks.append(
                f"{self._name}: the table starts on line {rows.lines[start]}, below {quoted(first[0][0])}; "
                "--skip-rows overrides that."
            )
        below = int(rows.lines[start]) - self._line
        if self.has_header:
            self._header = rows.row(start).rstrip(b"\r\n")
            below += len(line_ends(rows.row(start)))
            self._refuse_misfit_header(int(rows.lines[start]))
        self._skip_lines(below)

    def _find_top(self, rows: list[list[str]], known: set[str]) -> Top:
        titles = self._settings.skip_rows is None
        if self._usual.no_header:
            with suppress(UsageError):
                top = find_top(rows, known, titles, False, self._name)
                if top.header is not None and sum(map(is_word, rows[top.header])) * 2 > len(rows[top.header]):
                    return top
        return find_top(rows, known, titles, self._settings.no_header or self._usual.no_header, self._name)

    def _refuse_too_wide(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise McdcliError(
                f"{self._name} has more than the limit of {MAX_COLUMNS:,} columns. "
                "Check that it has one item a line, or use mcdcli.Scorer in Python."
            )

    def _refuse_misfit_header(self, line: int) -> None:
        width, rows = len(self.columns.names), self._first_rows
        if len(rows) > 2 and all(len(cells) < width or any(cells[width:]) for cells in rows):
            raise UsageError(
                f"The header of {self._name}, on line {line}, names {width} columns, but the next row has "
                f"{len(rows[0])} cells, and none of the first rows fits. Give each column a name, "
                "quote numbers that hold the delimiter, or set --delimiter and --skip-rows."
            )


class EmptyTableError(McdcliError):
    """Not even a header."""
