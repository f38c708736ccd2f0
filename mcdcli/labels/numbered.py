"""Grades that only a row number joins to an item. Yesterday's other patients had the same numbers."""

import shlex
from collections.abc import Mapping, Sequence

from mcdcli.errors import UsageError
from mcdcli.results.row_marks import RowMarks, are_telling
from mcdcli.results.versions import Version

_MANY = 5  # so many rows do not all agree by chance, even where rows coincide


def unproven_rows(
    named: Mapping[int, list[int]], versions: Sequence[Version | None], marks: RowMarks, has_files: bool
) -> set[int]:
    """Find the grades that neither a digest nor their figures show to be of the items with their numbers."""
    if not marks.are_numbered:
        return set()

    def has_digest(row: int, version: Version) -> bool:
        is_picture = bool(version.file) and has_files
        return is_picture or any(marks.is_row(item, version.mark) is not None for item in named[row])

    open_rows = {row: versions[row] for row in named if not ((own := versions[row]) and has_digest(row, own))}
    alike = {
        row: [item for item in named[row] if version.has_figures(*marks.figures[item, :2])]
        for row, version in open_rows.items()
        if version
    }
    telling = [
        row for row, version in open_rows.items() if version and are_telling(version.mean, version.std)
    ]
    proven = {row for row in telling if alike[row] and not marks.common[alike[row]].any()}
    if all(alike[row] for row in telling) and (proven or len(telling) >= _MANY):  # it is the same table
        proven = {
            row for row, version in open_rows.items() if version and (alike[row] or not version.has_score)
        }
    return open_rows.keys() - proven


def refusal(path: object, id_column: str) -> UsageError:
    return UsageError(
        f"The items' ids only count the rows, and nothing in {path} shows that it is about these very rows, so "
        "its labels could go to other items. Use the review page's download for these results, or give the "
        "items ids of their own. If they are the same rows, confirm that with "
        f"--label-id-column {shlex.quote(id_column)}."
    )
