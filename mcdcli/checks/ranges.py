"""Rows with a value far outside what calibration saw in its column."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from mcdcli.checks.check import InputCheck
from mcdcli.checks.envelope import MOST_ITEMS, upper_limits
from mcdcli.records import Array, Finding, Items
from mcdcli.settings.policy import StoredCheck

_SLACK = 1e-6  # of a column's size, so that float32 and a shorter spelling of one value stay inside
_COLUMNS_NAMED = 3


class Ranges(InputCheck):
    name, in_words = "range", "a column is far outside its usual range"
    advice = "A value lies outside what calibration saw.", "Check it and its unit. Do not rely on the answer."

    def __init__(self, stored: StoredCheck) -> None:
        super().__init__(stored)
        self._low, self._high = (
            np.array([row[key] for row in stored.limits], float) for key in ("low", "high")
        )
        self._usual = ["usually {:.7g} to {:.7g}".format(*row["usual"]) for row in stored.limits]

    @staticmethod
    def clues(items: Items) -> Array | None:
        return items.cells

    @classmethod
    def fit(cls, clues: Array, columns: Sequence[str], rate: float) -> Self:
        clues = clues[:MOST_ITEMS]
        high, low = np.split(upper_limits(np.hstack([clues, -clues]), 0, rate), 2)
        low = -low
        # A flag that was never set, or always, may yet be either.
        is_flag = np.isin(clues, (0, 1)).all(axis=0)
        low, high = np.where(is_flag, np.minimum(low, 0), low), np.where(is_flag, np.maximum(high, 1), high)
        inside = np.where((low <= clues) & (clues <= high), clues, np.median(clues, axis=0))
        slack = _SLACK * np.abs(inside).max(axis=0) + 1e-12
        figures = np.stack([low - slack, high + slack, inside.min(axis=0), inside.max(axis=0)], axis=1)
        rows = []
        for name, row in zip(columns, figures.tolist(), strict=True):
            least, most, *usual = (float(f"{each:.8g}") for each in row)
            rows.append({"name": name, "low": least, "high": most, "usual": usual})
        return cls(StoredCheck(limits=rows))

    def findings(self, clues: Array) -> Array:
        outside = (clues < self._low) | (clues > self._high)
        rows, found = np.flatnonzero(outside.any(axis=1)), np.full(len(clues), None)
        values, counts = clues[rows], outside[rows].sum(axis=1)
        with np.errstate(all="ignore"):
            excess = np.maximum(self._low - values, values - self._high) / (self._high - self._low)
        worst = np.argsort(np.where(outside[rows], -np.nan_to_num(excess), np.inf), axis=1)[
            :, :_COLUMNS_NAMED
        ]
        shown = np.take_along_axis(values, worst, axis=1).tolist()
        for row, places, cells, count in zip(
            rows.tolist(), worst.tolist(), shown, counts.tolist(), strict=True
        ):
            names = [self.stored.limits[at]["name"] for at in places[:count]]
            parts = [
                f"{name} is {cell:.7g}, {self._usual[at]}"
                for name, at, cell in zip(names, places, cells, strict=False)
            ]
            parts += [f"and {count - _COLUMNS_NAMED:,} more"] * (count > _COLUMNS_NAMED)
            found[row] = Finding(self.name, "; ".join(parts), names)
        return found

    @staticmethod
    def alarm(subject: str) -> str:
        return f"are out of range in the column {subject}. Its unit may have changed; if it has not, calibrate again."
