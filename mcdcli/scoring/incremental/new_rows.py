"""The rows of a table that are new or changed. A table that has not changed is not opened."""

import hashlib
import os
import pickle
import stat
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import IO, Any

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.folders import id_of
from mcdcli.inputs.source import Kind, Opening
from mcdcli.inputs.tables.parts import list_parts
from mcdcli.scoring.incremental.backlog import Backlog
from mcdcli.scoring.incremental.file_fingerprints import is_young, stamp_of
from mcdcli.scoring.incremental.ledger import Entry, Ledger
from mcdcli.scoring.incremental.partial_last_line import TableEnds
from mcdcli.scoring.request import Request
from mcdcli.types import InputSpec, Items

_ROWS_AT_A_TIME = 8192
_PATIENCE = 15 * 60  # seconds


class NewRows(Backlog):
    """The whole table is checked before any row is scored; meanwhile the new rows wait in `spool`."""

    def __init__(
        self, kind: Kind, request: Request, ledger: Ledger, settle: float, spool: IO[bytes], known_too: bool
    ) -> None:
        self._all, self._ends = known_too, TableEnds(ledger, map(str, request.inputs), settle)
        self.kind, self._request, self._ledger, self._spool = kind, request, ledger, spool
        self._digests: deque[list[bytes]] = deque()  # of the shards under way
        statuses = {name: _statuses(name) for name in map(str, request.inputs)}
        # An empty file is a table that has yet to begin.
        statuses = {
            name: own for name, own in statuses.items() if own is None or any(each.st_size for each in own)
        }
        self._inputs = [
            name for name, own in statuses.items() if not any(is_young(each, settle) for each in own or ())
        ]
        self.waiting = len(statuses) - len(self._inputs)
        self._settle, self._stamps = settle, _stamps(self._inputs)

    def may_have_changed(self) -> bool:
        changed = self._stamps is None or self._stamps != self._ledger.facts.tables
        return bool(self._inputs and (self._all or changed or self._ends.holds_rows))

    def read(self, specs: Sequence[InputSpec], features: Sequence[str]) -> None:
        """Find the new rows. They are read by the `features` of earlier rows, so columns may be added or moved."""
        settings = self._request.settings
        if features and not (settings.scaler and len(specs) == 1 and not settings.categories):
            settings = replace(settings, features=tuple(features))
        source = self.kind.open(Opening(self._inputs, specs, settings, allow_empty=True))
        if not source.has_ids:
            raise UsageError(
                "--incremental needs a column that names each row, since row numbers shift; call it id, or "
                "name it with --id-column."
            )
        self.shapes, self.features = source.shapes, list(source.resolved.get("features", ()))
        met: set[str] = set()
        self.count = 0
        shards: Iterator[Any] = chain(source.shards(_ROWS_AT_A_TIME), [None])
        tables = {id_of(name) if len(self._inputs) > 1 else "": name for name in self._inputs}
        for shard, following in pairwise(shards):
            items = _named(shard.load())
            is_last = following is None or following.first_number == 1
            if is_last and self._ends.holds_back(tables[shard.reading.file], items.ids[-1].as_py()):
                items = items.take(range(len(items) - 1))
            self.count += self._spool_new_rows(items, met)
        self._remarks = source.remarks()
        if self._settle and _stamps(self._inputs) != self._stamps:  # its last line may have been half written
            self.count, self._stamps, self._ends.waiting = 0, None, 0
            self.waiting += len(self._inputs)
        else:
            self._ends.was_read(self._inputs, met)
        self.waiting += self._ends.waiting

    def shards(self, size: int) -> Iterator[Items]:
        end = self._spool.tell()
        self._spool.seek(0)
        while self.count and self._spool.tell() < end:
            items, digests = pickle.load(self._spool)
            for start in range(0, len(items), size):
                self._digests.append(digests[start : start + size])
                yield items.take(range(start, min(start + size, len(items))))

    def placed(self, entries: list[Entry]) -> list[Entry]:
        return [
            entry._replace(digest=each) for entry, each in zip(entries, self._digests.popleft(), strict=True)
        ]

    def finish(self) -> None:
        facts = self._ledger.facts
        facts.tables, facts.newly_kept = self._stamps, None
        self._ends.finish()
        is_busy = self.waiting > self._ends.waiting
        since = facts.table_busy_since = (facts.table_busy_since or time.time()) if is_busy else None
        if since and time.time() - since > _PATIENCE:
            warn(
                f"Every run for {(time.time() - since) / 60:.0f} minutes has found a table still being written, "
                "so its new rows are not scored. If it grows all the time, add --settle 0."
            )

    def _spool_new_rows(self, items: Items, met: set[str]) -> int:
        names = items.ids.to_pylist()
        for name in names:
            if name in met:
                raise UsageError(
                    f"The id {name!r} occurs twice in {', '.join(self._inputs)}, so --incremental cannot "
                    "tell the rows apart; give each an id of its own."
                )
            met.add(name)
        digests = _digests(items)
        if self._all and (column := self._ledger.facts.newly_kept):
            others = {name: cells for name, cells in items.kept.items() if name != column}
            self._ledger.fill_kept(names, _digests(replace(items, kept=others)), digests, items.kept_by_row())
        seen = self._ledger.seen(names)
        new = [at for at, name in enumerate(names) if self._all or seen.get(name) != (digests[at], None)]
        if new:
            pickle.dump((items.take(new), [digests[at] for at in new]), self._spool)
        return len(new)


def _named(items: Items) -> Items:
    """Name each row that has no id, and so is invalid, by its place."""
    from mcdcli.arrow import text_array

    if not items.faults:
        return items
    ids = [id or f"({items.faults[at].place_and_cause[0]})" for at, id in enumerate(items.ids.to_pylist())]
    return replace(items, ids=text_array(ids))


def _statuses(name: str) -> list[os.stat_result] | None:
    """Return the status of a file, or of each part in a folder. None for pipes, which are read in every run."""
    if name == "-":
        return None
    statuses = list(map(os.stat, list_parts(name)[0] if os.path.isdir(name) else [name]))
    return statuses if all(stat.S_ISREG(each.st_mode) for each in statuses) else None


def _stamps(inputs: list[str]) -> list[int] | None:
    statuses = list(map(_statuses, inputs))
    return [stamp_of(each) for own in statuses for each in own or ()] if all(statuses) else None


def _digests(items: Items) -> list[bytes]:
    """Digest what the model is given and what is kept. A change in any other column does not count."""
    contents = list(items.x.contents())
    for at, fault in sorted(items.faults.items()):
        _, cause = fault.place_and_cause  # the place shifts when rows are removed
        contents.insert(at, cause.encode(errors="backslashreplace") + fault.content)
    return [
        hashlib.sha256(content + repr(kept).encode()).digest()[:16]
        for content, kept in zip(contents, items.kept_by_row(), strict=True)
    ]
