"""Labels that Python hands over, as the table that a labels file would hold."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mcdcli.arrow import text_array
from mcdcli.errors import UsageError
from mcdcli.inputs.arrays.columns import labels_in
from mcdcli.inputs.given import as_column, as_frame, is_frame
from mcdcli.inputs.kinds import TABLES
from mcdcli.inputs.source import InMemory, Input
from mcdcli.labels.numbers import SEPARATOR
from mcdcli.labels.values import NO_LABELS

MAPPING = "the mapping of labels"


def labels_in_memory(labels: Any, inputs: Sequence[Input]) -> InMemory | list[str]:
    """A table of ids and labels; or, from a sequence, each item's label by position."""
    if is_frame(labels):
        return as_frame(labels, "the table of labels")
    if isinstance(labels, Mapping):
        columns = {"id": as_column(list(labels)), "label": text_array(map(_text, labels.values()))}
        return InMemory(TABLES.name, pa.table(columns), MAPPING)
    values = np.asarray(labels, dtype=object)
    if not values.ndim or not isinstance(inputs[0], InMemory):
        raise UsageError(
            "labels is a column's name, folders, files, a mapping from id to label, or a table of ids and "
            "labels; several columns are written A,B. A sequence goes by position, so it suits only inputs "
            "that are in memory too."
        )
    if len(values) != len(inputs[0].content):
        raise UsageError(
            f"There are {len(values):,} labels for {len(inputs[0].content):,} items; give one each."
        )
    index = range(len(values)) if inputs[0].index is None else inputs[0].index
    if hasattr(labels, "iloc") and list(labels.index) != list(index):
        raise UsageError(
            "The labels have another index than the items, so their order may differ. If it holds the items' "
            "ids, pass labels.to_dict(); if it is the frame's, shuffled, pass labels.loc[frame.index]."
        )
    return list(map(_text, values))


def labels_by_position(path: str, inputs: Sequence[Input]) -> list[str]:
    """Of a .npy file, which has no ids."""
    if len(inputs) > 1 or os.path.isdir(str(inputs[0])):
        raise UsageError(
            f"--labels {path} goes by position, which suits only one file of items. Give a table of ids and labels."
        )
    return labels_in(path)


def _text(label: Any) -> str:
    if isinstance(label, list | tuple | set | np.ndarray):
        parts = list(map(_text, label))
        return "" if {"", "nan"} & set(parts) else SEPARATOR.join(parts) or NO_LABELS
    return "" if label is None or type(label).__name__ == "NAType" else str(label).strip()
