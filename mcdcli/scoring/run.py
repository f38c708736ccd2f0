"""`score`: stream the inputs through the model into the outputs."""

import importlib.util
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from typing import Any

import pyarrow as pa

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.tables.stored_types import kept_types
from mcdcli.outputs.formats import output_format
from mcdcli.outputs.permissions import note_read
from mcdcli.outputs.typed import typed_schema
from mcdcli.outputs.writers import OpenWriter, open_writer
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.scoring.pipeline import Pipeline, Remote, Scored
from mcdcli.scoring.record import RunRecord, basis_of, output_fields, rule_values, write_record
from mcdcli.scoring.repeated_ids import hashes_of, warn_of_repeats
from mcdcli.scoring.request import Request, RunOptions
from mcdcli.scoring.rows import counts_of, kept_columns, referred_only, result_rows
from mcdcli.scoring.tally import Tally
from mcdcli.settings import Settings
from mcdcli.types import Array, OnProgress, Shapes


def score(
    request: Request,
    tally: Tally,
    watch: Callable[[Settings, Tally], None],
    progress: OnProgress | None = None,
    open_rows: OpenWriter | None = None,
    pipeline: Pipeline | None = None,
    bindings: dict[Hashable, Any] | None = None,
) -> None:
    """Score the inputs into the output file, if there is one, and into `open_rows`.

    Counts go into `tally` as they come, and `watch` judges them for drift at the end.
    A caller that keeps its `pipeline` open may also pass that one's `bindings`.
    """
    output, settings = request.options.output, request.settings
    format = output_format(output, settings) if output else ""
    _refuse_incremental_output(request.options)
    input_kind(request.inputs, settings)  # a mistyped path should not wait for the model
    pipeline = pipeline or load_pipeline(request)
    source = pipeline.open(request.inputs, skip_paths=request.written, bindings=bindings)
    if settings.spot_check and not (source.has_ids or settings.case_column):
        warn(
            "These items have no ids, so --spot-check picks by their numbers: the same places in every run, which "
            "over many small runs is no random sample. Give the items a column of ids."
        )
    nothing = pipeline.nothing(source.shapes)  # nor should a wrong rule wait for the cluster
    pipeline.check_rule(source.shapes)
    task = nothing.verdict.rule.task
    tally.note_rule(nothing.verdict.rule, settings)
    schema = plain = pipeline.schema(source)
    kept = kept_columns(plain, settings)
    if (format or settings.format) == "parquet":
        types = (each.type for each in kept_types(request.inputs, settings))
        schema = typed_schema(plain, dict(zip(kept, types, strict=True)))

    def record() -> RunRecord:
        """Return the run's record, once the rows are written and judged for drift."""
        model = pipeline.model
        basis = basis_of(replace(settings, **model.bind(source.shapes).outcome), model.hashes, MASK_VERSION)
        fields = output_fields(plain, kept, settings)
        fields |= {"has_ids": source.has_ids, "drift": bool(tally.drift)}
        features = source.resolved.get("features", settings.features)
        return RunRecord(basis, rule_values(settings), task, features, **fields)

    with open_remote(request, source.shapes) as remote, ExitStack() as to_file:
        writers, id_hashes = [], []
        if output:
            writers.append(
                to_file.enter_context(open_writer(output, format, schema, lambda: record().document()))
            )
        with ExitStack() as to_caller:
            if open_rows:
                writers.append(to_caller.enter_context(open_rows(schema, settings, task)))
            results = to_caller.enter_context(closing(pipeline.run(source, _rows, progress, remote)))
            for rows, counts, hashes in results:
                for writer in writers:
                    writer.write(rows)
                tally.add(counts)
                id_hashes.append(hashes)
            warn_of_repeats(id_hashes)
            tally.notes += pipeline.notes(source)
        watch(settings, tally)  # before the file is closed, since Parquet holds the record
    if output and request.options.record:
        note_read(output)  # it may have kept a narrower mode of its own
        write_record(output, record())
    tally.give_warnings()


def _rows(scored: Scored) -> tuple[pa.RecordBatch, Tally, Array]:
    """Return a shard's rows, its counts, and the hashes of its ids."""
    rows = result_rows(scored.items, scored.verdict, scored.settings)
    tally = counts_of(scored.items, scored.verdict, scored.settings, scored.outside)
    rows = referred_only(rows) if scored.settings.only_referred else rows
    return rows, tally, hashes_of(scored.items.ids)


def load_pipeline(request: Request) -> Pipeline:
    return Pipeline(request.model, request.settings, drives=bool(request.options.scheduler))


def open_remote(request: Request, shapes: Shapes) -> AbstractContextManager[Remote | None]:
    """Connect to the cluster that --scheduler names, if any."""
    if request.options.scheduler is None:
        return nullcontext()
    if importlib.util.find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask; install it with: pip install 'mcdcli[cluster]'")
    from mcdcli.scoring.cluster.driver import open_cluster

    return open_cluster(request, shapes)


def _refuse_incremental_output(options: RunOptions) -> None:
    if options.state is None or not options.state.is_file():
        return
    from mcdcli.scoring.incremental.ledger import open_ledger

    with open_ledger(options.state) as ledger:
        if ledger.records():
            raise UsageError(
                f"{options.output} belongs to an incremental run, whose state is {options.state.name}. "
                "Add --incremental, or choose another -o."
            )
