"""Small whole numbers match each other whatever they mean, so a join on them needs more than a match."""

from collections.abc import Sequence
from itertools import filterfalse

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.tables.columns import Columns, folded, is_unnamed
from mcdcli.labels.file import REVIEW_COLUMN, LabelFile, is_counter
from mcdcli.labels.matching import Matched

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


def question_index(file: LabelFile, keys: Sequence[str], own_ids: Sequence[str]) -> None:
    """Two indexes may pair off although one of them is a new count. `own_ids` are the items', if any."""
    if not file.counts_rows:
        return
    if _may_be_recounted(keys, file.ids) or _may_be_recounted(file.ids, keys):
        doubt = "they differ, and one is a plain count of its rows, as after reset_index"
    elif own_ids != keys and set(file.ids) <= set(own_ids):
        doubt = "the numbers there could as well be the items' ids"
    else:
        return
    warn(
        f"{file.path} is joined to the items on their unnamed indexes, but {doubt}. So labels may have gone "
        "to the wrong items; give both tables a column called id."
    )


def _may_be_recounted(index: Sequence[str], other: Sequence[str]) -> bool:
    return is_counter(index) and len(other) >= len(index) and index not in (other, other[::-1])


def check_counter(file: LabelFile, ids: Sequence[str]) -> None:
    """Ids that merely count the labels' rows are in doubt if another column fits the items as well."""
    if file.id_is_given or REVIEW_COLUMN in file.columns or not is_counter(file.ids):
        return
    items = set(ids)
    fitting = len(items.intersection(file.ids))
    for name in file.columns if fitting > 2 else ():  # two numbers prove nothing
        cells = file.column(name, "")
        is_key = len(set(cells)) == len(cells) and name not in file.label_columns and not is_unnamed(name)
        if not is_key or cells == file.ids or (rival := len(items.intersection(cells))) < fitting:
            continue
        words = (
            f"In {file.path}, column {file.id_column} counts the rows, and column {name} fits the items' ids "
            "as well. Name the right one with --label-id-column."
        )
        if rival > fitting or file.id_column != next(filterfalse(is_unnamed, file.columns)):
            raise UsageError(words)
        warn(f"{words} Until then, the labels go by {file.id_column}, which comes first.")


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
