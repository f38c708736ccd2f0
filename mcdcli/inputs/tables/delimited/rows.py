"""Where the rows of delimited text begin and end, found without Python per row.

Knowing that before any cell is parsed gives exact line numbers, and lets worker threads parse.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from mcdcli.inputs.limits import MAX_ROW_BYTES
from mcdcli.inputs.tables.numbers import is_number
from mcdcli.records import Array

_LF, _CR, _QUOTE = b'\n\r"'
_INSIDE_QUOTES = r'(?:[^"]++|"")*+'


@dataclass(frozen=True)
class Rows:
    """N whole rows, end to end."""

    data: bytes
    bounds: Array  # (N + 1,) offsets into `data`
    lines: Array  # (N,) the line of the file on which each starts
    odd: Array  # (N,) whether a row's quotes are such that Arrow would read it otherwise

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, at: int) -> bytes:
        return self.data[self.bounds[at] : self.bounds[at + 1]]

    def cells(self, at: int, delimiter: str) -> list[str]:
        return split_cells(self.row(at).decode(), delimiter)

    def without(self, dropped: Sequence[int]) -> "Rows":
        if not dropped:
            return self
        kept = np.ones(len(self), bool)
        kept[list(dropped)] = False
        lengths = np.diff(self.bounds)
        data = np.frombuffer(self.data, np.uint8)[np.repeat(kept, lengths)].tobytes()
        return Rows(data, np.append(0, lengths[kept].cumsum()), self.lines[kept], self.odd[kept])


def regrouped(runs: Iterable[Rows], count: int, size: int) -> Iterator[Rows]:
    """The same rows, `count` at a time, or fewer once they pass `size` bytes."""
    spans: list[tuple[Rows, int, int]] = []
    held_rows = held_bytes = 0
    for rows in runs:
        start = 0
        while start < len(rows):
            stop = min(len(rows), start + count - held_rows)
            spans.append((rows, start, stop))
            held_rows += stop - start
            held_bytes += int(rows.bounds[stop] - rows.bounds[start])
            start = stop
            if held_rows == count or held_bytes > size:
                yield _joined(spans)
                spans, held_rows, held_bytes = [], 0, 0
    if spans:
        yield _joined(spans)


def _joined(spans: Sequence[tuple[Rows, int, int]]) -> Rows:
    return Rows(
        b"".join(memoryview(rows.data)[rows.bounds[a] : rows.bounds[b]] for rows, a, b in spans),
        np.concatenate([[0], *(np.diff(rows.bounds[a : b + 1]) for rows, a, b in spans)]).cumsum(),
        np.concatenate([rows.lines[a:b] for rows, a, b in spans]),
        np.concatenate([rows.odd[a:b] for rows, a, b in spans]),
    )


def split_cells(row: str, delimiter: str) -> list[str]:
    """Spaces round a cell are dropped, unless quoted. A quote that opens no whole cell is plain text."""
    row = row.rstrip("\r\n")
    if delimiter == " ":
        row = row.strip(" ")
    elif '"' not in row:
        cells = row.split(delimiter)
        return [cell.strip(" ") for cell in cells] if " " in row else cells
    cells, at, next_cell = [], 0, _cell_pattern(delimiter).match
    while True:
        found = next_cell(row, at)
        assert found is not None
        cells.append(found[2].strip(" ") if found[1] is None else found[1].replace('""', '"'))
        if found.end() >= len(row):
            return cells
        at = found.end() + 1


def stream_rows(chunks: Iterable[bytes], delimiter: str, line: int) -> Iterator[Rows]:
    """Chunks of whole lines, the first of which is number `line`, as whole rows."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk if rest else chunk
        rows, line = find_rows(data, delimiter, line, final=False)
        rest = data[len(rows.data) :]
        yield rows
    if rest:
        yield find_rows(rest, delimiter, line, final=True)[0]


def find_rows(data: bytes, delimiter: str, line: int, final: bool) -> tuple[Rows, int]:
    """Also the next line's number. Unless `final`, a last row whose quote is still open is left out."""
    octets = np.frombuffer(data, np.uint8)
    bounds = np.append(0, line_ends(data))
    count = len(bounds) - 1
    starts_row, odd = np.ones(count, bool), np.zeros(count, bool)
    for at in _doubtful_lines(octets, bounds, delimiter) if b'"' in data else ():
        if not starts_row[at]:
            continue
        start = int(bounds[at])
        whole, still_open, plain = _row_patterns(delimiter)
        if not final and len(data) - start <= MAX_ROW_BYTES and still_open.match(data, start):
            count = at
            break
        found = whole.match(data, start)
        assert found is not None
        after = int(np.searchsorted(bounds, found.end()))
        if after > at + 1 and _are_separate_rows(found[0], delimiter):
            after = at + 1
        starts_row[at + 1 : after] = False
        odd[at] = not plain.fullmatch(data, start, int(bounds[after]))
    firsts = np.flatnonzero(starts_row[:count])
    rows = Rows(data[: bounds[count]], np.append(bounds[firsts], bounds[count]), firsts + line, odd[firsts])
    return rows, line + count


def line_ends(data: bytes) -> Array:
    """Offsets just past each LF, CRLF or lone CR."""
    octets = np.frombuffer(data, np.uint8)
    ends = octets == _LF
    if b"\r" in data:
        returns = np.flatnonzero(octets == _CR)
        ends[returns[~ends[np.minimum(returns + 1, len(data) - 1)]]] = True
    return np.flatnonzero(ends) + 1


def blank_rows(rows: Rows, delimiter: str, width: int) -> list[int]:
    """Rows of nothing but delimiters and spaces. In a lone column, "" is a missing value instead."""
    filler = b' \t\r\n",;|' + delimiter.encode()
    octets, last = np.frombuffer(rows.data, np.uint8), rows.bounds[1:] - 1
    likely = np.arange(len(rows))
    for step in (0, 1, 3):
        likely = likely[_among(filler)[octets[np.minimum(rows.bounds[likely] + step, last[likely])]]]
    blank = [at for at in likely.tolist() if not rows.row(at).strip(filler)]
    return blank if width > 1 else [at for at in blank if rows.row(at).strip() != b'""']


def is_doubled_ending(rows: Rows, at: int) -> bool:
    """Python's csv module on Windows can end each row with CR CR LF, which nobody means as an empty row."""
    beside = rows.row(at - 1) if at else rows.row(min(1, len(rows) - 1))
    return rows.row(at) == b"\r\n" and beside.endswith(b"\r")


def copies_of(header: bytes, rows: Rows) -> list[int]:
    """Files that were joined end to end repeat their header."""
    octets, lengths = np.frombuffer(rows.data, np.uint8), np.diff(rows.bounds)
    likely = np.flatnonzero((lengths > len(header)) & (lengths <= len(header) + 2))
    for step in {0, len(header) // 2, len(header) - 1}:
        likely = likely[octets[rows.bounds[likely] + step] == header[step]]
    return [at for at in likely.tolist() if rows.row(at).rstrip(b"\r\n") == header]


def _doubtful_lines(octets: Array, bounds: Array, delimiter: str) -> list[int]:
    """Lines on which the quotes do not simply pair up round whole cells."""
    quotes = np.flatnonzero(octets == _QUOTE)
    before_line = np.searchsorted(quotes, bounds)
    counts = np.diff(before_line)
    line_of = np.repeat(np.arange(len(counts)), counts)
    closing = (np.arange(len(quotes)) - before_line[line_of]) & 1
    # The data's last byte ends a line, so it also serves as what precedes the first.
    beside = octets[quotes + 2 * closing - 1]
    doubtful = (counts & 1).astype(bool)
    doubtful[line_of[~_among(b'\r\n"' + delimiter.encode())[beside]]] = True
    return np.flatnonzero(doubtful).tolist()


def _are_separate_rows(row: bytes, delimiter: str) -> bool:
    """Two stray quotes, such as ditto marks, must not swallow the rows between them as one long cell."""
    width = len(split_cells(row.decode(), delimiter))
    first, *others = (split_cells(line.decode(), delimiter) for line in row.splitlines())
    full = [cells for cells in others if len(cells) == len(first) > 1]
    return len(first) >= width and any(sum(map(is_number, cells)) * 3 >= len(cells) for cells in full)


@cache
def _among(wanted: bytes) -> Array:
    table = np.zeros(256, bool)
    table[list(wanted)] = True
    return table


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    mark = re.escape(delimiter)
    after = "" if delimiter == " " else " *+"
    return re.compile(rf' *+(?:"({_INSIDE_QUOTES})"{after}(?={mark}|\Z)|([^{mark}]*+))')


@cache
def _row_patterns(delimiter: str) -> tuple[re.Pattern[bytes], ...]:
    """Any row; a row whose last quote is open at the end of the data; a row as Arrow reads it."""
    mark, end = re.escape(delimiter), r"(?:\r\n|\r|\n)"
    gap = "" if delimiter == " " else " *+"
    cell = rf'(?>{gap}"{_INSIDE_QUOTES}"{gap}(?=[{mark}\r\n])|[^{mark}\r\n]*+)'
    opening = rf'{gap}"{_INSIDE_QUOTES}\Z'
    strict = rf'(?>"{_INSIDE_QUOTES}"|(?! *")[^{mark}\r\n]*+)'
    patterns = (
        rf"{cell}(?:{mark}{cell})*+{end}",
        rf"(?:(?!{opening}){cell}{mark})*+{opening}",
        rf"{strict}(?:{mark}{strict})*+{end}",
    )
    return tuple(re.compile(pattern.encode()) for pattern in patterns)
