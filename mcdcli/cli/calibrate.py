"""`mcdcli calibrate`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from mcdcli.cli.label_options import (
    LABELS_HELP,
    LabelColumnOption,
    LabelIdColumnOption,
    check_output,
    measure_name,
    parsed,
    wrapped,
)
from mcdcli.cli.messages import say
from mcdcli.cli.options import (
    ConfigOption,
    DebugOption,
    InputsArgument,
    ModelArgument,
    QuietOption,
    with_settings,
)
from mcdcli.cli.progress import Progress
from mcdcli.errors import EXIT_SOME_FAILED, UsageError
from mcdcli.settings import load_settings, values
from mcdcli.settings.loading import settings_beside


def _target(metavar: str, words: str) -> Any:
    return typer.Option(metavar=metavar, help=words, rich_help_panel="Target", show_default=False)


@with_settings(without={"presentation", "threshold"})
def calibrate(
    model: ModelArgument,
    inputs: InputsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The policy to write.")],
    labels: Annotated[
        str | None,
        typer.Option(metavar="L", help=f"{LABELS_HELP} Optional for --refer-rate.", rich_help_panel="Labels"),
    ] = None,
    label_column: LabelColumnOption = None,
    label_id_column: LabelIdColumnOption = None,
    max_error: Annotated[
        str | None, _target("E", "At most this share of the items not referred may be wrong.")
    ] = None,
    max_miss: Annotated[
        str | None,
        _target("M", "At most this share of all positives may be called negative and not referred."),
    ] = None,
    refer_rate: Annotated[str | None, _target("R", "Refer at most this share of items.")] = None,
    coverage: Annotated[
        str | None, _target("C", "Regression: lower and upper hold at least this share of true values.")
    ] = None,
    confidence: Annotated[str, _target("P", "How sure the promise is. Default: 0.95.")] = "0.95",
    tolerance: Annotated[
        str | None,
        _target("X", "Regression: an answer further off than this is wrong. One, or one per output."),
    ] = None,
    measure: Annotated[
        str | None, _target("NAME", "The measure to put the threshold on. Default: the one that does best.")
    ] = None,
    temperature: Annotated[
        bool,
        typer.Option(
            "--temperature", help="Also fit a temperature to the probabilities.", rich_help_panel="Target"
        ),
    ] = False,
    novelty: Annotated[
        str | None,
        _target("RATE", "Also refer what lies further out than all but this share of ordinary items."),
    ] = None,
    config: ConfigOption = None,
    quiet: QuietOption = False,
    debug: DebugOption = False,
    **flags: Any,
) -> None:
    """Choose the threshold that refers least while a target holds, and write it as a policy for score.

    Example: mcdcli calibrate model.onnx photos/ --labels labels.csv --max-error 0.05 -o policy.toml
    """
    from mcdcli.calibration import run as calibration
    from mcdcli.calibration.targets import Target
    from mcdcli.labels.labelled import LabelOptions

    target = Target(
        max_error=parsed("--max-error", values.fraction, max_error),
        max_miss=parsed("--max-miss", values.fraction, max_miss),
        refer_rate=parsed("--refer-rate", values.fraction, refer_rate),
        coverage=parsed("--coverage", values.fraction, coverage),
        confidence=parsed("--confidence", values.fraction, confidence),
        tolerance=parsed("--tolerance", values.commas(values.above_zero), tolerance) or (),
        measure=parsed("--measure", measure_name, measure),
        temperature=temperature,
        novelty=parsed("--novelty", values.fraction, novelty),
    )
    if not labels and target.needs_labels:
        raise UsageError("This target needs --labels: a column, folders, or a CSV of ids and labels.")
    settings, untyped = (load_settings(model, config, each, keep_policy=False) for each in (flags, {}))
    # The settings file may be overwritten: the policy takes over all that it says.
    check_output("-o", output, [model, labels, settings.scaler, *settings.ensemble, *inputs])
    options = LabelOptions(labels, label_column, label_id_column) if labels else None
    with Progress("Calibrating", quiet) as progress:
        result = calibration.calibrate(model, inputs, settings, untyped, options, target, output, progress)
    print("\n\n".join(map(wrapped, result.paragraphs)), flush=True)
    if not quiet:
        for note in result.notes:
            say(note)
        named = "" if output == settings_beside(model) else f" --config {shlex.quote(str(output))}"
        say(f"\nWrote {' and '.join(map(str, result.files))}.")
        say(f"Next: mcdcli score {shlex.quote(str(model))} INPUT{named}")
    if result.unscored:
        raise typer.Exit(EXIT_SOME_FAILED)
