"""State files of formats 1 and 2, brought to the present format."""

import json
import sqlite3
from dataclasses import replace
from typing import Any

from mcdcli.settings import Settings
from mcdcli.upgrade.setups import old_defaults, upgraded_values

_LAST_OLD_FORMAT = 2
_PENDING = "upgrading"  # a fact: the steps that need a run's model and settings are still to come


def upgrade_state(database: sqlite3.Connection) -> None:
    """Migrate the file within the caller's transaction.

    State 1 digested an invalid row without its cells, so such a row counts as changed, and is referred once more.
    """
    if _format_of(database) == 1:
        database.execute("ALTER TABLE results ADD COLUMN finding TEXT")
    database.execute("ALTER TABLE results ADD COLUMN row_digest INTEGER")
    if _upgrade_setups(database):
        _set_fact(database, _PENDING, True)
        _set_fact(database, "unpublished", True)  # the output gets today's columns


def upgrade_view(database: sqlite3.Connection) -> None:
    """Show a read-only connection the facts and setups in the present format, through temporary copies."""
    if _format_of(database) > _LAST_OLD_FORMAT:
        return
    database.execute("PRAGMA temp_store = MEMORY")
    for table in ("facts", "setups"):
        database.execute(f"CREATE TEMP TABLE {table} AS SELECT * FROM main.{table}")
    _upgrade_setups(database)


def take_pending(database: sqlite3.Connection) -> bool:
    """Tell whether the file has just been migrated, so that `keep_group` and upgrade/figures.py are due."""
    if not database.execute("SELECT 1 FROM facts WHERE name = ?", (_PENDING,)).fetchone():
        return False
    database.execute("DELETE FROM facts WHERE name = ?", (_PENDING,))
    return True


def keep_group(database: sqlite3.Connection, settings: Settings) -> None:
    """Add a --group policy's column to the kept ones, where it was not. The table fills it in when next read."""
    number, description = database.execute("SELECT * FROM setups ORDER BY number DESC LIMIT 1").fetchone()
    setup, group = json.loads(description), settings.policy and settings.policy.group
    keep = setup["basis"].get("keep", [])
    if not group or list(settings.keep) != [*keep, group]:
        return
    before = replace(settings, keep=tuple(keep)).carried
    for row, kept in database.execute(
        "SELECT number, kept FROM results WHERE setup = ?", (number,)
    ).fetchall():
        cells = dict(zip(before, json.loads(kept or "[]"), strict=False))
        widened = json.dumps([cells.get(name, "") for name in settings.carried])
        database.execute("UPDATE results SET kept = ? WHERE number = ?", (widened, row))
    setup["basis"]["keep"] = list(settings.keep)
    database.execute("UPDATE setups SET description = ? WHERE number = ?", (json.dumps(setup), number))
    _set_fact(database, "tables", None)
    if group not in before:
        _set_fact(database, "newly_kept", group)


def _format_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _upgrade_setups(database: sqlite3.Connection) -> bool:
    """Returns whether there were any."""
    facts = {name: json.loads(value) for name, value in database.execute("SELECT name, value FROM facts")}
    setups = database.execute("SELECT number, description FROM setups ORDER BY number").fetchall()
    kept = {}
    for number, description in setups:
        setup = json.loads(description)
        values = setup["basis"], setup["rule"], setup["readout"]["task"]
        kept = old_defaults(*values)  # the last setup is in force
        setup["basis"], setup["rule"] = upgraded_values(*values)
        setup["spec"] = setup["spec"] if isinstance(setup["spec"], list) else [setup["spec"]]
        setup["of_rows"] = setup["basis"]["kind"] == "table" or bool(facts.get("tables"))
        database.execute("UPDATE setups SET description = ? WHERE number = ?", (json.dumps(setup), number))
    database.execute("DELETE FROM facts WHERE name IN ('declared', 'told_of_borderline')")
    _set_fact(database, "settings", (facts.get("declared") or {}) | kept)
    return bool(setups)


def _set_fact(database: sqlite3.Connection, name: str, value: Any) -> None:
    database.execute("DELETE FROM facts WHERE name = ?", (name,))
    database.execute("INSERT INTO facts VALUES (?, ?)", (name, json.dumps(value)))
