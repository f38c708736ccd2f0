"""Digests that tell one row from another, whatever its id and whichever model scores it.

A digest is 64 bits: 16 for the names of the columns, and 48 for the cells. Two digests can be compared only if
their first parts agree. Neither the order of the columns nor the format of the file matters. Zero means unknown.
"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy
from mcdcli.types import Array, Fault

_CELL_BITS = 48
_HEX = np.frombuffer(b"".join(b"%02x" % byte for byte in range(256)), np.uint16)
_TEXT_LENGTH = 17


def row_digests(
    names: tuple[str, ...], numbers: Array, texts: Sequence[pa.Array], faults: Mapping[int, Fault]
) -> Array:
    """Digest N rows, of (N, F) numbers and then columns of texts, into (N,) uint64."""
    weights, count = _weights(names), numbers.shape[1]
    # As float32, since a table that is read and saved again seldom keeps the last digits of a float64.
    with np.errstate(all="ignore"):
        values = numbers.astype(np.float32)
    values += 0  # turns -0.0 into 0.0
    values[np.isnan(values)] = np.inf
    sums = np.einsum("nf,f->n", values.view(np.uint32), weights[:count], dtype=np.uint64)
    for column, weight in zip(texts, weights[count:], strict=True):
        coded = column.dictionary_encode(null_encoding="encode")
        distinct = [_hash((text or "").strip().encode()) for text in coded.dictionary.to_pylist()]
        codes = np.frombuffer(coded.indices.buffers()[1], np.int32, len(column))
        sums += np.array(distinct, np.uint64)[codes] * weight
    for row, fault in faults.items():
        sums[row] = _hash(fault.content)
    return _with_names(sums, names)


def array_digests(blocks: Sequence[Array]) -> Array:
    """Digest N items, of one (N, ...) block for each of the model's inputs, into (N,) uint64."""
    rows = (b"".join(_bytes_of(block[at : at + 1]) for block in blocks) for at in range(len(blocks[0])))
    sums = np.fromiter(map(_hash, rows), np.uint64, len(blocks[0]))
    return _with_names(sums, tuple(f"{block.dtype.kind}{block.shape[1:]}" for block in blocks))


def digest_texts(digests: Array) -> pa.Array:
    """Spell (N,) digests as NAMES-CELLS in hexadecimal, such as 3fa2-09c1d27be450; null where unknown."""
    digits = _HEX[digests.astype(">u8").view(np.uint8)].view(np.uint8).reshape(len(digests), 16)
    spelled = np.full((len(digests), _TEXT_LENGTH), ord("-"), np.uint8)
    spelled[:, :4], spelled[:, 5:] = digits[:, :4], digits[:, 4:]
    offsets = np.arange(len(digests) + 1, dtype=np.int32) * _TEXT_LENGTH
    known = from_numpy(digests != 0).buffers()[1]
    return pa.StringArray.from_buffers(
        len(digests), pa.py_buffer(offsets), pa.py_buffer(spelled.ravel()), known
    )


def _bytes_of(values: Array) -> bytes:
    if values.dtype.kind not in "biuf":
        return ascii(values.tolist()).encode()
    with np.errstate(over="ignore"):
        return (values.astype("<f4") if values.dtype.kind == "f" else values).tobytes()


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


@lru_cache(maxsize=16)
def _weights(names: tuple[str, ...]) -> Array:
    return np.array([_hash(ascii(name.casefold()).encode()) | 1 for name in names], np.uint64)


def _with_names(sums: Array, names: tuple[str, ...]) -> Array:
    of_names = int(_weights(names).sum()) >> _CELL_BITS or 1
    return np.asarray(sums >> np.uint64(64 - _CELL_BITS) | np.uint64(of_names << _CELL_BITS))
