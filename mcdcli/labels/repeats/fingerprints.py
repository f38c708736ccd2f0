"""A policy remembers a sample of its items, so that `evaluate` can tell when it is given them again."""

import zlib

import numpy as np

from mcdcli.records import Array, Items

_KEPT = 128


def fingerprints_of(items: Items) -> Array:
    """(G, 2): a checksum of what the model is given, and one of that with the id."""
    ids = (name for name, read in zip(items.ids.to_pylist(), items.read, strict=True) if read)
    rows = map(zlib.crc32, items.x.contents())
    pairs = [(crc, zlib.crc32(name.encode(), crc)) for name, crc in zip(ids, rows, strict=True)]
    return np.array(pairs, np.int64).reshape(-1, 2)


def sketch_of(fingerprints: Array) -> str:
    """The lowest few. Where rows repeat anyway, new items would match by chance, so the ids count too."""
    repeats = len(np.unique(fingerprints[:, 0])) < 0.95 * len(fingerprints)
    return "".join(f"{each:08x}" for each in np.unique(fingerprints[:, int(repeats)])[:_KEPT])


def overlaps(sketch: str, fingerprints: Array) -> bool:
    """Whether a good part of either set lies in the other."""
    kept = np.frombuffer(bytes.fromhex(sketch), ">u4")
    for column in fingerprints.T:
        comparable = np.unique(column[column <= kept.max()] if len(kept) == _KEPT else column)
        if (found := np.isin(comparable, kept).sum()) >= 2 and found >= min(len(kept), len(comparable)) / 4:
            return True
    return False
