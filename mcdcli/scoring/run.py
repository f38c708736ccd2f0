"""`mcdcli score`: stream the inputs through the model into one output."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from functools import partial

import numpy as np
import pyarrow as pa

from mcdcli.arrow import from_numpy, text_array, to_flags
from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import input_kind, open_source
from mcdcli.monitoring.drift import advise, warn_of_drift
from mcdcli.outputs.writers import Writer, open_writer, output_format
from mcdcli.records import Items, Shard, Source
from mcdcli.sampling import Sampler
from mcdcli.scoring.pipeline import Done, empty_table, finished, load_predictor, open_workers, shard_size
from mcdcli.scoring.request import OnProgress, Request, check_destinations
from mcdcli.scoring.rows import result_rows
from mcdcli.scoring.tally import Tally, tally_of

OpenWriter = Callable[[pa.Schema], AbstractContextManager[Writer]]


def score(
    request: Request,
    tally: Tally,
    on_progress: OnProgress | None = None,
    open_table: OpenWriter | None = None,
) -> None:
    """Counts go into `tally` as they come. `open_table` takes over a table that goes to standard output."""
    settings = request.settings
    check_destinations(request)
    format = output_format(request.output, settings)
    _spare_incremental_output(request)
    input_kind(request.inputs, settings)  # a mistyped path should not wait for the model
    predictor = load_predictor(request)
    source = open_source(request.inputs, predictor.spec, settings, skip_paths=request.written)
    sampler = predictor.bind(source.item_shape)
    table = empty_table(sampler)
    advise(tally, sampler.readout, settings)
    nothing = Items(text_array([]), np.zeros(0), kept={name: text_array([]) for name in settings.keep})
    opener: OpenWriter = partial(open_writer, request.output, format)
    if open_table and format == "table" and request.output is None:
        opener = open_table
    shares: deque[float | None] = deque()
    shards = _shards(
        source, shard_size(sampler, source.kind, bool(request.scheduler)), shares if on_progress else None
    )
    with (
        open_workers(request, sampler) as workers,
        opener(result_rows(nothing, table, settings).schema) as writer,
        closing(workers.map(score_shard, shards)) as results,
    ):
        for _, (rows, counts) in results:
            writer.write(rows)
            tally.add(counts)
            if on_progress:
                on_progress(tally.items, shares.popleft())
    tally.notes += [*sampler.notes, *source.remarks()]
    warn_of_drift(settings.policy, tally.referred - tally.failed, tally.scored)


def score_shard(sampler: Sampler, shard: Shard) -> Done[tuple[pa.RecordBatch, Tally]]:
    items = shard.load()
    table = sampler.table(items.x)
    rows = result_rows(items, table, sampler.settings)
    if sampler.settings.only_referred:
        rows = referred_only(rows)
    return finished((rows, tally_of(items, table)), sampler, shard, items, table)


def referred_only(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.filter(from_numpy(to_flags(rows["refer"])))


def _shards(source: Source, size: int, shares: deque[float | None] | None) -> Iterator[Shard]:
    """Reading runs ahead of the results, so each shard's share of the input is noted for later."""
    for shard in source.shards(size):
        if shares is not None:
            shares.append(source.progress())
        yield shard


def _spare_incremental_output(request: Request) -> None:
    if request.state is None or not request.state.is_file():
        return
    from mcdcli.scoring.incremental.ledger import open_ledger

    with open_ledger(request.state) as ledger:
        if ledger.setups():
            raise UsageError(
                f"{request.output} belongs to an incremental run, whose state is {request.state.name}. "
                "Add --incremental, or choose another -o."
            )
