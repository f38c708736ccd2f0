"""A Parquet file, streamed."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from mcdcli.errors import McdcliError
from mcdcli.inputs.tables.formats.reader import ArrowReader, TableFile


class ParquetReader(ArrowReader):
    def __init__(self, file: TableFile) -> None:
        self.name = file.name
        self._source = open(file.path, "rb")  # noqa: SIM115
        with self._explained():
            # Buffered, or Arrow would hold a whole row group, which can be the whole file.
            self._file = pq.ParquetFile(self._source, buffer_size=1 << 16, pre_buffer=False)
            schema, rows = self._file.schema_arrow, self._file.metadata.num_rows
        super().__init__(file.name, schema, rows)

    def close(self) -> None:
        self._source.close()

    def record_batches(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self._explained():
            for group in range(self._file.num_row_groups):
                for batch in self._file.iter_batches(size, [group], names, use_threads=False):
                    pa.default_memory_pool().release_unused()
                    yield batch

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
