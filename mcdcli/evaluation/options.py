"""The flags of `evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from mcdcli.inputs.given import as_inputs
from mcdcli.inputs.source import Input
from mcdcli.segmentation.truth.options import MaskOptions
from mcdcli.settings import values as v
from mcdcli.settings.options import declare


# fmt: off
@dataclass(frozen=True)
class EvaluateOptions(MaskOptions):
    ood: tuple[Input, ...] = declare(
        "Evaluation", (), as_inputs, "INPUT", "Foreign inputs that the model should not answer for. Repeatable.",
        repeatable=True)
    group: str | None = declare(
        "Evaluation", None, v.unless_empty(v.text), "COLUMN",
        "Split by this column of the labels file or the table, or by folders.")
    html: Path | None = declare(
        "Evaluation", None, v.path, "FILE", "Also write a self-contained page with charts.")
# fmt: on
