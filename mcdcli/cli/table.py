"""Results on a terminal: the columns that fit a line, with referred rows in colour."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from mcdcli.arrow import text_array
from mcdcli.cli.progress import Progress
from mcdcli.outputs.aligned import AlignedLines
from mcdcli.outputs.formats import output_format
from mcdcli.outputs.terminal import print_lines
from mcdcli.outputs.writers import Writer, open_writer
from mcdcli.records import AREA
from mcdcli.segmentation.columns import area_classes
from mcdcli.settings import Settings

_BOLD, _YELLOW, _PLAIN = "\x1b[1m", "\x1b[33m", "\x1b[0m"
_FIRST_ROWS = 50  # are printed together, so that they line up with the header whatever the shard size


class TerminalTable:
    def __init__(self, schema: pa.Schema, progress: Progress) -> None:
        # `detail` gives the measure that referred a row, and in regression `prediction` is the mean.
        hidden = {"least_confidence", "reason", "detail"}
        hidden |= {"mean"} if "lower" in schema.names else set()
        self._areas = [AREA + part + name for name in area_classes(schema.names) for part in ("", "std_")]
        # Beside the areas, the figures of the most uncertain pixels would only mislead.
        hidden |= {"top_class", "mean", "std", *self._areas[:2]} if self._areas else set()
        shown = [name for name in schema.names if name not in hidden] + ["detail"]
        # Probabilities line up best at a fixed number of decimals; a regression's values have any size.
        self._fixed = [
            name for name in shown if "entropy" in schema.names and schema.field(name).type == pa.float64()
        ]
        self._lines = AlignedLines(
            pa.schema(
                (name, pa.string() if name in self._fixed else schema.field(name).type) for name in shown
            )
        )
        self._progress = progress
        self._colour = (
            sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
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
        (rows,) = pa.Table.from_batches(self._held).combine_chunks().to_batches()
        for name in self._fixed:
            form = ".0f" if name in self._areas else ".4f"
            cells = text_array("" if value is None else f"{value:{form}}" for value in rows[name].to_pylist())
            rows = rows.set_column(rows.schema.names.index(name), name, cells)
        lines = self._lines(rows).decode().split("\n")[:-1]
        if self._colour:
            styles = [_BOLD] * (not self._started) + [_YELLOW * bool(r) for r in rows["refer"].to_pylist()]
            lines = [
                style + line + _PLAIN if style else line for style, line in zip(styles, lines, strict=True)
            ]
        self._held, self._started = [], True
        with self._progress.paused():
            print_lines(lines)


@contextmanager
def open_standard_output(settings: Settings, schema: pa.Schema, progress: Progress) -> Iterator[Writer]:
    if (format := output_format(None, settings)) == "table":
        yield (table := TerminalTable(schema, progress))
        table.flush()
        return
    with open_writer(None, format, schema) as writer:
        yield writer
