"""Find the cells of the rows to explain: among the results' kept columns, or in the table that was scored."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mcdcli.errors import UsageError
from mcdcli.inputs.digests import digest_texts, row_digests
from mcdcli.inputs.encoding.rows import RowEncoder
from mcdcli.inputs.kinds import TABLES, input_kind
from mcdcli.inputs.source import InMemory, Input, Opening
from mcdcli.inputs.tables.columns import Columns
from mcdcli.inputs.tables.piece import Cells
from mcdcli.inputs.tables.source import TableSource
from mcdcli.outputs.permissions import note_read
from mcdcli.results.table import Results
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.types import ROW_DIGEST, Array

_SAMPLE = 2000  # rows, at least, from which a column's usual values are taken
_AT_ONCE = 4096


@dataclass(frozen=True)
class Row:
    """What `RowEncoder.encode` takes of one row."""

    numbers: Array
    texts: list[str]


@dataclass(frozen=True)
class Rows:
    encoder: RowEncoder
    found: dict[int, Row]  # by their rows of the results
    sample: list[Row]  # evenly spaced


def rows_of(pipeline: Pipeline, results: Results, wanted: Array, tables: Sequence[Path]) -> Rows:
    """Read the `wanted` rows of the results. In a table, a row is known by its digest, wherever it stands now."""
    if not tables:
        return _from_kept(pipeline, results, wanted)
    if ROW_DIGEST not in results.own:
        raise UsageError(
            f"--table finds rows by the column {ROW_DIGEST}, which these results lack; score again."
        )
    for table in tables:
        if not table.is_file() or input_kind([str(table)], pipeline.settings) is not TABLES:
            raise UsageError(f"--table {table} is no file of a table; name the one that score was given.")
        note_read(table)
    digests = results.texts(ROW_DIGEST, wanted)
    by_digest: dict[str, Row | None] = dict.fromkeys(digests)
    sample, step, start = list[Row](), 1, 0
    for encoder, cells in _pieces(pipeline, list(map(str, tables))):
        own = digest_texts(row_digests(encoder.columns, cells.values, cells.texts, {})).to_pylist()
        for at in sorted(set(range(len(own))) - cells.problems.keys()):
            if own[at] in by_digest:
                by_digest[own[at]] = _row(cells, at)
            if (start + at) % step == 0:
                sample.append(_row(cells, at))
        start += len(own)
        while len(sample) >= 2 * _SAMPLE:
            sample, step = sample[::2], 2 * step
    pairs = zip(wanted.tolist(), map(by_digest.get, digests), strict=True)
    return Rows(encoder, {at: row for at, row in pairs if row}, sample)


def _from_kept(pipeline: Pipeline, results: Results, wanted: Array) -> Rows:
    record = results.record
    names = record.basis.get("keep", [])
    needed = [*record.features, *record.text_columns]
    kept = Columns(names, "The results")
    lacking = [name for name in needed if not kept.matching(name)]
    if lacking or not needed or len(names) != len(results.kept):
        words = f"the column {shlex.quote(lacking[0])}" if lacking else "the columns"
        raise UsageError(
            f"--explain needs {words} that the model read. Name the table that score was given with --table, or "
            "score with --keep '*'. Arrays cannot be explained."
        )
    scored = np.flatnonzero(results.standing & np.isfinite(results.figures("mean")))
    usual = scored[:: max(len(scored) // _SAMPLE, 1)]
    places = np.union1d(wanted, usual)
    columns = [pa.array(results.texts(name, places), pa.string()) for name in results.kept]
    frame = InMemory(TABLES.name, pa.table(columns, names=names), "the results' kept columns")
    read: list[Row | None] = []
    for encoder, cells in _pieces(pipeline, [frame]):  # noqa: B007
        read += [None if at in cells.problems else _row(cells, at) for at in range(len(cells.values))]
    found = {at: row for at, row in zip(places.tolist(), read, strict=True) if row}
    return Rows(encoder, found, [found[at] for at in usual.tolist() if at in found])


def _pieces(pipeline: Pipeline, tables: Sequence[Input]) -> Iterator[tuple[RowEncoder, Cells]]:
    """Yield the cells that the model reads, without encoding them."""
    settings = (
        replace(pipeline.settings, id_column=None) if isinstance(tables[0], InMemory) else pipeline.settings
    )
    for shard in TableSource(TABLES, Opening(tables, pipeline.model.specs, settings)).shards(_AT_ONCE):
        cells = shard.piece.read(shard.reading.selection)
        yield shard.row_encoder, replace(cells, texts=cells.texts[: shard.row_encoder.text_count])


def _row(cells: Cells, at: int) -> Row:
    return Row(cells.values[at].copy(), [column[at].as_py() or "" for column in cells.texts])
