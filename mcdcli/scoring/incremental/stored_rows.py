"""Stored results as rows of the output, made by the same code that a plain run uses."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, text_array
from mcdcli.checks.registry import rule_of
from mcdcli.outputs.writers import Writer
from mcdcli.sampling.referral import Verdict
from mcdcli.scoring.incremental.entries import unpack
from mcdcli.scoring.incremental.ledger import Entry, Ledger, StoredResult, reading_state
from mcdcli.scoring.record import RunRecord, float_columns
from mcdcli.scoring.rows import cases_and_spot_checks, kept_columns, referred_only, result_rows
from mcdcli.settings import Settings
from mcdcli.types import Fault, Finding, Items, Tensors

_ROWS_AT_A_TIME = 4096


@reading_state()
def restored(results: Sequence[StoredResult | Entry], record: RunRecord) -> tuple[Items, Verdict]:
    """Return stored results as items with no `x`, and the verdict of their record's rule on them."""
    settings = record.settings
    faults, notes = {}, {}
    for at, result in enumerate(results):
        if result.fault:
            faults[at] = Fault("invalid" if result.fault == "invalid" else "unreadable", result.detail or "")
        elif result.detail:
            notes[at] = result.detail
    cells = [json.loads(result.kept) for result in results if result.kept]
    kept = {name: text_array(row[at] or "" for row in cells) for at, name in enumerate(settings.carried)}
    items = Items(text_array(result.id for result in results), Tensors({}), faults, notes, kept)
    if record.of_rows:
        digests = np.array([result.row_digest or 0 for result in results], np.int64)
        items = replace(items, digests=digests.view(np.uint64))
    figures = unpack([result.figures for result in results if result.figures], record.layout)
    findings = [r.finding and Finding(*json.loads(r.finding)) for r in results if r.figures]
    figures = replace(figures, findings=np.fromiter(findings, object, len(findings)))
    return items, Verdict(rule_of(record.task, settings), figures)


def referred_and_of_class(
    items: Items, verdict: Verdict, settings: Settings, classes: Sequence[str]
) -> list[tuple[bool, bool]]:
    """Tell for each item whether its row is referred, and whether it is predicted as one of `classes`."""
    referred, of_class = ~items.read, np.zeros(len(items), bool)
    referred[items.read] = verdict.referred
    _, picked = cases_and_spot_checks(items, settings)
    if picked is not None:
        referred |= picked
    if (claimed := verdict.figures.claimed) is not None:
        named = np.isin(verdict.rule.task.all_names, classes)
        of_class[items.read] = claimed[:, named].any(axis=1)
    return list(zip(referred.tolist(), of_class.tolist(), strict=True))


class StoredRows:
    """The ledger's results as rows. Those from before a `--rescore` may have other columns, and all are shown."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._records = ledger.records()
        types: dict[str, pa.DataType] = {}
        self.kept: list[str] = []
        # Those that are floats in the newest rows that have them; older rows may make them text.
        self.figures: list[str] = []
        for record in reversed(self._records.values()):
            schema = result_rows(*restored([], record), record.settings).schema
            self.kept += [name for name in kept_columns(schema, record.settings) if name not in types]
            self.figures += [name for name in float_columns(schema) if name not in types]
            for field in schema:
                agreed = types.get(field.name, field.type) == field.type
                types[field.name] = field.type if agreed else pa.string()
        columns = sorted(types.items(), key=lambda each: each[0] in self.kept)
        self.schema = pa.schema([*columns, ("scored_at", pa.string()), ("current", pa.bool_())])

    def write(self, writer: Writer, only_referred: bool) -> None:
        for rows in self.batches():
            writer.write(referred_only(rows) if only_referred else rows)

    def batches(self, pending_only: bool = False) -> Iterator[pa.RecordBatch]:
        for results in self._ledger.results(_ROWS_AT_A_TIME, pending_only):
            numbers = np.array([result.setup for result in results])
            parts = [
                self._widened(self._rows_of([result for result in results if result.setup == number], number))
                for number in sorted(set(numbers.tolist()))
            ]
            if len(parts) == 1:
                yield parts[0]
                continue
            order = np.argsort(np.argsort(numbers, kind="stable"))
            yield from pa.Table.from_batches(parts).take(from_numpy(order)).to_batches()

    @reading_state()
    def _rows_of(self, results: list[StoredResult], number: int) -> pa.RecordBatch:
        record = self._records[number]
        rows = result_rows(*restored(results, record), record.settings)
        seconds, which = np.unique(np.array([r.scored_at for r in results], "M8[s]"), return_inverse=True)
        times = text_array(np.datetime_as_string(seconds, timezone="UTC").tolist()).take(from_numpy(which))
        current = from_numpy(np.array([result.current for result in results], bool))
        return rows.append_column("scored_at", times).append_column("current", current)

    def _widened(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if rows.schema == self.schema:
            return rows
        names = set(rows.schema.names)
        columns = [
            rows[field.name].cast(field.type) if field.name in names else pa.nulls(len(rows), field.type)
            for field in self.schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)
