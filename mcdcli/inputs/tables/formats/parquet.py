"""A Parquet file, streamed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mcdcli.arrow import to_floats
from mcdcli.errors import McdcliError
from mcdcli.inputs.file_types import MAX_ROW_BYTES
from mcdcli.inputs.tables.formats.reader import BATCH_BYTES, ArrowReader, TableFile
from mcdcli.inputs.tables.values import is_text
from mcdcli.types import Array

_HEADER_BYTES = 16 << 10


class ParquetReader(ArrowReader):
    def __init__(self, file: TableFile) -> None:
        self.name = file.name
        try:
            self._source = open(file.path, "rb")  # noqa: SIM115
        except OSError as error:
            raise McdcliError(f"Cannot read {file.name}: {error.strerror}. Check the path.") from error
        with self._explained():
            # Buffered, or Arrow would hold a whole row group, which can be the whole file.
            self._file = pq.ParquetFile(
                self._source, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            )
            schema, rows = self._file.schema_arrow, self._file.metadata.num_rows
        super().__init__(file.name, schema, rows)

    def close(self) -> None:
        self._source.close()

    def record_batches(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        done = 0
        with self._explained():
            for group in range(self._file.num_row_groups):
                rows = self._rows_at_once(group, names, size, done)
                for batch in self._file.iter_batches(rows, [group], names, use_threads=False):
                    pa.default_memory_pool().release_unused()
                    if batch.get_total_buffer_size() > MAX_ROW_BYTES:
                        sizes = np.sum(list(map(_bytes_by_row, batch.columns)), axis=0)
                        self._admit(sizes.max(), f"Row {done + sizes.argmax() + 1:,}")
                    done += len(batch)
                    yield batch

    def _rows_at_once(self, group: int, names: list[str], most: int, done: int) -> int:
        """Size a batch by what the footer says of these columns, and refuse huge rows before they are unpacked."""
        stated, wanted = self._file.metadata.row_group(group), set(names)
        chunks = map(stated.column, range(stated.num_columns))
        paths = self._file.reader.column_paths
        size = sum(
            each.total_uncompressed_size
            for each, path in zip(chunks, paths, strict=True)
            if path[0] in wanted
        )
        row_bytes = size // max(stated.num_rows, 1)
        # The stated size has each column's headers too.
        self._admit(row_bytes - _HEADER_BYTES * len(paths), f"One of the rows from {done + 1:,} on")
        return int(max(1, min(most, BATCH_BYTES // max(row_bytes, 1))))

    def _admit(self, row_bytes: float, which: str) -> None:
        if row_bytes > MAX_ROW_BYTES:
            raise McdcliError(
                f"{which} of {self.name} holds more than the limit of {MAX_ROW_BYTES >> 20} MiB. Shorten its "
                "longest cell, or leave the row out."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            self.close()
            if isinstance(error, MemoryError):
                raise McdcliError(
                    f"{self.name} needs more memory than there is. Look for a huge cell, or write it again "
                    "with smaller row groups."
                ) from error
            cause = str(error).partition("\n")[0].rstrip(". ")
            raise McdcliError(f"{self.name} is truncated or damaged ({cause}); write it again.") from error


def _bytes_by_row(column: pa.Array) -> Array:
    """Return the size (B,) of each cell."""
    kind = column.type
    if isinstance(column, pa.ExtensionArray):
        return _bytes_by_row(column.storage)
    if pa.types.is_dictionary(kind):
        return np.append(_bytes_by_row(column.dictionary), 0).take(_whole(column.indices, null=-1))
    if pa.types.is_struct(kind):
        return np.asarray(np.sum(list(map(_bytes_by_row, column.flatten())), axis=0))
    if pa.types.is_map(kind):
        return _bytes_by_row(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_nested(kind):
        ends = np.cumsum(np.append(0, _whole(pc.list_value_length(column))))
        return np.diff(np.cumsum(np.append(0, _bytes_by_row(column.flatten()))).take(ends))
    if is_text(kind) or kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return _whole(pc.binary_length(column.cast(pa.large_binary())))
    return np.full(len(column), column.nbytes // max(len(column), 1))


def _whole(column: pa.Array, null: int = 0) -> Array:
    return np.nan_to_num(to_floats(column.cast(pa.float64())), nan=null).astype(np.int64)
