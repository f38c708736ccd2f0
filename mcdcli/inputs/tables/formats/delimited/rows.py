"""Where the rows of delimited text begin and end.

A row is a line, unless a quoted cell runs on. Arrow's own framing would let one stray quote swallow the rows
after it, would lose the line numbers, and would keep all parsing on one thread.

Rows travel as a record batch, with these columns:
    text        the row's bytes, with its line ending
    line        the line of the file on which it starts
    odd         whether its quotes are such that Arrow would read it otherwise
    quote_line  the line of a quote that may or may not enclose it, or 0
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, text_bytes, to_flags
from mcdcli.inputs.file_types import MAX_ROW_BYTES
from mcdcli.inputs.tables.numbers import is_number
from mcdcli.types import Array

_LF, _CR, _QUOTE = b'\n\r"'
_INSIDE_QUOTES = r'(?:[^"]++|"")*+'


def stream_rows(
    chunks: Iterable[bytes],
    delimiter: str,
    line: int,
    width: int = 0,
    on_open: Callable[[int], None] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Turn chunks of whole lines, the first of which is number `line`, into whole rows.

    `on_open` gets the line of a row whose quote is still open at the end.
    """
    rest = b""
    for chunk in chunks:
        data = rest + chunk if rest else chunk
        rows, line = find_rows(data, delimiter, line, final=False, width=width)
        rest = data[len(text_bytes(rows["text"])) :]
        yield rows
    if rest:
        if on_open:
            on_open(line)
        yield find_rows(rest, delimiter, line, final=True, width=width)[0]


def find_rows(
    data: bytes, delimiter: str, line: int, final: bool, width: int | None = None
) -> tuple[pa.RecordBatch, int]:
    """Return the rows and the next line's number. Unless `final`, a last row with an open quote is left out.

    `width` is the table's number of cells; by default the first line's, if that is a whole row.
    """
    bounds = np.append(0, line_ends(data))
    count = len(bounds) - 1
    starts_row, odd, quote_lines = np.ones(count, bool), np.zeros(count, bool), np.zeros(count, np.int64)
    whole, still_open, plain = _row_patterns(delimiter)
    loose = _lines_with_loose_quotes(data, bounds, delimiter)
    if width is None:
        width = len(split_cells(data[: bounds[1]], delimiter)) if loose and loose[0] else 0
    for at in loose:
        if not starts_row[at] or quote_lines[at]:
            continue
        start = int(bounds[at])
        if not final and len(data) - start <= MAX_ROW_BYTES and still_open.match(data, start):
            count = at
            break
        found = whole.match(data, start)
        assert found is not None
        after = int(np.searchsorted(bounds, found.end()))
        lines_fit = after > at + 1 and _each_line_fits(found[0], delimiter, width)
        if lines_fit and len(split_cells(found[0], delimiter)) != width:  # stray quotes in two columns
            after = at + 1
        elif after > at + 1 and (lines := _lines_like_rows(found[0], delimiter)):
            if _hold_numbers(lines):  # two stray quotes, such as ditto marks
                after = at + 1
            elif _may_be_rows(found[0], lines, delimiter, lines_fit):
                quote_lines[at:after], after = line + at, at + 1
        starts_row[at + 1 : after] = False
        odd[at] = not plain.fullmatch(data, start, int(bounds[after]))
    firsts = np.flatnonzero(starts_row[:count])
    offsets = pa.py_buffer(np.append(bounds[firsts], bounds[count]).astype(np.int32))
    texts = pa.Array.from_buffers(pa.binary(), len(firsts), [None, offsets, pa.py_buffer(data)])
    others = map(from_numpy, (firsts + line, odd[firsts], quote_lines[firsts]))
    return pa.record_batch([texts, *others], ["text", "line", "odd", "quote_line"]), line + count


def regrouped(runs: Iterable[pa.RecordBatch], count: int, size: int) -> Iterator[pa.RecordBatch]:
    """Yield the same rows `count` at a time, or fewer once they pass `size` bytes."""
    held, held_rows, held_bytes = [], 0, 0
    for rows in runs:
        while len(rows):
            part, rows = rows[: count - held_rows], rows[count - held_rows :]
            held.append(part)
            held_rows, held_bytes = held_rows + len(part), held_bytes + len(text_bytes(part["text"]))
            if held_rows == count or held_bytes > size:
                yield pa.concat_batches(held)
                held, held_rows, held_bytes = [], 0, 0
    if held:
        yield pa.concat_batches(held)


def split_cells(row: bytes, delimiter: str, padding: str | None = None) -> list[str]:
    """Split a row. A quote that opens no whole cell is text.

    Spaces round a cell are dropped, unless quoted. Given a pattern of `padding`, only that is.
    """
    text = _decoded(row, delimiter)
    if padding is None and delimiter != " " and '"' not in text:
        cells = text.split(delimiter)
        return [cell.strip(" ") for cell in cells] if " " in text else cells
    return [
        _unpadded(found[2], padding) if found[1] is None else found[1].replace('""', '"')
        for found in _find_cells(text, delimiter)
    ]


def _unpadded(cell: str, padding: str | None) -> str:
    return cell.strip(" ") if padding is None else re.sub(padding, "", cell)


def _decoded(row: bytes, delimiter: str) -> str:
    text = row.decode(errors="backslashreplace").rstrip("\r\n")
    return text.strip(" ") if delimiter == " " else text


def _find_cells(text: str, delimiter: str) -> list[re.Match[str]]:
    """Match each cell. The first group is what stands inside quotes, and the second a cell that has none."""
    cells, at, next_cell = [], 0, _cell_pattern(delimiter).match
    while True:
        found = next_cell(text, at)
        assert found is not None
        cells.append(found)
        if found.end() >= len(text):
            return cells
        at = found.end() + 1


def padding_of(rows: Sequence[bytes], delimiter: str, has_header: bool) -> list[str]:
    """Return for each column a pattern of the spaces that only lay the file out, as in `a, b, c`; or else "".

    They are those of the first row, if most of the others have some too.
    """
    found = []
    written = ([cell[0] for cell in _find_cells(_decoded(row, delimiter), delimiter)] for row in rows)
    for first, *others in zip_longest(*written, fillvalue=""):
        cells, sides = list(filter(None, others)) or [first], []
        if first.startswith(" ") and 2 * sum(cell.startswith(" ") for cell in cells) > len(cells):
            sides.append("^ +" if has_header and first.startswith("  ") else "^ ")
        # Each text of a corpus may end in a space, so only a name can show that one is padding.
        if has_header and first.endswith(" ") and 2 * sum(cell.endswith(" ") for cell in cells) > len(cells):
            sides.append(" +$")
        found.append("|".join(sides))
    return found


def line_ends(data: bytes) -> Array:
    """Return the offsets just past each LF, CRLF or lone CR."""
    octets = np.frombuffer(data, np.uint8)
    ends = octets == _LF
    if b"\r" in data:
        returns = np.flatnonzero(octets == _CR)
        ends[returns[~ends[np.minimum(returns + 1, len(data) - 1)]]] = True
    return np.flatnonzero(ends) + 1


def are_blank(rows: pa.RecordBatch, delimiter: str) -> Array:
    """Flag the rows of nothing but delimiters, quotes and spaces."""
    filler = "".join(rf"\x{byte:02x}" for byte in b' \t\r\n",;|' + delimiter.encode())
    return to_flags(pc.match_substring_regex(rows["text"], rf"\A[{filler}]*\z"))


def _lines_with_loose_quotes(data: bytes, bounds: Array, delimiter: str) -> list[int]:
    """Find the lines on which the quotes do not simply pair up round whole cells."""
    if b'"' not in data:
        return []
    octets = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(octets == _QUOTE)
    before_line = np.searchsorted(quotes, bounds)
    counts = np.diff(before_line)
    line_of = np.repeat(np.arange(len(counts)), counts)
    closing = (np.arange(len(quotes)) - before_line[line_of]) & 1
    # The data's last byte ends a line, so it also serves as what precedes the first.
    beside = octets[quotes + 2 * closing - 1]
    is_edge = np.zeros(256, bool)
    is_edge[list(b'\r\n"' + delimiter.encode())] = True
    loose = (counts & 1).astype(bool)
    loose[line_of[~is_edge[beside]]] = True
    return np.flatnonzero(loose).tolist()


def _each_line_fits(row: bytes, delimiter: str, width: int) -> bool:
    lines, mark = list(filter(bytes.strip, row.splitlines())), delimiter.encode()
    if width < 2 or any(line.count(mark) < width - 1 for line in lines):  # most paragraphs, at little cost
        return False
    return all(len(split_cells(line, delimiter)) == width for line in lines)


def _lines_like_rows(row: bytes, delimiter: str) -> list[list[str]]:
    """Split the later lines of a row that have as many cells as its first, if that is a full row by itself."""
    first, *others = (split_cells(line, delimiter) for line in row.splitlines())
    if len(first) < max(2, len(split_cells(row, delimiter))):
        return []
    return [cells for cells in others if len(cells) == len(first)]


def _hold_numbers(lines: list[list[str]]) -> bool:
    return any(sum(map(is_number, cells)) * 3 >= len(cells) for cells in lines)


def _may_be_rows(row: bytes, lines: list[list[str]], delimiter: str, all_fit: bool) -> bool:
    """Tell rows of words between two stray quotes from a paragraph. `lines` are those that are like rows."""
    first, *others = filter(bytes.strip, row.splitlines())
    mark = delimiter.encode()
    if delimiter == "\t":  # a paragraph seldom holds one
        return len(lines) * 2 >= len(others)
    if delimiter == " " or (first.lstrip(b'"').startswith(mark) and not all_fit):
        return False
    # In a paragraph a space follows each comma, which tells nothing if one follows the delimiters too.
    is_spaced = all(mark + b" " in line for line in others if mark in line)
    if is_spaced and mark + b' "' not in first:
        return False
    return all_fit or sum(bool(cells[0].strip('"')) for cells in lines) * 2 >= len(others)


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    mark = re.escape(delimiter)
    skipped, gap = (" *+", "") if delimiter == " " else ("", " *+")
    return re.compile(rf'{skipped}(?:{gap}"({_INSIDE_QUOTES})"{gap}(?={mark}|\Z)|([^{mark}]*+))')


@cache
def _row_patterns(delimiter: str) -> tuple[re.Pattern[bytes], ...]:
    """Compile patterns for any row, a row whose last quote is still open, and a row that Arrow reads alike."""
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
