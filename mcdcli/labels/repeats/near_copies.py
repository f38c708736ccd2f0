"""Items that are all but the same, as a picture saved twice or a row with noise added, are one piece of evidence.

Such an item's nearest neighbours are close, and then comes a wide gap. Independent items thin out evenly.
"""

from typing import NamedTuple

import numpy as np

from mcdcli.records import Array

_MOST_TRIED, _MOST_NEIGHBOURS, _MOST_PAIRS = 400, 500, 40_000_000
_CLOSE = 0.05  # of the usual distance between two items
# Along a line, one item in ten has a tenfold gap by chance, and one in a hundred a hundredfold one.
_GAP, _GAP_IN_ONE_COLUMN = 10, 100
_BY_CHANCE = 0.15


class NearCopies(NamedTuple):
    share: float  # of the items that have one
    item: int  # an example,
    twin: int  # and its nearest


def near_copies(cells: Array, cases: Array) -> NearCopies | None:
    """Among N items with these cells (N, F) and cases (N,). None where chance would give as many."""
    places = np.unique(cells, axis=0, return_index=True)[1] if cells.size else np.zeros(0, np.intp)
    if len(places) < 20:
        return None
    points, cases = _standardised(cells[places].astype(np.float64)), cases[places]
    order = np.argsort(np.random.PCG64(0).random_raw(len(points)), kind="stable")
    tried = order[: min(_MOST_TRIED, max(_MOST_PAIRS // len(points), 50))]
    usual = np.median(np.linalg.norm(points[tried] - points[np.roll(tried, 1)], axis=1))
    # A bunch that holds over a tenth of the items is a kind of item, and no copy.
    count, squares = min(len(points) // 10, _MOST_NEIGHBOURS), np.einsum("nf,nf->n", points, points)
    found = []
    for at in tried.tolist():
        apart = np.where(cases == cases[at], np.inf, squares - 2 * (points @ points[at]) + squares[at])
        nearest, twin = np.sqrt(np.sort(np.partition(apart, count)[: count + 1]).clip(0)), int(apart.argmin())
        gap = _GAP if np.count_nonzero(points[at] != points[twin]) > 1 else _GAP_IN_ONE_COLUMN
        is_last = (nearest[:-1] < _CLOSE * usual) & (nearest[1:] > gap * nearest[:-1])
        if (is_last & np.isfinite(nearest[1:])).any():
            found.append((int(places[at]), int(places[twin])))
    share = len(found) / len(tried)
    return NearCopies(share, *min(found)) if share > _BY_CHANCE + 1.5 / len(tried) ** 0.5 else None


def _standardised(cells: Array) -> Array:
    """By quartiles, or a long tail would make the ordinary values of its column look alike."""
    low, middle, high = np.quantile(cells, [0.25, 0.5, 0.75], axis=0)
    scale = np.where(high > low, high - low, cells.std(axis=0))
    return np.asarray((cells - middle) / np.where(scale > 0, scale, 1))
