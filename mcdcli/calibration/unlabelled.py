"""Which items without a label are a sample like the labelled ones, and so may help to test a referral budget.

The labelled items have passed for a random draw from the input. Where the others show any sign of being unfit,
the budget does without them, since that costs only some referrals.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.special import ndtr

from mcdcli.calibration.input_limits import Unlabelled
from mcdcli.calibration.risk_control import RiskItems
from mcdcli.calibration.targets import Target
from mcdcli.cases.grouping import Cases, Strata, group_name
from mcdcli.labels.copies import beyond_chance, near_copies, originals
from mcdcli.labels.scored_run import ScoredRun
from mcdcli.labels.source import folder_names
from mcdcli.sampling.parts import take
from mcdcli.scoring.learnt import SAMPLE
from mcdcli.types import Array

# So many fair samples lose the help of their unlabelled items. That costs a few referrals, where help from easier
# items would break the promise, so this is far more lenient than the test that refuses a sample.
_BY_CHANCE = 0.2


def unlabelled_of(run: ScoredRun, spare: Array, used: Array, spent: Array, target: Target) -> Unlabelled:
    """Return the `spare` items. The `used` ones have labels, and the `spent` have shaped the model; (N,) each."""
    columns, learnt = run.resolved.get("features", ()), run.sampled.figures.learnt
    # What an adapted model learnt from can test nothing, but it is as ordinary an input as any.
    others = spare if learnt is None else spare | (learnt == SAMPLE)
    if not others.any():
        return Unlabelled(None, columns)
    sampled = take(run.sampled, others)
    cases, groups = Cases.of(len(run.ids), run.cases), groups_of(run, target)
    found = Unlabelled(sampled, columns, cases=cases.among(others))
    fair = spare & ~cases.whole(used | spent)
    if not fair.any() or target.case_column or (target.group and groups is None):
        return found
    lack_names = any(
        not group_name(name) for names in (run.cases, groups) for name in compress(names or (), fair)
    )
    if lack_names or _repeats(run, fair | used, cases):
        return found
    return replace(found, fair=np.flatnonzero(fair[others]), strata=Strata.of(fair, run.cases, groups))


def look_easier(unlabelled: RiskItems, labelled: RiskItems) -> bool:
    """Tell whether the unlabelled cases would be referred less readily than the labelled ones, in any group."""
    theirs, own = unlabelled.parts(), labelled.parts()
    names: list[str | None] = [name for name in labelled.groups if name in theirs] or [None]
    return any(_chance_of_ranks(own[name], theirs[name]) < _BY_CHANCE / len(names) for name in names)


def _chance_of_ranks(own: RiskItems, others: RiskItems) -> float:
    """Return the chance that a fair sample ranks as high among the others as these do (Mann and Whitney)."""
    if not (len(own) and len(others)):
        return 1.0
    values = np.concatenate([np.where(each.forced, np.inf, each.measure) for each in (own, others)])
    _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (ties.cumsum() - ties / 2)[which]
    spread = np.sqrt(ranks.var(ddof=1) * len(others) / len(own) / len(ranks))
    return float(ndtr((ranks.mean() - ranks[: len(own)].mean()) / spread)) if spread else 1.0


def groups_of(run: ScoredRun, target: Target) -> list[str] | None:
    """Return each item's group, where the input itself names it."""
    if target.group_column:
        return run.kept.get(target.group_column)
    return folder_names(run.paths, "--group") if target.group else None


def _repeats(run: ScoredRun, among: Array, cases: Cases) -> bool:
    """Tell whether these items (N,) hold copies, near-copies or shared ids, which are no further evidence."""
    if run.cases is None and run.has_ids and len(set(compress(run.ids, among))) < among.sum():
        return True
    read = among & (run.digests != 0)
    original = originals(run.digests, read)
    is_first = original == np.arange(len(among))
    times = 1 + np.bincount(original[read & ~cases.whole(is_first)], minlength=len(among))[is_first & read]
    if beyond_chance(times, run.cells[is_first & read]):
        return True
    return near_copies(run.cells[read], cases.of_item[read]) is not None
