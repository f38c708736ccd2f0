"""The state file: every result so far, in one SQLite database whose lock is also the run's lock.

The operating system drops that lock with the process, so none is ever stale. The journal is SQLite's
rollback journal, since its write-ahead log does not work on network shares.
"""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from mcdcli.errors import LockedError, McdcliError
from mcdcli.scoring.record import RunRecord
from mcdcli.upgrade.state import upgrade_state, upgrade_view

FORMAT_VERSION = 3
_APPLICATION_ID = 0x4D434453  # "MCDS"
_LOCK_WAIT = 0.2  # seconds: long enough that one of two runs that start together wins
_PEEK_WAIT = 5.0
_MOST_PARAMETERS = 900

_TABLES = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
    # A run record for each model and settings that results were made with; the last is in force.
    "CREATE TABLE setups (number INTEGER PRIMARY KEY, description TEXT NOT NULL)",
    # What need not be scored again. `retry` holds a transient fault, and `stamp` is then NULL.
    "CREATE TABLE seen (id TEXT PRIMARY KEY, stamp INTEGER, digest BLOB NOT NULL, retry TEXT) WITHOUT ROWID",
    """CREATE TABLE results (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, place NOT NULL, setup INTEGER NOT NULL,
        digest BLOB NOT NULL, scored_at INTEGER NOT NULL, current INTEGER NOT NULL, figures BLOB,
        fault TEXT, detail TEXT, kept TEXT, referred INTEGER NOT NULL, pending INTEGER NOT NULL, finding TEXT,
        row_digest INTEGER)""",
    "CREATE INDEX results_by_id ON results (id)",
    "CREATE INDEX results_in_order ON results (place)",
    "CREATE INDEX results_pending ON results (place) WHERE pending > 0",
)

# The column `pending`. A row is NEW if it became referred, or came with a class to print, in a run that has not
# finished; and TO_PRINT if that run was to print it.
SETTLED, NEW, TO_PRINT = range(3)


class WrittenOutput(TypedDict):
    """The output file, as a run last wrote it."""

    view: list[Any]  # its format, and whether it has only the referred rows
    stamp: int
    digest: str
    record: dict[str, Any]  # those fields of its `RunRecord` that are about the file


@dataclass
class Facts:
    """What one run leaves for the next, in JSON's types. `Ledger.commit` stores those that have changed."""

    # The output:
    output: WrittenOutput | None = None  # None while either of two versions may be there
    unpublished: bool = False  # the results have changed since it was written
    rescoring: bool = False  # a --rescore has begun, and not finished
    printing: bool = False  # some run has printed the referrals
    print_class: list[str] = field(default_factory=list)  # that run's --print-class

    # Settings that stay until --rescore: see stored_settings.py
    settings: dict[str, Any] = field(default_factory=dict)  # the layer "model"
    upgrade: dict[str, Any] | None = None  # the layer "upgrade"; None until it has been looked for
    auto: dict[str, Any] = field(default_factory=dict)  # what -T auto came to
    groups: list[str] = field(default_factory=list)  # the policy's, which the rows were checked against

    # Files:
    roots: list[dict[str, Any]] = field(default_factory=list)  # see roots.py
    filled: dict[str, str] = field(default_factory=dict)  # one item's path for each folder that holds any
    missing: dict[str, str] = field(default_factory=dict)  # likewise for the places that were warned of

    # Tables:
    tables: list[int] | None = None  # their stamps, when they were last read whole
    table_ends: dict[str, dict[str, Any]] = field(default_factory=dict)  # see partial_last_line.py
    table_busy_since: float | None = None  # every run since has found one still being written
    newly_kept: str | None = None  # a kept column that the known rows have yet to get

    # Alarms:
    drift: dict[str, Any] = field(default_factory=dict)  # see monitoring/drift.py
    saturated: int = 0  # items of the last runs, which were all saturated but too few to warn of
    unwatched: dict[str, Any] | None = None  # the counts of committed rows that the drift test has yet to see
    untold: dict[str, Any] | None = None  # and of those that it has seen, until their warnings are given


class Entry(NamedTuple):
    """A new result."""

    id: str
    digest: bytes
    figures: bytes | None  # None with a fault
    fault: str | None
    detail: str | None  # the fault's cause, or a note
    kept: str | None  # a JSON list
    referred: bool
    transient: bool
    finding: str | None  # an input check's, as a JSON list
    row_digest: int | None = None  # with a sign, as SQLite holds it
    place: str | None = None  # sorts the output; None keeps the order of first appearance
    stamp: int = 0  # of its file
    of_class: bool = False  # one that --print-class names


class StoredResult(NamedTuple):
    number: int
    id: str
    setup: int
    scored_at: int
    current: int
    figures: bytes | None
    fault: str | None
    detail: str | None
    kept: str | None
    referred: int
    finding: str | None
    row_digest: int | None


class _Earlier(NamedTuple):
    number: int
    id: str
    place: str | int
    setup: int
    digest: bytes
    fault: str | None
    referred: int
    pending: int


def _repeats(entry: Entry, setup: int, last: _Earlier) -> bool:
    known = bool(entry.digest) or entry.fault == "invalid"
    return known and (setup, entry.digest, entry.fault) == (last.setup, last.digest, last.fault)


@contextmanager
def open_ledger(path: Path) -> Iterator["Ledger"]:
    """Hold the lock for the length of the block. What is not committed in it is rolled back."""
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_WAIT, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("PRAGMA temp_store = MEMORY")
            database.execute("BEGIN EXCLUSIVE")
            database.execute("PRAGMA locking_mode = EXCLUSIVE")  # keep the lock between commits
            was_upgraded = _prepare(database, path)
            yield Ledger(database, was_upgraded)
    except sqlite3.Error as error:
        raise _explained(error, path) from error
    except DamagedStateError as error:
        raise _damaged(path) from error


@contextmanager
def peek_ledger(path: Path, wait: float = _PEEK_WAIT) -> Iterator["Ledger"]:
    """Open a state file without changing it. Each query waits so many seconds for a run to end."""
    try:
        with closing(_read_only(path, wait)) as database:
            with reading_state():
                upgrade_view(database)
            yield Ledger(database)
    except (sqlite3.Error, DamagedStateError) as error:
        raise McdcliError(f"Cannot read {path}: {error}.") from error


def await_run(path: Path, seconds: float) -> None:
    """Wait until no run holds the lock."""
    try:
        with closing(_read_only(path, seconds)) as database:
            database.execute("PRAGMA user_version")
    except sqlite3.Error as error:
        if isinstance(explained := _explained(error, path), LockedError):
            raise explained from error


def _read_only(path: Path, wait: float) -> sqlite3.Connection:
    """Connect with no transaction, so that no lock outlasts a query and keeps a run out."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", wait, isolation_level=None, uri=True)


def _prepare(database: sqlite3.Connection, path: Path) -> bool:
    """Create, check or upgrade the tables. Return whether they were upgraded."""
    (owner,), (version,), (tables,) = (
        database.execute(query).fetchone()
        for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
    )
    if not tables:
        for statement in _TABLES:
            database.execute(statement)
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    elif owner != _APPLICATION_ID:
        raise McdcliError(f"{path} is another program's database; choose another name for -o.")
    elif version > FORMAT_VERSION:
        raise McdcliError(
            f"{path} is a state file of format {version}, and this mcdcli reads up to {FORMAT_VERSION}. "
            "Upgrade mcdcli."
        )
    elif version < FORMAT_VERSION:
        with reading_state():
            upgrade_state(database)
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    elif Path(f"{path}-journal").exists():  # a killed run's; SQLite removes it after the next write
        database.execute(f"PRAGMA user_version = {version}")
    return bool(tables and version < FORMAT_VERSION)


def _damaged(path: Path) -> McdcliError:
    return McdcliError(
        f"{path} is damaged, or is no state file. Restore it from a backup, or keep the output as it is and "
        "start afresh with another -o."
    )


class DamagedStateError(Exception):
    """The database is whole, but what it holds is not what a run wrote."""


@contextmanager
def reading_state() -> Iterator[None]:
    """Blame the state file for the errors that malformed data would cause in the block."""
    try:
        yield
    except McdcliError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise DamagedStateError from error


def _explained(error: sqlite3.Error, path: Path) -> McdcliError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return LockedError(f"Another run is using {path}. Try again when it has finished.")
    # A missing table gives the plain error, and text that is no UTF-8 none at all.
    if code in (0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
        return _damaged(path)
    return McdcliError(
        f"Cannot write the state file {path}: {error}. Check the free space and the folder's permissions, "
        "then run again; no earlier result is lost."
    )


def _parsed_facts(texts: dict[str, str]) -> Facts:
    found = {name: json.loads(texts.get(name, "null")) for name in vars(Facts())}
    return Facts(**{name: value for name, value in found.items() if value is not None})


class Ledger:
    """An open state file. Nothing lasts until `commit`."""

    @reading_state()
    def __init__(self, database: sqlite3.Connection, was_upgraded: bool = False) -> None:
        self.database, self.was_upgraded = database, was_upgraded
        texts = dict(database.execute("SELECT name, value FROM facts"))
        self.facts, self._committed = _parsed_facts(texts), _parsed_facts(texts)

    def commit(self) -> None:
        for name, value in vars(self.facts).items():
            if value != getattr(self._committed, name):
                text = json.dumps(value)
                self.database.execute("REPLACE INTO facts VALUES (?, ?)", (name, text))
                setattr(self._committed, name, json.loads(text))
        self.database.execute("COMMIT")
        self.database.execute("BEGIN EXCLUSIVE")

    @reading_state()
    def records(self) -> dict[int, RunRecord]:
        """Return the run records by number, oldest first."""
        found = self.database.execute("SELECT number, description FROM setups ORDER BY number").fetchall()
        return {number: RunRecord.from_stored(json.loads(description)) for number, description in found}

    def record_in_force(self) -> RunRecord | None:
        return next(reversed(self.records().values()), None)

    def save_record(self, number: int, record: RunRecord) -> None:
        self.database.execute("REPLACE INTO setups VALUES (?, ?)", (number, json.dumps(record.stored())))

    def forget_seen(self) -> None:
        """Make every item new again. A row stays out of `current` until its item is scored."""
        self.database.execute("DELETE FROM seen")
        self.database.execute("UPDATE results SET current = 0 WHERE current")

    def stamps(self) -> dict[str, int | None]:
        return dict(self.database.execute("SELECT id, stamp FROM seen"))

    def seen(self, ids: Sequence[str]) -> dict[str, tuple[bytes, str | None]]:
        """Return the digest, and the transient fault if there was one, of those that were scored."""
        found = self._where_id("SELECT id, digest, retry FROM seen WHERE id IN ({})", ids)
        return {name: (digest, retry) for name, digest, retry in found}

    @reading_state()
    def content_of(self, id: str, scored_at: float, later: int = 0) -> tuple[bytes, tuple[str, ...]] | None:
        """Return the digest of the file behind a result, and the kept cells that went into it, if known.

        `later` results of that id are of the same second.
        """
        query = "SELECT digest, kept FROM results WHERE id = ? AND scored_at = ? ORDER BY number DESC"
        found = self.database.execute(query, (id, scored_at)).fetchall()
        digest, kept = found[later] if later < len(found) else (b"", None)
        return (digest, tuple(cell or "" for cell in json.loads(kept or "[]"))) if digest else None

    def restamp(self, name: str, stamp: int) -> None:
        self.database.execute("UPDATE seen SET stamp = ? WHERE id = ?", (stamp, name))

    def fill_kept(
        self, ids: Sequence[str], old: Sequence[bytes], new: Sequence[bytes], kept: Sequence[tuple[str, ...]]
    ) -> None:
        """Give further kept cells, and so new digests, to the rows that still have their old digests."""
        rows = list(zip(ids, old, new, map(json.dumps, kept), strict=True))
        where = "WHERE id = ?1 AND digest = ?2"
        self.database.executemany(f"UPDATE seen SET digest = ?3 {where}", (row[:3] for row in rows))
        self.database.executemany(f"UPDATE results SET digest = ?3, kept = ?4 {where} AND current", rows)

    def add(self, entries: Sequence[Entry], setup: int, now: int, pending: int) -> None:
        """Add results of the record numbered `setup`. Earlier rows of the same ids stop being current.

        Only two kinds of row give way to a new one: an `unreadable` row, and the id's last result if the content
        and the record are the same.
        """
        query = f"SELECT {', '.join(_Earlier._fields)} FROM results WHERE id IN ({{}}) ORDER BY number"
        earlier = list(map(_Earlier._make, self._where_id(query, [entry.id for entry in entries])))
        places = {row.id: row.place for row in earlier}
        lasting = {row.id: row for row in earlier if row.fault != "unreadable"}
        (highest,) = self.database.execute("SELECT coalesce(max(number), 0) FROM results").fetchone()
        rows = []
        for number, entry in enumerate(entries, start=highest + 1):
            last, status = lasting.get(entry.id), pending
            if last and _repeats(entry, setup, last):
                number = last.number
                if last.referred or entry.of_class:  # it is not announced twice
                    status = last.pending
            if not (entry.referred or entry.of_class):
                status = SETTLED
            place = entry.place or places.get(entry.id, number)
            item = (number, entry.id, place, setup, entry.digest, now, True)
            outcome = (entry.figures, entry.fault, entry.detail, entry.kept, entry.referred)
            rows.append((*item, *outcome, status, entry.finding, entry.row_digest))
        ids = [(name,) for name in places]
        self.database.executemany("DELETE FROM results WHERE id = ? AND fault = 'unreadable'", ids)
        self.database.executemany("UPDATE results SET current = 0 WHERE id = ?", ids)
        self.database.executemany(f"REPLACE INTO results VALUES ({','.join('?' * 15)})", rows)
        self.database.executemany(
            "REPLACE INTO seen VALUES (?, ?, ?, ?)",
            (
                (e.id, None, e.digest, e.detail) if e.transient else (e.id, e.stamp, e.digest, None)
                for e in entries
            ),
        )

    def drop_unreadable(self, ids: Sequence[str]) -> None:
        for name in ids:
            self.database.execute("DELETE FROM results WHERE id = ? AND fault = 'unreadable'", (name,))
            self.database.execute("DELETE FROM seen WHERE id = ?", (name,))
            self.facts.unpublished = True

    def results(self, size: int, pending_only: bool = False) -> Iterator[list[StoredResult]]:
        """Yield the results in the order of the output, `size` at a time."""
        where = "WHERE pending > 0" if pending_only else ""
        query = f"SELECT {', '.join(StoredResult._fields)} FROM results {where} ORDER BY place, number"
        found = self.database.execute(query)
        while rows := found.fetchmany(size):
            yield list(map(StoredResult._make, rows))

    def set_verdicts(self, verdicts: Iterable[tuple[int, bool, bool]], pending: int) -> None:
        """Store the verdicts that have changed: each row's number, its verdict, and `Entry.of_class`."""
        self.database.executemany(
            "UPDATE results SET referred = ?1, pending = CASE WHEN ?1 THEN ?2 WHEN ?3 THEN pending ELSE 0 END "
            "WHERE number = ?4",
            ((referred, pending, of_class, number) for number, referred, of_class in verdicts),
        )

    def set_findings(self, entries: Iterable[Entry], setup: int) -> None:
        """Replace the findings of those results whose content is still the same."""
        query = "UPDATE results SET finding = ? WHERE id = ? AND digest = ? AND setup = ? AND fault IS NULL"
        self.database.executemany(query, ((each.finding, each.id, each.digest, setup) for each in entries))

    def has_pending(self) -> bool:
        return self.database.execute("SELECT 1 FROM results WHERE pending > 0 LIMIT 1").fetchone() is not None

    def settle(self, up_to: int) -> None:
        self.database.execute("UPDATE results SET pending = 0 WHERE pending > 0 AND pending <= ?", (up_to,))

    def _where_id(self, query: str, ids: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(ids), _MOST_PARAMETERS):
            some = ids[start : start + _MOST_PARAMETERS]
            yield from self.database.execute(query.format(",".join("?" * len(some))), some)
