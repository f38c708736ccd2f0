"""A folder of Parquet parts as one table. Only one part is open at a time."""

from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa

from mcdcli.arrow import text_scalar
from mcdcli.errors import McdcliError
from mcdcli.inputs.tables.formats.parquet import ParquetReader
from mcdcli.inputs.tables.formats.reader import ArrowReader, EmptyTableError, TableFile
from mcdcli.inputs.tables.parts import list_parts, partition_of
from mcdcli.outputs.permissions import note_read


class PartsReader(ArrowReader):
    def __init__(self, file: TableFile) -> None:
        paths, self._remarks = list_parts(file.path)
        if not paths:
            raise EmptyTableError(f"{file.name} holds no Parquet file.")
        self._file, self._parts = file, dict[str, dict[str, str]]()  # each part with rows, and its partition
        schemas, count = [], 0
        for path in paths:
            note_read(path)
            with closing(self._open(path)) as part:
                schemas.append(pa.schema(zip(part.names, part.types, strict=True)))
                if rows := part.expected_rows():
                    self._parts[path], count = partition_of(path, file.path), count + rows
        try:
            schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise McdcliError(
                f"The parts of {file.name} are not of one table ({error}). Name the files themselves."
            ) from error
        keys = dict.fromkeys(key for each in self._parts.values() for key in each if key not in schema.names)
        self.unplaced = frozenset(keys)
        super().__init__(file.name, pa.schema([*schema, *((key, pa.string()) for key in keys)]), count)

    def record_batches(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        for path, partition in self._parts.items():
            with closing(self._open(path)) as part:
                if lacking := [name for name in names if name not in part.names and name not in partition]:
                    raise McdcliError(
                        f"{path} has no column {lacking[0]}, which other parts have. Move it out of the "
                        "folder, or name the columns with --features."
                    )
                for batch in part.with_ranges(size, [name for name in names if name in part.names]):
                    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for name in partition.keys() - columns.keys():
                        columns[name] = pa.repeat(text_scalar(partition[name]), len(batch))
                    yield pa.record_batch(columns).select(names)

    def remarks(self) -> list[str]:
        return self._remarks

    def close(self) -> None:
        pass

    def _open(self, path: str) -> ParquetReader:
        return ParquetReader(TableFile(path, self._file.settings, (), False, self._file.spreads))
