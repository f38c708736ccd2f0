"""Several labels files as one, and their other columns."""

from collections.abc import Callable, Sequence
from copy import copy

import numpy as np

from mcdcli.errors import McdcliError
from mcdcli.labels.downloads import respelled
from mcdcli.labels.file import LabelFile, composed, is_missing
from mcdcli.records import Array
from mcdcli.results.table import seconds_of
from mcdcli.tasks import Task

RowsOf = Callable[[LabelFile], Array]  # (N,) each item's row in a file, or -1
REVIEWED_AT = "reviewed_at"


def merged_labels(
    files: Sequence[LabelFile], rows: Sequence[Array], ids: Sequence[str], readout: Task | None = None
) -> tuple[list[str], Array]:
    """Each item's label as written, and when it was reviewed: NaN where no file says.

    Of two reviews the later counts. Two files that differ and do not say which is later are an error.
    With a `readout`, the labels from downloads are `respelled`.
    """
    texts, times, sources = [""] * len(ids), np.full(len(ids), np.nan), np.zeros(len(ids), np.intp)
    for number, (file, found) in enumerate(zip(files, rows, strict=True)):
        reviewed = file.column(REVIEWED_AT, "") if file.has(REVIEWED_AT) else None
        for at in np.flatnonzero(found >= 0).tolist():
            text, earlier = file.texts[found[at]], texts[at]
            when = seconds_of(reviewed[found[at]], np.nan) if reviewed else np.nan
            if not text or when < times[at]:
                continue
            if earlier and not when > times[at]:
                if is_missing(text) or composed(text).casefold() == composed(earlier).casefold():
                    continue
                if not is_missing(earlier):
                    raise McdcliError(
                        f"{files[sources[at]].path} labels {ids[at]} {earlier!r}, and {file.path} labels it "
                        f"{text!r}, with no {REVIEWED_AT} to say which came later. Remove one of the two rows."
                    )
            texts[at], times[at], sources[at] = text, when, number
    for number, file in enumerate(files):
        if readout and file.is_download and len(file.label_columns) == 1:
            spellings = {text: respelled(text, readout, file.delimiter) for text in set(file.texts) if text}
            for at in np.flatnonzero((sources == number) & (rows[number] >= 0)).tolist():
                texts[at] = spellings.get(texts[at], texts[at])
    return texts, times


def merged_column(files: Sequence[LabelFile], name: str, rows_of: RowsOf) -> list[str]:
    """Each item's cell, whether or not its row has a label. Some file must have the column."""
    found: list[str] = []
    for file in (each for each in files if each.has(name)):
        view = copy(file)
        view.texts = file.column(name, "")
        cells = ["" if row < 0 else view.texts[row] for row in rows_of(view).tolist()]
        found = [cell or earlier for cell, earlier in zip(cells, found, strict=True)] if found else cells
    return found
