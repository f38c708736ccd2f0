"""`mcdcli score`."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mcdcli.cli.messages import printable, say
from mcdcli.cli.options import (
    ConfigOption,
    DebugOption,
    InputsArgument,
    ModelArgument,
    QuietOption,
    with_settings,
)
from mcdcli.cli.progress import Progress, per_second
from mcdcli.cli.table import open_table, print_lines
from mcdcli.errors import EXIT_SOME_FAILED, UsageError, warn
from mcdcli.settings import load_settings

if TYPE_CHECKING:
    from mcdcli.scoring.tally import Tally

DEFAULT_SETTLE = 5.0

_unattended = partial(typer.Option, rich_help_panel="Unattended runs", show_default=False)

Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        readable=False,
        help="Write .csv, .tsv, .jsonl or .parquet, whole or not at all. Default: standard output.",
    ),
]
Incremental = Annotated[
    bool,
    _unattended("--incremental", help="Score only what is new or changed; keep the state in <output>.state."),
]
Settle = Annotated[
    float | None,
    _unattended(
        "--settle",
        metavar="SECONDS",
        help=f"Younger files wait for the next run. Default: {DEFAULT_SETTLE:g}.",
    ),
]
Rescore = Annotated[
    bool, _unattended("--rescore", help="Score everything again, as a changed model or setting requires.")
]
PrintReferrals = Annotated[
    bool, _unattended("--print-referrals", help="Print the items that became referred, for cron's mail.")
]
MetricsFile = Annotated[
    Path | None,
    _unattended("--metrics-file", metavar="FILE.prom", help="Write Prometheus gauges of the run."),
]
Scheduler = Annotated[
    str | None,
    _unattended("--scheduler", metavar="ADDRESS", help="Score on a Dask cluster, such as tls://host:8786."),
]


@with_settings()
def score(
    model: ModelArgument,
    inputs: InputsArgument,
    output: Output = None,
    config: ConfigOption = None,
    quiet: QuietOption = False,
    debug: DebugOption = False,
    incremental: Incremental = False,
    settle: Settle = None,
    rescore: Rescore = False,
    print_referrals: PrintReferrals = False,
    metrics_file: MetricsFile = None,
    scheduler: Scheduler = None,
    **flags: Any,
) -> None:
    """Write one row per item: its prediction, its uncertainty, and whether a human should look.

    Example: mcdcli score model.onnx photos/ --pixels imagenet -o results.csv

    Exit status: 0 done; 3 done, but some items could not be scored; 1 failed; 2 wrong usage; 75 locked.
    """
    from mcdcli.monitoring.recording import monitored
    from mcdcli.scoring.request import Request
    from mcdcli.scoring.tally import Tally

    began, tally = time.monotonic(), Tally()
    output = None if str(output) == "-" else output
    with _signals_interrupt(), monitored(metrics_file, tally, output):
        _check_unattended(incremental, output, settle, rescore, print_referrals)
        settings = load_settings(model, config, flags)
        request = Request(model, tuple(inputs), settings, config, output, metrics_file, scheduler, debug)
        with Progress("Scoring", quiet) as progress:
            watcher = progress if progress.shown else None
            if incremental:
                from mcdcli.scoring.incremental.update import update

                announce = partial(_print_referrals, progress=progress) if print_referrals else None
                update(
                    request, tally, DEFAULT_SETTLE if settle is None else settle, rescore, announce, watcher
                )
            else:
                from mcdcli.scoring.run import score as run

                run(request, tally, watcher, partial(open_table, progress=progress))
    if failures := tally.failure_warning():
        warn(failures)
    if not quiet:
        _summarise(tally, time.monotonic() - began, incremental)
    if tally.failed:
        raise typer.Exit(EXIT_SOME_FAILED)


def _check_unattended(
    incremental: bool, output: Path | None, settle: float | None, rescore: bool, print_referrals: bool
) -> None:
    if incremental and output is None:
        raise UsageError("--incremental adds to a results file; name it with -o.")
    given = {"--settle": settle is not None, "--rescore": rescore, "--print-referrals": print_referrals}
    for flag in (flag for flag in given if given[flag] and not incremental):
        raise UsageError(f"{flag} applies only to incremental runs; add --incremental, or remove it.")
    if settle is not None and not 0 <= settle < math.inf:
        raise UsageError(f"--settle takes a number of seconds from 0 up, not {settle:g}.")


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """A shutdown or a closed terminal ends the run as Ctrl-C does, so that no partial file stays behind."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Only the main thread may set handlers, and a signal that nohup ignores stays ignored.
    in_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if in_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _print_referrals(referrals: list[tuple[str, ...]], progress: Progress) -> None:
    with progress.paused():
        print_lines(["\t".join(map(printable, cells)) for cells in referrals])


def _summarise(tally: "Tally", seconds: float, incremental: bool) -> None:
    from mcdcli.scoring.tally import counted

    if incremental and not tally.items:
        say("Nothing new to score.")
    else:
        share = f" ({tally.referred / tally.items:.0%})" if tally.referred else ""
        referred = f"{tally.referred:,} referred{share}, " if tally.decides or tally.referred else ""
        say(
            f"{counted(tally.items, 'new item' if incremental else 'item')}: {tally.scored:,} scored, "
            f"{referred}{tally.failed:,} failed, in {seconds:.1f} s ({per_second(tally.items / seconds)})."
        )
    for line in filter(None, [*tally.notes, tally.saturation_hint()]):
        say(printable(line))
