"""--help, which shows a command's usual flags, and --help-all, which shows every flag."""

import inspect
from typing import Any

import typer
from typer.core import TyperCommand

from mcdcli.cli.repeats import refuse_repeats

GENERAL = "General"  # the group of the flags that belong to no other

# The flags that most runs of each command need, in the order in which they are shown.
USUAL_FLAGS = {
    "score": (
        "--output", "--config", "--passes", "--threshold", "--dropout", "--task", "--classes", "--pixels",
        "--scaler", "--id-column", "--only-referred", "--incremental",
    ),
    "inspect": (
        "--json", "--config", "--passes", "--dropout", "--dropout-at", "--task", "--classes", "--pixels", "--size",
    ),
    "evaluate": (
        "--labels", "--label-column", "--details", "--html", "--json", "--config", "--dropout", "--positive",
        "--pixels", "--case", "--group", "--ood",
    ),
    "adapt": (
        "--output", "--labels", "--label-column", "--set-aside", "--json", "--config", "--classes", "--positive",
        "--pixels", "--case",
    ),
    "calibrate": (
        "--output", "--labels", "--label-column", "--max-error", "--max-miss", "--refer-rate", "--coverage",
        "--config", "--dropout", "--positive", "--pixels", "--case",
    ),
    "report": (
        "--output", "--images", "--config", "--maps", "--since", "--reviewed", "--classes", "--sort", "--case",
        "--explain",
    ),
    "audit": ("--labels", "--label-column", "--config", "--since", "--group", "--case", "--json", "--quiet"),
}  # fmt: skip


class Command(TyperCommand):
    """A command whose help starts with its usual flags, and names no Python types."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*map(spelling_of, arguments_of(self)), "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        with formatter.indentation():
            # A paragraph that starts with \b is not wrapped, so the example can be pasted.
            formatter.write_text(inspect.cleandoc(self.help or "").replace("Example:", "\b\nExample:"))
        others = {each.opts[0]: each for each in flags_of(self)}
        usual = [others.pop(flag) for flag in USUAL_FLAGS[str(self.name)]]
        sections = {"Arguments": arguments_of(self), "Usual options": usual}
        if ctx.meta.get("help_all"):
            for option in others.values():
                sections.setdefault(group_of(option), []).append(option)
            sections[GENERAL] = sections.pop(GENERAL)  # last
        for title, parameters in sections.items():
            with formatter.section(title):
                formatter.write_dl([(spelling_of(each), help_of(each)) for each in parameters], col_max=24)
        if not ctx.meta.get("help_all"):
            formatter.write_paragraph()
            formatter.write_text(f"`mcdcli {self.name} --help-all` lists every option.")


def print_all_help(ctx: typer.Context, wanted: bool) -> None:
    """Print the help with every flag and exit, if --help-all was given."""
    if wanted:
        ctx.meta["help_all"] = True
        print(ctx.get_help(), flush=True)
        raise typer.Exit


def arguments_of(command: Any) -> list[Any]:
    return [each for each in command.params if each.param_type_name == "argument"]


def flags_of(command: Any) -> list[Any]:
    return [each for each in command.params if each.param_type_name == "option"]


def group_of(option: Any) -> str:
    return option.rich_help_panel or GENERAL


def spelling_of(parameter: Any) -> str:
    """Return an argument or an option as it is typed, such as "-o, --output FILE"."""
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    flags = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar}"


def help_of(parameter: Any) -> str:
    if parameter.param_type_name == "option" and parameter.required:
        return f"{parameter.help} Required."
    return str(parameter.help)
