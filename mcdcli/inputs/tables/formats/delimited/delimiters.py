"""Which character separates a table's cells."""

import re

from mcdcli.inputs.tables.columns import folded
from mcdcli.inputs.tables.dialect import DialectError
from mcdcli.inputs.tables.formats.delimited.rows import find_rows, split_cells
from mcdcli.inputs.tables.formats.headers import usual_width
from mcdcli.inputs.tables.numbers import is_number

_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe"}
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 2000
_HEADER_LINES = 4
_ANY = re.compile(r"[,;\t|]")
_UNUSED = "\x1f"
_FOREIGN = re.compile(r"[;\t|]|,(?! )")  # a comma before a space is prose


def guess_delimiter(sample: bytes, table: str, usual: str | None = None) -> str:
    """Pick the delimiter that splits the rows most evenly, and leaves the fewest other delimiters inside cells.

    The `usual` one, a policy's, may be any character, and wins a tie.
    """
    tried = [usual, *_NAMES] if usual else _NAMES
    merits = {each: _merit(_rows(sample, each)) for each in tried if each.encode() in sample}
    ranked = sorted((each for each in merits if merits[each] > 0), key=lambda each: -merits[each])
    if len(ranked) > 1 and ranked[0] != usual and merits[ranked[0]] == merits[ranked[1]]:
        raise DialectError(
            f"The cells of {table} could be separated by {_NAMES[ranked[0]]}s or by {_NAMES[ranked[1]]}s",
            f"Say which, such as --delimiter {_NAMES[ranked[1]]}.",
        )
    if ranked:
        return ranked[0]
    return " " if b" " in sample and _is_aligned_by_spaces(_rows(sample, " ")) else ","


def lone_column_delimiter(sample: bytes, known: set[str]) -> str | None:
    """Return a delimiter that splits no row, if the first line is one `known` name and not a title.

    Nothing shows the delimiter of one column, and its texts may hold any of the others.
    """
    first, *others = (
        [folded(cell.strip('"')) for cell in _ANY.split(line.decode(errors="replace"))]
        for line in sample.strip().splitlines()[:_HEADER_LINES]
    )
    if len(first) > 1 or first[0] not in known or any(len(each) > 1 and known & {*each} for each in others):
        return None
    return "," if all(len(cells) == 1 for cells in _rows(sample, ",")) else _UNUSED


def _rows(sample: bytes, delimiter: str) -> list[list[str]]:
    rows = find_rows(sample, delimiter, 1, final=True)[0]
    split = (split_cells(text, delimiter) for text in rows["text"][:_SAMPLE_ROWS].to_pylist())
    return [cells for cells in split if any(cell.strip() for cell in cells)]


def _merit(rows: list[list[str]]) -> float:
    width = usual_width(rows)
    if width == 1:
        return 0
    even = [cells for cells in rows if len(cells) == width]
    below = rows[rows.index(even[0]) :]
    if sum(len(cells) > 1 for cells in below) * 2 < len(below) or (
        len(even) == 1 and len(below) * 3 < len(rows)
    ):
        return 0  # a lone column, with a stray delimiter in its title or in a cell
    clean = [
        all(not _FOREIGN.search(cell) or is_number(cell) for cell in cells[:_SAMPLE_CELLS])
        for cells in even[: max(5, _SAMPLE_CELLS // width)]
    ]
    return len(even) / len(rows) + sum(clean) / len(clean) + clean[0] / 2


def _is_aligned_by_spaces(rows: list[list[str]]) -> bool:
    """Tell whether spaces separate numbers, as in the output of numpy.savetxt and in many older data sets."""
    rows = [cells for cells in rows if not cells[0].startswith("#")]
    width = usual_width(rows)
    even = [cells for cells in rows if len(cells) == width]
    return width > 1 and len(even) >= 0.9 * len(rows) and sum(map(is_number, even[-1])) * 2 > width
