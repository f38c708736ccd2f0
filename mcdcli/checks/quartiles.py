"""How often a quantity lies outside the quartiles that calibration saw. A change in that is drift.

A policy's `usual` has a row for each quantity: what it is `of`, its `name`, the `quartiles`, and how many of its
`items` were `outside` them, below and above. Ties make that less than a quarter, so it is counted.
Where gaps are scored, further rows watch them, as a quantity that is 1 for a gap and otherwise 0.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcdcli.types import Array

OF_MODEL = "model"  # in the place of an input check's name: the passes' spread
GAPS = " gaps"  # follows a check's name
_SLACK = 1e-6  # so that float32, and a shorter spelling of one value, stay inside


def usual_rows(of: str, names: Sequence[str], values: Array) -> list[dict[str, Any]]:
    """Return a policy's `usual` rows for (N, F) values. NaN lies on neither side; unnamed columns are left out."""
    values = values[:, : len(names)]
    some = np.where(np.isnan(values).all(axis=0), 0, values)
    ends = np.nanquantile(some, [0.25, 0.75], axis=0, method="nearest").T
    rows = [
        {"of": of, "name": name, "quartiles": [float(f"{end:.8g}") for end in pair], "items": len(values)}
        for name, pair in zip(names, ends.tolist(), strict=True)
    ]
    counts = Quartiles(rows).outside({of: values}).tolist()
    return [row | {"outside": each[:2]} for row, each in zip(rows, counts, strict=True)]


def gap_rows(of: str, names: Sequence[str], values: Array) -> list[dict[str, Any]]:
    """Return the `usual` rows that count the gaps among (N, F) values."""
    counts = np.isnan(values).sum(axis=0).tolist()
    return [
        {"of": of + GAPS, "name": name, "quartiles": [0.0, 0.0], "items": len(values), "outside": [0, count]}
        for name, count in zip(names, counts, strict=False)
    ]


class Quartiles:
    def __init__(self, usual: Sequence[Mapping[str, Any]]) -> None:
        self._of = np.array([row["of"] for row in usual], str)
        ends = np.array([row["quartiles"] for row in usual], float).reshape(-1, 2)
        self._ends = ends + _SLACK * np.abs(ends).max(axis=1, keepdims=True) * [-1, 1]

    def outside(self, measured: Mapping[str, Array]) -> Array:
        """Count, for each quantity, the items below, above, and in all. `measured` holds (G, F) values by `of`."""
        counts = np.zeros((len(self._of), 3), np.int64)
        gaps = {of + GAPS: np.isnan(values) for of, values in measured.items() if of + GAPS in self._of}
        for of, values in {**measured, **gaps}.items():
            if (rows := self._of == of).any():
                values, (low, high) = values[:, : rows.sum()], self._ends[rows].T
                counts[rows, 0], counts[rows, 1] = (values < low).sum(axis=0), (values > high).sum(axis=0)
                counts[rows, 2] = len(values)
        return counts
