"""Folders that were emptied at once, and links that lead nowhere: a share may have been unmounted."""

import os
from collections.abc import Iterable

from mcdcli.errors import warn
from mcdcli.inputs.ids import id_of
from mcdcli.scoring.incremental.ledger import Ledger


def missing_places(ledger: Ledger, filled: Iterable[str], dangling: Iterable[str]) -> int:
    """`filled` are the folders that hold items now. Warns once of each place, and counts it until it is back."""
    now = {each for folder in filled for each in _with_parents(os.path.abspath(folder))}
    told = set(ledger.fact("missing") or ())
    emptied = set(filter(_is_empty, (told | set(ledger.fact("filled") or ())) - now))
    links = set(map(os.path.abspath, dangling))
    for places, words in (
        (emptied - told, "held known files, and is now empty"),
        (links - told, "is a link that leads nowhere"),
    ):
        if places:
            more = f" (and so for {len(places) - 1:,} more)" * (len(places) > 1)
            warn(
                f"{id_of(min(places))} {words}{more}. If a share belongs there, mount it: nothing in it is scored."
            )
    ledger.set_fact("filled", sorted(now))
    ledger.set_fact("missing", sorted(emptied | links) or None)
    return len(emptied | links)


def _with_parents(folder: str) -> Iterable[str]:
    yield folder
    while folder != (parent := os.path.dirname(folder)):
        yield (folder := parent)


def _is_empty(folder: str) -> bool:
    """One that is gone was moved or deleted on purpose; a mount point stays."""
    try:
        with os.scandir(folder) as entries:
            return all(entry.name.startswith(".") for entry in entries)
    except OSError:
        return False
