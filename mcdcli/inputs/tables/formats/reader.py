"""What a table format provides: a `Reader`, which yields its rows in batches.

A format whose library gives Arrow record batches subclasses `ArrowReader`; see parquet.py.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy
from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.file_types import MAX_COLUMNS, read_head, suffix_of
from mcdcli.inputs.tables.columns import folded
from mcdcli.inputs.tables.dialect import UsualDialect, without_usual
from mcdcli.inputs.tables.fields import Field, depth_of
from mcdcli.inputs.tables.formats.text_stream import TextStream, shown_name
from mcdcli.inputs.tables.numbers import NumberStyle
from mcdcli.inputs.tables.values import MIXED, Flaw, Trimmed, column_of, is_text, text_of, texts_of
from mcdcli.settings import Settings

SAMPLE_ROWS = 1000
BATCH_BYTES = 4 << 20  # as text and as numbers, so that a batch of very wide rows stays small


class TableFile:
    """What a reader is given: a path or - for standard input, and hints on how to read it."""

    def __init__(
        self, path: str, settings: Settings, known: Sequence[str], one_column: bool, spreads: bool
    ) -> None:
        self.path, self.name, self.suffix = path, shown_name(path), suffix_of(path)
        self.settings, self.usual = without_usual(settings)
        self.known = set(map(folded, known))  # expected names, which tell the header from titles
        self.one_column = one_column  # the model takes one number, so 1,5 under a lone name is one cell
        self.spreads = spreads  # a list of numbers is to be a column for each
        self.opened = ExitStack()  # closed if the table cannot be opened

    @cached_property
    def head(self) -> bytes:
        """The first bytes. Empty for a pipe, and for a file that cannot be opened, which `text` explains."""
        with suppress(OSError):
            if self.path != "-" and os.path.isfile(self.path):
                return read_head(self.path)
        return b""

    @cached_property
    def text(self) -> TextStream:
        return self.opened.enter_context(
            closing(TextStream(self.path, self.settings.encoding, self.usual.encoding))
        )


@dataclass(frozen=True)
class Request:
    """The fields to read, each once."""

    fields: tuple[Field, ...]
    as_text: frozenset[Field]  # the others are wanted only as numbers
    style: NumberStyle


class Parsed(NamedTuple):
    """The columns of a batch, one for each requested field, and its bad rows."""

    columns: Sequence[pa.Array]
    faults: Mapping[int, str] = {}  # by a row's place in the batch
    # Gives a row's cells, where the columns lose their spelling.
    written: Callable[[int], Sequence[str]] | None = None


@dataclass(frozen=True)
class Batch:
    """Consecutive rows. It is picklable, and is parsed by the worker that scores it."""

    rows: Any
    numbers: Sequence[int]  # of each row's line or row in the file
    parse: Callable[[Any], Parsed]
    # Spells some fields of a row, or with None all. State files hold hashes of this, so it must never change.
    spell: Callable[[Any, int, Sequence[Field] | None], bytes]
    open_line: int | None = None  # of a quote that the file leaves open, and that appended text might close


class EmptyTableError(McdcliError):
    """The file has not even a header."""


class Reader(ABC):
    """An open table file."""

    name: str  # as messages call the file
    names: Sequence[str]  # of the stored fields
    types: Sequence[pa.DataType]
    unplaced: frozenset[str] = frozenset()  # names that lost their place, and are features only if named
    has_header = True
    unit = "row"  # what `Batch.numbers` count
    delimiter = ","  # a hint to the decimal mark
    usual = UsualDialect()
    skipped_line: int | None = None  # once read: the first empty row that has data below it

    @abstractmethod
    def batches(self, size: int, request: Request) -> Iterator[Batch]:
        """Yield every data row once, at most `size` to a batch."""

    @abstractmethod
    def samples(self, place: int, size: int) -> Iterator[pa.Array]:
        """Yield the first cells of a field, at most `size` at a time, without using them up."""

    @abstractmethod
    def share(self) -> float | None:
        """Return the share of the file that has been read, if that can be known."""

    @abstractmethod
    def close(self) -> None: ...

    def stored_type(self, place: int) -> pa.DataType:
        """Return a field's type in the file, which may be read as another."""
        return self.types[place]

    def stored_cells(self, place: int, size: int) -> Iterator[pa.Array]:
        """Yield `samples` in the types of the file. Where it states them, these go on to the last row."""
        return self.samples(place, size)

    def skip_to(self, line: int, offset: int, accented: int | None) -> None:  # noqa: B027
        """Let `batches` begin at a row that starts there, if that saves work: see `LineStart`."""

    def expected_rows(self) -> int | None:
        """Estimate the number of rows before they are read, if that can be done."""
        return None

    def remarks(self) -> list[str]:
        """Return lines for the closing summary."""
        return []

    def first_texts(self, place: int) -> list[str]:
        """Return the first cells of a field, as text."""
        first = next(self.samples(place, SAMPLE_ROWS), None)
        return [] if first is None else list(texts_of(first).to_pylist())

    def numbers_as_text(self, place: int) -> list[str]:
        """Return the first cells of a field that show how numbers are written."""
        return self.first_texts(place) if is_text(self.types[place]) else []

    def float_columns(self) -> list[str]:
        """Name the fields that store fractions as numbers, whose text therefore has a decimal point."""
        fields = zip(self.names, self.types, strict=True)
        return [name for name, kind in fields if pa.types.is_floating(kind) or pa.types.is_decimal(kind)]


class ArrowReader(Reader):
    """A reader of a format that states its types."""

    def __init__(self, name: str, schema: pa.Schema, count: int) -> None:
        # pandas saves an index that counts evenly, as ids often do, as a mere note of its range.
        noted = ((schema.metadata and schema.pandas_metadata) or {}).get("index_columns", [])
        ranges = {
            each["name"]: range(each["start"], each["stop"], each["step"])
            for each in noted
            if isinstance(each, dict) and isinstance(each["name"], str) and each["name"] not in schema.names
        }
        self._ranges = {index: numbers for index, numbers in ranges.items() if len(numbers) == count}
        for index in self._ranges:
            schema = schema.append(pa.field(index, pa.int64()))
        self.name, self.names, self.types = name, schema.names, schema.types
        self._schema, self._count, self._done = schema, count, 0

    @abstractmethod
    def record_batches(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield these columns from the first row on, at most `size` rows to a batch."""

    def batches(self, size: int, request: Request) -> Iterator[Batch]:
        places = sorted({field.place for field in request.fields})
        names, order = self._unique_names(places), {place: at for at, place in enumerate(places)}
        parse, spell = partial(_pick, [order[each.place] for each in request.fields]), partial(_spell, order)
        for rows in self.with_ranges(size, names):
            first, self._done = self._done + 1, self._done + len(rows)
            yield Batch(rows.select(names), range(first, self._done + 1), parse, spell)

    def samples(self, place: int, size: int) -> Iterator[pa.Array]:
        return (rows.column(0) for rows in self.with_ranges(size, self._unique_names([place])))

    def share(self) -> float | None:
        return self._done / self._count if self._count else 1.0

    def expected_rows(self) -> int:
        return self._count

    def with_ranges(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Do what `record_batches` does, for the columns that pandas only noted too."""
        done = 0
        for batch in self.record_batches(size, [name for name in names if name not in self._ranges]):
            for name in self._ranges.keys() & names:
                numbers = self._ranges[name][done : done + len(batch)]
                batch = batch.append_column(
                    name, from_numpy(np.arange(numbers.start, numbers.stop, numbers.step))
                )
            done += len(batch)
            yield batch

    def _unique_names(self, places: Sequence[int]) -> list[str]:
        names = [self.names[at] for at in places]
        if twice := [name for name in names if len(self._schema.get_all_field_indices(name)) > 1]:
            raise UsageError(f"{self.name} has several columns called {twice[0]}; rename all but one.")
        return names


class UntypedReader(Reader):
    """A reader of Python values, whose types may differ from row to row. Its first rows stand for the rest."""

    def __init__(self, name: str, names: Sequence[str], types: Sequence[pa.DataType]) -> None:
        self.name, self.names, self.types = name, names, types

    @abstractmethod
    def first_values(self, place: int) -> list[Any]:
        """Return a field's values in the first rows."""

    def samples(self, place: int, size: int) -> Iterator[pa.Array]:
        column = column_of(self.first_values(place), depth_of(self.types[place]))
        return (column[start : start + size] for start in range(0, len(column), size))

    def numbers_as_text(self, place: int) -> list[str]:
        if self.types[place] != MIXED:
            return []
        return [text_of(each) for each in self.first_values(place) if not isinstance(each, int | float)]

    def float_columns(self) -> list[str]:
        return [
            name.strip()
            for place, name in enumerate(self.names)
            if any(isinstance(each, float) and each % 1 > 0 for each in self.first_values(place))
        ]


def parse_values(request: Request, values_of: Callable[[int], list[Any]]) -> Parsed:
    """Turn Python's values into columns. `values_of` takes a field's place."""
    columns, faults = [], dict[int, str]()
    for field in request.fields:
        values = values_of(field.place)
        if field.verbatim:
            values = [each.verbatim if isinstance(each, Trimmed) else each for each in values]
        for row, value in enumerate(values):
            if isinstance(value, Flaw):
                faults.setdefault(row, f"{value.what} in column {field.name}{value.remedy}")
        columns.append(column_of(values, len(field.shape), field in request.as_text))
    return Parsed(columns, faults)


def refuse_too_wide(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise McdcliError(
            f"{name} has more than the limit of {MAX_COLUMNS:,} columns. "
            "Check that it has one item a row and drop some, or use mcdcli.Scorer in Python."
        )


def _pick(order: list[int], rows: pa.RecordBatch) -> Parsed:
    return Parsed([rows.column(at) for at in order])


def _spell(order: dict[int, int], rows: pa.RecordBatch, row: int, fields: Sequence[Field] | None) -> bytes:
    places = [field.place for field in dict.fromkeys(fields)] if fields else order
    return ascii([str(rows.column(order[place])[row]) for place in places]).encode()
