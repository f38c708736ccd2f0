"""Stored results as rows of the output, made by the same code that a plain run uses."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, text_array, to_flags
from mcdcli.checks.registry import rule_of
from mcdcli.outputs.typed import typed_schema
from mcdcli.outputs.writers import Writer
from mcdcli.sampling.referral import Verdict
from mcdcli.scoring.incremental.blocks import NO_RESULTS, cells_by_name, values_of
from mcdcli.scoring.incremental.entries import unpack
from mcdcli.scoring.incremental.history import history_of
from mcdcli.scoring.incremental.kept_types import noted_types
from mcdcli.scoring.incremental.ledger import Ledger, reading_state
from mcdcli.scoring.record import RunRecord, float_columns
from mcdcli.scoring.rows import cases_and_spot_checks, kept_columns, referred_only, result_rows
from mcdcli.settings import Settings
from mcdcli.types import Array, Fault, Finding, Items, Tensors


@reading_state()
def restored(results: pa.RecordBatch, record: RunRecord) -> tuple[Items, Verdict]:
    """Return results or entries as items with no `x`, and the verdict of their record's rule on them."""
    settings, notes = record.settings, _filled(results["detail"])
    faults = {
        at: Fault("invalid" if reason == "invalid" else "unreadable", notes.pop(at, ""))
        for at, reason in _filled(results["fault"]).items()
    }
    items = Items(results["id"], Tensors({}), faults, notes, cells_by_name(results["kept"], settings.carried))
    if record.of_rows:
        items = replace(items, digests=values_of(results["row_digest"]).view(np.uint64))
    findings = np.full(len(items), None)
    for at, text in _filled(results["finding"]).items():
        findings[at] = Finding(*json.loads(text))
    figures = replace(unpack(results["figures"], record.layout), findings=findings[items.read])
    return items, Verdict(rule_of(record.task, settings), figures)


def _filled(column: pa.Array) -> dict[int, str]:
    """Return the texts of a column that is mostly null, by place."""
    cells = zip(
        np.flatnonzero(to_flags(column.is_valid())).tolist(), column.drop_null().to_pylist(), strict=True
    )
    return {at: text for at, text in cells if text}


def referred_and_of_class(
    items: Items, verdict: Verdict, settings: Settings, classes: Sequence[str]
) -> tuple[Array, Array]:
    """Tell for each item whether its row is referred, and whether it is predicted as one of `classes`."""
    referred, of_class = ~items.read, np.zeros(len(items), bool)
    referred[items.read] = verdict.referred
    _, picked = cases_and_spot_checks(items, settings)
    if picked is not None:
        referred |= picked
    if (claimed := verdict.figures.claimed) is not None:
        named = np.isin(verdict.rule.task.all_names, classes)
        of_class[items.read] = claimed[:, named].any(axis=1)
    return referred, of_class


class StoredRows:
    """The ledger's results as rows. Those from before a `--rescore` may have other columns, and all are shown."""

    def __init__(self, ledger: Ledger) -> None:
        self.history = history_of(ledger)
        self._records = ledger.records()
        types: dict[str, pa.DataType] = {}
        noted = {name: each.type for name, each in noted_types(ledger).items()}
        stored_as = defaultdict[str, set[pa.DataType]](set)
        self.kept: list[str] = []
        # Those that are floats in the newest rows that have them; older rows may make them text.
        self.figures: list[str] = []
        for record in reversed(self._records.values()):
            schema = result_rows(*restored(NO_RESULTS, record), record.settings).schema
            kept = dict(zip(kept_columns(schema, record.settings), record.settings.keep, strict=True))
            self.kept += [name for name in kept if name not in types]
            self.figures += [name for name in float_columns(schema) if name not in types]
            for field in schema:
                agreed = types.get(field.name, field.type) == field.type
                types[field.name] = field.type if agreed else pa.string()
                stored_as[field.name].add(noted.get(kept.get(field.name, ""), field.type))
        columns = sorted(types.items(), key=lambda each: each[0] in self.kept)
        self.schema = pa.schema([*columns, ("scored_at", pa.string()), ("current", pa.bool_())])
        agreed_types = {name: kinds.pop() for name, kinds in stored_as.items() if len(kinds) == 1}
        self.typed_schema = typed_schema(self.schema, agreed_types | {"scored_at": pa.timestamp("ms", "UTC")})

    def write(self, writer: Writer, only_referred: bool) -> None:
        for rows in self.from_number(0, only_referred):
            writer.write(rows)

    @reading_state()
    def from_number(self, start: int, only_referred: bool) -> Iterator[pa.RecordBatch]:
        """Yield the rows of the results from that number on. No batch is empty."""
        batches = self.batches(np.arange(start, len(self.history.blocks)))
        return filter(len, map(referred_only, batches) if only_referred else batches)

    def batches(self, which: Array) -> Iterator[pa.RecordBatch]:
        """Yield the rows of the results with these numbers, in the order of the output."""
        for _, results in self.history.results(which):
            numbers = values_of(results["setup"])
            parts = [
                self._widened(self._rows_of(results.filter(from_numpy(numbers == number)), number))
                for number in np.unique(numbers).tolist()
            ]
            if len(parts) == 1:
                yield parts[0]
                continue
            order = np.argsort(np.argsort(numbers, kind="stable"))
            yield from pa.Table.from_batches(parts).take(from_numpy(order)).to_batches()

    @reading_state()
    def _rows_of(self, results: pa.RecordBatch, number: int) -> pa.RecordBatch:
        record = self._records[number]
        rows = result_rows(*restored(results, record), record.settings)
        seconds, which = np.unique(values_of(results["scored_at"]).astype("M8[s]"), return_inverse=True)
        times = text_array(np.datetime_as_string(seconds, timezone="UTC").tolist()).take(from_numpy(which))
        return rows.append_column("scored_at", times).append_column("current", results["current"])

    def _widened(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if rows.schema == self.schema:
            return rows
        names = set(rows.schema.names)
        columns = [
            rows[field.name].cast(field.type) if field.name in names else pa.nulls(len(rows), field.type)
            for field in self.schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)
