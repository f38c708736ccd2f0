"""Folders that were emptied at once, and links that lead nowhere: a share may have been unmounted."""

import os
from collections.abc import Iterable, Mapping

from mcdcli.errors import warn
from mcdcli.inputs.folders import id_of
from mcdcli.scoring.incremental.ledger import Ledger, reading_state


@reading_state()
def missing_places(ledger: Ledger, filled: Mapping[str, str], dangling: Iterable[str]) -> int:
    """Count the places where a share may be missing, until they are back or removed. Warn once of each.

    `filled` has one item's path for each folder that holds any. While that file is there, the folder was
    not emptied, even if this run leaves it out.
    """
    samples = {os.path.abspath(folder): os.path.abspath(path) for folder, path in filled.items()}
    now = {each for folder in samples for each in _with_parents(folder)}
    earlier = {at: path for at, path in ledger.facts.filled.items() if at not in now}
    left_out = {at: path for at, path in earlier.items() if os.path.lexists(path)}
    emptied = {_place(at, now): path for at, path in earlier.items() if at not in left_out}
    warned = ledger.facts.missing
    for place, path in warned.items():
        if place not in now and os.path.isdir(place) and not os.path.lexists(path):
            emptied[place] = path
    links = {link: link for link in map(os.path.abspath, dangling)}
    for places, words in (
        (emptied.keys() - links.keys() - warned.keys(), "held known files, and now has none"),
        (links.keys() - warned.keys(), "is a link that leads nowhere"),
    ):
        if places:
            more = f" (and so for {len(places) - 1:,} more)" if len(places) > 1 else ""
            warn(
                f"{id_of(min(places))} {words}{more}. If a share belongs there, mount it: nothing in it is scored."
            )
    ledger.facts.filled, ledger.facts.missing = left_out | samples, emptied | links
    return len(emptied | links)


def _place(folder: str, filled: set[str]) -> str:
    """Return the likely mount point: a share takes its folders with it, and leaves that."""
    unfilled = [each for each in _with_parents(folder) if each not in filled]
    return next(filter(os.path.isdir, unfilled), unfilled[-1])


def _with_parents(folder: str) -> Iterable[str]:
    yield folder
    while folder != (parent := os.path.dirname(folder)):
        yield (folder := parent)
