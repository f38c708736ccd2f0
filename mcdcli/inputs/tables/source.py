"""Rows of tables as items."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, text_array, text_scalar, to_flags
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.digests import row_digests
from mcdcli.inputs.encoding.binder import Binder
from mcdcli.inputs.encoding.rows import RowEncoder
from mcdcli.inputs.folders import id_of
from mcdcli.inputs.source import Input, Kind, Opening, Source
from mcdcli.inputs.tables.features import find_id_column
from mcdcli.inputs.tables.opening import open_table
from mcdcli.inputs.tables.piece import Piece, Selection
from mcdcli.inputs.tables.table import Table
from mcdcli.settings.applicability import InputForm, check_input
from mcdcli.settings.declarations import FOLDERS
from mcdcli.types import Fault, InputFile, Items

# Neither a spreadsheet's row of totals nor a row that nobody can trace may get a score.
_SUMMARIES = ("total", "totals", "subtotal", "grand total", "sum", "average", "mean", "summe", "gesamt")
_SPELLINGS = [case(word) for word in _SUMMARIES for case in (str, str.title, str.upper)]
_NO_ITEM = text_array(["", *_SPELLINGS, *(each + ":" for each in _SPELLINGS)])


@dataclass(frozen=True)
class _Reading:
    """What to take from one table. The selection's text columns end with the kept ones, then the id's."""

    selection: Selection
    kept: tuple[str, ...]
    id_column: str | None
    file: str  # empty where the run has one table
    delimiter: str


@dataclass(frozen=True)
class TableShard:
    piece: Piece
    first_number: int
    reading: _Reading
    row_encoder: RowEncoder
    inputs: tuple[str, ...]  # the model's, in its order
    files: Sequence[InputFile] = ()

    def __len__(self) -> int:
        return len(self.piece)

    def load(self) -> Items:
        reading, own = self.reading, self.row_encoder.text_count
        cells = self.piece.read(reading.selection)
        fed = self.row_encoder.encode(cells.values, cells.texts[:own])
        problems = fed.problems
        if reading.id_column is None:
            ids = self._numbers()
        else:
            ids = cells.texts[-1]
            for row in np.flatnonzero(to_flags(pc.is_in(ids, _NO_ITEM))).tolist():
                id = ids[row].as_py()
                problems[row] = (
                    f'"{id}" in column {reading.id_column} marks a summary row, not an item'
                    if id
                    else f"empty cell in column {reading.id_column}"
                )
        problems |= cells.problems
        where = f"{reading.file}, " if reading.file else ""
        features = (*reading.selection.numeric, *reading.selection.text[:own])
        faults = {
            row: Fault(
                "invalid",
                f"{where}{self.piece.place(row)}: {problems[row]}",
                content=self.piece.content(row, features if ids[row].as_py() else None),
            )
            for row in sorted(problems)
        }
        kept = dict(zip(reading.kept, cells.texts[own:], strict=False))
        digests = row_digests(self.row_encoder.columns, cells.values, cells.texts[:own], faults)
        return replace(fed.items(ids, self.inputs, faults), kept=kept, digests=digests)

    def _numbers(self) -> pa.Array:
        numbers = from_numpy(np.arange(len(self)) + self.first_number).cast(pa.string())
        if not self.reading.file:
            return numbers
        return pc.binary_join_element_wise(text_scalar(self.reading.file), numbers, text_scalar(":"))


class TableSource(Source):
    def __init__(self, kind: Kind, opening: Opening) -> None:
        inputs, settings = opening.inputs, opening.settings
        self.kind, self.kept_columns, self._allow_empty = kind, opening.kept_columns, opening.allow_empty
        self._wanted_by = opening.wanted_by
        self._inputs, self._specs, self._settings = inputs, opening.specs, settings
        check_input(settings, InputForm.TABLE)
        if settings.case == FOLDERS:
            raise UsageError(
                "--case folders is for images; for a table, name a column, or use --case-pattern."
            )
        self._binder = binder = Binder(opening.specs, settings, opening.left_out)
        # Every table is checked before any is scored. Files are then closed, since there may be thousands.
        self._tables: list[tuple[Table | None, _Reading]] = []
        for name in inputs:
            table = self._open(name)
            try:
                reading = self._reading_of(table, name)
            except BaseException:
                table.close()
                raise
            reopens = len(inputs) > 1 and name != "-" and os.path.isfile(str(name))
            if reopens:
                table.close()
            self._tables.append((None if reopens else table, reading))
        self.shapes = tuple(binder.shapes[spec.name] for spec in opening.specs)
        self.has_ids = all(reading.id_column is not None for _, reading in self._tables)
        # For labels that stand beside the features. Tables that differ leave the labels to show their own.
        styles = {reading.selection.style for _, reading in self._tables}
        self.number_style = styles.pop() if len(styles) == 1 else None
        self.delimiter = max(reading.delimiter for _, reading in self._tables)
        self.resolved, self._remarks = binder.resolved, list(binder.remarks)
        self.skips_rows = False  # once read: whether row numbers differ from the rows' places
        self._finished = 0
        self._current: Table | None = None

    def shards(self, size: int) -> Iterator[TableShard]:
        total, row_encoder, inputs = 0, self._binder.row_encoder, tuple(spec.name for spec in self._specs)
        assert row_encoder is not None
        for name, (held, reading) in zip(self._inputs, self._tables, strict=True):
            with closing(held or self._open(name)) as table:
                reading = reading if held else self._reading_of(table, name)
                self._current, count = table, 0
                for piece in table.pieces(size, reading.selection):
                    yield TableShard(piece, count + 1, reading, row_encoder, inputs)
                    count += len(piece)
            if reading.id_column is None and (line := table.reader.skipped_line):
                self.skips_rows = True
                warn(
                    f"{table.columns.table} has an empty row on line {line}. Empty rows get no "
                    "number, so the ids below it are lower than the rows' places. Remove them, or add a column "
                    "called id."
                )
            self._remarks += table.remarks()
            self._current, self._finished, total = None, self._finished + 1, total + count
        if not total and not self._allow_empty:
            raise McdcliError(f"{table.columns.table} has a header but no rows; check how it was exported.")

    def progress(self) -> float | None:
        share = self._current.share() if self._current else 0.0
        return None if share is None else (self._finished + share) / len(self._inputs)

    def remarks(self) -> list[str]:
        return self._remarks + (self._current.remarks() if self._current else [])

    def _open(self, name: Input) -> Table:
        known = (self._settings.id_column or "id", *self._binder.known_names, *self.kept_columns)
        spec, *others = self._specs
        return open_table(name, self._settings, known, not others and (spec.shape == (1,) or spec.width == 1))

    def _reading_of(self, table: Table, name: Input) -> _Reading:
        settings = self._settings
        id_at = find_id_column(table, settings)
        selection = self._binder.bind(table, id_at)
        text = [table.columns.require(each, self._wanted_by(each)) for each in self.kept_columns]
        return _Reading(
            replace(selection, text=(*selection.text, *text, *([] if id_at is None else [id_at]))),
            self.kept_columns,
            None if id_at is None else table.columns.names[id_at],
            id_of(str(name)) if len(self._inputs) > 1 else "",
            table.reader.delimiter,
        )
