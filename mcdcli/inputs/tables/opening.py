"""Open a table of any kind."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa

from mcdcli.errors import McdcliError
from mcdcli.inputs.signatures import is_parquet, read_head
from mcdcli.inputs.source import InMemory, Input
from mcdcli.inputs.tables.cells import Selection, Table
from mcdcli.inputs.tables.delimited.table import CsvTable
from mcdcli.inputs.tables.dialect import without_usual
from mcdcli.inputs.tables.typed import FrameTable
from mcdcli.settings import Settings

ROWS_AT_ONCE = 4096


def open_table(name: Input, settings: Settings, known: Sequence[str] = (), one_column: bool = False) -> Table:
    """`known` names, which the caller expects among the columns, help to tell the header from titles."""
    if isinstance(name, InMemory):
        return FrameTable(name.content, name.name, without_usual(settings)[0])
    with suppress(OSError):  # the text reader explains it
        if name != "-" and os.path.isfile(name) and is_parquet(read_head(name)):
            from mcdcli.inputs.tables.parquet import ParquetTable

            return ParquetTable(name, without_usual(settings)[0])
    return CsvTable(name, settings, known, one_column)


def float_columns(name: Input) -> list[str]:
    """The columns that hold fractions as numbers, whose text therefore has a decimal point."""
    if isinstance(name, InMemory):
        schema = getattr(name.content, "schema", ())
    elif name != "-" and os.path.isfile(name) and is_parquet(read_head(name)):
        from pyarrow.parquet import read_schema

        schema = read_schema(name)
    else:
        return []
    return [each.name for each in schema if pa.types.is_floating(each.type) or pa.types.is_decimal(each.type)]


def read_text_table(path: Path | Input, known: Sequence[str] = ("id", "label")) -> pa.Table:
    """A whole small table as strings, in any dialect. With no header, the columns are called 1, 2, ...

    The schema's metadata holds the delimiter.
    """
    with closing(open_table(str(path) if isinstance(path, Path) else path, Settings(), known)) as table:
        names = table.columns.names
        selection = Selection(text=tuple(range(len(names))))
        parts = []
        for piece in table.pieces(ROWS_AT_ONCE, selection):
            cells = piece.read(selection)
            for row, problem in cells.problems.items():
                raise McdcliError(f"{path}, {piece.place(row)}: {problem}. Correct that row.")
            parts.append(cells.texts)
    columns = [pa.chunked_array([part[at] for part in parts], pa.string()) for at in range(len(names))]
    delimiter = table.delimiter if isinstance(table, CsvTable) else ","
    return pa.Table.from_arrays(columns, names=names, metadata={"delimiter": delimiter})
