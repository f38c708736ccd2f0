"""Copies of an item are no further evidence, so they must not tighten a bound or an interval."""

import hashlib
from functools import lru_cache

import numpy as np

from mcdcli.records import Array, Items

_MOST_COLUMNS = 32  # further ones could only make chance less likely
FEW = 0.05  # items below this share hardly move a bound
_LEEWAY = 20  # columns depend on each other, so rows agree more often than the columns' product says
_EVEN_ROWS = 10  # by chance, the counts of so many have a common factor once in a thousand
_DEFAULT_ROWS = (
    2  # so many may be common for a reason of their own, as the one that stands for "nothing found"
)


def digests_of(items: Items) -> Array:
    """(G,) of what the model is given. A fingerprint's 32 bits would collide among 100,000 items."""
    return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in items.x.contents()), np.int64)


def some_cells(items: Items) -> Array:
    """(G, at most 32): features as they were written, or a random projection of a picture or an array."""
    if items.cells is not None:
        return np.nan_to_num(items.cells[:, :: -(-items.cells.shape[1] // _MOST_COLUMNS)], posinf=0, neginf=0)
    found, values = np.zeros((len(items.x), _MOST_COLUMNS), np.float32), items.x.arrays[0]
    if values.dtype.kind in "fiub":
        for at, item in enumerate(values):
            padded = np.pad(item.ravel().astype(np.float32), (0, -item.size % _MOST_COLUMNS))
            found[at] = (padded * _signs(len(padded))).reshape(-1, _MOST_COLUMNS).sum(axis=0)
    return np.nan_to_num(found, posinf=0, neginf=0)


@lru_cache(1)
def _signs(count: int) -> Array:
    return np.asarray((np.random.PCG64(0).random_raw(count) & 1).astype(np.int8) * 2 - 1)


def originals(digests: Array, preferred: Array) -> Array:
    """For each item, the place of the one that stands for all like it: the first, or the first preferred.

    Items that could not be read have the digest 0, and stand for themselves.
    """
    order = np.argsort(~preferred, kind="stable")
    _, first, which = np.unique(digests[order], return_index=True, return_inverse=True)
    found = np.empty(len(digests), np.intp)
    found[order] = order[first[which]]
    return np.where(digests == 0, np.arange(len(digests)), found)


def beyond_chance(times: Array, distinct: Array) -> bool:
    """Whether a fair sample would hardly hold the `distinct` rows (D, F) so many `times` (D,) each."""
    few = max(2, FEW * times.sum())
    if times.sum() - len(times) < few:
        return False
    if len(times) >= _EVEN_ROWS and np.gcd.reduce(times) > 1:
        return True
    times = np.where(_are_defaults(times, distinct), 1, times)
    count = int(times.sum())
    chance = min(1.0, _LEEWAY * float(np.prod([_chance_to_agree(column) for column in distinct.T])))
    # How many rows a fair draw gives that are unlike all before them.
    expected = ((1 - chance) ** np.arange(count)).sum()
    return bool(len(times) < expected - few)


def _are_defaults(times: Array, distinct: Array) -> Array:
    """(D,): the most common rows, unless they are most of the table; and one that is 0 or at an end of every column."""
    common = np.zeros(len(times), bool)
    common[np.argsort(-times, kind="stable")[:_DEFAULT_ROWS]] = True
    blank = ((distinct == 0) | (distinct == distinct.min(axis=0)) | (distinct == distinct.max(axis=0))).all(
        axis=1
    )
    return np.asarray(common & (blank | (times[common & ~blank].sum() <= times.sum() / 2)))


def _chance_to_agree(values: Array) -> float:
    """As often as distinct rows agree here, and at least as often as the column's finest step forces them to."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 2:
        return 1.0
    seen = (counts * (counts - 1)).sum() / (len(values) * (len(values) - 1))
    return float(max(seen, 1 / (np.ptp(levels) / np.diff(levels).min() + 1)))
