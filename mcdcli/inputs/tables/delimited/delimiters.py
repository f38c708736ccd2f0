"""Which character parts a table's cells."""

import re
from collections import Counter
from collections.abc import Iterable

from mcdcli.errors import UsageError
from mcdcli.inputs.tables.delimited.rows import find_rows
from mcdcli.inputs.tables.numbers import is_number

_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe"}
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 2000
_FOREIGN = re.compile(r"[;\t|]|,(?! )")  # a comma before a space is prose


def guess_delimiter(sample: bytes, table: str, usual: str | None = None) -> str:
    """The one that parts the rows most evenly, and leaves the fewest other delimiters inside cells.

    The `usual` one, a policy's, may be any character, and wins a tie.
    """
    tried = [usual, *_NAMES] if usual else _NAMES
    merits = {each: _merit(_rows(sample, each)) for each in tried if each.encode() in sample}
    ranked = sorted((each for each in merits if merits[each] > 0), key=lambda each: -merits[each])
    if len(ranked) > 1 and ranked[0] != usual and merits[ranked[0]] == merits[ranked[1]]:
        raise UsageError(
            f"The cells of {table} could be parted by {_NAMES[ranked[0]]}s or by {_NAMES[ranked[1]]}s; "
            f"say which, such as --delimiter {_NAMES[ranked[1]]}."
        )
    if ranked:
        return ranked[0]
    return " " if b" " in sample and _is_aligned_by_spaces(_rows(sample, " ")) else ","


def usual_width(rows: Iterable[list[str]]) -> int:
    """The number of cells that accounts for the most delimiters, so that many title lines do not win."""
    counts = Counter(map(len, rows))
    # One very long row must not win either.
    cap = 2 * max((width for width, count in counts.items() if count > 1 and width > 1), default=1 << 30)
    return max(
        counts, key=lambda width: (counts[width] * (width - 1 if width <= cap else 1), width), default=1
    )


def _rows(sample: bytes, delimiter: str) -> list[list[str]]:
    rows = find_rows(sample, delimiter, 1, final=True)[0]
    split = (rows.cells(at, delimiter) for at in range(min(len(rows), _SAMPLE_ROWS)))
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
    """As numpy.savetxt writes, and many older data sets."""
    rows = [cells for cells in rows if not cells[0].startswith("#")]
    width = usual_width(rows)
    even = [cells for cells in rows if len(cells) == width]
    return width > 1 and len(even) >= 0.9 * len(rows) and sum(map(is_number, even[-1])) * 2 > width
