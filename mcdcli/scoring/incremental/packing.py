"""An item's figures as the bytes that the ledger stores: enough to render and re-flag it with no model."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from mcdcli.records import Array, Readout
from mcdcli.sampling.figures import Figures
from mcdcli.settings import Settings

Layout: TypeAlias = list[list[Any]]  # name, NumPy type and shape of each field, as JSON holds them

_TYPES = {"f": "<f8", "i": "<i4", "b": "|b1"}
_OPTIONAL = ("predicted", "claimed", "passes", "novelty")


def _fields(figures: Figures, readout: Readout, settings: Settings) -> dict[str, Array]:
    # A thousand classes would take 16 kB an item, for figures that no column shows.
    by_class = settings.per_class or readout.positive or readout.task in ("multilabel", "regression")
    fields = {f"values.{name}": values for name, values in figures.values.items()}
    for name in ("finite", *_OPTIONAL, *(("class_mean", "class_std") if by_class else ())):
        if getattr(figures, name) is not None:
            fields[name] = getattr(figures, name)
    return fields


def layout_of(figures: Figures, readout: Readout, settings: Settings) -> Layout:
    fields = _fields(figures, readout, settings)
    return [[name, _TYPES[values.dtype.kind], list(values.shape[1:])] for name, values in fields.items()]


def _record_type(layout: Layout) -> np.dtype[Any]:
    return np.dtype([(name, kind, tuple(shape)) for name, kind, shape in layout])


def pack(figures: Figures, readout: Readout, settings: Settings) -> list[bytes]:
    records = np.empty(len(figures.finite), _record_type(layout_of(figures, readout, settings)))
    for name, values in _fields(figures, readout, settings).items():
        records[name] = values
    packed: list[bytes] = records.view(f"V{records.itemsize}").tolist()
    return packed


def unpack(packed: Sequence[bytes], layout: Layout) -> Figures:
    records = np.frombuffer(b"".join(packed), _record_type(layout))
    fields = {name: records[name].copy() for name, _, _ in layout}
    absent = np.empty((len(records), 0))
    return Figures(
        values={name.removeprefix("values."): each for name, each in fields.items() if "." in name},
        finite=fields["finite"],
        class_mean=fields.get("class_mean", absent),
        class_std=fields.get("class_std", absent),
        predicted=fields.get("predicted"),
        claimed=fields.get("claimed"),
        passes=fields.get("passes"),
        novelty=fields.get("novelty"),
    )
