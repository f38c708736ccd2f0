"""Test whether the labelled items could be a random sample of the input.

Each trait, such as being among the most uncertain tenth, gets Fisher's exact test against having a label.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from mcdcli.cases.grouping import Cases, group_name
from mcdcli.sampling.figures import UncertaintyStats
from mcdcli.sampling.parts import take
from mcdcli.tasks import Multiclass, Task
from mcdcli.types import Array

_BY_CHANCE = 0.001  # at most so many random samples fail, whatever the number of traits
_TAILS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5)
_UNCERTAIN = "most uncertain items"
_MOST_OUTPUTS = 20  # the most common classes, or the first outputs


def selection_in(
    figures: UncertaintyStats,
    task: Task,
    labelled: Array,
    compared: Array,
    groups: Sequence[str] | None,
    only_easier: bool = False,
) -> str | None:
    """Say how the `labelled` (N,) differ from the rest of the `compared` (N,). None if chance explains it.

    A promise within each group holds in any mix of them, so where all have a group, each is tested alone.
    With `only_easier`, the rest may look surer than they are, so the labelled only must not lack uncertain items.
    """
    if labelled[compared].all() or not labelled[compared].any():
        return None
    from scipy.stats import hypergeom

    names = np.array(list(map(group_name, groups or [""] * len(labelled))), object)
    parts = sorted(set(names[compared])) if all(names[compared]) else [""]
    words, counts = [], []
    for part in parts:
        which = compared & (names == part) if part else compared
        has_label = labelled[which]
        for trait, holds in _traits(take(figures, which), task):
            if holds.any() and not holds.all() and (trait == _UNCERTAIN or not only_easier):
                words.append(trait + (f" in the group {part!r}" if part else ""))
                counts.append(((holds & has_label).sum(), len(holds), holds.sum(), has_label.sum()))
    if not counts:
        return None
    both, total, holding, drawn = np.array(counts).T
    chance = hypergeom.cdf(both, total, holding, drawn)
    if not only_easier:
        chance = 2 * np.minimum(chance, hypergeom.cdf(holding - both, total, holding, total - drawn))
    if chance[at := int(chance.argmin())] * len(chance) > _BY_CHANCE:
        return None
    others = (drawn[at] - both[at]) / (total[at] - holding[at])
    return f"{both[at]:,} of the {holding[at]:,} {words[at]} have a label, against {others:.0%} of the others"


def one_of_each_case(cases: Cases, names: Sequence[str] | None) -> Array:
    """Choose (N,) items that are independent of each other.

    Items that name no case, as where only the labels name them, are thinned by the usual size of a case.
    """
    chosen = np.zeros(len(cases.of_item), bool)
    chosen[cases.one_of_each()] = True
    if names and any(names):
        named = np.array(list(map(bool, names)))
        step = round(named.sum() / (named & chosen).sum())
        chosen[~named] = np.arange((~named).sum()) % step == 0
    return chosen


def _traits(figures: UncertaintyStats, task: Task) -> Iterator[tuple[str, Array]]:
    """Yield the traits to test, each with words that continue "of the 40", and the items that have it."""
    yield "items that could not be scored", ~figures.finite
    if figures.findings is not None:
        yield "items that a check refers", figures.findings.astype(bool)
    measures = [
        figures.values[name].max(axis=1) for name in ("least_confidence", "std") if name in figures.values
    ]
    for measure in measures if figures.dice_spread is None else [figures.dice_spread]:
        yield from _tails(measure, "least uncertain items", _UNCERTAIN)
    if figures.area is not None:
        area = figures.area[:, 1:].sum(axis=1)
        yield from _tails(area, "items with the smallest area", "items with the largest area")
    elif isinstance(task, Multiclass) and figures.predicted is not None:
        for at in np.argsort(-np.bincount(figures.predicted[:, 0]))[:_MOST_OUTPUTS].tolist():
            yield f"items called {task.predictions[at]}", figures.predicted[:, 0] == at
    else:
        for mean in figures.values["mean"].T[:_MOST_OUTPUTS]:
            yield from _tails(mean, "items with the lowest mean", "items with the highest mean")


def _tails(values: Array, low: str, high: str) -> Iterator[tuple[str, Array]]:
    for words, side in ((high, values), (low, -values)):
        ordered = np.sort(side[~np.isnan(side)])
        if not len(ordered):
            continue
        for share in _TAILS:
            yield words, side >= ordered[int(len(ordered) * (1 - share))]
