"""An Arrow table in memory."""

from collections.abc import Iterator

import pyarrow as pa

from mcdcli.inputs.tables.formats.reader import ArrowReader


class FrameReader(ArrowReader):
    def __init__(self, table: pa.Table, name: str) -> None:
        # A table that was sorted in memory still has the notes of its old index.
        super().__init__(name, table.schema.remove_metadata(), len(table))
        self._table = table

    def record_batches(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        for start in range(0, len(self._table), size):
            # Copied, or a batch would carry its whole columns to a cluster's worker.
            yield pa.concat_batches(self._table.select(names).slice(start, size).to_batches())

    def close(self) -> None:
        pass
