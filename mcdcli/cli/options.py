"""The flags that follow from the settings' declarations, for any command that runs a model."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from mcdcli.settings import DECLARATIONS, Settings
from mcdcli.settings.declarations import flag_of

Command = Callable[..., None]

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX, TorchScript or .pt2 file.")]
InputsArgument = Annotated[
    list[str],
    typer.Argument(metavar="INPUT", help="Image folders, images, tables, or - for standard input."),
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="Settings or a policy. Default: the TOML beside the model."
    ),
]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings and errors.")]
DebugOption = Annotated[bool, typer.Option("--debug", help="Show tracebacks and libraries' warnings.")]


def with_settings(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command's `**flags` one option per setting, but for the names and effects in `without`.

    A flag that was not typed arrives as None, so `flags` can go straight to `load_settings`.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        added = [
            _parameter(each.name, each.default)
            for each in fields(Settings)
            if each.name in DECLARATIONS and not {each.name, DECLARATIONS[each.name].effect} & set(without)
        ]
        command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in own + added}
        return command

    return decorate


def _parameter(name: str, default: Any) -> inspect.Parameter:
    declared = DECLARATIONS[name]
    option = typer.Option(
        flag_of(name),
        *([declared.short] if declared.short else []),
        metavar=declared.metavar or None,
        help=help_of(name, default),
        rich_help_panel=declared.group,
        show_default=False,
    )
    kind: Any = list[str] if declared.repeatable else str if declared.metavar else bool
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def help_of(name: str, default: Any) -> str:
    declared = DECLARATIONS[name]
    words = declared.help
    if declared.metavar and default not in (None, ()):
        words += f" Default: {default}."
    return words + (f" Also MCDCLI_{name.upper()}." if declared.effect == "speed" else "")
