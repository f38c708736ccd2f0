"""Labels set beside the rows of a results file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from mcdcli.errors import UsageError, warn
from mcdcli.labels.file import LabelFile
from mcdcli.records import Array
from mcdcli.results.table import Results, seconds_of
from mcdcli.results.versions import Version, file_digest, special_versions


def label_rows(
    results: Results, labels: LabelFile, paths: Sequence[str] | None, must_agree: bool = False
) -> Array:
    """(N,) each result's row in `labels`, or -1. A grade goes only to the version that it was given to.

    `paths` are the items' files, if they are pictures. With them a grade follows its picture, whatever
    model has scored it since.
    """
    if labels.counts_rows:
        raise UsageError(
            f"The only ids in {labels.path} are unnamed numbers, as in pandas' index, so its labels could go "
            "to the wrong items. Give it a column called id."
        )
    named, unmatched, _ = labels.items_named(results.ids, paths)
    if unmatched and not named:
        warn(f"No id in {labels.path} is among the results, such as {unmatched[0]}; it leaves nothing out.")
    versions, when = labels.versions(), _review_times(results, labels)
    scored = _Scored(results, paths, [item for row in named if versions[row] for item in named[row]])
    found = np.full(len(results), -1, np.intp)
    for row in labels.oldest_first(named):
        for item in named[row]:
            if version := versions[row]:
                belongs = scored.was_graded(item, version)
            else:  # all that such a file says is when the item was seen
                belongs = when is None or results.times[item] <= when[row]
            if not belongs:
                continue
            if must_agree and when is None and (earlier := found[item]) >= 0 and versions[earlier] == version:
                labels.check_agree(earlier, row, results.ids[item])
            found[item] = row
    return found


def _review_times(results: Results, labels: LabelFile) -> list[float] | None:
    if "reviewed_at" not in labels.columns or "scored_at" not in results.table.column_names:
        return None
    return [seconds_of(text, np.inf) for text in labels.column("reviewed_at", "")]


class _Scored:
    """The versions of some results."""

    def __init__(self, results: Results, paths: Sequence[str] | None, rows: list[int]) -> None:
        self._special = special_versions(results, np.unique(np.array(rows, np.intp)))
        self._mean, self._std = results.figures("mean"), results.figures("std")
        self._current, self._paths, self._digest = results.current, paths, cache(file_digest)
        self._areas = results.foreground if results.task == "segmentation" else None

    def was_graded(self, item: int, graded: Version) -> bool:
        result = self._special.get(item) or Version(self._mean[item], self._std[item])
        # A verdict is about the outline that was shown, and so does not follow the picture to another.
        if self._areas is not None and not graded.is_score(replace(result, area=self._areas[item])):
            return False
        if graded.replaced and graded.is_score(result):  # the model has yet to see that picture
            return False
        # A superseded row's picture is gone.
        if graded.file and self._paths and self._current[item] and (file := self._digest(self._paths[item])):
            return file == graded.file and graded.has_place(result)
        return not graded.replaced and graded.is_score(result)
