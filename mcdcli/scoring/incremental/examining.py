"""When a policy's input checks change, known items are read again. The model is not run."""

from itertools import repeat

from mcdcli.checks.applying import clues_of, findings_on, load_input_checks
from mcdcli.checks.groups import with_unseen_groups
from mcdcli.records import Shard
from mcdcli.scoring.incremental.backlog import Backlog
from mcdcli.scoring.incremental.ledger import Entry, Ledger
from mcdcli.scoring.incremental.packing import entries_with
from mcdcli.scoring.threads import map_in_order
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads


def examine_again(known: Backlog, ledger: Ledger, setup: int, settings: Settings) -> None:
    """An item that is gone keeps its finding."""
    checks = load_input_checks(settings.policy)

    def examined(shard: Shard) -> list[Entry]:
        items = with_unseen_groups(shard.load(), settings.policy)
        return entries_with(items, findings_on(items, checks, clues_of(items, checks)), repeat((None, False)))

    shards = known.shards(known.kind.shard_size(256, known.shapes, remote=False)) if known.count else ()
    for entries in map_in_order(examined, shards, available_threads(settings)):
        ledger.set_findings((each for each in known.placed(entries) if not each.fault), setup)
