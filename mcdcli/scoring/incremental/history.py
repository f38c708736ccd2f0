"""Every result so far: which are current, which are still to be announced, and in what order they are shown."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, text_array, text_scalar, to_flags
from mcdcli.scoring.incremental.blocks import BY_ID, SCHEMA, Blocks, kept_lists, values_of, with_columns
from mcdcli.scoring.incremental.ledger import SETTLED, Ledger, reading_state
from mcdcli.scoring.repeated_ids import keys_of
from mcdcli.types import Array, Items

_WINDOW_BYTES = 16 << 20  # of results that are read together, as their blocks may lie anywhere
_ROWS_AT_A_TIME = 8192
_LOW = np.uint64(2**32 - 1)


def history_of(ledger: Ledger) -> "History":
    """Return a ledger's one history. The ledger cannot make it, since a run with nothing new does without Arrow."""
    history: History = ledger.history or History(ledger)
    ledger.history = history
    return history


class History:
    @reading_state()
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._facts = ledger, ledger.facts
        self.blocks = Blocks(ledger.database)

    @reading_state()
    def find(self, ids: pa.Array) -> tuple[Array, Array]:
        """Return the places among `ids`, and the numbers, of all their results, by number.

        Results that were added since the first call are left out, as a run scores an id only once.
        """
        if not len(index := self._index):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        wanted = _sorted_keys(keys_of(ids))
        starts = index.searchsorted(wanted & ~_LOW)
        counts = index.searchsorted(wanted | _LOW, "right") - starts
        found = np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
        numbers = (index[found] & _LOW).astype(np.int64)
        order = np.argsort(numbers)
        which, numbers = np.repeat(wanted & _LOW, counts).astype(np.int64)[order], numbers[order]
        stored = self.blocks.take(
            numbers, ("id", "dropped"), hold=True
        )  # a shuffled table asks again and again
        right = to_flags(pc.equal(stored["id"], ids.take(from_numpy(which)))) & ~to_flags(stored["dropped"])
        return which[right], numbers[right]

    @reading_state()
    def compare(self, ids: pa.Array, digests: pa.Array) -> tuple[Array, Array]:
        """Tell which items have a current result, (B,) bool; and give its number if it is of their content, or -1."""
        which, numbers = self.find(ids)
        stored = self.blocks.take(numbers, ("digest", "current"), hold=True)
        current, known, same = to_flags(stored["current"]), np.zeros(len(ids), bool), np.full(len(ids), -1)
        alike = current & to_flags(pc.equal(stored["digest"], digests.take(from_numpy(which))))
        known[which[current]], same[which[alike]] = True, numbers[alike]
        return known, same

    @reading_state()
    def add(self, entries: pa.RecordBatch, setup: int, now: int, pending: int) -> None:
        """Add results of the record numbered `setup`. Earlier rows of the same ids stop being current.

        Only two kinds of row give way to a new one: an `unreadable` row, and the id's last result if the content
        and the record are the same. Beside an entry's columns it takes `referred` and `of_class`.
        """
        count, (which, numbers) = len(entries), self.find(entries["id"])
        earlier = self.blocks.take(numbers, ("place", "fault"))
        unreadable = _are(earlier["fault"], "unreadable")
        last = np.full(count, -1)
        np.maximum.at(last, which[~unreadable], numbers[~unreadable])
        repeats, status = self._repeats(entries, last, setup, pending)
        own = np.where(repeats, last, len(self.blocks) + np.cumsum(~repeats) - 1)
        places = own.copy()
        places[which] = values_of(earlier["place"])
        if "stamp" in entries.schema.names:
            places[:] = BY_ID
            columns = (entries[name].to_pylist() for name in ("id", "stamp", "digest", "retry"))
            self._ledger.note_seen(zip(*columns, strict=True))
        rows = with_columns(
            entries,
            key=keys_of(entries["id"]),
            place=places,
            setup=np.full(count, setup),
            scored_at=np.full(count, now),
            current=np.ones(count, bool),
            dropped=np.zeros(count, bool),
            pending=status,
        )
        self.blocks.put(numbers, current=False, dropped=unreadable)
        if repeats.any():
            again, rows = rows.filter(from_numpy(repeats)), rows.filter(from_numpy(~repeats))
            self.blocks.put(last[repeats], **{name: again[name] for name in SCHEMA.names})
        self.blocks.append(rows)
        self._note_pending(own[status > SETTLED])
        self._ledger.note_change(only_at_end=not len(numbers) and BY_ID not in places)

    @reading_state()
    def forget(self) -> None:
        """Make every item new again. A row stays out of `current` until its item is scored."""
        self.blocks.put(np.flatnonzero(self.blocks.column("current")), current=False)
        self._ledger.forget_inputs()
        self._ledger.note_change()

    @reading_state()
    def drop_unreadable(self, ids: Sequence[str]) -> None:
        _, numbers = self.find(text_array(ids))
        unreadable = _are(self.blocks.take(numbers, ["fault"])["fault"], "unreadable")
        self.blocks.put(numbers[unreadable], current=False, dropped=True)
        self._ledger.database.executemany("DELETE FROM seen WHERE id = ?", ((each,) for each in ids))
        self._ledger.note_change()

    @reading_state()
    def fill_kept(self, items: Items, old: pa.Array, new: pa.Array) -> None:
        """Give other kept cells, and so `new` digests, to the current rows that still have their `old` digests."""
        _, numbers = self.compare(items.ids, old)
        same, kept = from_numpy(numbers >= 0), kept_lists(len(items), list(items.kept.values()))
        self.blocks.put(numbers[numbers >= 0], digest=new.filter(same), kept=kept.filter(same))

    @reading_state()
    def set_verdicts(self, numbers: Array, referred: Array, of_class: Array, pending: int) -> None:
        """Store verdicts that have changed. A row that is no longer referred stays pending if it is `of_class`."""
        before = values_of(self.blocks.take(numbers, ["pending"])["pending"])
        self.blocks.put(numbers, referred=referred, pending=np.where(referred, pending, before * of_class))
        self._note_pending(numbers[referred])

    @reading_state()
    def set_findings(self, entries: pa.RecordBatch, setup: int) -> None:
        """Replace the findings of those results whose content is still the same."""
        which, numbers = self.find(entries["id"])
        stored, given = (
            self.blocks.take(numbers, ("digest", "setup", "fault")),
            entries.take(from_numpy(which)),
        )
        same = to_flags(pc.equal(stored["digest"], given["digest"])) & (values_of(stored["setup"]) == setup)
        same &= _are(stored["fault"], "") & _are(given["fault"], "")
        self.blocks.put(numbers[same], finding=given["finding"].filter(from_numpy(same)))

    @reading_state()
    def pending(self) -> Array:
        """Return the numbers of the results that are still to be announced."""
        start = len(self.blocks) if self._facts.first_pending is None else self._facts.first_pending
        return start + np.flatnonzero(self.blocks.column("pending", start))

    @reading_state()
    def settle(self, up_to: int) -> None:
        numbers = self.pending()
        done = values_of(self.blocks.take(numbers, ["pending"])["pending"]) <= up_to
        self.blocks.put(numbers[done], pending=SETTLED)
        self._facts.first_pending = None
        self._note_pending(numbers[~done])

    def results(self, numbers: Array) -> Iterator[tuple[Array, pa.RecordBatch]]:
        """Yield the results with these rising numbers in the order of the output: their numbers, and their columns."""
        with reading_state():
            numbers = self._in_order(numbers)
            for start in range(0, len(numbers), size := self.blocks.rows_in(_WINDOW_BYTES)):
                window = self.blocks.take(some := numbers[start : start + size])
                for at in range(0, len(some), _ROWS_AT_A_TIME):
                    yield some[at : at + _ROWS_AT_A_TIME], window.slice(at, _ROWS_AT_A_TIME)

    @reading_state()
    def contents(self, ids: set[str]) -> dict[tuple[str, float], list[tuple[bytes, tuple[str, ...]]]]:
        """Return the digest and the kept cells of each result of these ids, by id and time, oldest first."""
        stored = self.blocks.take(self.find(text_array(ids))[1], ("id", "scored_at", "digest", "kept"))
        found = defaultdict(list)
        for id, time, digest, kept in zip(*(each.to_pylist() for each in stored.columns), strict=True):
            found[id, time].append((digest, tuple(kept)))
        return found

    @cached_property
    def _index(self) -> Array:
        return _sorted_keys(self.blocks.column("key"))

    def _in_order(self, numbers: Array) -> Array:
        """Sort rising numbers as the output shows them: rows as they first came, then files by their ids."""
        marks = self.blocks.take(numbers, ("place", "dropped"))
        places, shown = values_of(marks["place"]), ~to_flags(marks["dropped"])
        files, rows = numbers[shown & (places == BY_ID)], shown & (places != BY_ID)
        by_id = values_of(pc.sort_indices(self.blocks.take(files, ["id"])["id"]))
        return np.concatenate([numbers[rows][np.argsort(places[rows], kind="stable")], files[by_id]])

    def _repeats(self, entries: pa.RecordBatch, last: Array, setup: int, pending: int) -> tuple[Array, Array]:
        """Tell which entries repeat the result numbered `last`, and return each one's `pending`."""
        at, of_class = np.flatnonzero(last >= 0), to_flags(entries["of_class"])
        old = self.blocks.take(last[at], ("setup", "digest", "fault", "referred", "pending"))
        new = entries.select(["digest", "fault"]).take(from_numpy(at))
        same = (values_of(pc.binary_length(new["digest"])) > 0) | _are(new["fault"], "invalid")
        same &= to_flags(pc.equal(old["digest"], new["digest"])) & (values_of(old["setup"]) == setup)
        same &= to_flags(pc.equal(_spelled(old["fault"]), _spelled(new["fault"])))
        repeats, status = np.zeros(len(last), bool), np.full(len(last), pending, np.int8)
        repeats[at] = same
        told = same & (to_flags(old["referred"]) | of_class[at])  # it is not announced twice
        status[at[told]] = values_of(old["pending"])[told]
        status[~(to_flags(entries["referred"]) | of_class)] = SETTLED
        return repeats, status

    def _note_pending(self, numbers: Array) -> None:
        if len(numbers):
            first, before = int(numbers.min()), self._facts.first_pending
            self._facts.first_pending = first if before is None else min(first, before)


def _sorted_keys(keys: Array) -> Array:
    """Sort (N,) uint32 keys, each with its place in the lower half of a uint64: far quicker than `argsort`."""
    packed = np.empty((len(keys), 2), "<u4")
    packed[:, 0], packed[:, 1] = np.arange(len(keys), dtype=np.uint32), keys
    (whole := packed.view("<u8").ravel()).sort()
    return whole


def _spelled(faults: pa.Array) -> pa.Array:
    return pc.coalesce(faults, text_scalar(""))


def _are(faults: pa.Array, reason: str) -> Array:
    return to_flags(pc.equal(_spelled(faults), text_scalar(reason)))
