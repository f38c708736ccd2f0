"""The items that a run has yet to score, and the work of scoring a shard of them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from mcdcli.records import Fault, InputSpec, Shape, Shard
from mcdcli.scoring.incremental.ledger import Entry
from mcdcli.scoring.incremental.stamps import digest_of

if TYPE_CHECKING:
    from mcdcli.sampling import Sampler
    from mcdcli.scoring.pipeline import Done


@dataclass(frozen=True)
class Outcome:
    """B items, scored."""

    figures: list[bytes | None]  # None with a fault
    referred: list[bool]
    faults: dict[int, Fault]
    notes: dict[int, str]
    digests: list[bytes]  # of image files; empty for a table

    def entry(
        self, at: int, name: str, place: str | None, stamp: int, digest: bytes, kept: Sequence[str]
    ) -> Entry:
        fault = self.faults.get(at)
        return Entry(
            *(name, place, stamp, digest, self.figures[at]),
            fault=fault.reason if fault else None,
            detail=fault.detail if fault else self.notes.get(at),
            kept=json.dumps(kept) if kept else None,
            referred=self.referred[at],
            transient=bool(fault and fault.transient),
        )


class Backlog(Protocol):
    waiting: int  # files that are still being written
    features: list[str]

    def __len__(self) -> int:
        """How many items are to be scored."""

    def item_shape(self, spec: InputSpec) -> Shape: ...

    def shards(self, size: int, threads: int) -> Iterator[Shard]: ...

    def entries(self, shard: Any, outcome: Outcome) -> list[Entry]:
        """Called for each shard in turn. Leaves out files that changed while they were read."""

    def finish(self) -> list[str]:
        """Note in the ledger what spares the next run work; give lines for the closing summary."""


def score_for_ledger(sampler: "Sampler", shard: Any) -> "Done[Outcome]":
    from mcdcli.scoring.incremental.packing import pack
    from mcdcli.scoring.pipeline import finished

    digests = [digest_of(file.path, file.kept) for file in getattr(shard, "files", ())]
    items = shard.load()
    table = sampler.table(items.x)
    figures: list[bytes | None] = [*pack(table.figures, sampler.readout, sampler.settings)]
    referred = table.verdict.referred.tolist()
    for at in sorted(items.faults):
        figures.insert(at, None)
        referred.insert(at, True)
    return finished(
        Outcome(figures, referred, items.faults, items.notes, digests), sampler, shard, items, table
    )
