"""Choose the items that are held out for the quantiser.

A trunk is fitted to its items, and chosen by how it does on others. Neither lot is like the items to come any
more, so neither may test the rule. Items without a label cost nothing, and go first.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdcli.cases.grouping import Cases, Strata
from mcdcli.errors import McdcliError
from mcdcli.labels.copies import digests_of
from mcdcli.labels.scored_run import ScoredRun
from mcdcli.types import Array, Tensors

FEWEST, _USUAL, _MOST = 16, 32, 96
_MOST_TO_LEARN_FROM = 32
_SHARD = 16


@dataclass(frozen=True)
class HeldOut:
    """Places among a run's items: one of each case that was set aside, unless it cannot be scored."""

    learnt: Array
    tried: Array
    cases: Array  # (N,) bool: all the items of those cases

    @classmethod
    def drawn(cls, run: ScoredRun, used: Array, spare: Array, strata: Strata, seed: int) -> Self:
        """Draw the items. `used` (N,) are the calibration sample, with these strata; `spare` (N,) have no label."""
        free, count = _free(run, used, spare, strata), len(strata.cases)
        total = min(max(count // 4 + len(free), _USUAL), _MOST, count // 2 + len(free))
        random = np.random.PCG64([seed, 8])  # not the draws that split the sample
        free = free[np.argsort(random.random_raw(len(free)))][:total]
        cases = np.argsort(random.random_raw(count))[: total - len(free)]
        of_used, whole = np.flatnonzero(used), np.zeros(len(used), bool)
        whole[of_used[strata.cases.items_of(cases)]] = whole[free] = True
        places = np.concatenate([free, of_used[strata.cases.one_of_each(seed)[cases]]])
        places = places[run.sampled.figures.finite[places]]
        if len(places) < FEWEST:
            raise McdcliError(
                f"--int8 sets at least {FEWEST} {strata.noun} aside, and this input can spare {len(places)}. Add "
                "more, which need no labels, or remove --int8. Nothing was written."
            )
        learnt = min(len(places) // 2, _MOST_TO_LEARN_FROM)
        return cls(places[:learnt], places[learnt:], whole)


def _free(run: ScoredRun, used: Array, spare: Array, strata: Strata) -> Array:
    """Return one item of each case that is known to have none in the sample."""
    if strata.by_case:
        spare = spare & np.array(list(map(bool, run.cases or [""] * len(used))))
    cases = Cases.of(len(run.ids), run.cases)
    places = cases.one_of_each()[~cases.highest(used)]
    return np.asarray(places[(spare & run.sampled.figures.finite)[places]])


def read_again(run: ScoredRun, places: Array) -> dict[int, Tensors]:
    """Read each of these items again, alone, as the model takes it."""
    found, start = {}, 0
    for shard in run.reopen().shards(_SHARD):
        if shard.files and not ((start <= places) & (places < start + len(shard))).any():
            start += len(shard)
            continue
        items = shard.load()
        rows = start + np.flatnonzero(items.read)
        for at in np.flatnonzero(np.isin(rows, places)):
            if digests_of(items)[at] == run.digests[rows[at]]:
                found[int(rows[at])] = items.x[np.array([at])]
        start += len(items)
    if len(found) < len(places):
        raise inputs_changed()
    return found


def inputs_changed() -> McdcliError:
    return McdcliError(
        "The inputs changed while calibrate read them. Run it again on a copy that keeps still."
    )
