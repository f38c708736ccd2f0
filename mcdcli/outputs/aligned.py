"""Rows as an aligned table, for reading rather than parsing."""

import unicodedata
from typing import Any

import pyarrow as pa

from mcdcli.outputs.escaping import printable

_BRIEF = ("epistemic", "aleatoric", "total", "entropy", "mutual_information", "variation_ratio")
_FIGURE_WIDTH = 9


class AlignedLines:
    """Columns widen as rows stream in. The measures that rarely decide are left to the other formats."""

    def __init__(self, schema: pa.Schema) -> None:
        self._names = [name for name in schema.names if name not in _BRIEF]
        self._figures = [pa.types.is_floating(schema.field(name).type) for name in self._names]
        self._widths = [_FIGURE_WIDTH if figure else 0 for figure in self._figures]
        self._started = False

    def __call__(self, batch: pa.RecordBatch) -> bytes:
        columns = [[_cell(value) for value in batch.column(name).to_pylist()] for name in self._names]
        if not self._started:
            columns = [[printable(name), *cells] for name, cells in zip(self._names, columns, strict=True)]
            self._started = True
        for at, cells in enumerate(columns):
            width = self._widths[at] = max([self._widths[at], *map(_width, cells)])
            gaps = ((cell, " " * (width - _width(cell))) for cell in cells)
            columns[at] = [gap + cell if self._figures[at] else cell + gap for cell, gap in gaps]
        return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True)).encode()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else printable(str(value))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
