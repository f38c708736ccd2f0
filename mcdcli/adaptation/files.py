"""The two files that `adapt` writes: the model, and the settings beside it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from mcdcli.adaptation.outputs import Outputs
from mcdcli.calibration.policy_file import stored_settings
from mcdcli.errors import UsageError
from mcdcli.inputs.text import files as text_files
from mcdcli.inputs.text.roles import token_roles
from mcdcli.models.adapted import read_adapted
from mcdcli.outputs.atomic import replace_together
from mcdcli.scoring.destinations import Named, check_destinations
from mcdcli.settings import Settings
from mcdcli.settings.loading import is_policy
from mcdcli.tasks import Task
from mcdcli.types import InputSpec

# These describe the old model's dropout and outputs. The new file holds its tokenizer itself.
_OF_OLD_MODEL: tuple[str, ...] = (
    "arch",
    "dropout",
    "dropout_at",
    "only_dropout",
    "stop_early",
    "output_kind",
    "output_name",
    "tokenizer",
)
_OF_OLD_MODEL += ("variance_head", "target_mean", "target_std", "tau", "threshold")
DIALECT = ("delimiter", "decimal", "encoding", "no_header")  # as flags, these describe one table alone
_HEADER = "# How to read the inputs and the outputs of the adapted model beside this file. Keep the two together.\n\n"


def check_outputs(output: Path, read: Iterable[Named]) -> None:
    """Refuse to replace anything but an earlier adapted model and its settings."""
    if output.suffix.lower() != ".onnx":
        raise UsageError(f"adapt writes an ONNX file; name one such as adapted.onnx, not {output}.")
    beside, is_adapted = output.with_suffix(".toml"), read_adapted(output) is not None
    check_destinations([("-o", output), ("-o", beside)], read, replaces_model=is_adapted)
    if beside.exists() and (is_policy(beside) or not is_adapted):
        raise UsageError(
            f"-o would overwrite {beside}, where the new model's settings belong; choose another name."
        )


def settings_text(
    settings: Settings, own: Task, outputs: Outputs, noise: tuple[float, ...], output: Path
) -> str:
    """Return the new model's settings file. What the old model declared is spelled out in it."""
    task, untyped = outputs.task, settings.with_layer("flag", {})
    settings = replace(
        settings,
        **{name: getattr(Settings, name) for name in _OF_OLD_MODEL},
        **{name: getattr(untyped, name) for name in DIALECT},
        declared="ignore",
        task=task.name,
        classes=task.names,
        positive=tuple(task.names[at] for at in task.positive),
        noise_std=noise,
    )
    if task.one_true_class:
        settings = replace(settings, output_kind="logits")
    if outputs.renamed is not None and settings.origin("refer_class") != "flag":
        renamed = {
            name: task.predictions[at] for name, at in zip(own.predictions, outputs.renamed, strict=True)
        }
        settings = replace(
            settings, refer_class=tuple(renamed[each] for each in settings.refer_class if each in renamed)
        )
    stored = stored_settings(settings, output.parent, with_defaults=False)
    return _HEADER + tomli_w.dumps(stored)


def text_notes(specs: Sequence[InputSpec], settings: Settings) -> dict[str, Any]:
    """Return the fields of `Adapted` that a text model needs, since its old neighbours stay behind."""
    if not (settings.text_column and token_roles(specs)):
        return {}
    return {
        "tokenizer": text_files.definition_of(settings),
        "text_configuration": text_files.configuration(settings),
    }


def write_files(output: Path, model: bytes, settings: str) -> list[str]:
    """Write both files, and return their names. Both are whole before either replaces an earlier one."""
    files = {output: model, output.with_suffix(".toml"): settings.encode()}
    replace_together(files)
    return list(map(str, files))
