"""Recognises, by checksums, the items and cases that an adapted model learnt from.

An item has two checksums, and either will do. One is of what the model is given, so it holds in any file format.
The other is of the file or the row, so it holds under other settings.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from mcdcli.models.adapted import Adapted, read_adapted
from mcdcli.scoring.incremental.file_fingerprints import digest_of
from mcdcli.types import Array, InputFile, Items, Tensors

NEW, SAMPLE, REFERRAL = range(3)  # the codes of `UncertaintyStats.learnt`
CELLS = ("", "sample", "referral")  # and how the column spells them


class Learnt:
    """What the adapted models among a run's members learnt from."""

    def __init__(self, records: Sequence[Adapted]) -> None:
        self.has_cases = any(each.has_cases for each in records)
        self.landmarks = tuple(marks for each in records for marks in each.landmarks)
        self.case_column = next((each.case_column for each in records if each.case_column), None)
        self.sample, self.referrals, self.common = (
            np.unique(np.frombuffer(b"".join(getattr(each, name) for each in records), "<u8"))
            for name in ("sample", "referrals", "common")
        )

    def of_items(self, items: Items, cases: Sequence[str] | None) -> Array:
        """Return the code of each item that could be read, (G,). `cases` are those of all B items."""
        read = np.flatnonzero(items.read)
        codes = self.of_checksums(checksums_of(items), lambda at: items.ids.take(read[at]).to_pylist())
        return codes if cases is None else np.maximum(codes, self.of_names("case", cases)[read])

    def of_checksums(self, checksums: Array, ids_at: Callable[[Array], Sequence[str]]) -> Array:
        """Return the codes (G,) for (G, 2) checksums. `ids_at` gives the ids at some places."""
        if len(common := np.flatnonzero(_among(checksums, self.common).any(axis=1))):
            plain, checksums = checksums, np.hstack([checksums, checksums])
            checksums[common, 2:] = with_ids(plain[common], ids_at(common))
        return np.asarray(self._codes(checksums).max(axis=1, initial=NEW))

    def of_names(self, kind: str, names: Sequence[str]) -> Array:
        return self._codes(name_checksums(kind, names))

    def _codes(self, checksums: Array) -> Array:
        return np.where(_among(checksums, self.referrals), REFERRAL, _among(checksums, self.sample) * SAMPLE)


def learnt_by(models: Iterable[Path]) -> Learnt | None:
    records = list(filter(None, map(read_adapted, models)))
    return Learnt(records) if records else None


def checksums_of(items: Items) -> Array:
    """Return (G, 2) uint64: of what the model is given, and of the file or the row. 0 stands for none."""
    read = items.read
    if items.files:
        sources = np.array([_of_file(items.files[at]) for at in np.flatnonzero(read).tolist()], np.uint64)
    else:
        sources = np.zeros(len(items.x), np.uint64) if items.digests is None else items.digests[read]
    return np.stack([_of_tensors(items.x), sources.astype(np.uint64)], axis=1)


def name_checksums(kind: str, names: Sequence[str]) -> Array:
    """Return (N,) uint64 for the names of cases, or for ids. An empty name has none."""
    names = [
        (name.lstrip("0") or "0") if name.isdigit() else name for name in names
    ]  # as a spreadsheet saves them
    return np.array([_hash(ascii((kind, name)).encode()) if name else 0 for name in names], np.uint64)


def with_ids(checksums: Array, ids: Sequence[str]) -> Array:
    """Mix each row's id into its checksums (N, 2). Row 7 is called a.csv:7 where a run has several tables."""
    own = name_checksums("id", [each.rpartition(":")[2] if each[-1:].isdigit() else each for each in ids])
    return np.where(checksums == 0, 0, checksums ^ own[:, None])


def _among(checksums: Array, ordered: Array) -> Array:
    if not len(ordered):
        return np.zeros(checksums.shape, bool)
    return np.asarray(ordered[np.searchsorted(ordered, checksums).clip(max=len(ordered) - 1)] == checksums)


def _of_file(file: InputFile) -> int:
    if file.content is None:
        return int.from_bytes(digest_of(file.path, ())[:8])
    return _hash(file.content) if isinstance(file.content, bytes) else 0


def _of_tensors(x: Tensors) -> Array:
    """Return (G,) uint64. Numbers get a weighted sum, since a million rows must not take a hash each."""
    if not len(x) or any(each.dtype.kind not in "biuf" for each in x.arrays):
        return np.fromiter(map(_hash, x.contents()), np.uint64, len(x))
    sums = np.ones(len(x), np.uint64)
    for number, values in enumerate(x.arrays):
        flat = values.reshape(len(x), -1)
        bits = flat.astype(np.float32, copy=False).view(np.uint32) if flat.dtype.kind == "f" else flat
        sums += np.einsum("nf,f->n", bits, _weights(number, flat.shape[1]), dtype=np.uint64, casting="unsafe")
    return sums


@lru_cache(maxsize=64)
def _weights(seed: int, count: int) -> Array:
    return np.asarray(np.random.PCG64(seed).random_raw(count) | np.uint64(1))


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])
