"""Names that have moved."""

import pyarrow as pa

from mcdcli.inputs.tables.opening import frame_table
from mcdcli.settings import Settings

FrameTable = frame_table


class TypedTable:
    """The base of `ArchiveTable`, which `NpzReader` replaces."""

    def __init__(self, schema: pa.Schema, rows: int, name: str, settings: Settings) -> None:
        self._name = name
