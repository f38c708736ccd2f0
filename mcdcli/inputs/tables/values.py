"""One column as numbers or as text, whatever its type; and Python's values as a column."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, text_array, text_scalar, to_flags, to_floats
from mcdcli.inputs.tables.numbers import NumberStyle
from mcdcli.types import Array

MIXED = pa.struct({"number": pa.float64(), "text": pa.string()})  # a column of both
_TENSOR_COLUMNS = (pa.DoubleArray, pa.FloatArray, pa.Int64Array, pa.Int32Array)
_PLAIN_NUMBER = r"^-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?$"


@dataclass(frozen=True)
class Flaw:
    """A value that cannot be known, which makes its row invalid if the column is used.

    State files hold hashes of its repr, so its name and fields must stay.
    """

    what: str
    remedy: str = ""


class Trimmed(str):
    """A text without the spaces around it, which it remembers."""

    verbatim: str


def trimmed(text: str) -> str:
    if (bare := text.strip()) == text:
        return text
    found = Trimmed(bare)
    found.verbatim = text
    return found


def holds_numbers(kind: pa.DataType) -> bool:
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return True
    if pa.types.is_dictionary(kind):
        return holds_numbers(kind.value_type)
    return bool(pa.types.is_decimal(kind) or kind in (pa.bool_(), pa.null()))


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def numbers_of(column: pa.Array, style: NumberStyle) -> Array:
    """Convert a column to (B,) float64, with NaN where there is no number."""
    if column.type == MIXED:
        numbers, texts = column.flatten()
        return np.where(np.isnan(to_floats(numbers)), parse_column(texts, style), to_floats(numbers))
    if is_text(column.type):
        return parse_column(texts_of(column), style)
    return to_floats(column.cast(pa.float64(), safe=False))


def matrix_of(columns: Sequence[pa.Array], count: int, style: NumberStyle) -> Array:
    """Convert F columns of `count` rows to (count, F) float64."""
    if columns and all(isinstance(column, _TENSOR_COLUMNS) for column in columns):
        batch = pa.record_batch(columns, [""] * len(columns))  # Arrow finds a type that holds them all
        return np.asarray(batch.to_tensor(null_to_nan=True, row_major=True).to_numpy(), np.float64)
    # One call for a wide table.
    if len(columns) > count and all(column.type == pa.string() for column in columns):
        return parse_column(pa.concat_arrays(columns), style).reshape(len(columns), count).T.copy()
    values = np.empty((count, len(columns)))
    for at, column in enumerate(columns):
        values[:, at] = numbers_of(column, style)
    return values


def parse_column(column: pa.Array, style: NumberStyle) -> Array:
    """Parse strings into (B,) float64, with NaN where there is no number. Python sees only distinct unusual cells."""
    plain = column
    if style.mark == ",":
        plain = pc.replace_substring(pc.replace_substring(column, ".", "_"), ",", ".")
    elif style.mark is None:
        plain = pc.replace_substring(column, ".", "_")
    with suppress(pa.ArrowInvalid):
        return to_floats(plain.cast(pa.float64()))
    values = np.full(len(column), np.nan)
    usual = to_flags(pc.match_substring_regex(plain, _PLAIN_NUMBER))
    values[usual] = to_floats(plain.filter(from_numpy(usual)).cast(pa.float64()))
    others = column.filter(from_numpy(~usual)).dictionary_encode()
    parsed = np.array([style.parse(cell) for cell in others.dictionary.to_pylist()], np.float64)
    values[~usual] = to_floats(from_numpy(parsed).take(others.indices))
    return values


def texts_of(column: pa.Array) -> pa.Array:
    """Convert a column to strings, with "" for null."""
    if column.type == pa.string() and not column.null_count:
        return column
    if column.type == MIXED:
        return column.flatten()[1]
    if pa.types.is_floating(column.type):
        # pandas turns whole-number ids into floats once one is missing, and Arrow would write 1e+10.
        numbers = to_floats(column.cast(pa.float64()))
        if (large := np.abs(numbers) >= 1e10).any():
            own = text_array(map(text_of, numbers[large].tolist()))
            column = pc.replace_with_mask(column.cast(pa.string()), from_numpy(large), own)
    if not isinstance(column, pa.ExtensionArray):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return pc.coalesce(column.cast(pa.string()), text_scalar(""))
    return text_array("" if value is None else str(value) for value in column.to_pylist())


def text_of(value: Any) -> str:
    """Spell a value as Arrow would spell one of that type."""
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, Flaw):
        return ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return json.dumps(value, ensure_ascii=False, default=text_of)


def column_of(values: Sequence[Any], depth: int = 0, with_texts: bool = True) -> pa.Array:
    """Make a column of Python's values, or of lists nested `depth` deep, where a lone value is a list of one."""
    if depth:
        lists = [each if isinstance(each, list) else [] if each is None else [each] for each in values]
        offsets = from_numpy(np.cumsum([0, *map(len, lists)], dtype=np.int64))
        inner = column_of([value for each in lists for value in each], depth - 1, with_texts=False)
        absent = from_numpy(np.array([each is None for each in values], bool))
        return pa.LargeListArray.from_arrays(offsets, inner, mask=absent)
    if not with_texts and set(map(type, values)) <= {int, float, bool}:
        with suppress(OverflowError):
            return from_numpy(np.array(values, np.float64))
    numbers = from_numpy(np.array(list(map(_number, values)), np.float64))
    if with_texts:  # Python writes pandas' missing texts to JSON as NaN
        values = [None if each != each else each for each in values]
    return pa.StructArray.from_arrays([numbers, text_array(map(text_of, values))], fields=list(MIXED))


def _number(value: Any) -> float:
    """Convert a number to float. Anything else, and a whole number too large for one, is NaN."""
    return float(value) if isinstance(value, int | float) and abs(value) < 1e308 else math.nan
