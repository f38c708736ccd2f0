"""What `Scorer.score` and `summarize` return."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from mcdcli.arrow import to_flags, to_floats
from mcdcli.sampling.referral import Coded, Verdict
from mcdcli.scoring.rows import columns_of, score_columns
from mcdcli.settings import Settings
from mcdcli.types import Array, Fault, Items, Tensors


class Scores:
    """One array of length B per result column, as attributes: `.mean`, `.std`, `.refer` and so on.

    An empty figure is NaN, empty text is "", and an empty `refer` (regression with no threshold) is None.
    """

    def __init__(
        self,
        verdict: Verdict,
        settings: Settings,
        faults: dict[int, Fault] | None = None,
        notes: dict[int, str] | None = None,
    ) -> None:
        """`faults` and `notes` are those of a data frame's rows; `verdict` is on the rows with no fault."""
        self._verdict, self._settings = verdict, settings
        self._faults, self._notes = faults or {}, notes or {}

    @cached_property
    def _columns(self) -> dict[str, Array | Coded]:
        if not (self._faults or self._notes):
            return columns_of(self._verdict, self._settings)
        rows = self.to_arrow()
        return {name: _as_array(rows[name].combine_chunks()) for name in rows.column_names}

    def to_arrow(self) -> pa.Table:
        """The same columns, typed as in a Parquet file of results. An empty figure is null."""
        items = Items(pa.nulls(len(self)), Tensors({}), self._faults, self._notes)
        return pa.table(score_columns(items, self._verdict, self._settings))

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, in the order of a results file."""
        return tuple(self._columns)

    def __len__(self) -> int:
        return len(self._verdict.figures.finite) + len(self._faults)

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name not in self._columns:
            raise AttributeError(f"These scores have no column {name!r}.")
        column = self._columns[name]
        values = column.decode() if isinstance(column, Coded) else column
        if name == "refer" and not self._verdict.rule.decides:
            values = np.where(values, True, np.array(None))
        setattr(self, name, values)
        return values

    def __dir__(self) -> list[str]:
        return ["columns", *self.columns]

    def __repr__(self) -> str:
        return f"<Scores of {len(self)} items: {', '.join(self.columns)}>"


def _as_array(column: pa.Array) -> Array:
    if pa.types.is_string(column.type):
        return np.array([cell or "" for cell in column.to_pylist()], dtype=str)
    return to_flags(column) if pa.types.is_boolean(column.type) else to_floats(column.cast(pa.float64()))
