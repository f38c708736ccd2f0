"""Labels set beside the rows of a results file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from mcdcli.errors import UsageError, warn
from mcdcli.labels import numbered
from mcdcli.labels.file import LabelFile
from mcdcli.records import Array
from mcdcli.results.table import Results, seconds_of
from mcdcli.results.versions import Version, file_digest, special_versions
from mcdcli.upgrade.grades import are_of_these_rows, scored_before_review


def label_rows(
    results: Results, labels: LabelFile, paths: Sequence[str] | None, must_agree: bool = False
) -> Array:
    """(N,) each result's row in `labels`, or -1. A grade goes only to the version that it was given to.

    `paths` are the items' files, if they are pictures. A grade follows its picture or its row, whatever
    model has scored it since.
    """
    if labels.counts_rows:
        raise UsageError(
            f"The only ids in {labels.path} are unnamed numbers, as in pandas' index, so its labels could go "
            "to the wrong items. Give it a column called id."
        )
    named: Mapping[int, list[int]]
    named, unmatched, _ = labels.items_named(results.ids, paths)
    if unmatched and not named:
        warn(f"No id in {labels.path} is among the results, such as {unmatched[0]}; it leaves nothing out.")
    versions = labels.versions()
    if is_timed := labels.has("reviewed_at") and "scored_at" in results.own:
        reviewed = [seconds_of(text, np.inf) for text in labels.column("reviewed_at", "")]
        bare = {row: items for row, items in named.items() if not versions[row]}
        named = {**named, **scored_before_review(bare, reviewed, results.times.tolist())}
    unproven = _unproven(results, labels, named, versions, paths is not None, is_timed)
    scored = _Scored(results, paths, [item for row in named if versions[row] for item in named[row]])
    found = np.full(len(results), -1, np.intp)
    for row in labels.oldest_first(row for row in named if row not in unproven):
        for item in named[row]:
            if (version := versions[row]) and not scored.was_graded(item, version):
                continue
            if must_agree and not is_timed and (earlier := found[item]) >= 0 and versions[earlier] == version:
                labels.check_agree(earlier, row, results.ids[item])
            found[item] = row
    return found


def _unproven(
    results: Results,
    labels: LabelFile,
    named: Mapping[int, list[int]],
    versions: Sequence[Version | None],
    has_files: bool,
    is_timed: bool,
) -> set[int]:
    """Find the labels that only a row number joins to these results. A file with no others is refused."""
    if labels.id_is_given:
        return set()
    unproven = numbered.unproven_rows(named, versions, results.marks, has_files)
    if not unproven or len(unproven) < len(named):
        return unproven
    if not any(versions) and labels.has("prediction") and labels.has("reason"):
        shown = list(zip(labels.column("prediction", ""), labels.column("reason", ""), strict=True))
        answers = list(zip(results.predictions.tolist(), results.reasons.tolist(), strict=True))
        if are_of_these_rows(named, shown, answers, is_timed):
            return set()
    raise numbered.refusal(labels.path, labels.id_column)


class _Scored:
    """The versions of some results."""

    def __init__(self, results: Results, paths: Sequence[str] | None, rows: list[int]) -> None:
        self._special = special_versions(results, np.unique(np.array(rows, np.intp)))
        self._marks, self._current, self._paths = results.marks, results.current, paths
        self._digest = cache(file_digest)
        self._areas = results.foreground if results.task == "segmentation" else None

    def was_graded(self, item: int, graded: Version) -> bool:
        result = self._special.get(item) or Version(*self._marks.figures[item])
        # A verdict is about the outline that was shown, and so does not follow the picture to another.
        if self._areas is not None and not graded.is_score(replace(result, area=self._areas[item])):
            return False
        if graded.replaced and graded.is_score(result):  # the model has yet to see that picture
            return False
        # A superseded row's picture is gone.
        if graded.file and self._paths and self._current[item] and (file := self._digest(self._paths[item])):
            return file == graded.file and graded.has_place(result)
        if (is_row := self._marks.is_row(item, graded.mark)) is not None and not graded.file:
            return is_row and graded.has_place(result) and graded.has_kept_cells(result)
        return not graded.replaced and graded.is_score(result)
