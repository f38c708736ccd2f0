"""`mcdcli score --incremental`. With nothing new it imports no model runtime."""

import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.kinds import input_kind, settled_kind
from mcdcli.inputs.source import FileKind, InMemory, Opening
from mcdcli.outputs.formats import output_format
from mcdcli.outputs.permissions import note_read, restrict, warn_of_fewer_readers
from mcdcli.records import STRING, InputSpec, OnProgress
from mcdcli.scoring.incremental.backlog import Backlog
from mcdcli.scoring.incremental.carried_counts import CarriedCounts
from mcdcli.scoring.incremental.ledger import NEW, TO_PRINT, Ledger, open_ledger, reading_state
from mcdcli.scoring.incremental.new_files import NewFiles
from mcdcli.scoring.incremental.new_rows import NewRows
from mcdcli.scoring.incremental.publishing import Announce, announce_referrals, publish
from mcdcli.scoring.incremental.setup import Setup, differences, refusal, setup_of, stored_setup
from mcdcli.scoring.incremental.stored_settings import with_stored_settings
from mcdcli.scoring.request import DEFAULT_SETTLE, Request, refuse_empty_selection
from mcdcli.scoring.tally import Tally, counted
from mcdcli.settings.values import AUTO, suggestion

if TYPE_CHECKING:
    from mcdcli.outputs.writers import OpenWriter
    from mcdcli.scoring.pipeline import Pipeline

_COMMIT_SECONDS = 1.0
_SPOOL_BYTES = 16 << 20  # new rows beyond this wait in a temporary file

# Takes what it gave in the last run, and whether this run's warnings reach those who read the referrals.
Watch: TypeAlias = Callable[[Any, bool], Any]


def update(
    request: Request,
    tally: Tally,
    watch: Watch,
    progress: OnProgress | None = None,
    open_rows: "OpenWriter | None" = None,
    announce: Announce | None = None,
) -> None:
    """`open_rows` gets all the rows of the output, old and new."""
    options, only_referred = request.options, request.settings.only_referred
    output, state = options.output, options.state
    assert output is not None and state is not None
    if isinstance(request.inputs[0], InMemory):
        raise UsageError("--incremental follows files from run to run; give it paths, or leave it out.")
    # An input that is a dangling link ends the run, and should still show in the gauge.
    tally.missing = sum(
        os.path.islink(each) and not os.path.exists(each) for each in map(str, request.inputs)
    )
    format = output_format(output, request.settings)
    if output.exists() and not output.is_file():
        raise UsageError(f"--incremental needs an ordinary file for -o, and {output} is none.")
    if output.exists() and not state.exists():
        raise _stateless(output)
    with open_ledger(state) as ledger, tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        if output.exists() and not ledger.setups():
            raise _stateless(output)
        request = _with_its_own_passes(with_stored_settings(request, ledger), ledger)
        # Once someone reads the printed referrals, a run by hand must leave its own for them.
        ledger.set_fact("printing", bool(announce) or ledger.fact("printing"))
        if announce:
            ledger.set_fact("print_class", list(options.print_class) or None)
        run = _Update(request, ledger, tally, TO_PRINT if ledger.fact("printing") else NEW)
        run.reconcile(options.rescore)
        carried = CarriedCounts(ledger, tally, request.settings)
        backlog = run.find_backlog(DEFAULT_SETTLE if options.settle is None else options.settle, spool)
        if backlog.count:
            run.score(backlog, progress, carried)
        tally.is_news = not ledger.fact("rescoring")
        with reading_state():
            ledger.set_fact(
                "drift", watch(ledger.fact("drift"), bool(announce) or not ledger.fact("printing"))
            )
        carried.mark_watched()
        run.finish(backlog)
        if ledger.setups():
            if not output.exists():
                note_read(state)  # its mode remembers the inputs of earlier runs
            publish(ledger, output, format, only_referred)
            announce_referrals(ledger, announce)
            ledger.set_fact("rescoring", None)
        tally.give_warnings()
        carried.mark_told()
        ledger.commit()
        if open_rows:
            from mcdcli.scoring.incremental.rendering import Rendering

            rendering = Rendering(ledger)
            with open_rows(request.settings, rendering.schema) as writer:
                rendering.write(writer, only_referred)


@reading_state()
def _kind_so_far(ledger: Ledger) -> str | None:
    setups = ledger.setups()
    return setups[max(setups)]["basis"].get("kind") if setups else None


@reading_state()
def _with_its_own_passes(request: Request, ledger: Ledger) -> Request:
    """What -T auto came to stays until --rescore, whatever a later version would choose."""
    if request.settings.passes != AUTO or not (outcome := ledger.fact("auto")):
        return request
    settled = replace(request, settings=replace(request.settings, **outcome))
    if not request.options.rescore:
        return settled
    # Only the same command goes on with a rescoring that was cut short.
    setups = ledger.setups()
    setup = stored_setup(setups[max(setups)])
    goes_on = ledger.fact("rescoring") and not differences(setup, setup_of(settled, setup.basis["kind"]))
    return settled if goes_on else request


def _stateless(output: Path) -> UsageError:
    return UsageError(
        f"{output} exists, but no state for it in {output}.state, so its rows would be lost. "
        "Restore the state file, move the output away, or choose another -o."
    )


class _Update:
    """Nothing is committed until the model and the inputs have been accepted."""

    def __init__(self, request: Request, ledger: Ledger, tally: Tally, owed: int) -> None:
        self._request, self._ledger, self._tally, self._owed = request, ledger, tally, owed
        self._kind = input_kind(
            request.inputs, request.settings, _kind_so_far(ledger), request.options.rescore
        )
        self._wanted = setup_of(request, self._kind.name)
        setups = ledger.setups()
        self._number = max(setups, default=0)
        self._setup = stored_setup(setups[self._number]) if setups else None  # None: a new one is to begin
        self._classes: list[str] = ledger.fact("print_class") or []

    def reconcile(self, rescore: bool) -> None:
        """Hold this run against the setup in force."""
        policy, basis = self._request.settings.policy, self._wanted.basis
        if policy and [list(policy.model_hashes), policy.mask_version] != [
            basis["models"],
            basis["mask_version"],
        ]:
            _ = self._pipeline  # refuses it
        groups = list(policy.groups) if policy and policy.groups else None
        has_other_groups = groups != self._ledger.fact("groups")
        self._ledger.set_fact("groups", groups)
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
            return
        self._check_classes(self._setup)
        refuse_empty_selection(self._setup.meaning().name, self._request.settings)
        if has_other_groups or self._setup.rule != self._wanted.rule:
            if has_other_groups or self._setup.rule.get("input_checks") != self._wanted.rule.get(
                "input_checks"
            ):
                self._examine_again()
            self._reflag(replace(self._setup, rule=self._wanted.rule))

    def find_backlog(self, settle: float, spool: IO[bytes], known_too: bool = False) -> Backlog:
        specs = self._setup.input_specs() if self._setup else ()
        inputs, settings = self._request.inputs, self._request.settings
        kind = settled_kind(
            self._kind, lambda: Opening(inputs, specs or self._pipeline.model.specs, settings)
        )
        if isinstance(kind, FileKind):
            request = self._request
            if settings.image_column:  # its row may feed further inputs, by the columns of earlier runs
                specs = self._specs_to_read_by()
                features = (
                    tuple(self._setup.features) if self._setup and len(specs) > 1 else settings.features
                )
                request = replace(request, settings=replace(settings, features=features))
            return NewFiles(kind, request, self._ledger, specs, settle, known_too)
        rows = NewRows(kind, self._request, self._ledger, settle, spool, known_too)
        if rows.may_have_news():
            rows.read(self._specs_to_read_by(), self._setup.features if self._setup else [])
        return rows

    def score(self, backlog: Backlog, progress: OnProgress | None, carried: CarriedCounts) -> None:
        from mcdcli.scoring.incremental.packing import entries_of
        from mcdcli.scoring.incremental.rendering import restored, standing_of
        from mcdcli.scoring.rows import counts_of
        from mcdcli.scoring.workers import open_remote

        ledger, tally, setup, committed = self._ledger, self._tally, self._begin(backlog), time.monotonic()
        with (
            open_remote(self._request, backlog.shapes) as remote,
            closing(self._pipeline.run(backlog, entries_of, progress, remote)) as results,
        ):
            for unplaced, outside in results:
                if not (entries := backlog.placed(unplaced)):
                    continue
                items, verdict = restored(entries, setup)
                standing = standing_of(items, verdict, setup.settings, self._classes)
                entries = [
                    entry._replace(referred=referred, of_class=of_class)
                    for entry, (referred, of_class) in zip(entries, standing, strict=True)
                ]
                self._restrict_files()
                ledger.add(entries, self._number, int(time.time()), self._owed)
                ledger.set_fact("unpublished", True)
                tally.add(counts_of(items, verdict, setup.settings, outside))
                if time.monotonic() - committed >= _COMMIT_SECONDS:
                    carried.save()
                    ledger.commit()
                    committed = time.monotonic()
        tally.notes += self._pipeline.model.bind(backlog.shapes).notes
        tally.saturated_before = ledger.fact("saturated") or 0
        goes_on = tally.saturated == tally.scored and not tally.saturation_warning()
        ledger.set_fact("saturated", (goes_on and tally.saturated_before + tally.saturated) or None)

    def finish(self, backlog: Backlog) -> None:
        if self._setup is None and self._number:  # --rescore found nothing to score
            if isinstance(backlog, NewRows) and backlog.waiting:
                raise UsageError("The table is still being written; run --rescore later, or add --settle 0.")
            self._begin(backlog)
        backlog.finish()
        self._restrict_files()
        self._tally.notes += backlog.remarks()
        self._tally.waiting, self._tally.missing = backlog.waiting, backlog.missing
        if backlog.waiting:
            self._tally.notes.append(
                f"{counted(backlog.waiting, 'file')} left for the next run: still being written, or younger "
                "than --settle."
            )
        self._ledger.commit()

    def _specs_to_read_by(self) -> tuple[InputSpec, ...]:
        """The stored ones spare loading the model, but lack the words that a graph of strings knows."""
        specs = self._setup.input_specs() if self._setup else ()
        return specs if specs and all(each.dtype != STRING for each in specs) else self._pipeline.model.specs

    def _restrict_files(self) -> None:
        """Make the state and the output no more readable than the inputs that were read so far."""
        output, state = self._request.options.output, self._request.options.state
        assert output is not None and state is not None
        restrict(state)
        if output.exists() and (barrier := restrict(output)):
            warn_of_fewer_readers(output, barrier)

    @cached_property
    def _pipeline(self) -> "Pipeline":
        from mcdcli.scoring.workers import load_pipeline

        return load_pipeline(self._request)

    def _begin(self, backlog: Backlog) -> Setup:
        """Load the model, and record the setup or hold the recorded one against it."""
        from mcdcli.scoring.incremental.packing import layout_of

        model = self._pipeline.model
        backlog.bind(model.specs)
        nothing = self._pipeline.nothing(backlog.shapes)
        rule = nothing.verdict.rule
        loaded = self._wanted.completed(model.specs, rule.readout, layout_of(nothing), list(backlog.features))
        loaded = replace(loaded, of_rows=isinstance(backlog, NewRows))
        if outcome := model.bind(backlog.shapes).outcome:
            settled = replace(self._request, settings=replace(self._request.settings, **outcome))
            loaded = replace(loaded, basis=setup_of(settled, loaded.basis["kind"]).basis)
        if list(model.hashes) != loaded.basis["models"]:
            raise UsageError(f"{self._request.model} changed while it was being loaded; run again.")
        if self._setup is None:  # an output keeps the rule that it began with
            self._pipeline.check_rule(backlog.shapes)
        self._tally.note_rule(rule, self._request.settings, is_first=self._setup is None)
        self._check_classes(loaded)
        found = differences(self._setup, loaded) if self._setup else []
        if found and not self._ledger.fact("rescoring"):
            raise refusal(found, self._request)
        if found or self._setup is None:
            self._number, self._setup = self._number + 1, loaded
            self._ledger.save_setup(self._number, asdict(loaded))
            self._ledger.set_fact("auto", outcome or None)
        return self._setup

    def _check_classes(self, setup: Setup) -> None:
        readout = setup.meaning()
        names = readout.names + readout.predictions * bool(readout.positive)
        for name in map(readout.name_at, self._request.options.print_class):
            if readout.name == "regression":
                raise UsageError("--print-class names classes, and regression has none; remove it.")
            if name not in names:
                known = ", ".join(names) if len(names) <= 12 else f"{suggestion(name, names)} and others"
                raise UsageError(f"--print-class names {name!r}, but the classes are {known}.")
        self._classes = list(map(readout.name_at, self._ledger.fact("print_class") or []))

    def _examine_again(self) -> None:
        from mcdcli.scoring.incremental.examining import examine_again

        if not all(os.path.isfile(name) or os.path.isdir(name) for name in map(str, self._request.inputs)):
            warn(
                "The input checks changed, but a pipe can be read only once; add --rescore to check old items."
            )
            return
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            known = self.find_backlog(0, spool, known_too=True)
            known.bind(self._specs_to_read_by())
            examine_again(known, self._ledger, self._number, self._request.settings)

    def _reflag(self, setup: Setup) -> None:
        from mcdcli.scoring.incremental.rendering import turned_verdicts

        turned = turned_verdicts(self._ledger, self._number, setup, self._classes)
        self._ledger.reflag(turned, self._owed)
        self._ledger.save_setup(self._number, asdict(setup))
        self._ledger.set_fact("unpublished", True)
        self._setup, more = setup, sum(referred for _, referred, _ in turned)
        self._tally.notes.append(
            f"The rule changed: {counted(more, 'more row')} referred, {len(turned) - more:,} no longer."
        )
