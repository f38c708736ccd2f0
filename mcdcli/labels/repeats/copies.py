"""Copies of an item are no further evidence, so they must not tighten a bound or an interval."""

import hashlib

import numpy as np

from mcdcli.records import Array, Items

_MOST_COLUMNS = 32  # further ones could only make chance less likely
_FEW = 0.05  # repeats below this share hardly move a bound
_LEEWAY = 20  # columns depend on each other, so rows agree more often than the columns' product says
_EVEN_ROWS = 10  # by chance, the counts of so many have a common factor once in a thousand


def digests_of(items: Items) -> Array:
    """(G,) of what the model is given. A fingerprint's 32 bits would collide among 100,000 items."""
    return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in items.x.contents()), np.int64)


def some_cells(items: Items) -> Array:
    """(G, at most 32) features as they were written; no columns for pictures."""
    if items.cells is None:
        return np.zeros((len(items.x), 0))
    return np.nan_to_num(items.cells[:, :: -(-items.cells.shape[1] // _MOST_COLUMNS)])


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
    count = int(times.sum())
    if count - len(distinct) < max(2, _FEW * count):
        return False
    if len(times) >= _EVEN_ROWS and np.gcd.reduce(times) > 1:
        return True
    chance = min(1.0, _LEEWAY * float(np.prod([_chance_to_agree(column) for column in distinct.T])))
    # How many rows a fair draw gives that are unlike all before them.
    return bool(len(distinct) < ((1 - chance) ** np.arange(count)).sum())


def _chance_to_agree(values: Array) -> float:
    """As often as distinct rows agree here, and at least as often as the column's digits force them to."""
    counts = np.unique(values, return_counts=True)[1]
    seen = (counts * (counts - 1)).sum() / max(len(values) * (len(values) - 1), 1)
    digits = next((each for each in range(7) if np.allclose(values, values.round(each), 0, 1e-9)), 7)
    span = np.ptp(values) if len(values) > 1 else abs(values[0])
    return float(max(seen, 1 / (span * 10**digits + 1)))
