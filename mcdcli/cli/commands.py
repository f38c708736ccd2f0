"""The commands. Each takes its arguments, calls the API, and prints. `with_flags` declares their `**flags`."""

import json
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mcdcli import api
from mcdcli.cli import summaries
from mcdcli.cli.messages import say, uses_colour, wrapped
from mcdcli.cli.options import AsJson, Config, Debug, Inputs, Model, Quiet, Results
from mcdcli.cli.progress import Progress
from mcdcli.errors import EXIT_BROKEN_PROMISE, EXIT_SOME_FAILED, McdcliError, UsageError
from mcdcli.outputs.formats import output_format
from mcdcli.outputs.terminal import print_lines, printable
from mcdcli.settings import Settings
from mcdcli.settings.commands import Invocation
from mcdcli.settings.loading import settings_beside
from mcdcli.tasks import Task

if TYPE_CHECKING:
    import pyarrow as pa

    from mcdcli.outputs.writers import Writer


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
        print_beside = partial(_print_beside, progress)
        open_rows = partial(_open_standard_output, print_beside) if flags["output"] in (None, "-") else None
        on_progress = progress if progress.shown else None
        tally = api.run_score(model, inputs, config, flags, on_progress, open_rows, print_beside)
    if not quiet:
        say(summaries.of_score(tally, time.monotonic() - began, flags["incremental"]))
        for note in tally.notes:
            say(printable(note))
    if tally.failed:
        raise typer.Exit(EXIT_SOME_FAILED)


def inspect(
    model: Model,
    as_json: AsJson = False,
    config: Config = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Show what a model is, where its dropout sits, and what to type next.

    Example: mcdcli inspect model.onnx --dropout 0.2 --dropout-at linear
    """
    facts = api.inspect(model, config, **flags)
    print(json.dumps(facts, indent=2) if as_json else summaries.of_inspect(facts))


def evaluate(
    model: Model,
    inputs: Inputs,
    as_json: AsJson = False,
    details: Annotated[bool, typer.Option("--details", help="Print every finding and table.")] = False,
    config: Config = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Say whether the model is fit for labelled items, whether its uncertainty finds its mistakes, and what to do.

    The model is compared with always giving the commonest answer, and dropout with one plain pass.

    Example: mcdcli evaluate model.onnx photos/ --labels labels.csv --html evaluation.html
    """
    if details and as_json:
        raise UsageError("--details does nothing with --json, which holds every figure; remove one of them.")
    with Progress("Evaluating", quiet) as progress:
        found = api.evaluate(model, inputs, config=config, progress=progress, **flags)
    invocation = Invocation.of(model, inputs, flags, config, api.FLAGS)
    text = json.dumps(found, indent=2) if as_json else summaries.of_evaluate(found, invocation, details)
    print(text, flush=True)
    if not quiet:
        for note in found["notes"]:
            say(note)
        if flags["html"]:
            say(f"Wrote {flags['html']}.")
    if found["unscored_items"]["count"]:
        raise typer.Exit(EXIT_SOME_FAILED)


def adapt(
    model: Model,
    inputs: Inputs,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The ONNX file to write. Its settings go beside it."
        ),
    ],
    as_json: AsJson = False,
    config: Config = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Learn from the labels: train a new head with dropout on the frozen model, and write it if it gains.

    Example: mcdcli adapt model.onnx photos/ --labels labels.csv -o adapted.onnx

    Exit status: 0 written; 1 no gain was shown, or it failed; 2 wrong usage.
    """
    with Progress("Adapting", quiet) as progress:
        found = api.adapt(model, inputs, config=config, output=output, progress=progress, **flags)
    print(json.dumps(found, indent=2) if as_json else wrapped(found["verdict"]), flush=True)
    if not quiet:
        for line in [*found["notes"], *summaries.after_adapt(found)]:
            say(line)
    if not found["gained"]:
        raise typer.Exit(McdcliError.exit_status)


def calibrate(
    model: Model,
    inputs: Inputs,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="The policy to write.")
    ] = None,
    as_json: AsJson = False,
    config: Config = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Choose the threshold that refers least while a target holds, and write it as a policy for score.

    With no target and no -o, show what the labels can promise at each workload, and write nothing.

    Example: mcdcli calibrate model.onnx photos/ --labels labels.csv --refer-rate 0.2 -o policy.toml
    """
    from mcdcli.calibration.shortfall import TargetOutOfReach

    try:
        with Progress("Calibrating", quiet) as progress:
            found = api.calibrate(model, inputs, config=config, output=output, progress=progress, **flags)
    except TargetOutOfReach as refusal:
        if as_json:
            print(json.dumps({"refused": str(refusal), **refusal.table}, indent=2), flush=True)
        elif refusal.choices:
            print(summaries.of_choices(refusal.table), end="\n\n", flush=True)
        raise
    print(json.dumps(found, indent=2) if as_json else summaries.of_calibrate(found), flush=True)
    if not quiet:
        for note in found["notes"]:
            say(note)
    if output and not quiet:
        named = "" if output == settings_beside(model) else f" --config {shlex.quote(str(output))}"
        say(f"\nWrote {' and '.join(found['files'])}.")
        say(f"Next: mcdcli score {shlex.quote(str(model))} INPUT{named}")
    if output and found["unscored"]:
        raise typer.Exit(EXIT_SOME_FAILED)


def report(
    results: Results,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The page to write, or a .csv for one row a case."
        ),
    ],
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The settings or policy that score used: for its classes and promise."
        ),
    ] = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Write the queue that a human works through, as one self-contained page.

    Example: mcdcli report results.csv --images photos/ -o review.html
    """
    with Progress("Making the page", quiet) as progress:
        summary = api.report(results, output, config, progress=progress, **flags)
    if not quiet:
        say("\n".join(summary))


def audit(
    results: Results,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The policy that score used.")] = None,
    as_json: AsJson = False,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Print only a broken promise, warnings and errors.")
    ] = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Test on labelled results whether a policy's promise is still true. Runs no model.

    Example: mcdcli audit results.csv --labels 'reviews/*.csv' --config policy.toml

    Exit status: 0 it holds, or it is too early to tell; 4 it is broken; 1 failed; 2 wrong usage.
    """
    found = api.audit(results, config=config, **flags)
    is_broken = found["verdict"] == "broken"
    if as_json:
        print(json.dumps(found, indent=2), flush=True)
    elif is_broken or not quiet:
        print("\n\n".join(map(wrapped, found["findings"])), flush=True)
    if is_broken:
        raise typer.Exit(EXIT_BROKEN_PROMISE)


COMMANDS = (score, inspect, evaluate, adapt, calibrate, report, audit)


@contextmanager
def _open_standard_output(
    print_beside: Callable[[list[str]], None], schema: "pa.Schema", settings: Settings, task: Task | None
) -> Iterator["Writer"]:
    from mcdcli.outputs.terminal_table import TerminalTable
    from mcdcli.outputs.writers import open_writer

    if (format := output_format(None, settings)) == "table" and task:
        table = TerminalTable(schema, task, settings.areas, print_beside, uses_colour(sys.stdout))
        yield table
        table.flush()
    else:
        with open_writer(None, format, schema) as writer:
            yield writer


def _print_beside(progress: Progress, lines: list[str]) -> None:
    """Print lines to the terminal on which the progress bar may stand."""
    with progress.paused():
        print_lines(lines)
