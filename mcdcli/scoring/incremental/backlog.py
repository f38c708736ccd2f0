"""The items that a run has yet to score."""

from abc import abstractmethod
from collections.abc import Sequence

from mcdcli.inputs.source import Source
from mcdcli.scoring.incremental.ledger import Entry
from mcdcli.types import InputSpec


class Backlog(Source):
    waiting = 0  # files that are still being written
    missing = 0  # folders and links that may be a share which is not mounted
    features: Sequence[str] = ()
    _remarks: Sequence[str] = ()

    @abstractmethod
    def placed(self, entries: list[Entry]) -> list[Entry]:
        """Return the next shard's results as the ledger should hold them. Files that changed are left out."""

    def bind(self, specs: Sequence[InputSpec]) -> None:
        """Settle `shapes`, if that had to wait for the model."""

    def finish(self) -> None:
        """Note in the ledger what spares the next run work."""

    def remarks(self) -> list[str]:
        return list(self._remarks)
