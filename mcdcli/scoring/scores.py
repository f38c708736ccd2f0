"""What `Scorer.score` and `summarize` return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from mcdcli.arrow import to_flags, to_floats
from mcdcli.sampling.referral import Coded, Verdict
from mcdcli.scoring.rows import Column, columns_of, score_columns
from mcdcli.settings import Settings
from mcdcli.types import Array, Fault, Items, Tensors


@dataclass(frozen=True)
class ScoredPart:
    """Consecutive items. `faults` and `notes` are those of a data frame's rows; `verdict` is on those with no fault."""

    verdict: Verdict
    settings: Settings
    faults: dict[int, Fault] = field(default_factory=dict)
    notes: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.verdict.figures.finite) + len(self.faults)

    @cached_property
    def columns(self) -> dict[str, Column]:
        if not (self.faults or self.notes):
            return columns_of(self.verdict, self.settings)
        return {name: _as_array(column) for name, column in self.arrow_columns().items()}

    def values(self, name: str) -> Array:
        column = self.columns[name]
        made = column() if callable(column) else column
        return made.decode() if isinstance(made, Coded) else made

    def arrow_columns(self) -> dict[str, pa.Array]:
        items = Items(pa.nulls(len(self)), Tensors({}), self.faults, self.notes)
        return score_columns(items, self.verdict, self.settings)


class Scores:
    """One array of length B per result column, as attributes: `.mean`, `.std`, `.refer` and so on.

    An empty figure is NaN, empty text is "", and an empty `refer` (regression with no threshold) is None.
    """

    def __init__(self, parts: Sequence[ScoredPart]) -> None:
        # A column is joined only when it is read: joining them all takes longer than a GPU takes to score.
        self._parts = parts

    def to_arrow(self) -> pa.Table:
        """The same columns, typed as in a Parquet file of results. An empty figure is null."""
        return pa.concat_tables(pa.table(part.arrow_columns()) for part in self._parts).combine_chunks()

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns, in the order of a results file."""
        return tuple(self._parts[0].columns)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_") or name not in self.columns:
            raise AttributeError(f"These scores have no column {name!r}.")
        values = np.concatenate([part.values(name) for part in self._parts])
        if name == "refer" and not self._parts[0].verdict.rule.decides:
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
