"""A run's counts, and the words for them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcdcli.records import Items
    from mcdcli.scoring.scores import ScoreTable

_FAILURES_NAMED = 3
_SATURATED = 1e-6  # nearer than this to 0 or 1, and with less spread
_MANY_ITEMS, _NEARLY_ALL = 20, 0.95


@dataclass
class Tally:
    scored: int = 0  # items with figures
    failed: int = 0  # items without
    referred: int = 0  # failed items among them
    waiting: int = 0  # files left for the next run
    saturated: int = 0
    failures: list[str] = field(default_factory=list)  # the first few, as "id: cause"
    notes: list[str] = field(default_factory=list)  # lines for the closing summary
    decides: bool = True  # false for regression with no threshold

    @property
    def items(self) -> int:
        return self.scored + self.failed

    def add(self, other: Tally) -> None:
        self.scored += other.scored
        self.failed += other.failed
        self.referred += other.referred
        self.saturated += other.saturated
        self.failures += other.failures[: _FAILURES_NAMED - len(self.failures)]

    def failure_warning(self) -> str | None:
        if not self.failed:
            return None
        lead = f"{counted(self.failed, 'item')} could not be scored and went to review"
        more = self.failed - len(self.failures)
        lines = self.failures + ([f"and {more:,} more: see the column detail"] if more else [])
        return "\n  ".join([f"{lead}:", *(line.replace("\n", "\\n") for line in lines)])

    def saturation_hint(self) -> str | None:
        if self.scored < _MANY_ITEMS or self.saturated < _NEARLY_ALL * self.scored:
            return None
        return (
            f"{self.saturated:,} of {self.scored:,} items saturate at 0 or 1 with no spread. Wrong input "
            "scaling looks like this: check --pixels, --input-mean, --input-std or --scaler."
        )


def tally_of(items: Items, table: ScoreTable) -> Tally:
    """`table` holds the items that could be read."""
    finite, values = table.figures.finite, table.figures.values
    scored = int(finite.sum())
    tally = Tally(scored, len(items) - scored, len(items.faults) + int(table.verdict.referred.sum()))
    if "least_confidence" in values:
        pinned = (values["least_confidence"] < _SATURATED) & (values["std"] < _SATURATED)
        tally.saturated = int(pinned.all(axis=1).sum())
    if tally.failed:
        causes = {at: fault.detail for at, fault in items.faults.items()}
        read = [at for at in range(len(items)) if at not in causes]
        causes |= {read[at]: "the model's output is no number" for at in (~finite).nonzero()[0]}
        tally.failures = [f"{items.ids[at]}: {causes[at]}" for at in sorted(causes)[:_FAILURES_NAMED]]
    return tally


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
