"""Small whole numbers match each other whatever they mean, so a join on them needs more than a match."""

from collections.abc import Sequence

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.tables.columns import Columns, folded, is_unnamed
from mcdcli.labels.matching import REVIEW_COLUMN, LabelFile, Matched

_ROW_NAMES = ("id", "row", "row number")


def shared_column(file: LabelFile, columns: Columns, has_ids: bool) -> str | None:
    """The input table's column to join on in place of the items' ids: the one that the labels go by too."""
    if is_unnamed(file.id_column) and (file.counts_rows or not has_ids):
        return next(filter(is_unnamed, columns.names), None)
    at = None if has_ids or file.id_column.isdigit() else columns.find(file.id_column)
    return None if at is None else columns.names[at]


def check_shared(file: LabelFile, column: str, keys: Sequence[str], matched: Matched) -> None:
    """An index means the same in two files only if neither was renumbered."""
    if is_unnamed(column) and (len(set(keys)) < len(keys) or (matched.unmatched and not all(matched.texts))):
        raise UsageError(
            f"The unnamed index of {file.path} does not pair off with that of the items, so labels could go "
            "to the wrong ones. Give both tables a column called id."
        )


def check_own_ids(file: LabelFile, has_ids: bool, matched: Matched) -> None:
    """For labels that were joined to the items' own ids, which may be row numbers."""
    flag = f"--label-id-column {file.id_column!r}"
    if has_ids and file.counts_rows:
        raise UsageError(
            f"The only ids in {file.path} are unnamed numbers, as in pandas' index, so labels could go to "
            f"the wrong items. Add a column called id; or, if these are the items' ids, give {flag}."
        )
    if has_ids or REVIEW_COLUMN in file.columns or not any(matched.texts):
        return
    if not any(map(str.isdigit, file.ids)):  # such as a.csv:7, which nothing matches by chance
        return
    strays = [each for each in matched.unmatched if each == "0" or not file.id_is_given]
    remedy = "Give both tables a column called id, or name the items' with --id-column"
    if strays:
        raise UsageError(
            f"The items have no ids, only row numbers from 1, and {file.path} has the id {strays[0]!r}, which "
            f"is none of those. So its other labels could go to the wrong rows. {remedy}."
        )
    if file.id_is_given:
        return
    words = f"The items have no ids, so column {file.id_column} of {file.path}"
    remedy += f"; or, if it does count the rows from 1, confirm that with {flag}."
    if folded(file.id_column) not in _ROW_NAMES:
        raise UsageError(f"{words} could only be joined to their row numbers. {remedy}")
    warn(f"{words} is joined to their row numbers. {remedy}")
