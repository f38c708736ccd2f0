"""A regression's labels as numbers, read as a table's features are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mcdcli.errors import UsageError
from mcdcli.inputs.tables.numbers import NumberStyle, guess_style, proven_marks

SEPARATOR = ";"  # between an item's several labels, or the values of its several outputs


@dataclass(frozen=True)
class Notation:
    """What is known of how the labels spell numbers, before they are looked at."""

    style: NumberStyle | None = None  # from --decimal, or from the features beside them
    delimiter: str = ","


def numbers_of(texts: Sequence[str], count: int, notation: Notation) -> list[list[float]]:
    """Parse each text into `count` values."""
    parts = [text.split(SEPARATOR) for text in texts]
    style = _style([cell for cells in parts for cell in cells], notation)
    found = []
    for text, cells in zip(texts, parts, strict=True):
        values = list(map(style.parse, cells))
        if bad := [cell for cell, value in zip(cells, values, strict=True) if not math.isfinite(value)]:
            raise UsageError(
                f"Regression needs numbers as labels, not {style.complaint(bad[0], 'of labels')}. Correct it, "
                "or empty the cell."
            )
        if len(values) != count:
            raise UsageError(
                f"The model gives {count} per item, and the label {text!r} has {len(values)}. Name one "
                "column for each output, in the model's order, with commas between the names."
            )
        found.append(values)
    return found


def _style(cells: Sequence[str], notation: Notation) -> NumberStyle:
    known = notation.style if notation.style and notation.style.mark else None
    if known is None:
        return guess_style({"of labels": cells}, notation.delimiter, "the labels' table")
    # Labels may come from another program than the features, and then show their own mark.
    proven = proven_marks(cells)
    return NumberStyle(proven.pop()) if len(proven) == 1 and known.mark not in proven else known
