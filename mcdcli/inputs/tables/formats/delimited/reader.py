"""A delimited text file: its dialect guessed from the first rows, the rest streamed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, text_array, to_flags
from mcdcli.errors import UsageError
from mcdcli.inputs.tables.dialect import DialectError
from mcdcli.inputs.tables.formats.delimited.delimiters import guess_delimiter, lone_column_delimiter
from mcdcli.inputs.tables.formats.delimited.parser import CsvParser
from mcdcli.inputs.tables.formats.delimited.rows import (
    are_blank,
    find_rows,
    line_ends,
    padding_of,
    regrouped,
    split_cells,
    stream_rows,
)
from mcdcli.inputs.tables.formats.headers import Top, column_names, find_top, usual_width, whole_header
from mcdcli.inputs.tables.formats.reader import (
    BATCH_BYTES,
    Batch,
    EmptyTableError,
    Reader,
    Request,
    TableFile,
    refuse_too_wide,
)
from mcdcli.inputs.tables.numbers import is_word, quoted

_SAMPLE_LINES = 1000
_SAMPLE_BYTES = 128 << 10
_FEWEST_LINES = 20  # however long they are, up to:
_MOST_BYTES = 4 << 20
_SEPARATOR_LINE = re.compile(rb'"?sep=([ -~\t])"?[,;\t ]*(?:\r\n|\r|\n)', re.IGNORECASE)
_ONE_COMMA_COLUMN = re.compile(rb"[^,\r\n]*[^\W\d][^,\r\n]*[\r\n]+(?:[-+]?\d+(?:,\d+)?[\r\n]+)+")


class CsvReader(Reader):
    unit = "line"

    def __init__(self, file: TableFile) -> None:
        self.name, self.usual, self._settings = file.name, file.usual, file.settings
        self._stream, self._chunks = file.text, file.text.chunks()
        self._head, self._line = b"", 1  # text that is read but not yet handed on, and its first line
        self._header = b""
        self._empty_line: int | None = None  # the first
        self._remarks: list[str] = []
        self.delimiter = self._find_delimiter(file.one_column, file.known)
        self._find_columns(file.known)
        self.types = [pa.string()] * len(self.names)

    def batches(self, size: int, request: Request) -> Iterator[Batch]:
        width = max(len(self.names), usual_width(self._first_rows))
        keeps_spaces = any(field.verbatim for field in request.fields)
        padding = padding_of(self._laid_out, self.delimiter, self.has_header) if keeps_spaces else []
        parser = CsvParser(self.name, tuple(self.names), self.delimiter, width, request, tuple(padding))
        chunks, self._head = chain([self._head] if self._head else [], self._chunks), b""
        open_lines: list[int] = []
        runs = map(self._data_rows, stream_rows(chunks, self.delimiter, self._line, width, open_lines.append))
        for rows in regrouped(runs, size, BATCH_BYTES):
            yield Batch(rows, rows["line"], parser.parse, parser.spell, *open_lines)

    def skip_to(self, line: int, offset: int, accented: int | None) -> None:
        if chunks := self._stream.chunks_from(offset, accented):
            self._chunks, self._head, self._line = chunks, b"", line

    def samples(self, place: int, size: int) -> Iterator[pa.Array]:
        yield text_array(self.first_texts(place)[:size])

    def first_texts(self, place: int) -> list[str]:
        width = len(self.names)
        return [cells[place] for cells in self._first_rows if len(cells) >= width]

    def share(self) -> float | None:
        return self._stream.share()

    def expected_rows(self) -> int | None:
        return self._stream.expected_lines

    def remarks(self) -> list[str]:
        return self._remarks + self._stream.remarks

    def close(self) -> None:
        self._stream.close()

    def _data_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Drop blank rows, and the headers that files repeat when they are joined end to end."""
        texts, dropped = rows["text"], are_blank(rows, self.delimiter)
        for at in np.flatnonzero(dropped).tolist():
            if len(self.names) == 1 and texts[at].as_py().strip() == b'""':  # a lone column's missing value
                dropped[at] = False
            elif self._empty_line is None and not _is_doubled_ending(texts, at):
                self._empty_line = rows["line"][at].as_py()
        if self._header and len(self.names) > 1:
            for at in np.flatnonzero(to_flags(pc.starts_with(texts, self._header))).tolist():
                dropped[at] |= texts[at].as_py().rstrip(b"\r\n") == self._header
        data = rows.filter(from_numpy(~dropped)) if dropped.any() else rows
        if self._empty_line and len(data) and data["line"][-1].as_py() > self._empty_line:
            self.skipped_line = self._empty_line
        return data

    def _sample(self) -> bytes:
        """Return the first whole lines of what is left."""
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

    def _find_delimiter(self, one_column: bool, known: set[str]) -> str:
        declared = _SEPARATOR_LINE.match(self._sample())
        self._skip_lines(max(self._settings.skip_rows or 0, bool(declared)))
        while (sample := self._sample()) and not sample.strip(b" \t\r\n,;|"):
            self._skip_lines(len(line_ends(sample)))
        if not sample:
            what = "has nothing left after --skip-rows; lower it" if self._settings.skip_rows else "is empty"
            raise EmptyTableError(f"{self.name} {what}.")
        if given := self._settings.delimiter or (declared and declared[1].decode()):
            return given
        if one_column and b"," in sample and _ONE_COMMA_COLUMN.fullmatch(sample):
            return ";"
        refuse_too_wide(self.name, max(sample.count(mark, 0, line_ends(sample)[0]) for mark in b",;\t|") // 2)
        return lone_column_delimiter(sample, known) or guess_delimiter(
            sample, self.name, self.usual.delimiter
        )

    def _find_columns(self, known: set[str]) -> None:
        rows = find_rows(self._sample(), self.delimiter, self._line, final=True)[0]
        rows = rows.filter(from_numpy(~are_blank(rows, self.delimiter)))
        if not len(rows):
            raise EmptyTableError(f"{self.name} is empty.")
        texts = rows["text"].to_pylist()
        first = [split_cells(text, self.delimiter) for text in texts]
        refuse_too_wide(self.name, max(map(len, first)))
        header, top = whole_header(first, self._find_top(first, known), known)
        self.has_header, self._first_rows = top.has_header, first[top.data :]
        self.names = column_names(header, self._first_rows)
        self._laid_out = texts[top.start : top.start + self.has_header] + texts[top.data :]
        line = rows["line"][top.start].as_py()
        if top.start:
            self._remarks.append(
                f"{self.name}: the table starts on line {line}, below {quoted(first[0][0])}; "
                "--skip-rows overrides that."
            )
        self._skip_lines(line - self._line)
        if self.has_header:
            self._header = texts[top.start].rstrip(b"\r\n")
            self._refuse_misfit_header(line)
            last = top.data - 1
            self._skip_lines(rows["line"][last].as_py() - line + len(line_ends(texts[last])))

    def _find_top(self, rows: list[list[str]], known: set[str]) -> Top:
        titles = self._settings.skip_rows is None
        if self.usual.no_header:
            with suppress(UsageError):
                top = find_top(rows, known, titles, False, self.name)
                if top.has_header and sum(map(is_word, rows[top.start])) * 2 > len(rows[top.start]):
                    return top
        return find_top(rows, known, titles, self._settings.no_header or self.usual.no_header, self.name)

    def _refuse_misfit_header(self, line: int) -> None:
        width, rows = len(self.names), self._first_rows
        if len(rows) > 2 and all(len(cells) < width or any(cells[width:]) for cells in rows):
            raise DialectError(
                f"The header of {self.name}, on line {line}, names {width} columns, but the next row has "
                f"{len(rows[0])} cells, and none of the first rows fits",
                "Give each column a name, quote numbers that hold the delimiter, or set --delimiter and --skip-rows.",
            )


def _is_doubled_ending(texts: pa.Array, at: int) -> bool:
    """Tell whether a blank row is the rest of a CR CR LF, with which Python's csv module can end rows on Windows."""
    beside = texts[at - 1 if at else min(1, len(texts) - 1)]
    return bool(texts[at].as_py() == b"\r\n" and beside.as_py().endswith(b"\r"))
