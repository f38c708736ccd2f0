"""Open a table of any kind."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa

from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.signatures import read_head, suffix_of, table_format
from mcdcli.inputs.source import InMemory, Input
from mcdcli.inputs.tables.cells import Selection, Table
from mcdcli.inputs.tables.delimited.table import CsvTable
from mcdcli.inputs.tables.delimited.text_stream import TextStream, shown_name
from mcdcli.inputs.tables.dialect import without_usual
from mcdcli.inputs.tables.typed.table import FrameTable, SampledTable
from mcdcli.settings import Settings
from mcdcli.settings.options import flag_of

ROWS_AT_ONCE = 4096


def open_table(
    name: Input, settings: Settings, known: Sequence[str] = (), one_column: bool = False, spreads: bool = True
) -> Table:
    """`known` names, which the caller expects among the columns, help to tell the header from titles.

    If it `spreads` them, a list of numbers called emb is the columns emb[0], emb[1], ...
    """
    plain, usual = without_usual(settings)
    format = _format_of(name)
    if format == "xlsx":
        from mcdcli.inputs.tables.typed.workbook import SheetTable

        _refuse_flags(settings, ("delimiter", "encoding"), f"{name}, which is a workbook")
        return SheetTable(str(name), plain, known)
    _refuse_flags(settings, ("sheet",), f"{shown_name(str(name))}, which is no workbook")
    if isinstance(name, InMemory):
        return FrameTable(name.content, name.name, plain, spreads)
    if format == "parquet":
        from mcdcli.inputs.tables.typed.parquet import ParquetTable

        return ParquetTable(name, plain, spreads)
    if format == "arrays":
        from mcdcli.inputs.arrays.columns import ArchiveTable

        return ArchiveTable(name, plain)
    stream = TextStream(name, plain.encoding, usual.encoding)
    if not stream.holds_json_lines:
        return CsvTable(stream, name, settings, known, one_column)
    from mcdcli.inputs.tables.typed.json_lines import JsonTable

    try:
        _refuse_flags(settings, ("delimiter", "no_header"), f"{shown_name(name)}, which is JSON Lines")
        return JsonTable(stream, shown_name(name), plain, spreads)
    except BaseException:
        stream.close()
        raise


def _format_of(name: Input) -> str | None:
    """None for text. Its reader also explains a file that cannot be opened."""
    with suppress(OSError):
        if isinstance(name, str) and name != "-" and os.path.isfile(name):
            return table_format(read_head(name), suffix_of(name))
    return None


def _refuse_flags(settings: Settings, names: Sequence[str], table: str) -> None:
    for name in names:
        if settings.origin(name) == "flag":
            raise UsageError(f"{flag_of(name)} does nothing for {table}; remove it.")


def float_columns(name: Input, sheet: str | None = None) -> list[str]:
    """The columns that hold fractions as numbers, whose text therefore has a decimal point."""
    if isinstance(name, InMemory):
        schema = getattr(name.content, "schema", ())
    elif (format := _format_of(name)) == "parquet":
        from pyarrow.parquet import read_schema

        schema = read_schema(name)
    elif format or (name != "-" and os.path.isfile(name) and _holds_json_lines(name)):
        with suppress(McdcliError), closing(open_table(name, Settings(sheet=sheet))) as table:
            return table.float_columns() if isinstance(table, SampledTable) else table.columns.names
        return []
    else:
        return []
    return [each.name for each in schema if pa.types.is_floating(each.type) or pa.types.is_decimal(each.type)]


def _holds_json_lines(name: str) -> bool:
    with suppress(McdcliError), closing(TextStream(name, None)) as stream:
        return stream.holds_json_lines
    return False


def read_text_table(path: Path | Input, known: Sequence[str] = ("id", "label")) -> pa.Table:
    """A whole small table as strings, in any dialect. With no header, the columns are called 1, 2, ...

    The schema's metadata holds the delimiter.
    """
    name = str(path) if isinstance(path, Path) else path
    with closing(open_table(name, Settings(), known, spreads=False)) as table:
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
