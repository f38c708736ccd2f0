"""Rows with a value far outside what calibration saw in its column."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from mcdcli.checks.check import InputCheck
from mcdcli.checks.envelope import ordinary, upper_limits
from mcdcli.records import Array, Finding, Items
from mcdcli.settings.policy import StoredCheck

_SLACK = 1e-6  # of a column's size, so that float32 and a shorter spelling of one value stay inside
_COLUMNS_NAMED = 3
_GAP = 10  # a column's tail may be long, and a slipped decimal point is further still
_MOST_CODES = 12


class Ranges(InputCheck):
    name, in_words = "range", "a column is far outside its usual range"
    advice = "A value lies outside what calibration saw.", "Check it and its unit. Do not rely on the answer."

    def __init__(self, stored: StoredCheck) -> None:
        super().__init__(stored)
        self._low, self._high = (
            np.array([row[key] for row in stored.limits], float) for key in ("low", "high")
        )
        self._usual = [
            f"an unseen category, not {' or '.join(map(str, row['only']))}"
            if "only" in row
            else "usually {:.7g} to {:.7g}".format(*row["usual"])
            for row in stored.limits
        ]

    @staticmethod
    def clues(items: Items) -> Array | None:
        return items.cells

    @classmethod
    def fit(cls, clues: Array, columns: Sequence[str], rate: float) -> Self:
        unseen, clues = np.isnan(clues).all(axis=0), np.column_stack(list(map(_without_gaps, clues.T)))
        codes, stand_ins = _codes(clues, rate), list(map(_stand_ins, clues.T))
        clues = np.column_stack(
            [
                np.where(np.isin(each, also), np.median(each), each)
                for each, also in zip(clues.T, stand_ins, strict=True)
            ]
        )
        clues = clues[ordinary(np.hstack([clues, -clues]), 0, _GAP)]
        high, low = np.split(upper_limits(np.hstack([clues, -clues]), 0, rate), 2)
        low = -low
        # Few rows leave the limits wide. But what keeps well clear of 0 does not fall to a tenth of its least.
        least = clues.min(axis=0)
        low = np.where((least > 0) & (least * 4 > np.median(clues, axis=0)), np.maximum(low, least / 10), low)
        # A flag that was never set, or always, may yet be either.
        is_flag = np.isin(clues, (0, 1)).all(axis=0)
        low, high = np.where(is_flag, np.minimum(low, 0), low), np.where(is_flag, np.maximum(high, 1), high)
        inside = np.where((low <= clues) & (clues <= high), clues, np.median(clues, axis=0))
        slack = _SLACK * np.abs(inside).max(axis=0) + 1e-12
        figures = np.stack([low - slack, high + slack, inside.min(axis=0), inside.max(axis=0)], axis=1)
        rows = []
        for at, (name, row) in enumerate(zip(columns, figures.tolist(), strict=True)):
            lowest, highest, *usual = (float(f"{each:.8g}") for each in row)
            rows.append({"name": name, "low": lowest, "high": highest, "usual": usual})
            rows[-1] |= ({"also": stand_ins[at]} if stand_ins[at] else {}) | (
                {"only": codes[at]} if at in codes else {}
            )
        for at in np.flatnonzero(unseen).tolist():  # a column of text, or of gaps alone
            rows[at] |= {"low": -math.inf, "high": math.inf}
        return cls(StoredCheck(limits=rows))

    def quantities(self) -> list[str]:
        return [f"column {row['name']}" for row in self.stored.limits]

    def findings(self, clues: Array) -> Array:
        outside = (clues < self._low) | (clues > self._high)
        for at, column in enumerate(self.stored.limits):
            if "only" in column:
                outside[:, at] = ~_among(clues[:, at], column["only"]) & ~np.isnan(clues[:, at])
            elif "also" in column:
                outside[:, at] &= ~_among(clues[:, at], column["also"])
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
            if count > _COLUMNS_NAMED:
                parts.append(f"and {count - _COLUMNS_NAMED:,} more")
            found[row] = Finding(self.name, "; ".join(parts), names)
        return found

    @staticmethod
    def alarm(subject: str) -> str:
        return f"are out of range in the column {subject}. Its unit may have changed; if it has not, calibrate again."


def _without_gaps(column: Array) -> Array:
    """Its own values stand in, since one value for all would narrow it. Zeros, if it has none."""
    filled, gaps = column.copy(), np.isnan(column)
    filled[gaps] = np.resize(column[~gaps], gaps.sum())
    return filled


def _among(values: Array, known: Sequence[float]) -> Array:
    return np.asarray(
        np.isclose(values[:, None], known, rtol=10 * _SLACK, atol=10 * _SLACK * np.abs(known).max()).any(
            axis=1
        )
    )


def _stand_ins(column: Array) -> list[float]:
    """Codes such as -999 for a missing value: repeated, and far from all else. They are allowed, and widen nothing."""
    distinct, counts = np.unique(column, return_counts=True)
    if len(distinct) <= _MOST_CODES:
        return []
    span = distinct[-2] - distinct[1]
    ends = ((0, distinct[1] - distinct[0]), (-1, distinct[-1] - distinct[-2]))
    return [float(distinct[at]) for at, gap in ends if 1 < counts[at] < len(column) / 2 and gap > span]


def _codes(clues: Array, rate: float) -> dict[int, list[int]]:
    """By column, the few whole numbers that it holds, where so many rows make it unlikely that there are more."""
    found, surprising = dict[int, list[int]](), np.zeros(len(clues), bool)
    for at in np.flatnonzero((clues == np.rint(clues)).all(axis=0)):
        distinct, which, counts = np.unique(clues[:, at], return_inverse=True, return_counts=True)
        if 1 < len(distinct) <= _MOST_CODES:
            surprising |= counts[which] <= 2  # Good and Turing: rare values tell how much is still unseen
            found |= {int(at): list(map(int, distinct))} if counts.min() > 2 else {}
    return found if surprising.sum() + 1 <= len(clues) * rate / 4 else {}
