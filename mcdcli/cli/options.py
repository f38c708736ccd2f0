"""The flags that follow from the declarations, and those that every command has."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from mcdcli.api import FLAGS
from mcdcli.cli.help import print_all_help
from mcdcli.settings.options import Declaration, flag_of

Command = Callable[..., None]

Model = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="An ONNX, TorchScript or .pt2 file, or a Hugging Face or timm folder.",
    ),
]
Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="Folders, images, arrays, tables, or - for standard input."),
]
Results = Annotated[Path, typer.Argument(metavar="RESULTS", help="A file that score wrote.")]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="A policy, or settings that override the TOML beside the model."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings and errors.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks and libraries' warnings.")]
_HelpAll = Annotated[
    bool,
    typer.Option(
        "--help-all",
        callback=print_all_help,
        is_eager=True,
        help="List every option. -h and --help list the usual ones.",
    ),
]


def with_flags(command: Command) -> Command:
    """Give a command's `**flags` an option for each of its declarations. One that was not typed is None."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    added = [_parameter(name, *each) for name, each in FLAGS[command.__name__].items()]
    added.append(
        inspect.Parameter("help_all", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_HelpAll)
    )
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in own + added}
    return command


def _parameter(name: str, declared: Declaration, default: Any) -> inspect.Parameter:
    option = typer.Option(
        f"{flag_of(name)}/{flag_of('no_' + name)}" if declared.negatable else flag_of(name),
        *([declared.short] if declared.short else []),
        metavar=declared.metavar or None,
        help=_help_of(name, declared, default),
        rich_help_panel=declared.group,
    )
    kind: Any = str if declared.metavar else bool
    if declared.repeatable:
        kind = list[str]
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _help_of(name: str, declared: Declaration, default: Any) -> str:
    words = declared.help
    if declared.metavar and default not in (None, ()):
        words += f" Default: {default}."
    if declared.effect == "speed":
        words += f" Also MCDCLI_{name.upper()}."
    return words
