"""Which of a table's first rows is its header, and what its columns are called."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from statistics import median_high

from mcdcli.inputs.file_types import IMAGE_SUFFIXES, suffix_of
from mcdcli.inputs.tables.columns import folded, unnamed
from mcdcli.inputs.tables.dialect import DialectError
from mcdcli.inputs.tables.numbers import is_value, is_word, quoted

_MOST_TITLE_ROWS = 100
_PROBED_CELLS = 3000


@dataclass(frozen=True)
class Top:
    """Where a table starts, among the first rows that are not blank."""

    start: int
    has_header: bool
    below: int = 0  # further rows of the header

    @property
    def data(self) -> int:
        return self.start + self.has_header + self.below


class _Body:
    """What the data rows are like."""

    def __init__(self, rows: Sequence[list[str]]) -> None:
        self.width = usual_width(rows)
        even = [cells for cells in rows if len(cells) == self.width]
        probes = (even[1:] or even)[-max(5, min(30, _PROBED_CELLS // self.width)) :]
        self.filled = median_high(map(_filled, probes))
        self.numeric = [
            at
            for at in range(min(self.width, _PROBED_CELLS))
            if (values := sum(is_value(cells[at]) for cells in probes))
            and (len(probes) < 8 or values * 3 >= sum(is_word(cells[at]) for cells in probes))
        ]

    def words_and_values(self, cells: list[str]) -> tuple[int, int]:
        """Count the words and the values that a row holds above the numeric columns."""
        above = [cells[at] for at in self.numeric if at < len(cells)]
        return sum(map(is_word, above)), sum(map(is_value, above))

    def is_title(self, cells: list[str]) -> bool:
        comment = cells[0].startswith("#") and len(cells) != self.width
        return comment or _filled(cells) * 2 <= self.filled


def find_top(rows: Sequence[list[str]], known: set[str], titles: bool, no_header: bool, table: str) -> Top:
    """Find the header, or the first data row.

    `known` holds folded names that the run expects. Unless `titles`, the first row is header or data.
    """
    body = _Body(rows)
    candidates = []
    for at, cells in enumerate(rows[: _MOST_TITLE_ROWS if titles else 1]):
        words, values = body.words_and_values(cells)
        if titles and body.is_title(cells):
            continue
        candidates.append(at)
        is_data = values > words if body.numeric else len(candidates) > 5
        if is_data and _filled(cells) >= body.filled and len(cells) >= body.width:
            break

    def merit(at: int) -> tuple[bool, bool, int, int]:
        cells = rows[at]
        words, values = body.words_and_values(cells)
        named = len(cells) >= body.filled and any(folded(cell) in known and is_word(cell) for cell in cells)
        worded = words > values or not body.numeric or _counts_columns(cells)
        return named, worded, min(_filled(cells), body.filled), -at

    best = max(candidates or [0], key=merit)
    named, worded, *_ = merit(best)
    if no_header or (not named and (not worded or _names_an_image(rows[best]))):
        start = _first_data_row(rows, candidates, body) if titles else 0
        words = body.words_and_values(rows[start])[0]
        if no_header or not words or _names_an_image(rows[start]):
            return Top(start, has_header=False)
        if titles:
            word = next(
                rows[start][at] for at in body.numeric if at < len(rows[start]) and is_word(rows[start][at])
            )
            raise DialectError(
                f"The first row of {table} holds both numbers and text ({quoted(word)}), so it may be a header or data",
                "Add --no-header if it is data, or else --skip-rows with the number of lines above it.",
            )
    return Top(best, has_header=True)


def whole_header(rows: Sequence[list[str]], top: Top, known: set[str]) -> tuple[list[str] | None, Top]:
    """Return the header, if any. Where it has several rows, a `known` name such as id may stand in another."""
    if not top.has_header:
        return None, top
    if top.data < len(rows) and _is_under_groups(rows[top.start], rows[top.data], _Body(rows), known):
        top = replace(top, start=top.data, below=0)
    header = list(rows[top.start])

    def names_in(cells: list[str]) -> dict[int, str]:
        pairs = enumerate(zip(header, cells, strict=False))
        found = {at: cell for at, (own, cell) in pairs if not own and is_word(cell) and folded(cell) in known}
        return {at: cell for at, cell in found.items() if folded(cell) not in map(folded, header)}

    others = list(rows[max(top.start - 2, 0) : top.start])
    for cells in rows[top.data : top.data + 1]:  # pandas names the index in a row of its own
        if 0 < len(names_in(cells)) == sum(map(bool, cells)):
            others, top = [*others, cells], replace(top, below=top.below + 1)
    for cells in reversed(others):
        for at, name in names_in(cells).items():
            header[at] = name
    return header, top


def _is_under_groups(upper: list[str], cells: list[str], body: _Body, known: set[str]) -> bool:
    """Tell whether a row names the columns of numbers, of which the `upper` one names only groups."""
    pairs = list(zip_longest(upper, cells, fillvalue=""))
    return (
        body.words_and_values(cells) == (sum(bool(pairs[at][1]) for at in body.numeric if at < len(pairs)), 0)
        and any(folded(above) in known and not own for above, own in pairs)
        and any(pairs[at][1] and not pairs[at][0] for at in body.numeric if at < len(pairs))
    )


def column_names(header: list[str] | None, data: Sequence[list[str]]) -> list[str]:
    """Name the columns, but for trailing ones with neither a name nor data. With no header, they are 1, 2, ..."""
    used = median_high([_used(cells) for cells in data] or [0])
    if header is None:
        width = usual_width(data)
        return [str(at + 1) for at in range(max(_used(cells) for cells in data if len(cells) == width))]
    names = [" ".join(cell.split()) for cell in header]
    names[0] = names[0].removeprefix("# ") if not names[0].startswith("# of ") else names[0]  # numpy.savetxt
    width = max(_used(names), min(used, len(names)))
    return [name or unnamed(at) for at, name in enumerate(names[:width])]


def usual_width(rows: Iterable[list[str]]) -> int:
    """Return the number of cells that accounts for the most delimiters, so that many title lines do not win."""
    counts = Counter(map(len, rows))
    # One very long row must not win either.
    cap = 2 * max((width for width, count in counts.items() if count > 1 and width > 1), default=1 << 30)
    return max(
        counts, key=lambda width: (counts[width] * (width - 1 if width <= cap else 1), width), default=1
    )


def _first_data_row(rows: Sequence[list[str]], candidates: list[int], body: _Body) -> int:
    """Find the start of a table with no header, where a damaged first row must not pass for a title."""
    start = candidates[0] if candidates else 0
    while start and (len(rows[start - 1]) > 1 or is_value(rows[start - 1][0])):
        words, values = body.words_and_values(rows[start - 1])
        if words or not values or rows[start - 1][0].endswith(":"):
            break
        start -= 1
    return start


def _counts_columns(cells: list[str]) -> bool:
    """Tell whether a row is 0, 1, 2, ..., as pandas names a plain array's columns."""
    numbers = cells[not cells[0] : _used(cells)]
    return len(numbers) + (not cells[0]) >= 3 and numbers == list(map(str, range(len(numbers))))


def _names_an_image(cells: list[str]) -> bool:
    return any(suffix_of(cell) in IMAGE_SUFFIXES for cell in cells[:20])


def _filled(cells: list[str]) -> int:
    """Count the filled cells. The first always counts, since an index column has an empty name."""
    return sum(map(bool, cells[1:])) + 1


def _used(cells: list[str]) -> int:
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)
