"""Read a results file back, whichever format it was written in."""

import csv
import io
import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
from xopen import xopen

from mcdcli.errors import McdcliError, is_our_bug
from mcdcli.outputs.escaping import unescape, unescape_text
from mcdcli.outputs.parquet import MAGIC
from mcdcli.scoring.record import RunRecord
from mcdcli.upgrade.results import figures_among

_HEAD_BYTES, _BLOCK_BYTES = 4096, 8 << 20
_REQUIRED = ("id", "prediction", "mean", "std", "refer", "reason", "detail")


def read_results(
    path: Path | str, wanted: Callable[[str], bool] = lambda _: True, record: RunRecord | None = None
) -> pa.Table:
    """Read the rows: figures as float64, `refer` and `current` as booleans, and the rest as unescaped text.

    Of the columns after `detail`, only the `wanted` are read. The `record` says which are figures.
    """
    try:
        with _rereadable(Path(path)) as stored:
            with _unpacked(stored) as file:
                start = file.read(_HEAD_BYTES)
            if start.startswith(MAGIC):
                table, header = _from_parquet(stored, wanted)
            elif start.removeprefix(BOM_UTF8).lstrip()[:1] in (b"{", b""):
                table, header = _from_json(stored, wanted)
            else:
                table, header = _from_delimited(stored, start, wanted)
        return _typed(table, header, record)
    except OSError as error:
        if error.errno is None:  # as from a checksum
            raise McdcliError(f"{path} is damaged ({error}). Copy it again, or score again.") from error
        raise McdcliError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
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
    """Decompress from the start. Closing the result leaves `stored` open."""
    stored.seek(0)
    return xopen(io.BufferedReader(_Borrowed(stored)), "rb", threads=0)


class _Borrowed(io.RawIOBase):
    def __init__(self, file: Any) -> None:
        self.readinto, self.readable = file.readinto, file.readable  # type: ignore[method-assign]


def _chosen(names: list[str], wanted: Callable[[str], bool]) -> list[str]:
    if missing := [name for name in _REQUIRED if name not in names]:
        raise ValueError(f"it has no column {missing[0]}")
    return [name for at, name in enumerate(names) if at <= names.index("detail") or wanted(name)]


def _from_parquet(stored: BinaryIO, wanted: Callable[[str], bool]) -> tuple[pa.Table, list[str]]:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(stored, page_checksum_verification=True)
    names = file.schema_arrow.names
    return file.read(_chosen(names, wanted)), names


def _from_json(stored: BinaryIO, wanted: Callable[[str], bool]) -> tuple[pa.Table, list[str]]:
    """Read JSON Lines. An empty file is a run in which no row was written."""
    with _unpacked(stored) as file:
        first: dict[str, Any] = json.loads(next(filter(bytes.strip, file), b"{}"))
    names = list(first) or [*_REQUIRED[:4], "entropy", *_REQUIRED[4:]]
    chosen = _chosen(names, wanted)
    if not first:
        return pa.schema([(name, pa.string()) for name in names]).empty_table(), names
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
    return pa.concat_tables(parts, promote_options="permissive"), names


def _from_delimited(
    stored: BinaryIO, start: bytes, wanted: Callable[[str], bool]
) -> tuple[pa.Table, list[str]]:
    opening = re.match(rb'"?\w*"?([,\t;])', start.removeprefix(BOM_UTF8))
    delimiter = opening[1].decode() if opening else ","
    with io.TextIOWrapper(_unpacked(stored), "utf-8-sig", newline="") as lines:
        spelled = {unescape_text(name): name for name in next(csv.reader(lines, delimiter=delimiter))}
    chosen = _chosen(list(spelled), wanted)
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
    return table, list(spelled)


def _unescaped(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    cells = zip(map(unescape, batch.columns), schema.types, strict=True)
    return pa.record_batch([each if kind == each.type else _cast(each, kind) for each, kind in cells], schema)


def _typed(table: pa.Table, names: list[str], record: RunRecord | None) -> pa.Table:
    """Give each column its type. `names` are all those of the file."""
    measures = figure_columns(names)
    figures = set(record.figures if record and record.columns else figures_among(names, record))
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in ("refer", "current"):
            column = _cast(column, pa.bool_())
        elif name in measures:
            column = _cast(column, pa.float64())
        elif name in figures:
            try:
                column = _cast(column, pa.float64())
            except pa.ArrowInvalid:  # rows from before a --rescore may have text in a column of this name
                column = column.cast(pa.string())
        elif not pa.types.is_temporal(column.type):
            column = column.cast(pa.string())
        columns.append(column)
    return pa.table(columns, names=table.column_names, metadata={"header": json.dumps(names)})


def figure_columns(names: list[str]) -> list[str]:
    """Name the columns of the measures, and those that checks add."""
    return names[names.index("mean") : names.index("refer")]


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_string(column.type):
        column = pc.if_else(pc.binary_length(column).cast(pa.bool_()), column, pa.nulls(1, pa.string())[0])
    return column.cast(kind)
