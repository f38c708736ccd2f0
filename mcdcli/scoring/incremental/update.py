"""`mcdcli score --incremental`. With nothing new it imports no model runtime."""

import tempfile
import time
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property
from typing import IO, TYPE_CHECKING

from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import input_kind
from mcdcli.monitoring.drift import advise, warn_of_drift
from mcdcli.outputs.formats import output_format
from mcdcli.scoring.incremental.backlog import Backlog, score_for_ledger
from mcdcli.scoring.incremental.ledger import NEW, TO_PRINT, Ledger, open_ledger
from mcdcli.scoring.incremental.new_files import NewImages
from mcdcli.scoring.incremental.new_rows import NewRows
from mcdcli.scoring.incremental.publishing import Announce, announce_referrals, publish
from mcdcli.scoring.incremental.setup import Setup, differences, refusal, setup_of
from mcdcli.scoring.request import OnProgress, Request, check_destinations
from mcdcli.scoring.tally import Tally, counted, tally_of

if TYPE_CHECKING:
    from mcdcli.sampling import Predictor, Sampler

_COMMIT_SECONDS = 1.0
_SPOOL_BYTES = 16 << 20  # new rows beyond this wait in a temporary file
_RECENT_ITEMS = 500  # a run of a few items shows no drift, so the latest ones are tested together


def update(
    request: Request,
    tally: Tally,
    settle: float,
    rescore: bool = False,
    announce: Announce | None = None,
    on_progress: OnProgress | None = None,
) -> None:
    output, state = request.output, request.state
    assert output is not None and state is not None
    check_destinations(request)
    format = output_format(output, request.settings)
    if output.exists() and not output.is_file():
        raise UsageError(f"--incremental needs an ordinary file for -o, and {output} is none.")
    if output.exists() and not state.exists():
        raise _stateless(request)
    with open_ledger(state) as ledger, tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        if output.exists() and not ledger.setups():
            raise _stateless(request)
        run = _Run(request, ledger, tally, TO_PRINT if announce else NEW)
        run.reconcile(rescore)
        backlog = run.find_backlog(settle, spool)
        if len(backlog):
            run.score(backlog, on_progress)
        run.finish(backlog)
        if ledger.setups():
            publish(ledger, output, format, request.settings.only_referred)
            announce_referrals(ledger, announce)
            ledger.set_fact("rescoring", None)
            ledger.commit()


def _stateless(request: Request) -> UsageError:
    return UsageError(
        f"{request.output} exists, but no state for it in {request.output}.state, so its rows would be lost. "
        "Restore the state file, move the output away, or choose another -o."
    )


class _Run:
    """Nothing is committed until the model and the inputs have been accepted."""

    def __init__(self, request: Request, ledger: Ledger, tally: Tally, owed: int) -> None:
        self._request, self._ledger, self._tally, self._owed = request, ledger, tally, owed
        self._wanted = setup_of(request, input_kind(request.inputs, request.settings))
        setups = ledger.setups()
        self._number = max(setups, default=0)
        self._setup = Setup(**setups[self._number]) if setups else None  # None: a new one is to begin

    def reconcile(self, rescore: bool) -> None:
        """Hold this run against the setup in force."""
        policy, basis = self._request.settings.policy, self._wanted.basis
        if policy and [list(policy.model_hashes), policy.mask_version] != [
            basis["models"],
            basis["mask_version"],
        ]:
            _ = self._predictor  # refuses it
        if self._setup is None:
            return
        found = differences(self._setup, self._wanted)
        if found and not rescore:
            raise refusal(found, self._request)
        # The same command after a crash goes on where it was.
        if found or (rescore and not self._ledger.fact("rescoring")):
            self._ledger.forget_seen()
            for name, value in (("tables", None), ("rescoring", True), ("unpublished", True)):
                self._ledger.set_fact(name, value)
        if found:
            self._setup = None
        elif self._setup.rule != self._wanted.rule:
            self._reflag(replace(self._setup, rule=self._wanted.rule))

    def find_backlog(self, settle: float, spool: IO[bytes]) -> Backlog:
        spec = self._setup.input_spec() if self._setup else None
        if self._wanted.basis["kind"] == "images":
            return NewImages(self._request, self._ledger, spec, settle)
        rows = NewRows(self._request, self._ledger, settle, spool)
        if rows.may_have_news():
            rows.read(spec or self._predictor.spec, self._setup.features if self._setup else [])
        return rows

    def score(self, backlog: Backlog, on_progress: OnProgress | None) -> None:
        from mcdcli.scoring.incremental.rendering import restored
        from mcdcli.scoring.pipeline import open_workers, shard_size

        ledger, tally = self._ledger, self._tally
        sampler, setup = self._begin(backlog)
        with open_workers(self._request, sampler) as workers:
            size = shard_size(sampler, setup.basis["kind"], bool(self._request.scheduler))
            shards = backlog.shards(size, workers.threads)
            committed = time.monotonic()
            with closing(workers.map(score_for_ledger, shards)) as results:
                for shard, outcome in results:
                    if entries := backlog.entries(shard, outcome):
                        ledger.add(entries, self._number, int(time.time()), self._owed)
                        ledger.set_fact("unpublished", True)
                        tally.add(tally_of(*restored(entries, setup)))
                    if time.monotonic() - committed >= _COMMIT_SECONDS:
                        ledger.commit()
                        committed = time.monotonic()
                    if on_progress:
                        on_progress(tally.items, tally.items / len(backlog))
        tally.notes += sampler.notes
        policy = self._request.settings.policy
        if tally.scored and not warn_of_drift(policy, tally.referred - tally.failed, tally.scored):
            warn_of_drift(policy, *ledger.recent(self._number, _RECENT_ITEMS), "of the latest")

    def finish(self, backlog: Backlog) -> None:
        if self._setup is None and self._number:  # --rescore found nothing to score
            if self._wanted.basis["kind"] == "table" and backlog.waiting:
                raise UsageError("The table is still being written; run --rescore later, or add --settle 0.")
            self._begin(backlog)
        self._tally.notes += backlog.finish()
        self._tally.waiting = backlog.waiting
        if backlog.waiting:
            self._tally.notes.append(
                f"{counted(backlog.waiting, 'file')} left for the next run: still being written, or younger "
                "than --settle."
            )
        self._ledger.commit()

    @cached_property
    def _predictor(self) -> "Predictor":
        from mcdcli.scoring.pipeline import load_predictor

        return load_predictor(self._request)

    def _begin(self, backlog: Backlog) -> tuple["Sampler", Setup]:
        """Load the model, and record the setup or hold the recorded one against it."""
        from mcdcli.scoring.incremental.packing import layout_of
        from mcdcli.scoring.pipeline import empty_table

        predictor, settings = self._predictor, self._request.settings
        sampler = predictor.bind(backlog.item_shape(predictor.spec))
        layout = layout_of(empty_table(sampler).figures, sampler.readout, settings)
        loaded = self._wanted.completed(predictor.spec, sampler.readout, layout, backlog.features)
        if list(predictor.hashes) != loaded.basis["models"]:
            raise UsageError(f"{self._request.model} changed while it was being loaded; run again.")
        advise(self._tally, sampler.readout, settings, warn_of_none=self._setup is None)
        found = differences(self._setup, loaded) if self._setup else []
        if found and not self._ledger.fact("rescoring"):
            raise refusal(found, self._request)
        if found or self._setup is None:
            self._number, self._setup = self._number + 1, loaded
            self._ledger.save_setup(self._number, asdict(loaded))
        return sampler, self._setup

    def _reflag(self, setup: Setup) -> None:
        from mcdcli.scoring.incremental.rendering import turned_verdicts

        turned = turned_verdicts(self._ledger, self._number, setup)
        self._ledger.reflag(turned, self._owed)
        self._ledger.save_setup(self._number, asdict(setup))
        self._ledger.set_fact("unpublished", True)
        self._setup, more = setup, sum(referred for _, referred in turned)
        self._tally.notes.append(
            f"The rule changed: {counted(more, 'more row')} referred, {len(turned) - more:,} no longer."
        )
