"""The rows of a table that are new or changed. A table that has not changed is not opened."""

import hashlib
import os
import pickle
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, pairwise, repeat
from operator import add
from typing import IO, TYPE_CHECKING, Any

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.folders import id_of
from mcdcli.inputs.source import Kind, Opening
from mcdcli.inputs.tables.parts import list_parts
from mcdcli.scoring.incremental.backlog import Backlog
from mcdcli.scoring.incremental.file_fingerprints import is_young, stamp_of
from mcdcli.scoring.incremental.ledger import Ledger
from mcdcli.scoring.incremental.partial_last_line import TableEnds
from mcdcli.scoring.request import Request
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads
from mcdcli.types import InputSpec, Items, Shard

if TYPE_CHECKING:
    import pyarrow as pa

    from mcdcli.scoring.incremental.bookmarks import Bookmarks

_ROWS_AT_A_TIME = 4096  # a usual shard, which then need not be cut up
_PATIENCE = 15 * 60  # seconds


class NewRows(Backlog):
    """Every table is checked to its end before any row is scored; meanwhile the new rows wait in `spool`."""

    def __init__(
        self, kind: Kind, request: Request, ledger: Ledger, settle: float, spool: IO[bytes], known_too: bool
    ) -> None:
        self._all, self._ends = known_too, TableEnds(ledger, map(str, request.inputs), settle)
        self.kind, self._request, self._ledger, self._spool = kind, request, ledger, spool
        self._digests: deque[pa.Array] = deque()  # of the shards under way
        statuses = {name: _statuses(name) for name in map(str, request.inputs)}
        # An empty file is a table that has yet to begin.
        statuses = {
            name: own for name, own in statuses.items() if own is None or any(each.st_size for each in own)
        }
        self.inputs = [
            name for name, own in statuses.items() if not any(is_young(each, settle) for each in own or ())
        ]
        self.waiting = len(statuses) - len(self.inputs)
        self._settle, self._stamps = settle, _stamps(self.inputs)
        self._bookmarks = ledger.facts.bookmarks

    def may_have_changed(self) -> bool:
        changed = self._stamps is None or self._stamps != self._ledger.facts.tables
        return bool(self.inputs and (self._all or changed or self._ends.holds_rows))

    def read(self, specs: Sequence[InputSpec], features: Sequence[str]) -> None:
        """Find the new rows. They are read by the `features` of earlier rows, so columns may be added or moved."""
        from mcdcli.scoring.incremental.bookmarks import Bookmarks

        facts, settings, ends = self._ledger.facts, self._request.settings, self._ends
        if features and not (settings.scaler and len(specs) == 1 and not settings.categories):
            settings = replace(settings, features=tuple(features))
        opening = Opening(self.inputs, specs, settings, allow_empty=True)
        # A pipe could not be read a second time.
        for stored in ({} if self._all or self._stamps is None else facts.bookmarks, {}):
            self._ends, bookmarks = ends.copy(), Bookmarks(stored, self.inputs, self._request.settings)
            ids = self._spool_new_rows(opening, bookmarks)
            if not bookmarks.may_hide_repeats:
                break
        self._refuse_repeats(ids)
        if self._settle and _stamps(self.inputs) != self._stamps:  # its last line may have been half written
            self.count, self._stamps, self._ends.waiting = 0, None, 0
            self.waiting += len(self.inputs)
        else:
            self._ends.was_read(self.inputs, _among(self._ends.held_ids, ids))
            if not self._all:  # until the rows have their results, no bookmark is true
                self._bookmarks, facts.bookmarks = bookmarks.stored(), {}
        self.waiting += self._ends.waiting

    def shards(self, size: int) -> Iterator[Items]:
        end = self._spool.tell()
        self._spool.seek(0)
        while self.count and self._spool.tell() < end:
            items, digests = pickle.load(self._spool)
            for start in range(0, len(items), size):
                self._digests.append(digests[start : start + size])
                yield items if len(items) <= size else items.take(range(start, min(start + size, len(items))))

    def placed(self, entries: "pa.RecordBatch") -> "pa.RecordBatch":
        return entries.append_column("digest", self._digests.popleft())

    def finish(self) -> None:
        facts = self._ledger.facts
        facts.tables, facts.bookmarks, facts.newly_kept = self._stamps, self._bookmarks, None
        self._ends.finish()
        is_busy = self.waiting > self._ends.waiting
        since = facts.table_busy_since = (facts.table_busy_since or time.time()) if is_busy else None
        if since and time.time() - since > _PATIENCE:
            warn(
                f"Every run for {(time.time() - since) / 60:.0f} minutes has found a table still being written, "
                "so its new rows are not scored. If it grows all the time, add --settle 0."
            )

    def _spool_new_rows(self, opening: Opening, bookmarks: "Bookmarks") -> "pa.ChunkedArray":
        """Read the tables from their bookmarks on, and return the ids of all the rows but those that are held back."""
        import numpy as np
        import pyarrow as pa

        from mcdcli.arrow import from_numpy
        from mcdcli.inputs.tables.source import TableSource
        from mcdcli.scoring.incremental.history import history_of
        from mcdcli.scoring.shards import map_in_order

        source, history = self.kind.open(opening), history_of(self._ledger)
        if not source.has_ids:
            raise UsageError(
                "--incremental needs a column that names each row, since row numbers shift; call it id, or "
                "name it with --id-column."
            )
        if isinstance(source, TableSource):
            source.starts = bookmarks.starts
        self.shapes, self.features = source.shapes, list(source.resolved.get("features", ()))
        self.count, ids = 0, []
        self._spool.truncate(self._spool.seek(0))
        tables = {id_of(name) if len(self.inputs) > 1 else "": name for name in self.inputs}
        loaded = map_in_order(_loaded, source.shards(_ROWS_AT_A_TIME), available_threads(opening.settings))
        with closing(loaded):
            for (shard, items, digests), (following, *_) in pairwise(chain[Any](loaded, [(None,)])):
                if self._all and (column := self._ledger.facts.newly_kept):
                    others = {name: cells for name, cells in items.kept.items() if name != column}
                    history.fill_kept(items, _digests(replace(items, kept=others)), digests)
                if bare := _with_bare_texts(
                    items, opening.settings
                ):  # spaces that are no tokens are no change
                    history.fill_kept(items, _digests(bare), digests)
                name, is_last = tables[shard.reading.file], following is None or following.first_number == 1
                if is_last and self._ends.holds_back(name, items.ids[-1].as_py()):
                    items, digests = items.take(range(len(items) - 1)), digests[:-1]
                known, numbers = history.compare(items.ids, digests)
                if isinstance(source, TableSource):
                    bookmarks.note(name, shard.piece.batch, items, known)
                ids.append(items.ids)
                new = np.flatnonzero((numbers < 0) | self._all)
                if 0 < len(new) < len(items):
                    items, digests = items.take(new.tolist()), digests.take(from_numpy(new))
                if len(new):
                    pickle.dump((items, digests), self._spool, pickle.HIGHEST_PROTOCOL)
                self.count += len(new)
        self._remarks = list(dict.fromkeys(source.remarks()))
        return pa.chunked_array(ids, pa.string())

    def _refuse_repeats(self, ids: "pa.ChunkedArray") -> None:
        from mcdcli.scoring.repeated_ids import first_repeat

        if (name := first_repeat(ids)) is not None:
            raise UsageError(
                f"The id {name!r} occurs twice in {', '.join(self.inputs)}, so --incremental cannot "
                "tell the rows apart; give each an id of its own."
            )


def _loaded(shard: Shard) -> tuple[Shard, Items, "pa.Array"]:
    items = _named(shard.load())
    return shard, items, _digests(items)


def _among(wanted: Iterable[str], ids: "pa.ChunkedArray") -> set[str]:
    from mcdcli.arrow import text_scalar

    return {each for each in wanted if ids.index(text_scalar(each)).as_py() >= 0}


def _named(items: Items) -> Items:
    """Name each row that has no id, and so is invalid, by its place."""
    from mcdcli.arrow import text_array

    if not items.faults:
        return items
    ids = [id or f"({items.faults[at].place_and_cause[0]})" for at, id in enumerate(items.ids.to_pylist())]
    return replace(items, ids=text_array(ids))


def _with_bare_texts(items: Items, settings: Settings) -> Items | None:
    """Return the items with no spaces around the kept copies of their texts, or None if there are none."""
    import pyarrow.compute as pc

    from mcdcli.inputs.tables.columns import folded

    texts = set(map(folded, settings.text_columns))
    kept = {
        name: pc.utf8_trim_whitespace(cells) if folded(name) in texts else cells
        for name, cells in items.kept.items()
    }
    return replace(items, kept=kept) if texts and kept != items.kept else None


def _statuses(name: str) -> list[os.stat_result] | None:
    """Return the status of a file, or of each part in a folder. None for pipes, which are read in every run."""
    if name == "-":
        return None
    statuses = list(map(os.stat, list_parts(name)[0] if os.path.isdir(name) else [name]))
    return statuses if all(stat.S_ISREG(each.st_mode) for each in statuses) else None


def _stamps(inputs: list[str]) -> list[int] | None:
    statuses = list(map(_statuses, inputs))
    return [stamp_of(each) for own in statuses for each in own or ()] if all(statuses) else None


def _digests(items: Items) -> "pa.Array":
    """Digest what the model is given and what is kept. A change in any other column does not count."""
    import numpy as np

    from mcdcli.scoring.incremental.blocks import bytes_array

    contents = list(items.x.contents())
    for at, fault in sorted(items.faults.items()):
        _, cause = fault.place_and_cause  # the place shifts when rows are removed
        contents.insert(at, cause.encode(errors="backslashreplace") + fault.content)
    kept = (repr(cells).encode() for cells in items.kept_by_row()) if items.kept else repeat(b"()")
    whole = b"".join([hashlib.sha256(each).digest() for each in map(add, contents, kept)])
    return bytes_array(np.frombuffer(whole, "V16")[::2].tobytes(), np.full(len(items), 16))
