"""`score`: stream the inputs through the model into the outputs."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.kinds import input_kind
from mcdcli.outputs.formats import output_format
from mcdcli.outputs.permissions import note_read
from mcdcli.outputs.writers import OpenWriter, open_writer
from mcdcli.records import OnProgress
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.scoring.record import basis_of, write_record
from mcdcli.scoring.request import Request, RunOptions
from mcdcli.scoring.rows import kept_columns
from mcdcli.scoring.tally import Tally
from mcdcli.scoring.workers import load_pipeline, open_remote
from mcdcli.settings import Settings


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
    _spare_incremental_output(request.options)
    input_kind(request.inputs, request.settings)  # a mistyped path should not wait for the model
    pipeline = pipeline or load_pipeline(request)
    source = pipeline.open(request.inputs, skip_paths=request.written)
    if request.settings.spot_check and not (source.has_ids or request.settings.case_column):
        warn(
            "These items have no ids, so --spot-check picks by their numbers: the same places in every run, which "
            "over many small runs is no random sample. Give the items a column of ids."
        )
    nothing = pipeline.nothing(source.shapes)  # nor a wrong rule for the cluster
    with ExitStack() as stack:
        remote = stack.enter_context(open_remote(request, source.shapes))
        batches = pipeline.batches(source, tally, progress, remote)
        schema = next(batches).schema
        writers = [stack.enter_context(open_writer(output, format, schema))] if output else []
        writers += [stack.enter_context(open_rows(request.settings, schema))] if open_rows else []
        for rows in stack.enter_context(closing(batches)):
            for writer in writers:
                writer.write(rows)
    watch(request.settings, tally)
    if output and request.options.record:
        settled = replace(request.settings, **pipeline.model.bind(source.shapes).outcome)
        basis = basis_of(settled, pipeline.model.hashes, MASK_VERSION)
        facts = {
            "columns": schema.names,
            "kept": kept_columns(schema, request.settings),
            "has_ids": source.has_ids,
            "drift": tally.drift,
        }
        note_read(output)  # it may have kept a narrower mode of its own
        write_record(output, request.settings, basis, nothing.verdict.rule.readout, facts)
    tally.give_warnings()


def _spare_incremental_output(options: RunOptions) -> None:
    if options.state is None or not options.state.is_file():
        return
    from mcdcli.scoring.incremental.ledger import open_ledger

    with open_ledger(options.state) as ledger:
        if ledger.setups():
            raise UsageError(
                f"{options.output} belongs to an incremental run, whose state is {options.state.name}. "
                "Add --incremental, or choose another -o."
            )
