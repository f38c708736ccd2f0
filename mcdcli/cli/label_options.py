"""The flags that evaluate and calibrate share, and the checks on what they and report are given."""

import shutil
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from mcdcli.cli.messages import printable
from mcdcli.errors import UsageError
from mcdcli.records import MEASURES
from mcdcli.settings.values import Parser, choice

LABELS_HELP = (
    "The true labels: a column of the input table, folders (each image's folder name), or a CSV of ids and "
    "labels."
)
LabelColumnOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The labels file's column of labels. Default: label.", rich_help_panel="Labels"
    ),
]
LabelIdColumnOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The labels file's column of ids. Default: the first.", rich_help_panel="Labels"
    ),
]


def parsed(flag: str, parse: Parser, text: str | None) -> Any:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise UsageError(f"{flag} {error}.") from error


def measure_name(text: str) -> Any:
    return choice(*MEASURES)(text.replace("-", "_"))


def check_output(flag: str, output: Path, sources: Iterable[str | Path | None]) -> None:
    """Before any work is done: the file can be written, and is not one that the command reads."""
    if output.is_dir():
        raise UsageError(f"{flag} {output} is a folder; name a file.")
    if not output.parent.is_dir():
        raise UsageError(f"{flag} {output}: the folder {output.parent} does not exist; create it first.")
    for source in sources:
        if source and output.exists() and Path(source).exists() and output.samefile(source):
            raise UsageError(f"{flag} {output} would overwrite a file that this command reads; name another.")


def wrapped(text: str) -> str:
    """A paragraph for a terminal."""
    width = min(shutil.get_terminal_size((110, 24)).columns, 110)
    return textwrap.fill(printable(text), max(width, 40), break_long_words=False, break_on_hyphens=False)
