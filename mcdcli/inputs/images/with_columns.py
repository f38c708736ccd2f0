"""A picture as one of several inputs, whose others come from the row that lists it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.findings import merged_findings
from mcdcli.settings import Settings
from mcdcli.settings.applicability import InputForm, check_input
from mcdcli.types import STRING, InputFile, InputSpec, Items, Tensors


def picture_input(specs: Sequence[InputSpec], settings: Settings) -> InputSpec:
    """Return the model's input that takes the picture."""
    if len(specs) == 1:
        check_input(settings, InputForm.PICTURE_ALONE)
        if specs[0].dtype == STRING:
            raise UsageError(
                "The model takes strings, and no picture; give it a table, and name its --text-column."
            )
        return specs[0]
    names = ", ".join(spec.name for spec in specs)
    if not settings.image_column:
        raise UsageError(
            f"The model has several inputs ({names}), and a picture feeds only one. List the files in a table "
            "with columns for the others, and name the column of paths with --image-column."
        )
    free = [spec for spec in specs if spec.name not in dict(settings.input) and spec.dtype != STRING]
    shaped = [spec for spec in free if len(spec.shape or ()) >= 3] or free
    if len(shaped) != 1:
        raise UsageError(
            f"--image-column feeds one of the model's inputs ({names}), and {len(shaped) or 'none'} of them could "
            "be the picture. Give each of the others its columns with --input NAME=A,B."
        )
    return shaped[0]


def row_of(rows: Items, at: int, among_read: int | None) -> Items:
    """Return one row alone. An invalid one has no place `among_read`, and shows only the tensors' shapes."""
    span = slice(0, 0) if among_read is None else slice(among_read, among_read + 1)
    return Items(
        rows.ids.slice(at, 1),
        rows.x[span],
        notes={0: rows.notes[at]} if at in rows.notes else {},
        cells=None if rows.cells is None else rows.cells[span],
        codes=None if rows.codes is None else rows.codes[span],
        findings={0: rows.findings[among_read]} if among_read in rows.findings else {},
    )


def with_rows(pictures: Items, files: Sequence[InputFile], inputs: Sequence[str]) -> Items:
    """Join to the pictures what their rows give to the other inputs. `inputs` are the model's, in its order."""
    rows = [file.row for file in files if file.row is not None]
    if not rows:
        return pictures
    read = {at: row for at, row in enumerate(rows) if at not in pictures.faults}
    parts = [rows[0].x[:0], *(row.x for row in read.values())]
    named = {name: np.concatenate([each.named[name] for each in parts]) for name in parts[0].named}
    named |= pictures.x.named
    notes = {
        at: "; ".join(filter(None, (pictures.notes.get(at), row.notes.get(0)))) for at, row in read.items()
    }
    findings = {at: row.findings[0] for at, row in enumerate(read.values()) if row.findings}
    cells, codes = (
        None
        if (first := getattr(rows[0], name)) is None
        else np.concatenate([first[:0], *(getattr(row, name) for row in read.values())])
        for name in ("cells", "codes")
    )
    return replace(
        pictures,
        x=Tensors({name: named[name] for name in inputs}),
        notes={at: words for at, words in notes.items() if words},
        cells=cells,
        codes=codes,
        findings=merged_findings([pictures.findings, findings]),
    )
