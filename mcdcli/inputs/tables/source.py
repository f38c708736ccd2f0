"""Rows of tables as items."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, text_array, text_scalar, to_flags
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.encoders.rows import RowEncoder, make_row_encoder, row_demand, row_shape
from mcdcli.inputs.ids import id_of
from mcdcli.inputs.source import Input, Kind, Opening, Source
from mcdcli.inputs.tables.cells import Piece, Selection, Table
from mcdcli.inputs.tables.columns import folded, listed
from mcdcli.inputs.tables.delimited.table import CsvTable
from mcdcli.inputs.tables.features import count_misfit, find_features, find_id_column
from mcdcli.inputs.tables.opening import open_table
from mcdcli.inputs.tables.scaler import read_scaler
from mcdcli.records import Fault, InputFile, Items, Tensors
from mcdcli.settings.declarations import FOLDERS

# Neither a spreadsheet's row of totals nor a row that nobody can trace may get a score.
_SUMMARIES = ("total", "totals", "subtotal", "grand total", "sum", "average", "mean", "summe", "gesamt")
_SPELLINGS = [case(word) for word in _SUMMARIES for case in (str, str.title, str.upper)]
_NO_ITEM = text_array(["", *_SPELLINGS, *(each + ":" for each in _SPELLINGS)])


@dataclass(frozen=True)
class _Reading:
    """What to take from one table. The selection's text columns are the kept ones, then the id's."""

    selection: Selection
    features: tuple[str, ...]
    kept: tuple[str, ...]
    id_column: str | None
    file: str  # empty where the run has one table
    delimiter: str


@dataclass(frozen=True)
class TableShard:
    piece: Piece
    first_number: int
    reading: _Reading
    encoder: RowEncoder
    files: Sequence[InputFile] = ()

    def __len__(self) -> int:
        return len(self.piece)

    def load(self) -> Items:
        reading = self.reading
        cells = self.piece.read(reading.selection)
        x, misfits = self.encoder.encode(cells.values)
        problems = {
            row: f"{cells.values[row, at]:g} in column {reading.features[at]} {self.encoder.demand}"
            for row, at in misfits.items()
            if row not in cells.problems
        }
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
        where = reading.file and reading.file + ", "
        faults = {
            row: Fault(
                "invalid",
                f"{where}{self.piece.place(row)}: {problems[row]}",
                content=self.piece.content(row, reading.selection.numeric if ids[row].as_py() else None),
            )
            for row in sorted(problems)
        }
        values = cells.values
        if faults:
            x, values = (np.delete(each, list(faults), axis=0) for each in (x, values))
        kept = dict(zip(reading.kept, cells.texts, strict=False))
        return Items(ids, Tensors({self.encoder.input: x}), faults, kept=kept, cells=values)

    def _numbers(self) -> pa.Array:
        numbers = from_numpy(np.arange(len(self)) + self.first_number).cast(pa.string())
        if not self.reading.file:
            return numbers
        return pc.binary_join_element_wise(text_scalar(self.reading.file), numbers, text_scalar(":"))


class TableSource(Source):
    def __init__(self, kind: Kind, opening: Opening) -> None:
        inputs, (spec,), settings = opening.inputs, opening.specs, opening.settings
        self.kind, self.kept_columns, self._allow_empty = kind, opening.kept_columns, opening.allow_empty
        self._inputs, self._spec, self._settings = inputs, spec, settings
        for flag in ("bands", "alpha", "levels"):
            if settings.origin(flag) == "flag":
                raise UsageError(f"--{flag} is for pictures, and does nothing for a table; remove it.")
        if settings.case == FOLDERS:
            raise UsageError(
                "--case folders is for images; for a table, name a column, or use --case-pattern."
            )
        self._left_out = (
            *settings.ignore_columns,
            *opening.not_features,
            *filter(None, [settings.case_column]),
        )
        scaler = read_scaler(settings.scaler) if settings.scaler else None
        self._features = scaler.features if scaler else settings.features
        self._named_by = "--scaler" if scaler else "--features"
        if settings.features and list(map(folded, settings.features)) != list(map(folded, self._features)):
            raise UsageError(
                "--features and --scaler name different features, or in another order; give one."
            )
        if self._features and row_shape(len(self._features), spec, settings) is None:
            raise UsageError(
                f"{row_demand(spec)}, but {self._named_by} names {len(self._features):,}: "
                f"{listed(self._features)}. List exactly those that it was trained on."
            )
        # Every table is checked before any is scored. Files are then closed, since there may be thousands.
        self._tables: list[tuple[Table | None, _Reading]] = []
        for name in inputs:
            table = self._open(name)
            try:
                reading = self._reading_of(table, name)
            except BaseException:
                table.close()
                raise
            if not self._features:
                self._features, self._named_by = reading.features, f"the first table, {inputs[0]},"
            reopens = len(inputs) > 1 and name != "-" and os.path.isfile(str(name))
            if reopens:
                table.close()
            self._tables.append((None if reopens else table, reading))
        shape = row_shape(len(self._features), spec, settings)
        assert shape is not None
        self.shapes = (shape,)
        scaling = {"input_mean": scaler.mean, "input_std": scaler.scale} if scaler else {}
        self._encoder = make_row_encoder(shape, spec, settings, tuple(scaling.values()))
        self.has_ids = all(reading.id_column is not None for _, reading in self._tables)
        # For labels that stand beside the features. Tables that differ leave the labels to show their own.
        styles = {reading.selection.style for _, reading in self._tables}
        self.number_style = styles.pop() if len(styles) == 1 else None
        self.delimiter = max(reading.delimiter for _, reading in self._tables)
        self.resolved = {"features": self._features, **scaling}
        self._remarks: list[str] = []
        if not (scaler or settings.features) and len(self._features) > 1:
            self._remarks.append(
                f"Features are in the table's own order ({listed(self._features, 6)}); "
                "--features or --scaler pins them by name."
            )
        self._finished = 0
        self._current: Table | None = None

    def shards(self, size: int) -> Iterator[TableShard]:
        total = 0
        for name, (held, reading) in zip(self._inputs, self._tables, strict=True):
            with closing(held or self._open(name)) as table:
                reading = reading if held else self._reading_of(table, name)
                self._current, count = table, 0
                for piece in table.pieces(size, reading.selection):
                    yield TableShard(piece, count + 1, reading, self._encoder)
                    count += len(piece)
            if reading.id_column is None and isinstance(table, CsvTable) and table.skipped_line:
                warn(
                    f"{table.columns.table} has an empty row on line {table.skipped_line}. Empty rows get no "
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
        known = (self._settings.id_column or "id", *self._features, *self._left_out, *self.kept_columns)
        one_column = self._spec.shape == (1,) or self._spec.width == 1
        return open_table(name, self._settings, known, one_column)

    def _reading_of(self, table: Table, name: Input) -> _Reading:
        names, settings = table.columns.names, self._settings
        id_at = find_id_column(table, settings)
        places = find_features(table, self._features, self._named_by, self._left_out, id_at, settings)
        if row_shape(len(places), self._spec, settings) is None:
            raise UsageError(count_misfit(row_demand(self._spec), table, places))
        flags = {settings.case_column: "--case"} | dict.fromkeys(settings.keep, "--keep")
        text = [
            table.columns.require(each, flags.get(each, "--labels or --group")) for each in self.kept_columns
        ]
        return _Reading(
            Selection(places, (*text, *([] if id_at is None else [id_at])), table.number_style(places)),
            tuple(names[at] for at in places),
            self.kept_columns,
            None if id_at is None else names[id_at],
            id_of(str(name)) if len(self._inputs) > 1 else "",
            table.delimiter if isinstance(table, CsvTable) else ",",
        )
