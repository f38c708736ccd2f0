"""Recognises a learnt item that was saved again, with fewer digits or as another JPEG, by its id and a few values.

Neither would do alone: other items may have the same id, or lie as close.
"""

import os
from collections.abc import Sequence

import numpy as np

from mcdcli.models.adapted import Landmarks
from mcdcli.scoring.learnt import NEW, name_checksums
from mcdcli.types import Array

_MOST_COLUMNS, _ENOUGH_COLUMNS = 8, 4
_WIDE, _NARROW = (
    0.15,
    0.01,
)  # of a column's spread. With few columns, strangers would often lie within the first.


def landmarks_of(ids: Sequence[str], cells: Array, codes: Array) -> Landmarks | None:
    """Note some values of N learnt items, from the columns of `cells` (N, F) that rounding could change."""
    columns = [at for at in range(cells.shape[1]) if len(np.unique(cells[:, at])) > len(cells) / 2][
        :_MOST_COLUMNS
    ]
    if not columns:
        return None
    values = cells[:, columns]
    order = np.lexsort((values[:, 0], keys := _keys(ids)))
    slack = values[order].std(axis=0) * (_WIDE if len(columns) >= _ENOUGH_COLUMNS else _NARROW)
    rows = np.column_stack([codes, values])[order].astype("<f4").tobytes()
    return Landmarks(
        cells.shape[1], tuple(columns), tuple(slack.tolist()), keys[order].astype("<u8").tobytes(), rows
    )


def codes_near(landmarks: Landmarks, ids: Sequence[str], cells: Array) -> Array:
    """Return (N,) the code of the learnt item that each of these is, or NEW."""
    if cells.shape[1] != landmarks.width:
        return np.full(len(ids), NEW)
    keys, own = np.frombuffer(landmarks.ids, "<u8"), _keys(ids)
    rows = np.frombuffer(landmarks.rows, "<f4").reshape(len(keys), -1)
    first, last = (np.searchsorted(keys, own, side) for side in ("left", "right"))
    codes = np.full(len(ids), NEW)
    for at in np.flatnonzero(last > first).tolist():
        namesakes = rows[first[at] : last[at]]
        is_near = (np.abs(namesakes[:, 1:] - cells[at, list(landmarks.columns)]) <= landmarks.slack).all(
            axis=1
        )
        codes[at] = namesakes[is_near, 0].max(initial=NEW)
    return codes


def _keys(ids: Sequence[str]) -> Array:
    """Return checksums of the ids, without any folder or suffix."""
    return name_checksums("id", [os.path.splitext(each.rpartition("/")[2])[0] for each in ids])
