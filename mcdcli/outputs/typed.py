"""Cells that travel as text, turned back into their types for Parquet."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import text_scalar
from mcdcli.errors import McdcliError


class ChangedTypeError(McdcliError):
    """A kept cell is not of the type that its table was seen to have."""


def typed_schema(schema: pa.Schema, types: Mapping[str, pa.DataType]) -> pa.Schema:
    if not types:
        return schema
    known = {name: kind for name, kind in types.items() if kind != pa.null()}
    return pa.schema([each.with_type(known.get(each.name, each.type)) for each in schema])


def typed_rows(rows: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Give the rows the schema's types."""
    if rows.schema == schema:
        return rows
    return pa.RecordBatch.from_arrays(list(map(typed_column, rows.columns, schema)), schema=schema)


def typed_column(column: pa.Array, field: pa.Field) -> pa.Array:
    """Parse texts, of which an empty one is null. Refuse those that the type would not hold as they are."""
    if column.type == field.type:
        return column
    if len(coded := column.dictionary_encode()) > 2 * len(coded.dictionary):
        return typed_column(coded.dictionary, field).take(coded.indices)
    texts = pc.if_else(pc.equal(column, text_scalar("")), pa.nulls(len(column), column.type), column)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if _keeps_numbers(typed := texts.cast(field.type), texts):
            return typed
    raise ChangedTypeError(
        f"Column {field.name} was of the type {field.type} when the run began, and now has a cell that is not, so "
        "its table changed meanwhile. Run again once it is complete."
    )


def _keeps_numbers(typed: pa.Array, texts: pa.Array) -> bool:
    """Tell whether parsing has rounded no number, and has dropped no zero from a code such as 007."""
    if not (pa.types.is_integer(typed.type) or pa.types.is_floating(typed.type)):
        return True
    if typed.type == pa.float16():  # an array's are spelled as float32
        typed = typed.cast(pa.float32())
    differ = pc.not_equal(spelled := typed.cast(pa.string()), texts)
    others = (each.filter(differ).to_pylist() for each in (texts, spelled, typed))
    # A float may have travelled in another spelling, or in the digits of a wider one.
    return all(
        isinstance(value, float) and Decimal(text) in (Decimal(short), Decimal(repr(value)))
        for text, short, value in zip(*others, strict=True)
    )
