"""What every kind of table hands over."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, to_flags, to_floats
from mcdcli.inputs.encoders.rows import first_gaps
from mcdcli.inputs.tables.columns import Columns
from mcdcli.inputs.tables.numbers import MISSING, NumberStyle
from mcdcli.records import Array

PIECE_BYTES = 4 << 20  # as text and as numbers, so that a piece of very wide rows stays small

_PLAIN_NUMBER = r"^-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?$"


@dataclass(frozen=True)
class Selection:
    """Which columns to read, by position."""

    numeric: tuple[int, ...] = ()
    text: tuple[int, ...] = ()
    style: NumberStyle = NumberStyle()  # noqa: RUF009
    gaps: bool = False  # a missing number is no problem, and stays NaN


@dataclass(frozen=True)
class Cells:
    """N rows."""

    values: Array  # (N, numeric columns) float64, the caller's to change; meaningless in a row with a problem
    texts: list[pa.Array]  # (N,) strings each
    problems: dict[int, str]  # such as: "n/a" in column bmi


class Piece(Protocol):
    """Consecutive rows, picklable, and not yet parsed."""

    def __len__(self) -> int: ...

    def read(self, selection: Selection) -> Cells: ...

    def place(self, row: int) -> str:
        """Where a person finds the row, such as: line 7."""

    def content(self, row: int, columns: Sequence[int] | None) -> bytes:
        """What tells an invalid row from an earlier one: its cells in `columns`, or all, as written."""


class Table(Protocol):
    columns: Columns
    has_header: bool

    def first_cells(self, column: int) -> list[str]:
        """The text of a column's first rows."""

    def number_style(self, numeric: Sequence[int]) -> NumberStyle: ...

    def pieces(self, size: int, selection: Selection) -> Iterator[Piece]:
        """Every data row once, at most `size` to a piece."""

    def share(self) -> float | None: ...

    def remarks(self) -> list[str]: ...

    def close(self) -> None: ...


def rows_per_piece(wanted: int, width: int) -> int:
    return max(1, min(wanted, PIECE_BYTES // 8 // max(1, width)))


def bad_numbers(values: Array, selection: Selection, cell: Callable[[int, int], str]) -> dict[int, int]:
    """For each row of (N, F) with a problem, the first column at fault. `cell(row, column)` is as written."""
    found = {}
    for row, first in first_gaps(values).items():
        if not selection.gaps:
            found[row] = selection.numeric[first]
            continue
        columns = (selection.numeric[at] for at in np.flatnonzero(~np.isfinite(values[row])))
        if (
            column := next((each for each in columns if cell(row, each).strip() not in MISSING), None)
        ) is not None:
            found[row] = column
    return found


def parse_column(column: pa.Array, style: NumberStyle) -> Array:
    """Strings -> (N,) float64, NaN where there is no number. Python sees only distinct unusual cells."""
    plain = column
    if style.mark == ",":
        plain = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
    elif style.mark is None:
        plain = pc.replace_substring(column, ".", "_")
    with contextlib.suppress(pa.ArrowInvalid):
        return to_floats(plain.cast(pa.float64()))
    values = np.full(len(column), np.nan)
    usual = to_flags(pc.match_substring_regex(plain, _PLAIN_NUMBER))
    values[usual] = to_floats(plain.filter(from_numpy(usual)).cast(pa.float64()))
    others = column.filter(from_numpy(~usual)).dictionary_encode()
    parsed = np.array([style.parse(cell) for cell in others.dictionary.to_pylist()], np.float64)
    values[~usual] = to_floats(from_numpy(parsed).take(others.indices))
    return values
