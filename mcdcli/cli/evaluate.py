"""`mcdcli evaluate`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mcdcli.cli.label_options import (
    LABELS_HELP,
    LabelColumnOption,
    LabelIdColumnOption,
    check_output,
    wrapped,
)
from mcdcli.cli.messages import printable, say
from mcdcli.cli.options import (
    ConfigOption,
    DebugOption,
    InputsArgument,
    ModelArgument,
    QuietOption,
    with_settings,
)
from mcdcli.cli.progress import Progress
from mcdcli.errors import EXIT_SOME_FAILED
from mcdcli.settings import load_settings

if TYPE_CHECKING:
    from mcdcli.evaluation.panels import Table


@with_settings(without={"presentation"})
def evaluate(
    model: ModelArgument,
    inputs: InputsArgument,
    labels: Annotated[str, typer.Option(metavar="L", help=LABELS_HELP, rich_help_panel="Labels")],
    label_column: LabelColumnOption = None,
    label_id_column: LabelIdColumnOption = None,
    ood: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT", help="Foreign inputs that the model should not answer for. Repeatable."
        ),
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="Split by this column of the labels file or the table, or by folders."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page with charts.")
    ] = None,
    config: ConfigOption = None,
    quiet: QuietOption = False,
    debug: DebugOption = False,
    **flags: Any,
) -> None:
    """Measure, on labelled items, whether the uncertainty finds the model's mistakes.

    Each measure is compared with one plain pass and with referring at random.

    Example: mcdcli evaluate model.onnx photos/ --labels labels.csv --html evaluation.html
    """
    from mcdcli.evaluation import run as evaluation
    from mcdcli.labels.labelled import LabelOptions

    settings = load_settings(model, config, flags)
    if html:
        check_output("--html", html, [model, labels, config, *inputs, *(ood or ())])
    options = LabelOptions(labels, label_column, label_id_column, group)
    with Progress("Evaluating", quiet) as progress:
        result = evaluation.evaluate(model, inputs, settings, options, ood or (), progress)
    if html:
        evaluation.write_page(html, result)
    print(json.dumps(result.found, indent=2, allow_nan=False) if as_json else _text(result.found), flush=True)
    if not quiet:
        for note in result.found["notes"] + ([f"Wrote {html}."] if html else []):
            say(note)
    if result.found["unscored_items"]["count"]:
        raise typer.Exit(EXIT_SOME_FAILED)


def _text(found: Mapping[str, Any]) -> str:
    from mcdcli.evaluation.panels import rule_in_words, tables_of

    heading = (
        f"{found['model']} ({found['task']}) on {found['items']:,} labelled items. "
        "In brackets: 95% paired bootstrap intervals."
    )
    parts = [wrapped(heading), *map(_table_text, tables_of(found))]
    parts += [wrapped(rule)] if (rule := rule_in_words(found)) else []
    return "\n\n".join([*parts, "\n".join(["Verdict", *map(wrapped, found["findings"])])])


def _table_text(table: "Table") -> str:
    rows = [list(table.headings)]
    rows += [
        [printable(c.text) + (f" [{c.interval}]" if c.interval else "") for c in row] for row in table.rows
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        ("* " if at - 1 == table.marked else "  ") + "  ".join(map(str.ljust, row, widths)).rstrip()
        for at, row in enumerate(rows)
    ]
    note = table.note + (" * marks the best." if table.marked is not None else "")
    return "\n".join([table.title, *lines, *([wrapped(note)] if note else [])])
