"""`score`: stream the inputs through the model into the outputs."""

import importlib.util
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.kinds import input_kind
from mcdcli.outputs.formats import output_format
from mcdcli.outputs.permissions import note_read
from mcdcli.outputs.writers import OpenWriter, open_writer
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.scoring.pipeline import Pipeline, Remote
from mcdcli.scoring.record import (
    RunRecord,
    basis_of,
    output_fields,
    record_document,
    rule_values,
    write_record,
)
from mcdcli.scoring.request import Request, RunOptions
from mcdcli.scoring.rows import kept_columns
from mcdcli.scoring.tally import Tally
from mcdcli.settings import Settings
from mcdcli.types import OnProgress, Shapes


def score(
    request: Request,
    tally: Tally,
    watch: Callable[[Settings, Tally], None],
    progress: OnProgress | None = None,
    open_rows: OpenWriter | None = None,
    pipeline: Pipeline | None = None,
) -> None:
    """Score the inputs into the output file, if there is one, and into `open_rows`.

    Counts go into `tally` as they come, and `watch` judges them for drift at the end.
    """
    output = request.options.output
    format = output_format(output, request.settings) if output else ""
    _refuse_incremental_output(request.options)
    input_kind(request.inputs, request.settings)  # a mistyped path should not wait for the model
    pipeline = pipeline or load_pipeline(request)
    source = pipeline.open(request.inputs, skip_paths=request.written)
    if request.settings.spot_check and not (source.has_ids or request.settings.case_column):
        warn(
            "These items have no ids, so --spot-check picks by their numbers: the same places in every run, which "
            "over many small runs is no random sample. Give the items a column of ids."
        )
    task = pipeline.nothing(source.shapes).verdict.rule.task  # nor a wrong rule for the cluster
    settings, model = request.settings, pipeline.model

    def record() -> RunRecord:
        """Return the run's record, once the rows are written and judged for drift."""
        basis = basis_of(replace(settings, **model.bind(source.shapes).outcome), model.hashes, MASK_VERSION)
        fields = output_fields(schema, kept_columns(schema, settings), settings)
        fields |= {"has_ids": source.has_ids, "drift": bool(tally.drift)}
        return RunRecord(basis, rule_values(settings), task, settings.features, **fields)

    with open_remote(request, source.shapes) as remote, ExitStack() as to_file:
        batches = pipeline.batches(source, tally, progress, remote)
        schema, writers = next(batches).schema, []
        if output:
            writers.append(
                to_file.enter_context(open_writer(output, format, schema, lambda: record_document(record())))
            )
        with ExitStack() as to_caller:
            if open_rows:
                writers.append(to_caller.enter_context(open_rows(settings, schema)))
            for rows in to_caller.enter_context(closing(batches)):
                for writer in writers:
                    writer.write(rows)
        watch(settings, tally)  # before the file is closed, since Parquet holds the record
    if output and request.options.record:
        note_read(output)  # it may have kept a narrower mode of its own
        write_record(output, record())
    tally.give_warnings()


def load_pipeline(request: Request) -> Pipeline:
    """Open the request's model. A cluster's driver only checks it and learns its shapes, and so needs no GPU."""
    settings = request.settings
    return Pipeline(request.model, replace(settings, device="cpu") if request.options.scheduler else settings)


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
