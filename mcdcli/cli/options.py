"""The flags that follow from the declarations, and those that every command has."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from mcdcli.api import FLAGS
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
    typer.Argument(metavar="INPUT", help="Folders, images, arrays, tables, or - for standard input."),
]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="A policy; or settings, which lie over the TOML beside the model."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings and errors.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show tracebacks and libraries' warnings.")]


def with_flags(command: Command) -> Command:
    """Give a command's `**flags` an option for each of its declarations. One that was not typed is None."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    added = [_parameter(name, *each) for name, each in FLAGS[command.__name__].items()]
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in own + added}
    return command


def _parameter(name: str, declared: Declaration, default: Any) -> inspect.Parameter:
    option = typer.Option(
        f"{flag_of(name)}/{flag_of('no_' + name)}" if declared.negatable else flag_of(name),
        *([declared.short] if declared.short else []),
        metavar=declared.metavar or None,
        help=help_of(name, declared, default),
        rich_help_panel=declared.group,
        show_default=False,
    )
    kind: Any = list[str] if declared.repeatable else str if declared.metavar else bool
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def help_of(name: str, declared: Declaration, default: Any) -> str:
    words = declared.help
    if declared.metavar and default not in (None, ()):
        words += f" Default: {default}."
    return words + (f" Also MCDCLI_{name.upper()}." if declared.effect == "speed" else "")
