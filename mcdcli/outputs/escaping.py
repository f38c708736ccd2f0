"""Users' text stays text: in a spreadsheet, in JSON and on a terminal."""

import json
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcdcli.arrow import from_numpy, text_array, text_bytes, to_flags
from mcdcli.outputs.terminal import printable

# Apostrophes already in front count too, or `'=x` could not be told from an escaped `=x`.
_FORMULA = r"^'* *[-=+@\t\r\n＝＋－＠]"
_FORMULA_BYTES = b"-=+@\t\r\n\xef"
_NEGATIVE_NUMBER = r"-([0-9][0-9.,]*|[.,][0-9]+)([eE][-+]?[0-9]+)?"


def escape_text(text: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    return "'" + text if re.match(_FORMULA, text) and not re.fullmatch(_NEGATIVE_NUMBER, text) else text


def unescape_text(text: str) -> str:
    return text[1:] if text.startswith("'") and escape_text(text[1:]) == text else text


def unescape(column: pa.Array) -> pa.Array:
    return _changed_where(column, "^'", unescape_text)


def delimited_cell(text: str, delimiter: str) -> str:
    text = escape_text(text)
    return '"' + text.replace('"', '""') + '"' if re.search(f'[{delimiter}"\r\n]', text) else text


def delimited_cells(column: pa.Array, delimiter: str) -> pa.Array:
    """Escape strings as CSV or TSV cells, and quote them only where that is needed."""
    if not _holds_any(column, _FORMULA_BYTES + f'{delimiter}"'.encode()):
        return column
    return _changed_where(column, f'{_FORMULA}|[{delimiter}"\r\n]', lambda t: delimited_cell(t, delimiter))


def json_contents(column: pa.Array) -> pa.Array:
    """Escape strings to stand between JSON's quotes. Some readers split lines at U+0085 and U+2028."""
    special = r'["\\\x00-\x1f\x7f-\x9f\x{2028}\x{2029}]'
    return _changed_where(column, special, lambda text: json.dumps(text)[1:-1])


def printable_cells(column: pa.Array) -> pa.Array:
    return _changed_where(column, r"\pC", printable)


def _holds_any(column: pa.Array, wanted: bytes) -> bool:
    """Tell whether any of these bytes occurs. That is far quicker than a pattern, and clears most columns."""
    data = bytes(text_bytes(column))
    return any(byte in data for byte in wanted)


def _changed_where(column: pa.Array, pattern: str, change: Callable[[str], str]) -> pa.Array:
    chosen = to_flags(pc.match_substring_regex(column, pattern))
    if not chosen.any():
        return column
    distinct = column.take(from_numpy(np.flatnonzero(chosen))).dictionary_encode()
    changed = text_array(map(change, distinct.dictionary.to_pylist())).take(distinct.indices)
    return pc.replace_with_mask(column, from_numpy(chosen), changed)
