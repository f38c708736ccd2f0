"""Between Python, NumPy and Arrow by way of buffers.

`pa.array`, `pa.scalar` and `to_numpy` import pandas where it is installed, which costs more than a small run.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

import numpy as np
import pyarrow as pa

from mcdcli.types import Array


def text_array(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32, len(encoded) + 1)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


@lru_cache(maxsize=256)
def text_scalar(text: str) -> pa.Scalar:
    return text_array([text])[0]


def from_numpy(values: Array, present: Array | None = None) -> pa.Array:
    """Convert (B,) numbers or booleans, with null where `present` (B,) is false."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if present is None or np.count_nonzero(present) == len(present) else _bits(present)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def to_floats(column: pa.Array) -> Array:
    """Convert a float64 column, with NaN for null."""
    if not len(column):
        return np.empty(0)
    values = np.frombuffer(column.buffers()[1], np.float64, len(column), column.offset * 8)
    return np.where(_flags(column, 0), values, np.nan) if column.null_count else values


def to_flags(column: pa.Array) -> Array:
    """Convert a boolean column, with false for null."""
    if not len(column):
        return np.zeros(0, bool)
    return _flags(column, 1) & _flags(column, 0) if column.null_count else _flags(column, 1)


def text_bytes(column: pa.Array) -> memoryview:
    """Return the strings of a column end to end, with no copy."""
    if not len(column) or column.buffers()[2] is None:
        return memoryview(b"")
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, column.offset * 4)
    return memoryview(column.buffers()[2])[offsets[0] : offsets[-1]]


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _flags(column: pa.Array, buffer: int) -> Array:
    bits = np.frombuffer(column.buffers()[buffer], np.uint8)
    flags: Array = np.unpackbits(bits, count=column.offset + len(column), bitorder="little").view(bool)
    return flags[column.offset :]
