"""`mcdcli audit`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from mcdcli import api
from mcdcli.cli.messages import wrapped
from mcdcli.cli.options import AsJson, Debug, with_flags
from mcdcli.errors import EXIT_BROKEN_PROMISE


@with_flags
def audit(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="A file that score wrote.")],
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
