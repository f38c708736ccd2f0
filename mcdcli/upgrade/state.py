"""State files of formats 1 and 2, brought to the present format."""

import json
import sqlite3
from typing import Any

from mcdcli.upgrade.run_record import old_defaults, upgraded_values

_LAST_OLD_FORMAT = 2


def upgrade_state(database: sqlite3.Connection) -> None:
    """Migrate the file within the caller's transaction.

    The steps that need a run's model and settings follow in upgrade/incremental.py.
    State 1 digested an invalid row without its cells, so such a row counts as changed, and is referred once more.
    """
    if _format_of(database) == 1:
        database.execute("ALTER TABLE results ADD COLUMN finding TEXT")
    database.execute("ALTER TABLE results ADD COLUMN row_digest INTEGER")
    database.execute("DROP INDEX results_owed")
    database.execute("ALTER TABLE results RENAME COLUMN owed TO pending")
    database.execute("CREATE INDEX results_pending ON results (place) WHERE pending > 0")
    if _upgrade_setups(database):
        _set_fact(database, "unpublished", True)  # the output gets today's columns


def upgrade_view(database: sqlite3.Connection) -> None:
    """Show a read-only connection the facts and setups in the present format, through temporary copies."""
    if _format_of(database) > _LAST_OLD_FORMAT:
        return
    database.execute("PRAGMA temp_store = MEMORY")
    for table in ("facts", "setups"):
        database.execute(f"CREATE TEMP TABLE {table} AS SELECT * FROM main.{table}")
    _upgrade_setups(database)


def _format_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _upgrade_setups(database: sqlite3.Connection) -> bool:
    """Turn the setups into run records, and bring the facts up to date. Return whether there were any setups."""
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
    if output := facts.get("output"):
        _set_fact(database, "output", output | {"record": {"only_referred": output["view"][1]}})
    return bool(setups)


def _set_fact(database: sqlite3.Connection, name: str, value: Any) -> None:
    database.execute("DELETE FROM facts WHERE name = ?", (name,))
    database.execute("INSERT INTO facts VALUES (?, ?)", (name, json.dumps(value)))
