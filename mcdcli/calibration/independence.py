"""Signs in the input that it is no independent sample: unnamed cases, near-copies, or a queue of referrals."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import closing

import numpy as np

from mcdcli.cases.grouping import Cases, case_name
from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import can_reread, input_kind
from mcdcli.inputs.source import Input
from mcdcli.inputs.tables.columns import folded
from mcdcli.inputs.tables.opening import ROWS_AT_ONCE, open_table
from mcdcli.inputs.tables.piece import Selection
from mcdcli.labels.copies import near_copies
from mcdcli.labels.file import REVIEW_COLUMN
from mcdcli.labels.source import Labels
from mcdcli.settings import Policy, Settings
from mcdcli.types import Array

_CASE_COLUMNS = ("case", "case_id", "case-id", "caseid")


def case_column_of(labels: Labels, policy: Policy | None) -> str | None:
    """Find the column of the labels that names cases: the policy's, or one that is called so and repeats."""
    if policy and policy.items_a_case:
        return next(filter(labels.have, filter(None, (policy.targets.get("case"), *_CASE_COLUMNS))), None)
    for name in _CASE_COLUMNS:
        files = [file for file in labels.files if file.has(name)]
        if any(folded(name) in map(folded, file.label_columns) for file in files) and not labels.masks:
            continue
        rows = {row for file in files for row in zip(file.ids, file.column(name), strict=True)}
        if _repeat(cell for _, cell in rows):
            return name
    return None


def refuse_unnamed_cases(inputs: Sequence[Input], settings: Settings, other_uses: Sequence[str]) -> None:
    """Refuse an input with a column of cases that no flag names. `other_uses` are its features and labels."""
    names = [name for name in _CASE_COLUMNS if folded(name) not in map(folded, other_uses)]
    for given in _tables(inputs, settings):
        for name in names:
            if _repeat(_column(given, settings, name)):
                raise UsageError(
                    f"The input's column {name} puts several items into one case, and a promise that counts each "
                    f"alone would be void. Give --case {shlex.quote(name)}; or rename the column, if it means "
                    "something else."
                )


def refuse_queue(inputs: Sequence[Input], settings: Settings) -> None:
    """Refuse an input that holds only what a rule referred, or only what it let through."""
    for given in _tables(inputs, settings):
        verdicts = {cell.lower() for cell in _column(given, settings, "refer")}
        if verdicts == {"false"}:
            raise UsageError(
                f"{given} lists only items that were let through, so a promise from it would be void for the items "
                "to come. Give all the items as the input; or, if these are all, remove the column refer."
            )
        if verdicts == {"true"} or any(_column(given, settings, REVIEW_COLUMN)):
            raise UsageError(
                f"{given} lists referred items only, so a promise from it would be void for the items to come. Give "
                "all the items as the input; a reviewer's download with spot checks can be their --labels."
            )


def refuse_near_copies(ids: Sequence[str], cells: Array, among: Array, cases: Cases, by_case: bool) -> None:
    """Refuse near-copies `among` (N,) some items, unless they are in one of the `cases`."""
    if found := near_copies(cells[among], cases.of_item[among]):
        item, copy = (ids[at] for at in np.flatnonzero(among)[[found.item, found.nearest]])
        raise UsageError(
            f"About {found.share:.0%} of the items have a near-copy{' in another case' if by_case else ''}, "
            f"such as {item} in {copy}. Those are no further evidence, so a promise from them would be void. Keep "
            "one of each, or name those that belong together with --case or --case-pattern."
        )


def _tables(inputs: Sequence[Input], settings: Settings) -> list[Input]:
    """Return the inputs that are tables, and can be read a second time."""
    if not input_kind(inputs, settings).has_columns(settings):
        return []
    return [each for each in inputs if can_reread(each)]


def _column(given: Input, settings: Settings, name: str) -> list[str]:
    """Return a column's cells, or none if the table lacks it."""
    with closing(open_table(given, settings, (*settings.features, settings.id_column or "id"))) as table:
        if (place := table.columns.find(name)) is None:
            return []
        selection = Selection(text=(place,))
        parts = (piece.read(selection).texts[0] for piece in table.pieces(ROWS_AT_ONCE, selection))
        return [cell or "" for part in parts for cell in part.to_pylist()]


def _repeat(cells: Iterable[str]) -> bool:
    names = list(filter(None, map(case_name, cells)))
    return len(set(names)) < len(names)
