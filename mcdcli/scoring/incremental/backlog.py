"""The items that a run has yet to score."""

from collections.abc import Sequence
from typing import Protocol

from mcdcli.inputs.source import Feed
from mcdcli.records import InputSpec
from mcdcli.scoring.incremental.ledger import Entry


class Backlog(Feed, Protocol):
    waiting: int  # files that are still being written
    features: list[str]

    def bind(self, specs: Sequence[InputSpec]) -> None:
        """Settles `shapes`, once the model is known."""

    def placed(self, entries: list[Entry]) -> list[Entry]:
        """Each shard's results in turn, as the ledger should hold them. Files that changed are left out."""

    def finish(self) -> None:
        """Note in the ledger what spares the next run work."""
