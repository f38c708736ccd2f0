"""`mcdcli calibrate`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from mcdcli import api
from mcdcli.cli.messages import say, wrapped
from mcdcli.cli.options import Config, Debug, Inputs, Model, Quiet, with_flags
from mcdcli.cli.progress import Progress
from mcdcli.errors import EXIT_SOME_FAILED
from mcdcli.settings.loading import settings_beside


@with_flags
def calibrate(
    model: Model,
    inputs: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The policy to write.")],
    config: Config = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Choose the threshold that refers least while a target holds, and write it as a policy for score.

    Example: mcdcli calibrate model.onnx photos/ --labels labels.csv --max-error 0.05 -o policy.toml
    """
    with Progress("Calibrating", quiet) as progress:
        found = api.calibrate(model, inputs, config=config, output=output, progress=progress, **flags)
    names = ("promise", "condition", "rule", "evidence", "groups", "misses")
    parts = [found[name] for name in names if name in found]
    parts += [found["int8"]["words"]] if found.get("int8", {}).get("used") else []
    print("\n\n".join(map(wrapped, parts + found["advice"])), flush=True)
    if not quiet:
        for note in found["notes"]:
            say(note)
        named = "" if output == settings_beside(model) else f" --config {shlex.quote(str(output))}"
        say(f"\nWrote {' and '.join(found['files'])}.")
        say(f"Next: mcdcli score {shlex.quote(str(model))} INPUT{named}")
    if found["unscored"]:
        raise typer.Exit(EXIT_SOME_FAILED)
