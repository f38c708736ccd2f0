"""What `Scorer.score` and `summarize` return."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from mcdcli.records import Array, Items, Tensors
from mcdcli.sampling.referral import Coded, Verdict
from mcdcli.scoring.rows import columns_of, result_rows
from mcdcli.settings import Settings


class Scores:
    """One array of length B per result column, as attributes: `.mean`, `.std`, `.refer` and so on.

    An empty figure is NaN, empty text is "", and an empty `refer` (regression with no threshold) is None.
    """

    def __init__(self, verdict: Verdict, settings: Settings) -> None:
        self._verdict, self._settings = verdict, settings

    @cached_property
    def _columns(self) -> dict[str, Array | Coded]:
        return columns_of(self._verdict, self._settings)

    def to_arrow(self) -> pa.Table:
        """The same columns, typed as in a Parquet file of results. An empty figure is null."""
        items = Items(pa.nulls(len(self)), Tensors({}))
        rows = result_rows(
            items,
            self._verdict,
            replace(self._settings, keep=(), case=None, case_pattern=None, spot_check=None),
        )
        return pa.Table.from_batches([rows]).drop_columns("id")

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, in the order of a results file."""
        return tuple(self._columns)

    def __len__(self) -> int:
        return len(self._verdict.figures.finite)

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name not in self._columns:
            raise AttributeError(f"These scores have no column {name!r}.")
        column = self._columns[name]
        if name == "refer" and not self._verdict.rule.decides:
            column = np.where(self._verdict.referred, True, np.array(None))
        values = column.decode() if isinstance(column, Coded) else column
        setattr(self, name, values)
        return values

    def __dir__(self) -> list[str]:
        return ["columns", *self.columns]

    def __repr__(self) -> str:
        return f"<Scores of {len(self)} items: {', '.join(self.columns)}>"
