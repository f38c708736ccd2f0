"""An open table of any format."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.pixels import spelled
from mcdcli.inputs.file_types import MAX_COLUMNS
from mcdcli.inputs.tables.columns import Columns, folded
from mcdcli.inputs.tables.fields import Field, Fields, depth_of, flatten, usual_shape
from mcdcli.inputs.tables.formats.reader import BATCH_BYTES, Reader, Request, refuse_too_wide
from mcdcli.inputs.tables.numbers import NumberStyle, guess_style
from mcdcli.inputs.tables.piece import Piece, Selection
from mcdcli.inputs.tables.values import MIXED, holds_numbers, is_text, texts_of
from mcdcli.settings import Settings
from mcdcli.types import Shape

_SAMPLE_LISTS = 25
_STYLE_COLUMNS = 5000  # the most that are searched for the decimal mark


class Table:
    """Gives a reader's fields as columns. With `spreads`, a list of numbers called emb is emb[0], emb[1], ..."""

    def __init__(self, reader: Reader, settings: Settings, spreads: bool = True) -> None:
        refuse_too_wide(reader.name, len(reader.names))
        self.reader, self.has_header, self._decimal = reader, reader.has_header, settings.decimal
        self._first_lists: dict[int, pa.Array | None] = {}  # by a field's place
        self.cells_mattered = False  # something has been judged by the first cells, beyond the `layout`
        fields = [Field(at, name.strip()) for at, name in enumerate(reader.names)]
        self._fields = Fields(self._with_lists(fields, settings) if spreads else fields)

    @cached_property
    def columns(self) -> Columns:
        return Columns(self._fields.column_names(), self.reader.name)

    @cached_property
    def layout(self) -> Hashable:
        """The fields' names, shapes and types. Numbers are all of one type, since 1 and 1.5 are read alike."""
        kinds = tuple(None if holds_numbers(kind) else kind for kind in self.reader.types)
        return self.reader.name, tuple(self.reader.names), tuple(self._fields), kinds

    def stored_type(self, column: int) -> pa.DataType:
        field = self._fields.locate(column)[0]
        kind = self.reader.stored_type(field.place)
        while field.shape and depth_of(kind):
            kind = kind.value_type
        return kind

    def stored_cells(self, column: int, size: int) -> Iterator[pa.Array]:
        """Yield a typed table's cells in their stored types. For a list's member, they are those of all members."""
        field = self._fields.locate(column)[0]
        for cells in self.reader.stored_cells(field.place, size):
            while field.shape and depth_of(cells.type):
                cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells.flatten()
            yield cells

    def stores_numbers(self, column: int) -> bool:
        return holds_numbers(self.stored_type(column))

    def first_cells(self, column: int) -> list[str]:
        """Return the text of a column's first rows."""
        field, offset = self._fields.locate(column)
        self.cells_mattered = True
        if not field.shape:
            return self.reader.first_texts(field.place)
        if (first := self._first_lists[field.place]) is None:
            return []
        cells = flatten(first, field.shape, field.name).column(offset, len(first))
        return [cell or "" for cell in texts_of(cells).to_pylist()]

    def number_style(self, numeric: Sequence[int]) -> NumberStyle:
        """Find how these columns write numbers, and refuse those that cannot hold any."""
        self._refuse_longer_lists(numeric)
        plain = [field for field in self._fields.behind(numeric) if not field.shape]
        for field in plain:
            self._refuse_other_type(field)
        if self._decimal:
            return NumberStyle(self._decimal, grouped=True)
        reader = self.reader
        self.cells_mattered |= not all(holds_numbers(reader.types[field.place]) for field in plain)
        columns = {field.name: reader.numbers_as_text(field.place) for field in plain[:_STYLE_COLUMNS]}
        return guess_style(columns, reader.delimiter, reader.name, reader.usual)

    def pieces(self, size: int, selection: Selection) -> Iterator[Piece]:
        """Yield every data row once, at most `size` to a piece."""
        texts = selection.text_fields(self._fields)
        fields = dict.fromkeys((*self._fields.behind(selection.numeric), *texts))
        request = Request(tuple(fields), frozenset(texts), selection.style)
        row_bytes = 8 * max(1, sum(math.prod(field.shape) for field in fields))
        for batch in self.reader.batches(max(1, min(size, BATCH_BYTES // row_bytes)), request):
            yield Piece(batch, request, self._fields, self.reader.unit)

    def close(self) -> None:
        self.reader.close()

    def _with_lists(self, fields: list[Field], settings: Settings) -> list[Field]:
        """Give each field of lists its shape, as far as the limit of columns allows."""
        if not any(map(depth_of, self.reader.types)):
            return fields
        found, room = [], MAX_COLUMNS - len(fields)
        named = {folded(each) for each in (*settings.features, *(n for _, ns in settings.input for n in ns))}
        ignored = set(map(folded, settings.ignore_columns)) - named
        # Where the features are named, a list that is kept can be copied whole beside its values.
        copied = set(map(folded, settings.carried)) - named if named or settings.scaler else set()
        for field, kind in zip(fields, self.reader.types, strict=True):
            shape: Shape = ()
            if depth_of(kind) and folded(field.name) not in ignored:
                self._first_lists[field.place] = self._sample_lists(field.place)
                shape = usual_shape(kind, self._first_lists[field.place])
            if not shape or math.prod(shape) - 1 > room:
                found.append(field)
                continue
            found.append(field._replace(shape=shape))
            room -= math.prod(shape) - 1
            if folded(field.name) in copied:
                found.append(field)
        return found

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(self.reader.names)

    def _sample_lists(self, place: int) -> pa.Array | None:
        if self._name_counts[self.reader.names[place]] > 1:  # refused only if it is used
            return None
        samples = self.reader.samples(place, _SAMPLE_LISTS)
        return next((each for each in samples if each.null_count < len(each)), None)

    def _refuse_other_type(self, field: Field) -> None:
        kind = self.reader.types[field.place]
        if is_text(kind) or holds_numbers(kind) or kind == MIXED:
            return
        held = f"lists that are empty, or past the limit of {MAX_COLUMNS:,} values a row"
        raise UsageError(
            f"Column {field.name} of {self.reader.name} holds {held if depth_of(kind) else f'{kind}, not numbers'}. "
            "Leave it out with --ignore-columns, or store each value in a column of its own."
        )

    def _refuse_longer_lists(self, numeric: Sequence[int]) -> None:
        """Refuse lists that have grown, of which a policy or a scaler would take only the start."""
        if not self._first_lists:
            return
        for field, _, offsets in self._fields.runs(sorted(set(numeric))):
            if field.shape and len(offsets) < math.prod(field.shape):
                named = tuple(int(each.max()) + 1 for each in np.unravel_index(offsets, field.shape))
                if math.prod(named) == len(offsets):
                    raise UsageError(
                        f"The lists in column {field.name} of {self.reader.name} hold {spelled(field.shape)} values, "
                        f"but the features are only their first {spelled(named)}. Save lists of the model's length."
                    )
