"""Rows of tables as items."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow.compute as pc

from mcdcli.arrow import text_array, to_flags
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.digests import row_digests
from mcdcli.inputs.encoding.batch import numbered_ids
from mcdcli.inputs.encoding.row_setup import RowSetup
from mcdcli.inputs.encoding.rows import RowEncoder
from mcdcli.inputs.folders import id_of
from mcdcli.inputs.source import Input, Kind, Opening, Source
from mcdcli.inputs.tables.appended import LineStart
from mcdcli.inputs.tables.features import find_id_column
from mcdcli.inputs.tables.formats.reader import Reader
from mcdcli.inputs.tables.opening import open_table
from mcdcli.inputs.tables.piece import Piece, Selection
from mcdcli.inputs.tables.table import Table
from mcdcli.settings.applicability import InputForm, check_input
from mcdcli.settings.declarations import FOLDERS
from mcdcli.types import Fault, InputFile, Items

# Neither a spreadsheet's row of totals nor a row that nobody can trace may get a score.
_SUMMARIES = ("total", "totals", "subtotal", "grand total", "sum", "average", "mean", "summe", "gesamt")
_SPELLINGS = [case(word) for word in _SUMMARIES for case in (str, str.title, str.upper)]
_NO_ITEM = pc.SetLookupOptions(text_array(["", *_SPELLINGS, *(each + ":" for each in _SPELLINGS)]))


@dataclass(frozen=True)
class _Reading:
    """What to take from one table. The selection's text columns end with the kept ones, then the id's."""

    selection: Selection
    kept: tuple[str, ...]
    id_column: str | None
    file: str  # empty where the run has one table
    delimiter: str
    expected_rows: int | None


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
        batch = self.row_encoder.encode(cells.values, cells.texts[:own])
        problems = batch.problems
        if reading.id_column is None:
            ids = numbered_ids(self.first_number, len(self), reading.file)
        else:
            ids = cells.texts[-1]
            for row in np.flatnonzero(to_flags(pc.is_in(ids, options=_NO_ITEM))).tolist():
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
        return replace(batch.items(ids, self.inputs, faults), kept=kept, digests=digests)


class TableSource(Source):
    def __init__(self, kind: Kind, opening: Opening, opened: Table | None = None) -> None:
        """Check the tables. The only one may have been `opened` already."""
        inputs, settings = opening.inputs, opening.settings
        self.kind, self._opening = kind, opening
        check_input(settings, InputForm.TABLE)
        if settings.case == FOLDERS:
            raise UsageError(
                "--case folders is for images; for a table, name a column, or use --case-pattern."
            )
        self._setup = setup = RowSetup(opening.specs, settings, opening.left_out)
        # Every table is checked before any is scored. Files are then closed, since there may be thousands.
        self._tables: list[tuple[Table | None, _Reading]] = []
        for name in inputs:
            table = opened or self._open(name)
            try:
                reading = self._reading_of(table, name)
            except BaseException:
                table.close()
                raise
            reopens = len(inputs) > 1 and name != "-" and os.path.isfile(str(name))
            if reopens:
                table.close()
            self._tables.append((None if reopens else table, reading))
        self._cells_mattered = table.cells_mattered
        self.may_wait = any(held and held.reader.share() is None for held, _ in self._tables)
        self.shapes = tuple(setup.shapes[spec.name] for spec in opening.specs)
        self.has_ids = all(reading.id_column is not None for _, reading in self._tables)
        # For labels that stand beside the features. Tables that differ leave the labels to show their own.
        styles = {reading.selection.style for _, reading in self._tables}
        self.number_style = styles.pop() if len(styles) == 1 else None
        self.delimiter = max(reading.delimiter for _, reading in self._tables)
        self.resolved, self._remarks = setup.resolved, list(setup.remarks)
        self.skips_rows = False  # once read: whether row numbers differ from the rows' places
        self.starts: Mapping[str, LineStart] = {}  # of tables whose earlier rows need not be handed out
        self._finished = 0
        self._current: Reader | None = None

    def of_table(self, name: Input, table: Table | None) -> Self:
        """Return a source that reads another table of the same layout as this one's only table."""
        other, ((_, reading),) = copy.copy(self), self._tables
        other._opening, other._remarks = replace(self._opening, inputs=[name]), list(self._remarks)
        if table and self._cells_mattered:
            reading = self._reading_of(table, name)
        elif table:
            reading = replace(reading, expected_rows=table.reader.expected_rows())
        other._tables, other.number_style = [(table, reading)], reading.selection.style
        return other

    def shards(self, size: int) -> Iterator[TableShard]:
        total, row_encoder = 0, self._setup.row_encoder
        inputs = tuple(spec.name for spec in self._opening.specs)
        assert row_encoder is not None
        for name, (held, reading) in zip(self._opening.inputs, self._tables, strict=True):
            with closing(held or self._open(name)) as table:
                reading = reading if held else self._reading_of(table, name)
                self._current, count = table.reader, 0
                if start := self.starts.get(str(name)):
                    table.reader.skip_to(*start)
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
            self._remarks += table.reader.remarks()
            self._current, self._finished, total = None, self._finished + 1, total + count
        if not total and not self._opening.allow_empty:
            raise McdcliError(f"{table.columns.table} has a header but no rows; check how it was exported.")

    def progress(self) -> float | None:
        share = self._current.share() if self._current else 0.0
        return None if share is None else (self._finished + share) / len(self._opening.inputs)

    def has_at_least(self, count: int) -> bool:
        return sum(rows for _, reading in self._tables if (rows := reading.expected_rows)) >= count

    def remarks(self) -> list[str]:
        return self._remarks + (self._current.remarks() if self._current else [])

    def _open(self, name: Input) -> Table:
        settings, (spec, *others) = self._opening.settings, self._opening.specs
        known = (settings.id_column or "id", *self._setup.known_names, *self._opening.kept_columns)
        return open_table(name, settings, known, not others and (spec.shape == (1,) or spec.width == 1))

    def _reading_of(self, table: Table, name: Input) -> _Reading:
        opening = self._opening
        id_at = find_id_column(table, opening.settings)
        selection = self._setup.select(table, id_at)
        kept = [table.columns.require(each, opening.wanted_by(each)) for each in opening.kept_columns]
        text = (*selection.text, *kept)
        # The results show a text as it was scored.
        scored = {text[at] for at in selection.verbatim}
        verbatim = tuple(at for at, column in enumerate(text) if column in scored)
        return _Reading(
            replace(selection, text=text if id_at is None else (*text, id_at), verbatim=verbatim),
            opening.kept_columns,
            None if id_at is None else table.columns.names[id_at],
            id_of(str(name)) if len(opening.inputs) > 1 else "",
            table.reader.delimiter,
            table.reader.expected_rows(),
        )
