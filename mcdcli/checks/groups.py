"""Refers the items of a group, such as a site, that the policy's calibration never saw."""

import os
from dataclasses import replace
from itertools import compress

from mcdcli.cases.strata import group_name
from mcdcli.inputs.tables.numbers import quoted
from mcdcli.records import UNSEEN_GROUP, Finding, Items
from mcdcli.settings import Policy
from mcdcli.settings.declarations import FOLDERS


def with_unseen_groups(items: Items, policy: Policy | None) -> Items:
    """Add a finding against each item whose group has no promise."""
    if policy is None or (cells := _cells(items, policy.group)) is None:
        return items
    cells = list(compress(cells, items.read))
    what = "the folder" if policy.group == FOLDERS else policy.group
    unseen = {
        cell: Finding(
            "range",
            f"{what} is {quoted(name) if name else 'empty'}, which calibration never saw",
            [UNSEEN_GROUP],
        )
        for cell in set(cells)
        if (name := group_name(cell)) not in policy.groups
    }
    found = {at: unseen[cell] for at, cell in enumerate(cells) if cell in unseen} if unseen else {}
    higher = {at: each for at, each in items.doubts.items() if each.reason != "partial" or at not in found}
    return replace(items, doubts=found | higher)


def _cells(items: Items, group: str | None) -> list[str] | None:
    if group == FOLDERS:
        if not items.files:
            return None
        return [os.path.basename(os.path.dirname(os.path.abspath(file.path))) for file in items.files]
    return items.kept[group].to_pylist() if group in items.kept else None
