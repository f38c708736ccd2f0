"""Tables whose columns have types, as Arrow holds them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, to_floats
from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.encoders.pixels import spelled
from mcdcli.inputs.limits import MAX_COLUMNS
from mcdcli.inputs.tables.cells import Piece, Selection, rows_per_piece
from mcdcli.inputs.tables.columns import Columns, folded
from mcdcli.inputs.tables.dialect import without_usual
from mcdcli.inputs.tables.numbers import NumberStyle, guess_style
from mcdcli.inputs.tables.typed.fields import Field, Fields
from mcdcli.inputs.tables.typed.lists import depth_of, usual_shape
from mcdcli.inputs.tables.typed.piece import TypedPiece
from mcdcli.inputs.tables.typed.values import MIXED, is_number, is_text, texts_of
from mcdcli.records import Shape
from mcdcli.settings import Settings

SAMPLE_ROWS = 1000
_SAMPLE_LISTS = 25


class TypedTable(ABC):
    has_header = True

    def __init__(
        self, schema: pa.Schema, rows: int, name: str, settings: Settings, spreads: bool = True
    ) -> None:
        """Unless it `spreads` them, lists stay one column."""
        if len(schema) > MAX_COLUMNS:
            raise McdcliError(f"{name} has more than the limit of {MAX_COLUMNS:,} columns; drop some.")
        self._schema, self._stored_names, self._rows, self._name = schema, schema.names, rows, name
        self._settings, self._usual = without_usual(settings)
        self._done, self._samples = 0, dict[int, pa.Array | None]()  # the first lists, by a field's place
        fields = [Field(at, each.strip()) for at, each in enumerate(self._stored_names)]
        self._fields = Fields(self._with_lists(fields) if spreads else fields)
        self.columns = Columns(self._fields.column_names(), name)

    def first_cells(self, column: int) -> list[str]:
        field, _ = self._fields.locate(column)
        first = self._samples[field.place] if field.shape else self._first(field, SAMPLE_ROWS)
        if first is None:
            return []
        piece = TypedPiece({field.place: first}, self._fields, 1, len(first))
        return list(piece.read(Selection(text=(column,))).texts[0].to_pylist())

    def number_style(self, numeric: Sequence[int]) -> NumberStyle:
        self._refuse_longer_lists(numeric)
        plain = [field for field in self._fields.behind(numeric) if not field.shape]
        for field in plain:
            if not (is_number(kind := self._type_of(field)) or is_text(kind) or kind == MIXED):
                held = f"lists that are empty, or past the limit of {MAX_COLUMNS:,} values a row"
                raise UsageError(
                    f"Column {field.name} of {self._name} holds {held if depth_of(kind) else f'{kind}, not numbers'}. "
                    "Leave it out with --ignore-columns, or store each value in a column of its own."
                )
        if self._settings.decimal:
            return NumberStyle(self._settings.decimal, grouped=True)
        columns = {field.name: cells for field in plain if (cells := self._numbers_as_text(field))}
        return guess_style(columns, ",", self._name, self._usual)

    def pieces(self, size: int, selection: Selection) -> Iterator[Piece]:
        fields = self._fields.behind((*selection.numeric, *selection.text))
        wanted, width = (
            sorted({field.place for field in fields}),
            sum(math.prod(each.shape) for each in fields),
        )
        for batch in self._batches(rows_per_piece(size, width), wanted):
            columns = {at: batch.column(self._stored_names[at]) for at in wanted}
            self._done += batch.num_rows
            yield TypedPiece(columns, self._fields, self._done - batch.num_rows + 1, batch.num_rows)

    def share(self) -> float | None:
        return float(self._done / self._rows) if self._rows else 1.0

    def remarks(self) -> list[str]:
        return []

    def _refuse_longer_lists(self, numeric: Sequence[int]) -> None:
        """Policies and scalers name each value, and would take the start of a list that has grown."""
        for field, _, offsets in self._fields.runs(sorted(set(numeric))):
            if field.shape and len(offsets) < math.prod(field.shape):
                named = tuple(int(each.max()) + 1 for each in np.unravel_index(offsets, field.shape))
                if math.prod(named) == len(offsets):
                    raise UsageError(
                        f"The lists in column {field.name} of {self._name} hold {spelled(field.shape)} values, but "
                        f"the features are only their first {spelled(named)}. Save lists of the model's length."
                    )

    def _with_lists(self, fields: list[Field]) -> list[Field]:
        settings, found, room = self._settings, [], MAX_COLUMNS - len(fields)
        named = {folded(each) for each in (*settings.features, *(n for _, ns in settings.input for n in ns))}
        ignored = set(map(folded, settings.ignore_columns)) - named
        # Where the features are named, a list that is kept can be copied whole beside its values.
        copied = set(map(folded, settings.carried)) - named if named or settings.scaler else set()
        for field in fields:
            shape: Shape = ()
            if depth_of(kind := self._type_of(field)) and folded(field.name) not in ignored:
                self._samples[field.place] = self._first_lists(field)
                shape = usual_shape(kind, self._samples[field.place])
            if not shape or math.prod(shape) - 1 > room:
                found.append(field)
                continue
            found += [field._replace(shape=shape), *[field] * (folded(field.name) in copied)]
            room -= math.prod(shape) - 1
        return found

    def _first_lists(self, field: Field) -> pa.Array | None:
        if len(self._schema.get_all_field_indices(self._stored_names[field.place])) > 1:
            return None
        for batch in self._batches(_SAMPLE_LISTS, [field.place]):
            if batch.column(0).null_count < len(batch):
                return batch.column(0)
        return None

    def _numbers_as_text(self, field: Field) -> list[str]:
        """The first cells that show how numbers are written."""
        first = self._first(field, SAMPLE_ROWS) if is_text(self._type_of(field)) else None
        return [] if first is None else list(texts_of(first).to_pylist())

    def _type_of(self, field: Field) -> pa.DataType:
        return self._schema.field(field.place).type

    def _first(self, field: Field, rows: int) -> pa.Array | None:
        batch = next(self._batches(rows, [field.place]), None)
        return None if batch is None else batch.column(0)

    def _batches(self, size: int, places: list[int]) -> Iterator[pa.RecordBatch]:
        names = [self._stored_names[at] for at in places]
        if twice := [name for name in names if len(self._schema.get_all_field_indices(name)) > 1]:
            raise UsageError(f"{self._name} has several columns called {twice[0]}; rename all but one.")
        return self._read(size, names)

    @abstractmethod
    def _read(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]: ...


class FrameTable(TypedTable):
    """A table in memory."""

    def __init__(self, table: pa.Table, name: str, settings: Settings, spreads: bool = True) -> None:
        self._table = table
        super().__init__(table.schema, len(table), name, settings, spreads)

    def close(self) -> None:
        pass

    def _read(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        for start in range(0, self._rows, size):
            # Copied, or a piece would carry its whole columns to a cluster's worker.
            yield pa.concat_batches(self._table.select(names).slice(start, size).to_batches())


class SampledTable(FrameTable):
    """One that states no types, and is known by its first rows. Each format gives its own `pieces`."""

    def _first(self, field: Field, rows: int) -> pa.Array | None:
        return self._table.column(field.place).chunk(0)[:rows] if self._rows else None

    def _numbers_as_text(self, field: Field) -> list[str]:
        first = self._first(field, SAMPLE_ROWS)
        if first is None or first.type != MIXED:
            return []
        numbers, texts = first.flatten()
        return list(texts.filter(from_numpy(np.isnan(to_floats(numbers)))).to_pylist())

    def float_columns(self) -> list[str]:
        """Those that store a fraction as a number."""
        columns = zip(self._stored_names, self._table.columns, strict=True) if self._rows else ()
        numbers = {
            name: to_floats(each.chunk(0).flatten()[0]) for name, each in columns if each.type == MIXED
        }
        return [name.strip() for name, each in numbers.items() if (np.nan_to_num(each) % 1).any()]
