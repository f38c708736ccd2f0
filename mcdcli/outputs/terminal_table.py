"""Results as an aligned table, for reading rather than parsing."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from mcdcli.outputs.terminal import aligned, printable
from mcdcli.tasks import Task
from mcdcli.types import AREA, ROW_DIGEST

# Measures that rarely decide are left to the other formats.
_LEFT_OUT = {"epistemic", "aleatoric", "total", "entropy", "mutual_information", "variation_ratio"}
_FIGURE_WIDTH = 9
_LONGEST = 300  # characters of a cell
_FIRST_ROWS = 50  # are printed together, so that they line up with the header whatever the shard size
_BOLD, _YELLOW, _PLAIN = "\x1b[1m", "\x1b[33m", "\x1b[0m"


class AlignedLines:
    """Turns batches into lines, with the header first. Columns widen as rows stream in.

    `names` picks and orders the columns, and `formats` gives some of them a fixed number of decimals.
    """

    def __init__(
        self, schema: pa.Schema, names: Sequence[str] = (), formats: Mapping[str, str] | None = None
    ) -> None:
        self._names = [name for name in names or schema.names if name not in {*_LEFT_OUT, ROW_DIGEST}]
        self._formats = formats or {}
        self._figures = {
            at
            for at, name in enumerate(self._names)
            if pa.types.is_floating(schema.field(name).type) and name not in self._formats
        }
        self._widths = [_FIGURE_WIDTH if at in self._figures else 0 for at in range(len(self._names))]
        self._header = [tuple(map(printable, self._names))]

    def __call__(self, batch: pa.RecordBatch) -> bytes:
        return "".join(line + "\n" for line in self.lines(batch)).encode()

    def lines(self, batch: pa.RecordBatch | pa.Table) -> list[str]:
        columns = [
            [_cell(value, self._formats.get(name)) for value in batch.column(name).to_pylist()]
            for name in self._names
        ]
        rows, self._header = [*self._header, *zip(*columns, strict=True)], []
        return aligned(rows, self._widths, self._figures)


class TerminalTable:
    """Writes the columns that fit a terminal's line, with referred rows in colour."""

    def __init__(
        self,
        schema: pa.Schema,
        task: Task,
        has_areas: bool,
        print_lines: Callable[[list[str]], None],
        colour: bool,
    ) -> None:
        hidden = {"least_confidence", "reason", "detail"}  # `detail` comes last, and names the measure
        if not task.predicts_classes:  # its `prediction` is the mean
            hidden.add("mean")
        areas = []
        if task.per_pixel and has_areas:
            areas = [AREA + part + name for name in task.predictions for part in ("", "std_")]
            # The background's pair says nothing, and the figures of the most uncertain pixels would mislead.
            hidden |= {*areas[: 2 * task.has_background], "top_class", "mean", "std"}
        names = [name for name in schema.names if name not in hidden] + ["detail"]
        formats = {}
        if (
            task.predicts_classes
        ):  # probabilities line up at fixed decimals; a regression's values have any size
            floats = [name for name in names if schema.field(name).type == pa.float64()]
            formats = {name: ".0f" if name in areas else ".4f" for name in floats}
        self._aligned = AlignedLines(schema, names, formats)
        self._print_lines, self._colour = print_lines, colour
        self._held: list[pa.RecordBatch] = []
        self._started = False

    def write(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self._held.append(batch)
        if self._started or sum(each.num_rows for each in self._held) >= _FIRST_ROWS:
            self.flush()

    def flush(self) -> None:
        if not self._held:
            return
        rows = pa.Table.from_batches(self._held)
        lines = self._aligned.lines(rows)
        if self._colour:
            styles = [_YELLOW if referred else "" for referred in rows["refer"].to_pylist()]
            if not self._started:
                styles.insert(0, _BOLD)
            lines = [
                style + line + _PLAIN if style else line for style, line in zip(styles, lines, strict=True)
            ]
        self._held, self._started = [], True
        self._print_lines(lines)


def _cell(value: Any, number_format: str | None) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return format(value, number_format or (".0f" if 1e4 <= abs(value) < 1e9 else ".4g"))
    if isinstance(value, bool):
        return str(value).lower()
    return printable(_shortened(str(value)))


def _shortened(text: str) -> str:
    """Cut the middle out of a long cell, to whose width every later line would be padded."""
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}...{text[-_LONGEST // 2 + 3 :]}"
