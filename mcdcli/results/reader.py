"""Read a results file back, whichever format it was written in."""

import csv
import io
import json
import re
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
from xopen import xopen

from mcdcli.errors import McdcliError, is_our_bug
from mcdcli.outputs.escaping import unescape, unescape_text
from mcdcli.records import FURTHER_MEASURES

_FURTHER_FIGURES = re.compile(r"(mean|std|lower|upper)_.+|pass_\d+", re.DOTALL)
_REQUIRED = ("id", "prediction", "mean", "std", "refer", "reason", "detail")


def read_results(path: Path | str) -> pa.Table:
    """Figures are float64, `refer` and `current` booleans, and the rest text as it was before escaping."""
    try:
        with xopen(io.BytesIO(Path(path).read_bytes()), "rb", threads=0) as file:
            data = file.read()
        if data.startswith(b"PAR1"):
            import pyarrow.parquet as pq

            table = pq.ParquetFile(pa.BufferReader(data)).read()
        else:
            data = data.removeprefix(b"\xef\xbb\xbf")
            table = _from_json(data) if data.lstrip()[:1] in (b"{", b"") else _from_delimited(data)
        if missing := [name for name in _REQUIRED if name not in table.column_names]:
            raise ValueError(f"it has no column {missing[0]}")
        return _typed(table)
    except OSError as error:
        raise McdcliError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except Exception as error:  # each decompressor and parser has errors of its own
        if isinstance(error, MemoryError) or is_our_bug(error):
            raise
        raise McdcliError(
            f"{path} is not a results file ({error}). Name a file as `mcdcli score -o` wrote it."
        ) from error


def _from_json(data: bytes) -> pa.Table:
    """An empty file is a run in which no row was written."""
    if not data.strip():
        return pa.schema([(name, pa.string()) for name in (*_REQUIRED, "entropy")]).empty_table()
    first: dict[str, Any] = json.loads(data.lstrip().partition(b"\n")[0])
    # Left to guess, Arrow would turn text that looks like a date into one.
    texts = pa.schema([(name, pa.string()) for name, value in first.items() if isinstance(value, str)])
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(block_size=32 << 20),
        pyarrow.json.ParseOptions(explicit_schema=texts),
    )
    return table.select(list(first))


def _from_delimited(data: bytes) -> pa.Table:
    opening = re.match(rb'"?\w*"?([,\t;])', data)
    delimiter = opening[1].decode() if opening else ","
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    names = next(csv.reader(lines, delimiter=delimiter))
    if missing := [name for name in _REQUIRED if name not in names]:
        raise ValueError(f"it has no column {missing[0]}")
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(block_size=32 << 20),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    columns = [unescape(column.combine_chunks()) for column in table.columns]
    return pa.table(columns, names=[unescape_text(name) for name in table.column_names])


def _typed(table: pa.Table) -> pa.Table:
    names = table.column_names
    own = names[: names.index("detail")]
    columns = []
    for name, column in zip(names, table.columns, strict=True):
        if name in ("refer", "current"):
            column = _cast(column, pa.bool_())
        elif name in figure_columns(names) or (name == "prediction" and "entropy" not in own):
            column = _cast(column, pa.float64())
        elif (_FURTHER_FIGURES.fullmatch(name) and _is_ours(name, names)) or name in further_measures(names):
            try:
                column = _cast(column, pa.float64())
            except pa.ArrowInvalid:
                column = column.cast(pa.string())
        elif not pa.types.is_temporal(column.type):
            column = column.cast(pa.string())
        columns.append(column)
    return pa.table(columns, names=names)


def figure_columns(names: list[str]) -> list[str]:
    """The measures and whatever checks add."""
    return names[names.index("mean") : names.index("refer")]


def further_measures(names: list[str]) -> list[str]:
    """Ours come last, after any kept column of the same name."""
    return list(takewhile(FURTHER_MEASURES.__contains__, reversed(names)))[::-1]


def _is_ours(name: str, names: list[str]) -> bool:
    """A kept column such as mean_radius has no std_radius beside it."""
    suffix = name.partition("_")[2]
    return name.startswith("pass_") or (f"mean_{suffix}" in names and f"std_{suffix}" in names)


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_string(column.type):
        column = pc.if_else(pc.binary_length(column).cast(pa.bool_()), column, pa.nulls(1, pa.string())[0])
    return column.cast(kind)
