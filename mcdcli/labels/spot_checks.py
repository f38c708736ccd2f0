"""Which rows of the reviewers' exports are spot checks."""

from collections.abc import Sequence

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.labels.file import LabelFile
from mcdcli.labels.matcher import Matcher
from mcdcli.labels.merge import merged_column
from mcdcli.types import Array

PICKED = "spot_check"
_BY_CHANCE = 0.001


def picks_in(exports: Sequence[LabelFile], matcher: Matcher, draws: Array) -> tuple[Array, Array]:
    """Return (N,) each: the picks that some export marks, and those that none does.

    Starting spot checks, or raising their rate, also picks earlier items. Those that were referred had been
    graded by then, so the marked picks alone would be the easy ones. `draws` (N,) are what picked them.
    """
    exports = sorted(exports, key=lambda file: max(file.review_times(0), default=0))
    listed = np.array([_cells(file, file.id_column, matcher) != "" for file in exports])
    marked = np.array(
        [each & (_cells(file, PICKED, matcher) == "true") for file, each in zip(exports, listed, strict=True)]
    )
    picks = np.asarray(marked.any(axis=0))
    unmarked = np.logical_or.accumulate(listed) & ~picks  # by the time of each export
    own = np.unique(draws[picks])
    # Another seed, or other ids or cases, would spread the picks' draws evenly.
    if own.max(initial=1e-9) ** len(own) > _BY_CHANCE and (listed & ~marked)[-1].any():
        _check_all_have_marks(exports, unmarked[-1] & listed)
        return picks, np.zeros(len(draws), bool)
    rates = [draws[each].max(initial=-1) for each in marked]
    raised = [rate for rate, each in zip(rates, unmarked, strict=True) if (draws[each] <= rate).any()]
    return picks, (draws <= max(raised, default=-1)) & ~picks


def _cells(file: LabelFile, name: str, matcher: Matcher) -> Array:
    return np.char.lower(merged_column([file], name, matcher) or [""])


def _check_all_have_marks(exports: Sequence[LabelFile], unmarked: Array) -> None:
    for file, items in zip(exports, unmarked, strict=True):
        if items.any() and not file.has(PICKED):
            raise UsageError(
                f"{file.path} was graded before the spot checks began, and which of its items they picked cannot "
                "be told. Give the inputs, the --seed and the --case that score had."
            )
