"""Another rule, applied to the results that the ledger holds. The model is not run."""

from collections.abc import Sequence
from itertools import repeat

from mcdcli.checks.findings import findings_on, signals_of, with_unseen_groups
from mcdcli.checks.registry import load_input_checks
from mcdcli.scoring.incremental.backlog import Backlog
from mcdcli.scoring.incremental.entries import entries_with
from mcdcli.scoring.incremental.ledger import Entry, Ledger
from mcdcli.scoring.incremental.stored_rows import referred_and_of_class, restored
from mcdcli.scoring.record import RunRecord
from mcdcli.scoring.shards import map_in_order
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads
from mcdcli.types import Shard

_ROWS_AT_A_TIME = 4096


def check_inputs_again(known: Backlog, ledger: Ledger, number: int, settings: Settings) -> None:
    """Read the known items again, and store what the input checks find. An item that is gone keeps its finding."""
    checks = load_input_checks(settings.policy)

    def checked(shard: Shard) -> list[Entry]:
        items = with_unseen_groups(shard.load(), settings.policy)
        return entries_with(
            items, findings_on(items, checks, signals_of(items, checks)), repeat((None, False))
        )

    if not known.count:
        return
    shards = known.shards(known.kind.shard_size(256, known.shapes, remote=False))
    for entries in map_in_order(checked, shards, available_threads(settings)):
        ledger.set_findings((each for each in known.placed(entries) if not each.fault), number)


def changed_verdicts(
    ledger: Ledger, number: int, record: RunRecord, classes: Sequence[str]
) -> list[tuple[int, bool, bool]]:
    """Return, for `Ledger.set_verdicts`, the results on which the record's rule differs from the stored verdict."""
    restored([], record)  # a rule that does not suit the task is refused even with no rows
    changed = []
    for results in ledger.results(_ROWS_AT_A_TIME):
        scored = [result for result in results if result.setup == number and not result.fault]
        verdicts = referred_and_of_class(*restored(scored, record), record.settings, classes)
        for result, (referred, of_class) in zip(scored, verdicts, strict=True):
            if referred != result.referred:
                changed.append((result.number, referred, of_class))
    return changed
