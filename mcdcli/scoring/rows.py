"""Items and their scores as result rows."""

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, text_array
from mcdcli.records import Array, Items
from mcdcli.sampling.referral import Coded
from mcdcli.scoring.scores import ScoreTable
from mcdcli.settings import Settings

# Kept columns avoid these names in every run, so that a header means the same with and without a state file.
_RESERVED = ("scored_at", "current")


def result_rows(items: Items, table: ScoreTable, settings: Settings) -> pa.RecordBatch:
    """One row for each of B items. `table` holds the G that could be read; the others are referred."""
    read = np.ones(len(items), bool)
    read[list(items.faults)] = False
    columns = {"id": items.ids}
    for name, column in table.columns.items():
        if isinstance(column, Coded):
            columns[name] = _text(name, column, items, read)
        elif name == "refer":
            referred = _spread(column, read, True)
            columns[name] = from_numpy(referred, None if table.verdict.rule.decides else referred)
        else:
            values = _spread(column.astype(np.float64, copy=False), read, np.nan)
            columns[name] = from_numpy(values, np.isfinite(values))
    for name in settings.keep:
        label = name
        while label in columns or label in _RESERVED or (label != name and label in settings.keep):
            label = "input_" + label
        columns[label] = items.kept[name]
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def _spread(values: Array, read: Array, filler: float) -> Array:
    """(G,) -> (B,)."""
    if len(values) == len(read):
        return values
    spread = np.full(len(read), filler, values.dtype)
    spread[read] = values
    return spread


def _text(name: str, column: Coded, items: Items, read: Array) -> pa.Array:
    texts = [*column.texts, ""]
    codes = _spread(column.codes.astype(np.int32), read, len(column.texts))
    own: dict[int, str] = {}
    present = None
    if name == "reason":
        own = {at: fault.reason for at, fault in items.faults.items()}
    elif name == "detail":
        own = {at: "; ".join(filter(None, (texts[codes[at]], note))) for at, note in items.notes.items()}
        own |= {at: fault.detail for at, fault in items.faults.items()}
    else:
        # With no label predicted, a scored item's prediction is rightly an empty text.
        present = read
    codes[list(own)] = np.arange(len(own)) + len(texts)
    return text_array([*texts, *own.values()]).take(from_numpy(codes, present))
