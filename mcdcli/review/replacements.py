"""Pictures that have changed since they were scored."""

import json
import os
import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import numpy as np

from mcdcli.results.table import Results
from mcdcli.scoring.incremental.stamps import digest_of

_LOCK_WAIT = 0.5  # seconds
_FEW = 3


def replaced_rows(results: Results, file: Path, paths: Mapping[int, str]) -> set[int]:
    """Among the rows of `paths`. A state file knows the content; without one, the files' times must do."""
    recorded = _recorded(results, Path(f"{file}.state"), list(paths))
    changed = {
        row for row, (digest, kept) in recorded.items() if digest_of(paths[row], kept) not in (digest, b"")
    }
    return changed | _later(results, file, {row: paths[row] for row in paths.keys() - recorded.keys()})


def _recorded(results: Results, state: Path, rows: list[int]) -> dict[int, tuple[bytes, tuple[str, ...]]]:
    """Each row's digest, and the cells that went into it."""
    if "scored_at" not in results.table.column_names or not state.is_file():
        return {}
    query = "SELECT digest, kept FROM results WHERE id = ? AND scored_at = ? ORDER BY number DESC"
    found = {}
    try:
        address = f"{state.absolute().as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, _LOCK_WAIT, uri=True)) as database:
            for row, name in zip(rows, results.texts("id", np.array(rows, np.intp)), strict=True):
                # All are fetched at once, so that no lock outlasts the query and keeps a run out.
                for digest, kept in database.execute(query, (name, results.times[row])).fetchall()[:1]:
                    if digest:
                        found[row] = digest, tuple(cell or "" for cell in json.loads(kept or "[]"))
    except (sqlite3.Error, ValueError):  # a run holds it, or it is damaged, which `score` will say
        return {}
    return found


def _later(results: Results, file: Path, paths: Mapping[int, str]) -> set[int]:
    own, now = file.stat(), time.time()
    timed = "scored_at" in results.table.column_names
    written, moved = set(), set()
    for row, path in paths.items():
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            continue
        scored = results.times[row] + 1 if timed else own.st_mtime  # `scored_at` is in whole seconds
        if scored < status.st_mtime <= now:  # a later date comes from a camera's wrong clock
            written.add(row)
        elif status.st_ctime > (scored if timed else max(scored, own.st_ctime)):
            moved.add(row)
    # A copy that keeps its date shows only in the change time. So does a move of the whole folder.
    return written | moved if len(moved) <= max(_FEW, len(paths) / 2) else written
