"""A Parquet file, streamed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mcdcli.arrow import from_numpy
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
        # pandas saves an index that counts evenly, as ids often do, as a mere note of its range.
        noted = (schema.pandas_metadata or {}).get("index_columns", [])
        self._ranges = {
            each["name"]: range(each["start"], each["stop"], each["step"])
            for each in noted
            if isinstance(each, dict) and isinstance(each["name"], str) and each["name"] not in schema.names
        }
        for index, numbers in self._ranges.items():
            if len(numbers) == rows:
                schema = schema.append(pa.field(index, pa.int64()))
        super().__init__(file.name, schema, rows)

    def close(self) -> None:
        self._source.close()

    def record_batches(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        stored, done = [name for name in names if name not in self._ranges], 0
        with self._explained():
            for group in range(self._file.num_row_groups):
                for batch in self._file.iter_batches(size, [group], stored, use_threads=False):
                    for name in self._ranges.keys() & names:
                        numbers = self._ranges[name][done : done + len(batch)]
                        index = from_numpy(np.arange(numbers.start, numbers.stop, numbers.step))
                        batch = batch.append_column(name, index)
                    done += len(batch)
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
