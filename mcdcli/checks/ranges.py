"""Rows with a value far outside what calibration saw in its column, or with a category that it never saw."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.checks.check import InputCheck
from mcdcli.checks.envelope import ordinary, upper_limits
from mcdcli.inputs.encoding.categories import GAP
from mcdcli.inputs.findings import Findings
from mcdcli.settings.policy import StoredCheck
from mcdcli.types import UNSEEN_GROUP, Array, Finding, Items

_SLACK = 1e-6  # of a column's size, so that float32 and a shorter spelling of one value stay inside
_COLUMNS_NAMED = 3
_GAP = 10  # a column's tail may be long, and a slipped decimal point is further still
_MOST_CODES = 12
_RARE = 3  # cases with one category


class Ranges(InputCheck):
    name, in_words = "range", "a column is far outside its usual range"
    counted = "out of range"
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
    def signals(items: Items) -> Array | None:
        """Return the cells. Where there are categories, their codes follow, and their cells only show gaps."""
        if items.codes is None:
            return items.cells
        cells = np.full(items.codes.shape, np.nan) if items.cells is None else items.cells
        return np.hstack([np.where(np.isnan(items.codes) | (items.codes == GAP), cells, 0), items.codes])

    @classmethod
    def fit(cls, values: Array, columns: Sequence[str], rate: float, cases: Cases | None = None) -> Self:
        cases = cases or Cases.alone(len(values))
        values, categories = values[:, : len(columns)], values[:, len(columns) :]
        seen, are_words = _seen(categories, rate, cases), ~np.isnan(categories).all(axis=0)
        empty = {*np.flatnonzero(np.isnan(values).all(axis=0)), *np.flatnonzero(are_words)}
        values = np.column_stack(list(map(_without_gaps, values.T)))
        codes, placeholders = _codes(values, rate, cases), list(map(_placeholders, values.T))
        for column, also in zip(values.T, placeholders, strict=True):
            column[np.isin(column, also)] = np.median(column)
        rows = []
        for at, (name, figures) in enumerate(
            zip(columns, _limits(values, rate, cases).tolist(), strict=True)
        ):
            low, high, *usual = (float(f"{each:.8g}") for each in figures)
            if at in empty:
                low, high = -math.inf, math.inf
            row = {"name": name, "low": low, "high": high, "usual": usual}
            if placeholders[at]:
                row["also"] = placeholders[at]
            if at in codes:
                row["only"] = codes[at]
            if at in seen:
                row["seen"] = seen[at]
            rows.append(row)
        return cls(StoredCheck(limits=rows))

    def quantities(self) -> list[str]:
        return [f"column {row['name']}" for row in self.stored.limits]

    def find(self, values: Array) -> Findings:
        count = len(self.stored.limits)
        return self._unseen(values[:, count:]) | self._far_out(values[:, :count])

    def _unseen(self, codes: Array) -> Findings:
        found: Findings = {}
        for own, column in zip(codes.T, self.stored.limits, strict=False):
            if "seen" in column:
                name = column["name"]
                finding = Finding(self.name, f"{name} holds a category that calibration never saw", [name])
                rows = np.flatnonzero((own >= 0) & ~np.isin(own, column["seen"]))
                found = dict.fromkeys(rows.tolist(), finding) | found
        return found

    def _far_out(self, values: Array) -> Findings:
        outside = (values < self._low) | (values > self._high)
        for at, column in enumerate(self.stored.limits):
            if "only" in column:
                outside[:, at] = ~_among(values[:, at], column["only"]) & ~np.isnan(values[:, at])
            elif "also" in column:
                outside[:, at] &= ~_among(values[:, at], column["also"])
        rows = np.flatnonzero(outside.any(axis=1))
        values, outside = values[rows], outside[rows]
        with np.errstate(all="ignore"):
            excess = np.maximum(self._low - values, values - self._high) / (self._high - self._low)
        worst = np.argsort(np.where(outside, -np.nan_to_num(excess), np.inf), axis=1)[:, :_COLUMNS_NAMED]
        cells = np.take_along_axis(values, worst, axis=1).tolist()
        findings = map(self._finding, worst.tolist(), cells, outside.sum(axis=1).tolist())
        return dict(zip(rows.tolist(), findings, strict=True))

    def _finding(self, worst: list[int], cells: list[float], count: int) -> Finding:
        """Describe a row with `count` columns out of range, by the places and the cells of its worst."""
        names = [self.stored.limits[at]["name"] for at in worst[:count]]
        parts = [
            f"{name} is {cell:.7g}, {self._usual[at]}"
            for name, at, cell in zip(names, worst, cells, strict=False)
        ]
        if count > _COLUMNS_NAMED:
            parts.append(f"and {count - _COLUMNS_NAMED:,} more")
        return Finding(self.name, "; ".join(parts), names)

    @staticmethod
    def alarm(subject: str) -> str:
        if subject == UNSEEN_GROUP:
            return "are of a group that calibration never saw. Label some of them, and calibrate again."
        return (
            f"are out of range in the column {subject}. Its unit may have changed, or its categories; if not, "
            "calibrate again."
        )


def _limits(values: Array, rate: float, cases: Cases) -> Array:
    """Return (F, 4): each column's low and high limit, and the least and the greatest value between them."""
    usual = ordinary(np.hstack([values, -values]), 0, _GAP)
    values, cases = values[usual], cases.among(usual)
    high, low = np.split(upper_limits(np.hstack([values, -values]), 0, rate, cases), 2)
    low = -low
    # Few rows leave the limits wide. But what keeps well clear of 0 does not fall to a tenth of its least.
    least = values.min(axis=0)
    low = np.where((least > 0) & (least * 4 > np.median(values, axis=0)), np.maximum(low, least / 10), low)
    # A flag that was never set, or always, may yet be either.
    is_flag = np.isin(values, (0, 1)).all(axis=0)
    low, high = np.where(is_flag, np.minimum(low, 0), low), np.where(is_flag, np.maximum(high, 1), high)
    inside = np.where((low <= values) & (values <= high), values, np.median(values, axis=0))
    slack = _SLACK * np.abs(inside).max(axis=0) + 1e-12
    return np.stack([low - slack, high + slack, inside.min(axis=0), inside.max(axis=0)], axis=1)


def _without_gaps(column: Array) -> Array:
    """Fill a column's gaps with its own values, since one value for all would narrow it. Zeros if it has none."""
    filled, gaps = column.copy(), np.isnan(column)
    filled[gaps] = np.resize(column[~gaps], gaps.sum())
    return filled


def _among(values: Array, known: Sequence[float]) -> Array:
    return np.asarray(
        np.isclose(values[:, None], known, rtol=10 * _SLACK, atol=10 * _SLACK * np.abs(known).max()).any(
            axis=1
        )
    )


def _placeholders(column: Array) -> list[float]:
    """Find codes such as -999 for a missing value: repeated, and far from all else. They widen no limit."""
    distinct, counts = np.unique(column, return_counts=True)
    if len(distinct) <= _MOST_CODES:
        return []
    span = distinct[-2] - distinct[1]
    ends = ((0, distinct[1] - distinct[0]), (-1, distinct[-1] - distinct[-2]))
    return [float(distinct[at]) for at, gap in ends if 1 < counts[at] < len(column) / 2 and gap > span]


def _cases_sharing(column: Array, cases: Cases) -> Array:
    """Count for each of N cells the cases that have its value. A patient's visits repeat a rare one."""
    which = np.unique(column, return_inverse=True)[1]
    pairs = np.unique(which * len(cases) + cases.of_item)
    return np.asarray(np.bincount(pairs // len(cases))[which])


def _codes(values: Array, rate: float, cases: Cases) -> dict[int, list[int]]:
    """Return by column the few whole numbers that it holds, where so many cases make others unlikely."""
    found, surprising = dict[int, list[int]](), np.zeros(len(values), bool)
    for at in np.flatnonzero((values == np.rint(values)).all(axis=0)):
        if 1 < len(distinct := np.unique(values[:, at])) <= _MOST_CODES:
            counts = _cases_sharing(values[:, at], cases)
            surprising |= counts <= 2  # Good and Turing: rare values tell how much is still unseen
            found |= {int(at): list(map(int, distinct))} if counts.min() > 2 else {}
    return found if surprising.sum() + cases.sizes.mean() <= len(values) * rate / 4 else {}


def _seen(categories: Array, rate: float, cases: Cases) -> dict[int, list[int]]:
    """Return by column the categories that occur, unless new ones are usual there, as among postcodes.

    By Good and Turing, the share of values that one case alone has is the chance of a new one. A small sample often has
    none by luck, so all rare values count.
    """
    coded = {at: own for at, own in enumerate(categories.T) if (own >= 0).any()}
    rare = {at: (_cases_sharing(own, cases)[own >= 0] <= _RARE).sum() for at, own in coded.items()}
    found, room = {}, len(categories) * rate
    for at in sorted(rare, key=rare.__getitem__):
        if (room := room - rare[at]) >= 0:
            found[at] = [int(code) for code in np.unique(coded[at]) if code >= 0]
    return found
