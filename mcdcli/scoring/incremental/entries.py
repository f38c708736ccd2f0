"""Scored items as the ledger's entries. The packed figures suffice to render a row under any rule."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from mcdcli.sampling.figures import UncertaintyStats
from mcdcli.scoring.incremental.file_fingerprints import digest_of_item
from mcdcli.scoring.incremental.ledger import Entry
from mcdcli.scoring.pipeline import Scored
from mcdcli.types import Array, Items

Layout: TypeAlias = Sequence[list[Any]]  # name, NumPy type and shape of each field, as JSON holds them

_TYPES = {"f": "<f8", "i": "<i4", "b": "|b1"}
_ATTRIBUTES = (
    "finite",
    "predicted",
    "claimed",
    "passes",
    "area",
    "area_std",
    "dice_spread",
    "pass_count",
    "learnt",
)


def _fields(scored: Scored) -> dict[str, Array]:
    figures, task = scored.verdict.figures, scored.verdict.rule.task
    fields = {f"values.{name}": values for name, values in figures.values.items()}
    fields |= {name: each for name in _ATTRIBUTES if (each := getattr(figures, name)) is not None}
    fields |= figures.checks
    # A thousand classes would take 16 kB an item, for figures that no column shows.
    has_sets = scored.settings.policy and scored.settings.policy.set_limit is not None
    if scored.settings.per_class or has_sets or task.positive or task.separate_outputs:
        fields |= {"class_mean": figures.class_mean, "class_std": figures.class_std}
    return fields


def layout_of(scored: Scored) -> Layout:
    return [[name, _TYPES[each.dtype.kind], list(each.shape[1:])] for name, each in _fields(scored).items()]


def _packed_type(layout: Layout) -> np.dtype[Any]:
    return np.dtype([(name, kind, tuple(shape)) for name, kind, shape in layout])


def entries_of(scored: Scored) -> tuple[list[Entry], Array]:
    """Return an entry for each of B items, with neither a place nor a stamp; and their `Scored.outside`."""
    table = np.empty(len(scored.sampled), _packed_type(layout_of(scored)))
    for name, values in _fields(scored).items():
        table[name] = values
    packed = table.view(f"V{table.itemsize}").tolist()
    read = zip(packed, scored.verdict.referred.tolist(), strict=True)
    return entries_with(scored.items, scored.sampled.figures.findings, read), scored.outside


def entries_with(
    items: Items, findings: Array | None, read: Iterator[tuple[bytes | None, bool]]
) -> list[Entry]:
    """Return an entry for each item. `read` gives the figures and verdicts of the G that `findings` are on."""
    entries, found = [], repeat(None) if findings is None else iter(findings)
    row_digests = [None] * len(items) if items.digests is None else items.digests.view(np.int64).tolist()
    for at, (name, kept) in enumerate(zip(items.ids.to_pylist(), items.kept_by_row(), strict=True)):
        fault = items.faults.get(at)
        (figures, referred), finding = ((None, True), None) if fault else (next(read), next(found))
        digest = digest_of_item(items.files[at]) if items.files else b""
        reason, detail = (fault.reason, fault.detail) if fault else (None, items.notes.get(at))
        cells, transient = json.dumps(kept) if kept else None, bool(fault and fault.transient)
        text = json.dumps(astuple(finding)) if finding else None
        entries.append(
            Entry(name, digest, figures, reason, detail, cells, referred, transient, text, row_digests[at])
        )
    return entries


def unpack(packed: Sequence[bytes], layout: Layout) -> UncertaintyStats:
    table = np.frombuffer(b"".join(packed), _packed_type(layout))
    if any(len(each) != table.itemsize for each in packed):
        raise ValueError("packed figures of another length")
    fields = {name: table[name].copy() for name, _, _ in layout}
    values = {name.removeprefix("values."): fields.pop(name) for name in list(fields) if "." in name}
    own: dict[str, Any] = {name: fields.pop(name, None) for name in _ATTRIBUTES}
    own |= {name: fields.pop(name, np.empty((len(table), 0))) for name in ("class_mean", "class_std")}
    return UncertaintyStats(values, **own, checks=fields)
