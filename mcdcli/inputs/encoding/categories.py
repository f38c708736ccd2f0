"""Cells that name one of a few known values."""

import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, to_floats
from mcdcli.settings.missing_values import MISSING
from mcdcli.settings.values import float_or_nan
from mcdcli.types import Array

UNKNOWN, GAP = -1, -2
_GAPS = ("", "nan")  # as an exporter spells the category of a missing value


@dataclass(frozen=True)
class Vocabulary:
    """The categories of one column, in the order of their codes."""

    known: tuple[str, ...]
    of_graph: bool = True  # and not a user's list

    def codes(self, column: pa.Array) -> Array:
        """Return each string's place among the known, or else UNKNOWN or GAP."""
        coded = column.dictionary_encode()
        distinct = np.array([self._code(cell) for cell in coded.dictionary.to_pylist()], np.float64)
        return to_floats(from_numpy(distinct).take(coded.indices)).astype(np.intp)

    @property
    def gap(self) -> int | None:
        """Return the code that stands for a missing value, if one does."""
        # An encoder sorts its words, and puts Python's None after them. Elsewhere "None" is an answer.
        is_last = self.of_graph and self.known[-1:] == ("None",) and max(self.known) != "None"
        spellings = (*_GAPS, "None") if is_last else _GAPS
        return next((self.known.index(each) for each in spellings if each in self.known), None)

    def _code(self, cell: str) -> int:
        if not cell.strip():
            return GAP
        code = self._exact.get(cell, self._by_normalised.get(_normalised(cell), UNKNOWN))
        return GAP if code == UNKNOWN and self.known and cell.strip() in MISSING else code

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {text: code for code, text in enumerate(self.known)}

    @cached_property
    def _by_normalised(self) -> dict[Hashable, int]:
        found: dict[Hashable, int] = {}
        for code, text in enumerate(self.known):
            found[_normalised(text)] = UNKNOWN if _normalised(text) in found else code
        return found


def codes_by_feature(codes: dict[int, Array], count: int) -> Array | None:
    """Lay the (N,) codes of some features among `count`, with NaN for the others. None if there are none."""
    if not codes:
        return None
    found = np.full((len(next(iter(codes.values()))), count), np.nan)
    found[:, list(codes)] = np.column_stack(list(codes.values()))
    return found


def _normalised(text: str) -> Hashable:
    """Drop what saving a table again may change: spaces, and the spelling of a whole number.

    Fractions keep theirs, since 250.1 and 250.10 are two diagnoses.
    """
    text = unicodedata.normalize("NFC", text.strip())
    if (number := float_or_nan(text)).is_integer() and abs(number) < 2**53 and "_" not in text:
        return number
    return text.lower() if text.lower() in ("true", "false") else text
