"""Every finding against an item: from reading it, from its group, and from the input checks.

Each source gives `Findings` by position. `foremost_findings` merges them, and an item keeps one.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from mcdcli.cases.grouping import group_name
from mcdcli.checks.check import InputCheck
from mcdcli.checks.registry import input_checks
from mcdcli.inputs.findings import Findings, merged_findings
from mcdcli.inputs.tables.numbers import quoted
from mcdcli.settings import Policy
from mcdcli.settings.declarations import FOLDERS
from mcdcli.types import UNSEEN_GROUP, Array, Finding, Items


def signals_of(items: Items, checks: Sequence[InputCheck]) -> dict[str, Array]:
    """Return the (G, F) values that each check looks at. A check may refuse items that it cannot judge."""
    found = {}
    for check in checks:
        if (values := check.signals(items)) is not None:
            found[check.name] = values
        elif len(items):
            check.cannot_judge(items)
    return found


def findings_on(items: Items, checks: Sequence[InputCheck], signals: Mapping[str, Array]) -> Array | None:
    """Return (G,) objects, each a `Finding` or None; or None if nothing looks at such items."""
    # Those of reading come first, since a wrong scale also makes a picture look blank.
    parts = [items.findings] if items.findings else []
    for kind in input_checks().values():
        if (found := kind.find_without_limits(items)) is not None:
            parts.append(found)
    parts += [check.find(signals[check.name]) for check in checks if check.name in signals]
    return foremost_findings(len(items.x), parts)


def foremost_findings(count: int, parts: Iterable[Findings], earlier: Array | None = None) -> Array | None:
    """Merge findings into (count,) objects, after the `earlier` ones. None if there is nothing to merge."""
    parts = list(parts)
    if earlier is not None:
        parts.insert(0, {at: earlier[at] for at in np.flatnonzero(earlier).tolist()})
    if not parts:
        return None
    merged = np.full(count, None)
    for at, finding in merged_findings(parts).items():
        merged[at] = finding
    return merged


def with_unseen_groups(items: Items, policy: Policy | None) -> Items:
    """Add a finding against each item of a group, such as a site, that the policy's calibration never saw."""
    if policy is None or (cells := _group_cells(items, policy.group)) is None:
        return items
    cells = list(compress(cells, items.read))
    what = "the folder" if policy.group == FOLDERS else policy.group
    unseen = {}
    for cell in set(cells):
        if (name := group_name(cell)) not in policy.groups:
            detail = f"{what} is {quoted(name) if name else 'empty'}, which calibration never saw"
            unseen[cell] = Finding("range", detail, [UNSEEN_GROUP])
    if not unseen:
        return items
    found = {at: unseen[cell] for at, cell in enumerate(cells) if cell in unseen}
    return replace(items, findings=merged_findings([items.findings, found]))


def _group_cells(items: Items, group: str | None) -> list[str] | None:
    if group == FOLDERS:
        if not items.files:
            return None
        return [os.path.basename(os.path.dirname(os.path.abspath(file.path))) for file in items.files]
    return items.kept[group].to_pylist() if group in items.kept else None
