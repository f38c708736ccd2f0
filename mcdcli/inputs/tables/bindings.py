"""Remembers how tables in memory were matched to a model, which costs more than scoring a few rows."""

from collections.abc import Hashable

from mcdcli.inputs.source import InMemory, Kind, Opening
from mcdcli.inputs.tables.opening import open_table
from mcdcli.inputs.tables.source import TableSource

_MOST_LAYOUTS = 16


def frame_source(kind: Kind, opening: Opening, known: dict[Hashable, TableSource]) -> TableSource:
    """Open a table in memory, as `known` says for one of its layout. That holds no rows."""
    (frame,) = opening.inputs
    assert isinstance(frame, InMemory)
    table = open_table(frame, opening.settings)
    if (earlier := known.get(table.layout)) is not None:
        return earlier.of_table(frame, table)
    source = TableSource(kind, opening, table)
    if len(known) >= _MOST_LAYOUTS:
        known.clear()
    known[table.layout] = source.of_table(frame.name, None)
    return source
