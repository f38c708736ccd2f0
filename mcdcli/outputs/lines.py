"""Batches of rows as lines of CSV, TSV or JSON, a column at a time."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import text_bytes, text_scalar, to_floats
from mcdcli.outputs.escaping import delimited_cell, delimited_cells, json_contents
from mcdcli.outputs.numerals import numerals


def header_line(schema: pa.Schema, delimiter: str) -> bytes:
    return (delimiter.join(delimited_cell(name, delimiter) for name in schema.names) + "\n").encode()


def delimited_lines(batch: pa.RecordBatch, delimiter: str) -> memoryview:
    cells = [
        delimited_cells(column, delimiter) if pa.types.is_string(column.type) else _spelled(column)
        for column in batch.columns
    ]
    cells[-1] = _join([cells[-1], text_scalar("")], "\n", "")
    return text_bytes(_join(cells, delimiter, ""))


def json_lines(batch: pa.RecordBatch) -> memoryview:
    parts = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        values = _spelled(column)
        if pa.types.is_string(column.type) or pa.types.is_temporal(column.type):
            quote = text_scalar('"')
            values = pc.binary_join_element_wise(quote, json_contents(values), quote, text_scalar(""))
        parts += [text_scalar(("," if parts else "{") + json.dumps(name) + ":"), values]
    return text_bytes(_join([*parts, text_scalar("}\n")], "", "null"))


def _spelled(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return numerals(to_floats(column.cast(pa.float64())))
    return column.cast(pa.string())


def _join(parts: list[pa.Array], separator: str, null: str) -> pa.Array:
    return pc.binary_join_element_wise(
        *parts, text_scalar(separator), null_handling="replace", null_replacement=null
    )
