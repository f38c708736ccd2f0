"""Arrays with a value or a few for each item, read as columns: ids, labels, cases."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, text_array
from mcdcli.errors import McdcliError, UnreadableError
from mcdcli.inputs.arrays.reader import ArrayFile, decoded
from mcdcli.inputs.tables.values import texts_of
from mcdcli.types import Array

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


def labels_in(path: str) -> list[str]:
    """Read the labels of a .npy file, in its order."""
    with faults_as_errors(path), closing(ArrayFile(path)) as file:
        (array,) = file.arrays
        if len(array.shape) not in (1, 2) or 0 in array.shape:
            raise UnreadableError(f"its shape is {array.shape}, and labels are one value or one row an item")
        return [cell.strip() for cell in as_texts(file.whole(array)).to_pylist()]
