"""Read a results file back, whichever format it was written in."""

import csv
import io
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
from xopen import xopen

from mcdcli.errors import McdcliError, is_our_bug
from mcdcli.outputs.escaping import unescape, unescape_text
from mcdcli.records import ROW_DIGEST
from mcdcli.upgrade.results import kept_among

_TEXTS = ("prediction_set", "case", "spot_check", "passes", ROW_DIGEST, "scored_at")  # of ours after `detail`
_HEAD_BYTES, _BLOCK_BYTES = 4096, 8 << 20
_REQUIRED = ("id", "prediction", "mean", "std", "refer", "reason", "detail")


@dataclass(frozen=True)
class _Reading:
    wanted: Callable[[str], bool]
    record: Mapping[str, Any] | None


def read_results(
    path: Path | str, wanted: Callable[[str], bool] = lambda _: True, record: Mapping[str, Any] | None = None
) -> pa.Table:
    """Read the rows: figures as float64, `refer` and `current` as booleans, and the rest as unescaped text.

    Of the columns after `detail`, only the `wanted` are read. The stored `record` says which were kept.
    """
    reading = _Reading(wanted, record)
    try:
        with _rereadable(Path(path)) as stored:
            with _unpacked(stored) as file:
                start = file.read(_HEAD_BYTES)
            if start.startswith(b"PAR1"):
                return _from_parquet(stored, reading)
            is_json = start.removeprefix(BOM_UTF8).lstrip()[:1] in (b"{", b"")
            return _from_json(stored, reading) if is_json else _from_delimited(stored, start, reading)
    except OSError as error:
        raise McdcliError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error
    except Exception as error:  # each decompressor and parser has errors of its own
        if isinstance(error, MemoryError) or is_our_bug(error):
            raise
        raise McdcliError(
            f"{path} is not a results file ({error}). Name a file as `mcdcli score -o` wrote it."
        ) from error


def header_of(table: pa.Table) -> list[str]:
    """Name all the columns of the file that `read_results` gave this table of."""
    return list(json.loads(table.schema.metadata[b"header"]))


def _rereadable(path: Path) -> BinaryIO:
    return path.open("rb") if path.is_file() else io.BytesIO(path.read_bytes())


def _unpacked(stored: BinaryIO) -> BinaryIO:
    """From the start. Closing it leaves `stored` open."""
    stored.seek(0)
    return xopen(io.BufferedReader(_Borrowed(stored)), "rb", threads=0)


class _Borrowed(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self.readinto, self.readable = file.readinto, file.readable  # type: ignore[method-assign]


def _chosen(names: list[str], wanted: Callable[[str], bool]) -> list[str]:
    if missing := [name for name in _REQUIRED if name not in names]:
        raise ValueError(f"it has no column {missing[0]}")
    return [name for at, name in enumerate(names) if at <= names.index("detail") or wanted(name)]


def _from_parquet(stored: BinaryIO, reading: _Reading) -> pa.Table:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(stored)
    names = file.schema_arrow.names
    return _typed(file.read(_chosen(names, reading.wanted)), names, reading)


def _from_json(stored: BinaryIO, reading: _Reading) -> pa.Table:
    """An empty file is a run in which no row was written."""
    with _unpacked(stored) as file:
        first: dict[str, Any] = json.loads(next(filter(bytes.strip, file), b"{}"))
    names = list(first) or [*_REQUIRED[:4], "entropy", *_REQUIRED[4:]]
    chosen = _chosen(names, reading.wanted)
    if not first:
        return _typed(pa.schema([(name, pa.string()) for name in names]).empty_table(), names, reading)
    # Left to guess, Arrow would turn text that looks like a date into one.
    texts = pa.schema([(name, pa.string()) for name, value in first.items() if isinstance(value, str)])
    parts = []
    with _unpacked(stored) as file:
        while lines := file.readlines(_BLOCK_BYTES):
            table = pyarrow.json.read_json(
                pa.BufferReader(b"".join(lines)),
                pyarrow.json.ReadOptions(block_size=4 * _BLOCK_BYTES),
                pyarrow.json.ParseOptions(explicit_schema=texts),
            )
            parts.append(table.select(chosen))
    return _typed(pa.concat_tables(parts, promote_options="permissive"), names, reading)


def _from_delimited(stored: BinaryIO, start: bytes, reading: _Reading) -> pa.Table:
    opening = re.match(rb'"?\w*"?([,\t;])', start.removeprefix(BOM_UTF8))
    delimiter = opening[1].decode() if opening else ","
    with io.TextIOWrapper(_unpacked(stored), "utf-8-sig", newline="") as lines:
        spelled = {unescape_text(name): name for name in next(csv.reader(lines, delimiter=delimiter))}
    chosen = _chosen(list(spelled), reading.wanted)
    with _unpacked(stored) as file:
        batches = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(block_size=_BLOCK_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(spelled.values(), pa.string()),
                include_columns=[spelled[name] for name in chosen],
            ),
        )
        # Figures take twice the room as text, so each batch is converted as it comes.
        figures = figure_columns(list(spelled))
        schema = pa.schema([(name, pa.float64() if name in figures else pa.string()) for name in chosen])
        table = pa.Table.from_batches((_unescaped(batch, schema) for batch in batches), schema)
    return _typed(table, list(spelled), reading)


def _unescaped(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    cells = zip(map(unescape, batch.columns), schema.types, strict=True)
    return pa.record_batch([each if kind == each.type else _cast(each, kind) for each, kind in cells], schema)


def _typed(table: pa.Table, names: list[str], reading: _Reading) -> pa.Table:
    """`names` are all those of the file."""
    first, further = names[: names.index("detail") + 1], names[names.index("detail") + 1 :]
    figures = {*figure_columns(names), *(() if "entropy" in first else ("prediction",))}
    further_figures = set(further) - {*_TEXTS, *kept_among(names, reading.record)}
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in ("refer", "current"):
            column = _cast(column, pa.bool_())
        elif name in figures:
            column = _cast(column, pa.float64())
        elif name in further_figures:
            try:
                column = _cast(column, pa.float64())
            except pa.ArrowInvalid:  # after a --rescore, earlier rows may have kept a column of this name
                column = column.cast(pa.string())
        elif not pa.types.is_temporal(column.type):
            column = column.cast(pa.string())
        columns.append(column)
    return pa.table(columns, names=table.column_names, metadata={"header": json.dumps(names)})


def figure_columns(names: list[str]) -> list[str]:
    """The measures and whatever checks add."""
    return names[names.index("mean") : names.index("refer")]


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_string(column.type):
        column = pc.if_else(pc.binary_length(column).cast(pa.bool_()), column, pa.nulls(1, pa.string())[0])
    return column.cast(kind)
