"""`mcdcli evaluate`."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import typer

from mcdcli import api
from mcdcli.cli.messages import say, wrapped
from mcdcli.cli.options import AsJson, Config, Debug, Inputs, Model, Quiet, with_flags
from mcdcli.cli.progress import Progress
from mcdcli.errors import EXIT_SOME_FAILED
from mcdcli.outputs.terminal import aligned, printable

if TYPE_CHECKING:
    from mcdcli.evaluation.panels import Panel


@with_flags
def evaluate(
    model: Model,
    inputs: Inputs,
    as_json: AsJson = False,
    config: Config = None,
    quiet: Quiet = False,
    debug: Debug = False,
    **flags: Any,
) -> None:
    """Measure, on labelled items, whether the uncertainty finds the model's mistakes.

    Each measure is compared with one plain pass and with referring at random.

    Example: mcdcli evaluate model.onnx photos/ --labels labels.csv --html evaluation.html
    """
    with Progress("Evaluating", quiet) as progress:
        found = api.evaluate(model, inputs, config=config, progress=progress, **flags)
    print(json.dumps(found, indent=2) if as_json else _text(found), flush=True)
    if not quiet:
        for note in found["notes"] + ([f"Wrote {flags['html']}."] if flags["html"] else []):
            say(note)
    if found["unscored_items"]["count"]:
        raise typer.Exit(EXIT_SOME_FAILED)


def _text(found: Mapping[str, Any]) -> str:
    from mcdcli.evaluation.panels import panels_of, rule_in_words

    cases = f" in {found['cases']:,} cases, which the figures count" if "cases" in found else ""
    heading = (
        f"{found['model']} ({found['task']}) on {found['items']:,} labelled items{cases}. "
        "In brackets: 95% paired bootstrap intervals."
    )
    parts = ["\n".join(["Verdict", *map(wrapped, found["findings"])])]
    parts += [wrapped(rule)] if (rule := rule_in_words(found)) else []
    return "\n\n".join([*parts, wrapped(heading), *map(_panel_text, panels_of(found))])


def _panel_text(panel: "Panel") -> str:
    rows = [list(panel.headings)]
    rows += [
        [printable(c.text) + (f" [{c.interval}]" if c.interval else "") for c in row] for row in panel.rows
    ]
    lines = [("* " if at - 1 == panel.marked else "  ") + line for at, line in enumerate(aligned(rows))]
    note = panel.note + (" * marks the best." if panel.marked is not None else "")
    return "\n".join([panel.title, *lines, *([wrapped(note)] if note else [])])
