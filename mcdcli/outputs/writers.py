"""Result files, written batch by batch."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol, cast

import pyarrow as pa

from mcdcli.outputs.aligned import AlignedLines
from mcdcli.outputs.atomic import replacing
from mcdcli.outputs.escaping import printable_cells
from mcdcli.outputs.formats import is_gzip
from mcdcli.outputs.lines import delimited_lines, header_line, json_lines
from mcdcli.outputs.terminal import StandardOutput
from mcdcli.settings import Settings

_ROW_GROUP_BYTES = 4 << 20

Encoder = Callable[[pa.RecordBatch], bytes | memoryview]


class Writer(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...


OpenWriter = Callable[[Settings, pa.Schema], AbstractContextManager[Writer]]


@contextmanager
def open_writer(path: Path | None, format: str, schema: pa.Schema) -> Iterator[Writer]:
    """None stands for standard output. A file appears only if the block ends without an error."""
    with _destination(path) as file:
        if format == "parquet":
            with _parquet(file, schema) as writer:
                yield writer
            return
        encode: Encoder = json_lines
        if format == "table":
            encode = AlignedLines(schema)
        elif format != "jsonl":
            delimiter = "\t" if format == "tsv" else ","
            file.write(header_line(schema, delimiter))
            encode = partial(_for_terminal if file.isatty() else delimited_lines, delimiter=delimiter)
        yield _TextWriter(file, encode)


class _TextWriter:
    def __init__(self, file: BinaryIO, encode: Encoder) -> None:
        self._file, self._encode = file, encode

    def write(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self._file.write(self._encode(batch))


def _for_terminal(batch: pa.RecordBatch, delimiter: str) -> memoryview:
    columns = [printable_cells(each) if pa.types.is_string(each.type) else each for each in batch.columns]
    return delimited_lines(pa.RecordBatch.from_arrays(columns, schema=batch.schema), delimiter)


class _ParquetWriter:
    """Gathers batches, since tiny row groups make a file large and slow to read."""

    def __init__(self, write_table: Callable[[pa.Table], None]) -> None:
        self._write_table = write_table
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self._batches.append(batch)
            # Each array also costs its own bookkeeping, which outweighs the data of a few rows.
            self._bytes += batch.nbytes + 1024 * batch.num_columns
        if self._bytes >= _ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._batches:
            self._write_table(pa.Table.from_batches(self._batches))
        self._batches, self._bytes = [], 0


@contextmanager
def _parquet(file: BinaryIO, schema: pa.Schema) -> Iterator[Writer]:
    import pyarrow.parquet as pq

    repeating = [each.name for each in schema if pa.types.is_string(each.type) and each.name != "id"]
    parquet = pq.ParquetWriter(file, schema, use_dictionary=repeating)
    writer = _ParquetWriter(parquet.write_table)
    try:
        yield writer
        writer.flush()
    except BaseException:
        with suppress(Exception):
            parquet.close()
        raise
    parquet.close()


@contextmanager
def _destination(path: Path | None) -> Iterator[BinaryIO]:
    if path is None or str(path) == "-":
        yield cast(BinaryIO, StandardOutput())
        return
    with replacing(path) as file:
        if is_gzip(path):
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as packed:
                yield cast(BinaryIO, packed)
        else:
            yield file
