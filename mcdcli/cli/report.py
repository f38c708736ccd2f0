"""`mcdcli report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mcdcli import api
from mcdcli.cli.messages import say
from mcdcli.cli.options import Debug, Quiet, with_flags
from mcdcli.cli.progress import Progress


@with_flags
def report(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="A file that score wrote.")],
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
    with Progress("Making thumbnails", quiet) as progress:
        summary = api.report(results, output, config, progress=progress, **flags)
    if not quiet:
        say("\n".join(summary))
