"""`mcdcli score`."""

import time
from functools import partial
from typing import Any

import typer

from mcdcli import api
from mcdcli.cli.messages import say
from mcdcli.cli.options import Config, Debug, Inputs, Model, Quiet, with_flags
from mcdcli.cli.progress import Progress, per_second
from mcdcli.errors import EXIT_SOME_FAILED
from mcdcli.outputs.terminal import print_lines, printable
from mcdcli.scoring.tally import Tally, counted


@with_flags
def score(
    model: Model,
    inputs: Inputs,
    config: Config = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Write one row per item: its prediction, its uncertainty, and whether a human should look.

    Example: mcdcli score model.onnx photos/ --pixels imagenet -o results.csv

    Exit status: 0 done; 3 done, but some items could not be scored; 1 failed; 2 wrong usage; 75 locked.
    """
    began = time.monotonic()
    with Progress("Scoring", quiet) as progress:
        shown = None
        if flags["output"] in (None, "-"):
            from mcdcli.cli.table import open_standard_output

            shown = partial(open_standard_output, progress=progress)
        announce, watcher = partial(_print_referrals, progress=progress), progress if progress.shown else None
        tally = api.run_score(model, inputs, config, flags, watcher, shown, announce, debug)
    if not quiet:
        _summarise(tally, time.monotonic() - began, flags["incremental"])
    if tally.failed:
        raise typer.Exit(EXIT_SOME_FAILED)


def _print_referrals(referrals: list[tuple[str, ...]], progress: Progress) -> None:
    with progress.paused():
        print_lines(["\t".join(map(printable, cells)) for cells in referrals])


def _summarise(tally: Tally, seconds: float, incremental: bool) -> None:
    if incremental and not tally.items:
        say("Nothing new to score.")
    else:
        share = f" ({tally.referred / tally.items:.0%})" if tally.referred else ""
        referred = f"{tally.referred:,} referred{share}, " if tally.decides or tally.referred else ""
        referred += f"{tally.spot_checks:,} more picked for a spot check, " if tally.spot_checks else ""
        say(
            f"{counted(tally.items, 'new item' if incremental else 'item')}: {tally.scored:,} scored, "
            f"{referred}{tally.failed:,} failed, in {seconds:.1f} s ({per_second(tally.items / seconds)})."
        )
    for line in tally.notes:
        say(printable(line))
