"""Arrays with a value or a few for each item, read as columns: ids, labels, cases."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, text_array
from mcdcli.errors import McdcliError, UnreadableError
from mcdcli.inputs.arrays.stored import ArrayFile, ArrayHeader, decoded
from mcdcli.inputs.tables.typed.table import TypedTable
from mcdcli.inputs.tables.typed.values import texts_of
from mcdcli.records import Array
from mcdcli.settings import Settings

_SEPARATOR = ";"  # as between an item's several labels


def as_texts(values: Array) -> pa.Array:
    """Turn (B,) or (B, K) values into (B,) strings. NaN and NaT are empty."""
    flat = values.ravel()
    if flat.dtype.kind == "f":
        texts = texts_of(from_numpy(flat.astype("f4" if flat.itemsize <= 4 else "f8"), ~np.isnan(flat)))
    elif flat.dtype.kind in "biu":
        texts = texts_of(from_numpy(flat.astype(flat.dtype.newbyteorder("="))))
    elif flat.dtype.kind == "M":
        texts = text_array(np.where(np.isnat(flat), "", np.datetime_as_string(flat, "auto")).tolist())
    else:
        texts = text_array(decoded(flat).tolist())
    if len(flat) == len(values):
        return texts
    cells, width = texts.to_pylist(), len(flat) // len(values)
    rows = (cells[at * width : (at + 1) * width] for at in range(len(values)))
    return text_array(_SEPARATOR.join(row) if all(row) else "" for row in rows)


@contextmanager
def faults_as_errors(path: str) -> Iterator[None]:
    """Refuse the run for a fault of this file, since a file of many items has no one row to take it."""
    try:
        yield
    except UnreadableError as error:
        raise McdcliError(f"{path}: {error}.") from error


naming = faults_as_errors


def labels_in(path: str) -> list[str]:
    """Read the labels of a .npy file, in its order."""
    with faults_as_errors(path), closing(ArrayFile(path)) as file:
        (array,) = file.arrays
        if len(array.shape) not in (1, 2) or 0 in array.shape:
            raise UnreadableError(f"its shape is {array.shape}, and labels are one value or one row an item")
        return [cell.strip() for cell in as_texts(file.whole(array)).to_pylist()]


class ArchiveTable(TypedTable):
    """An .npz file where a table is wanted, as for labels. Its columns are the arrays of up to two axes."""

    def __init__(self, name: str, settings: Settings) -> None:
        with faults_as_errors(name):
            self._file = ArrayFile(name)
        self._arrays = {each.name: each for each in self._file.arrays if each.name and len(each.shape) <= 2}
        super().__init__(pa.schema([(each, pa.string()) for each in self._arrays]), 0, name, settings)

    def close(self) -> None:
        self._file.close()

    def _read(self, size: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        arrays: Sequence[ArrayHeader] = [self._arrays[name] for name in names]
        if len({each.shape[:1] for each in arrays}) > 1 or not all(
            each.shape and each.shape[-1] for each in arrays
        ):
            raise McdcliError(f"The arrays of {self._name} differ in length; save those of one table alone.")
        with faults_as_errors(self._name):
            for blocks in zip(*(self._file.blocks(each, size) for each in arrays), strict=True):
                yield pa.record_batch(list(map(as_texts, blocks)), names)
