"""The rows of a table that are new or changed. A table that has not changed is not opened."""

import hashlib
import math
import os
import pickle
import re
import stat
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

from mcdcli.errors import UsageError, warn
from mcdcli.records import InputSpec, Items, Shape
from mcdcli.scoring.incremental.backlog import Outcome
from mcdcli.scoring.incremental.ledger import Entry, Ledger
from mcdcli.scoring.incremental.stamps import is_young, stamp_of
from mcdcli.scoring.request import Request

_ROWS_AT_A_TIME = 8192
_PATIENCE = 15 * 60  # seconds
_WHERE = re.compile(r"^.*?\d: ")  # in a fault's detail; it shifts when rows are removed


class NewRows:
    """The whole table is checked before any row is scored; meanwhile the new rows wait in `spool`."""

    def __init__(self, request: Request, ledger: Ledger, settle: float, spool: IO[bytes]) -> None:
        self._request, self._ledger, self._spool = request, ledger, spool
        self.features: list[str] = []
        self._remarks: list[str] = []
        self._count = 0
        self._item_shape: Shape = ()
        self._digests: deque[list[bytes]] = deque()  # of the shards under way
        statuses = {name: _status(name) for name in request.inputs}
        # An empty file is a table that has yet to begin.
        statuses = {name: status for name, status in statuses.items() if not status or status.st_size}
        self._inputs = [
            name for name, status in statuses.items() if not (status and is_young(status, settle))
        ]
        self.waiting = len(statuses) - len(self._inputs)
        self._settle, self._stamps = settle, _stamps(self._inputs)

    def may_have_news(self) -> bool:
        return bool(self._inputs) and (self._stamps is None or self._stamps != self._ledger.fact("tables"))

    def read(self, spec: InputSpec, features: list[str]) -> None:
        """`features` are the names that earlier rows were read by, so columns may be added or moved."""
        from mcdcli.inputs.kinds import open_source

        settings = self._request.settings
        if features and not settings.scaler:
            settings = replace(settings, features=tuple(features))
        source: Any = open_source(
            self._inputs, spec, settings, skip_paths=self._request.written, allow_empty=True
        )
        if not source.has_id_column:
            raise UsageError(
                "--incremental needs a column that names each row, since row numbers shift; call it id, or "
                "name it with --id-column."
            )
        self._item_shape, self.features = source.item_shape, list(source.resolved.get("features", ()))
        met: set[str] = set()
        for shard in source.shards(_ROWS_AT_A_TIME):
            self._spool_news(shard.load(), met)
        self._remarks = source.remarks()
        if self._settle and _stamps(self._inputs) != self._stamps:  # its last line may have been half written
            self._count, self._stamps = 0, None
            self.waiting += len(self._inputs)

    def __len__(self) -> int:
        return self._count

    def item_shape(self, spec: InputSpec) -> Shape:
        return self._item_shape

    def shards(self, size: int, threads: int) -> Iterator[Items]:
        end, size = self._spool.tell(), min(size, math.ceil(len(self) / threads))
        self._spool.seek(0)
        while self._count and self._spool.tell() < end:
            items, digests = pickle.load(self._spool)
            for start in range(0, len(items), size):
                self._digests.append(digests[start : start + size])
                yield _chosen(items, list(range(start, min(start + size, len(items)))))

    def entries(self, shard: Items, outcome: Outcome) -> list[Entry]:
        rows = zip(shard.ids.to_pylist(), self._digests.popleft(), _kept(shard), strict=True)
        return [
            outcome.entry(at, name, None, 0, digest, kept) for at, (name, digest, kept) in enumerate(rows)
        ]

    def finish(self) -> list[str]:
        self._ledger.set_fact("tables", self._stamps)
        since = (self._ledger.fact("table_busy_since") or time.time()) if self.waiting else None
        self._ledger.set_fact("table_busy_since", since)
        if since and time.time() - since > _PATIENCE:
            warn(
                f"Every run for {(time.time() - since) / 60:.0f} minutes has found a table still being written, "
                "so its new rows are not scored. If it grows all the time, add --settle 0."
            )
        return self._remarks

    def _spool_news(self, items: Items, met: set[str]) -> None:
        from mcdcli.arrow import text_array

        names = items.ids.to_pylist()
        if not all(names):  # such a row is invalid, and goes by its place, which opens its detail
            names = [
                name or f"({items.faults[at].detail.partition(': ')[0]})" for at, name in enumerate(names)
            ]
            items = replace(items, ids=text_array(names))
        for name in names:
            if name in met:
                raise UsageError(
                    f"The id {name!r} occurs twice in {', '.join(self._inputs)}, so --incremental cannot "
                    "tell the rows apart; give each an id of its own."
                )
            met.add(name)
        seen, digests = self._ledger.seen(names), _digests(items)
        new = [at for at, name in enumerate(names) if seen.get(name) != (digests[at], None)]
        if new:
            pickle.dump((_chosen(items, new), [digests[at] for at in new]), self._spool)
            self._count += len(new)


def _status(name: str) -> os.stat_result | None:
    """None for standard input and pipes, which are read in every run."""
    status = None if name == "-" else os.stat(name)
    return status if status and stat.S_ISREG(status.st_mode) else None


def _stamps(inputs: list[str]) -> list[int] | None:
    statuses = list(map(_status, inputs))
    return [stamp_of(status) for status in statuses if status] if all(statuses) else None


def _kept(items: Items) -> list[tuple[str, ...]]:
    columns = [column.to_pylist() for column in items.kept.values()]
    return list(zip(*columns, strict=True)) if columns else [()] * len(items)


def _digests(items: Items) -> list[bytes]:
    """Of what the model is given and what is copied through: a change in any other column is no news."""
    contents = [row.tobytes() for row in items.x]
    for at in sorted(items.faults):
        contents.insert(at, _WHERE.sub("", items.faults[at].detail).encode(errors="backslashreplace"))
    return [
        hashlib.sha256(content + repr(kept).encode()).digest()[:16]
        for content, kept in zip(contents, _kept(items), strict=True)
    ]


def _chosen(items: Items, places: list[int]) -> Items:
    import numpy as np

    from mcdcli.arrow import from_numpy

    chosen = np.array(places)
    read = np.ones(len(items), bool)
    read[list(items.faults)] = False
    return Items(
        items.ids.take(from_numpy(chosen)),
        items.x[(np.cumsum(read) - 1)[chosen[read[chosen]]]],
        {to: items.faults[at] for to, at in enumerate(places) if at in items.faults},
        {to: items.notes[at] for to, at in enumerate(places) if at in items.notes},
        {name: column.take(from_numpy(chosen)) for name, column in items.kept.items()},
    )
