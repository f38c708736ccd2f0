"""Rows as an aligned table, for reading rather than parsing."""

from typing import Any

import pyarrow as pa

from mcdcli.outputs.terminal import aligned, printable
from mcdcli.records import ROW_DIGEST

_BRIEF = ("epistemic", "aleatoric", "total", "entropy", "mutual_information", "variation_ratio")
_FIGURE_WIDTH = 9
_LONGEST = 300  # characters


class AlignedLines:
    """Columns widen as rows stream in. The measures that rarely decide are left to the other formats."""

    def __init__(self, schema: pa.Schema) -> None:
        self._names = [name for name in schema.names if name not in (*_BRIEF, ROW_DIGEST)]
        self._figures = {at for at, n in enumerate(self._names) if pa.types.is_floating(schema.field(n).type)}
        self._widths = [_FIGURE_WIDTH * (at in self._figures) for at in range(len(self._names))]
        self._header = [tuple(map(printable, self._names))]

    def __call__(self, batch: pa.RecordBatch) -> bytes:
        columns = [map(_cell, batch.column(name).to_pylist()) for name in self._names]
        rows, self._header = [*self._header, *zip(*columns, strict=True)], []
        return "".join(line + "\n" for line in aligned(rows, self._widths, self._figures)).encode()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else printable(_cut(str(value)))


def _cut(text: str) -> str:
    """Every later line would be padded to the longest cell."""
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}...{text[-_LONGEST // 2 + 3 :]}"
