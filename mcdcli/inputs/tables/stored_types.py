"""The types that a table stores its columns in, for results that can hold them too."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, to_floats
from mcdcli.errors import McdcliError
from mcdcli.inputs.kinds import can_reread
from mcdcli.inputs.source import InMemory, Input
from mcdcli.inputs.tables.formats import TYPED_FORMATS, binary_format
from mcdcli.inputs.tables.formats.reader import TableFile
from mcdcli.inputs.tables.opening import open_table
from mcdcli.inputs.tables.table import Table
from mcdcli.settings import Settings
from mcdcli.types import Array

_ROWS_AT_ONCE = 1 << 16
_SMALL_INTEGERS = {pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32()}
_FLOATS = {pa.float16(), pa.float32(), pa.float64()}
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Seconds from 1973, since when no time zone is off by part of a minute, to 2255.
_USUAL_TIMES = (1e8, 9e9)


class KeptType(NamedTuple):
    type: pa.DataType
    is_large: bool = False  # it has whole numbers that a float would round


TEXT = KeptType(pa.string())


def kept_types(inputs: Sequence[Input], settings: Settings) -> list[KeptType]:
    """Return a type for each column of --keep: one that holds it in all the inputs, or else text."""
    of_inputs = []
    for each in inputs if settings.keep else ():
        with suppress(McdcliError):  # such a table gives no rows: it is refused, or is still being written
            of_inputs.append(_stored_types(each, settings))
    return [common_type([kinds[at] for kinds in of_inputs]) for at in range(len(settings.keep))]


def common_type(kinds: Sequence[KeptType]) -> KeptType:
    """Return the type of them all. Whole numbers beside fractions are fractions, as pandas saves them after a gap."""
    found = {each.type for each in kinds} - {pa.null()} or {pa.null()}
    is_large = any(each.is_large for each in kinds)
    if len(found) == 1:
        return KeptType(found.pop(), is_large)
    if found <= _SMALL_INTEGERS:
        return KeptType(pa.int64(), is_large)
    return KeptType(pa.float64()) if found <= _SMALL_INTEGERS | _FLOATS and not is_large else TEXT


def _stored_types(name: Input, settings: Settings) -> list[KeptType]:
    """Return the types of one input's kept columns. That of a column with no values may be null."""
    if not _states_types(name, settings):
        return [TEXT] * len(settings.keep)
    with closing(open_table(name, settings)) as table:
        in_parts = not isinstance(name, InMemory) and os.path.isdir(name)
        places = map(table.columns.find, settings.keep)
        return [TEXT if at is None else _type_of_column(table, at, in_parts) for at in places]


def _type_of_column(table: Table, column: int, in_parts: bool) -> KeptType:
    """Look at all cells only where the stated type leaves a doubt, as it does for parts, which may differ."""
    stated, kinds = KeptType(_kept_type(table.stored_type(column))), []
    rests_on_cells = in_parts or stated.type == pa.int64() or pa.types.is_temporal(stated.type)
    if stated == TEXT or not rests_on_cells:
        return stated
    with suppress(McdcliError):  # the run says so when it comes that far
        for cells in table.stored_cells(column, _ROWS_AT_ONCE):
            kinds.append(_type_of_cells(cells))
    return common_type(kinds or [stated])


def _kept_type(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    is_decimal = pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision  # Parquet has no others
    others = {*_SMALL_INTEGERS, *_FLOATS, pa.uint64(), pa.bool_(), pa.date32(), pa.null()}
    return kind if is_decimal or pa.types.is_timestamp(kind) or kind in others else pa.string()


def _type_of_cells(cells: pa.Array) -> KeptType:
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    kind = _kept_type(cells.type)
    if kind == pa.int64():
        return KeptType(kind, bool((np.abs(_as_floats(cells)) >= 2**53).any()))
    if pa.types.is_timestamp(kind):
        seconds = _as_floats(cells.view(pa.int64())) / _TICKS[kind.unit]
        cells = cells.filter(from_numpy((seconds < _USUAL_TIMES[0]) | (seconds > _USUAL_TIMES[1])))
    return KeptType(kind) if not pa.types.is_temporal(kind) or _come_back(cells) else TEXT


def _as_floats(cells: pa.Array) -> Array:
    return to_floats(cells.cast(pa.float64(), safe=False))


def _come_back(cells: pa.Array) -> bool:
    """Tell whether these are the same after travelling as text. A database's infinite date is not."""
    cells = cells.drop_null().unique()
    try:
        return bool(cells.cast(pa.string()).cast(cells.type).equals(cells))
    except pa.ArrowInvalid:
        return False


def _states_types(name: Input, settings: Settings) -> bool:
    if isinstance(name, InMemory) or os.path.isdir(name):
        return can_reread(name)
    file = TableFile(name, settings, (), False, False)
    return binary_format(file.head, file.suffix) in TYPED_FORMATS
