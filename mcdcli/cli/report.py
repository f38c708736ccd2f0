"""`mcdcli report`."""

from pathlib import Path
from typing import Annotated

import typer

from mcdcli.cli.label_options import check_output, measure_name, parsed
from mcdcli.cli.messages import say
from mcdcli.cli.options import DebugOption, QuietOption
from mcdcli.cli.progress import Progress
from mcdcli.settings import load_settings, values


def report(
    results: Annotated[Path, typer.Argument(metavar="RESULTS", help="A file that score wrote.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The HTML page to write.")],
    images: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder that the ids are relative to, for pictures."),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Only items scored since a date, a time, or a span such as 24h or 7d."
        ),
    ] = None,
    reviewed: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Leave out the items that this CSV labels. Repeatable."),
    ] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The settings or policy that score used: for its classes and promise."
        ),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...", help="The labels to offer, or a file of them. Default: from the results."
        ),
    ] = None,
    positive: Annotated[
        str | None,
        typer.Option(
            metavar="A,B", help="The classes for the tab of confident positives. Default: a binary task's."
        ),
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="MEASURE", help="What orders the queue. Default: the measure that referred most."
        ),
    ] = None,
    picture_size: Annotated[
        str, typer.Option(metavar="N", help="The longer side of the embedded pictures, in pixels.")
    ] = "768",
    picture_budget: Annotated[
        str, typer.Option(metavar="MB", help="Embed pictures, from the top of the queue, up to this size.")
    ] = "50",
    quiet: QuietOption = False,
    debug: DebugOption = False,
) -> None:
    """Write the queue that a human works through, as one self-contained page.

    Example: mcdcli report results.csv --images photos/ -o review.html
    """
    from mcdcli.review import run as reporting

    options = reporting.ReportOptions(
        images=images,
        since=parsed("--since", reporting.moment, since),
        reviewed=tuple(reviewed or ()),
        positive=parsed("--positive", values.names, positive) or (),
        sort=parsed("--sort", measure_name, sort),
        picture_size=parsed("--picture-size", values.whole(16, 8192), picture_size),
        picture_budget=parsed("--picture-budget", values.above_zero, picture_budget),
    )
    settings = load_settings(None, config, {"classes": classes})
    check_output("-o", output, [results, config, *options.reviewed])
    with Progress("Making thumbnails", quiet) as progress:
        summary = reporting.report(results, output, settings, options, progress)
    if not quiet:
        say("\n".join(summary))
