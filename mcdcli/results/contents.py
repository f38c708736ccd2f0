"""What was scored for each row of incremental results, which only their state file knows."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mcdcli.errors import McdcliError
from mcdcli.results.record import await_scoring
from mcdcli.results.table import Results
from mcdcli.scoring.incremental.ledger import peek_ledger

_LOCK_WAIT = 0.5  # seconds


class Content(NamedTuple):
    digest: bytes  # of the file or the row,
    kept: tuple[str, ...]  # and of these cells with it


def contents_of(results: Results, rows: Iterable[int]) -> dict[int, Content]:
    """Return the contents of those rows that the state knows. Give an old row together with its successors."""
    if not results.has_times or not (state := Path(f"{results.file}.state")).is_file():
        return {}
    if not results.record.inferred:  # another run may have begun since it was read
        await_scoring(results.file)
    found, later = {}, Counter[tuple[str, float]]()
    try:
        with peek_ledger(state, _LOCK_WAIT) as ledger:
            for row in sorted(rows, reverse=True):
                key = results.ids[row], results.times[row]
                if content := ledger.content_of(*key, later[key]):
                    found[row] = Content(*content)
                later[key] += 1
    except McdcliError:  # a run holds it, or it is damaged, which `score` will say
        return {}
    return found
