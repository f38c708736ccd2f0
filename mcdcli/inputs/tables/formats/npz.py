"""An .npz file where a table is wanted, as for labels. Its columns are the arrays of up to two axes."""

from collections.abc import Iterator

import pyarrow as pa

from mcdcli.errors import McdcliError
from mcdcli.inputs.arrays.columns import as_texts, faults_as_errors
from mcdcli.inputs.arrays.reader import ArrayFile
from mcdcli.inputs.source import InMemory
from mcdcli.inputs.tables.formats.reader import ArrowReader, TableFile
from mcdcli.outputs.typed import typed_column


class NpzReader(ArrowReader):
    def __init__(self, file: TableFile | InMemory) -> None:
        with faults_as_errors(file.name):
            self._file = ArrayFile(file if isinstance(file, InMemory) else file.path)
        self._arrays = {each.name: each for each in self._file.arrays if each.name and len(each.shape) <= 2}
        super().__init__(file.name, pa.schema([(each, pa.string()) for each in self._arrays]), 0)

    def record_batches(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        arrays = [self._arrays[name] for name in names]
        lengths = {each.shape[:1] for each in arrays}
        if len(lengths) > 1 or not all(each.shape and each.shape[-1] for each in arrays):
            raise McdcliError(f"The arrays of {self.name} differ in length; save those of one table alone.")
        with faults_as_errors(self.name):
            for blocks in zip(*(self._file.blocks(each, size) for each in arrays), strict=True):
                yield pa.record_batch(list(map(as_texts, blocks)), names)

    def stored_type(self, place: int) -> pa.DataType:
        array = self._arrays[self.names[place]]
        is_plain = array.dtype.kind in "biuf" and array.dtype.itemsize <= 8 and array.shape[1:] in ((), (1,))
        return pa.from_numpy_dtype(array.dtype.newbyteorder("=")) if is_plain else pa.string()

    def stored_cells(self, place: int, size: int) -> Iterator[pa.Array]:
        field = pa.field(self.names[place], self.stored_type(place))
        return (typed_column(texts, field) for texts in self.samples(place, size))

    def float_columns(self) -> list[str]:
        return [name.strip() for name in self.names]

    def close(self) -> None:
        self._file.close()
