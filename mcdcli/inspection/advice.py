"""The flags that scoring still needs, and a command with them. What only the user can know is left in capitals."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcdcli.errors import NoDropoutError
from mcdcli.inputs.encoding.flags import FILLS_GAPS, fills_gaps
from mcdcli.inputs.text.files import tokenizer_file
from mcdcli.inputs.text.roles import looks_like_text, takes_one_text, token_roles, unconfirmed_length
from mcdcli.inspection.trial import Trial
from mcdcli.models.description import Description
from mcdcli.models.gpu.choosing import may_start_gpu
from mcdcli.models.network import Network
from mcdcli.sampling.budget import auto_passes, cost
from mcdcli.sampling.gpu_advice import gpu_advice
from mcdcli.sampling.stopping import can_stop
from mcdcli.settings import Settings
from mcdcli.settings.commands import as_argument, spelled_flags
from mcdcli.settings.values import AUTO
from mcdcli.tasks import Task
from mcdcli.types import InputSpec

TEXT_COLUMN = "COLUMN"


def with_text_column(specs: Sequence[InputSpec], settings: Settings) -> Settings:
    """Put a placeholder for --text-column into the settings, if the model takes a text and no column is named."""
    if settings.text_column or settings.input:
        return settings
    for_text = replace(settings, text_column=TEXT_COLUMN)
    has_tokenizer = token_roles(specs) and tokenizer_file(for_text)
    if has_tokenizer or looks_like_text(specs) or (len(specs) == 1 and takes_one_text(specs[0])):
        return for_text
    return settings


def command_for(model: Path, inputs: str, typed: Mapping[str, Any], missing: Mapping[str, str]) -> str:
    flags = [*spelled_flags(typed), *shlex.split(" ".join(missing))]
    return shlex.join(["mcdcli", "score", as_argument(str(model)), inputs, *flags])


def for_inputs(
    specs: Sequence[InputSpec], picture: InputSpec | None, trial: Trial | None, settings: Settings
) -> dict[str, str]:
    """Return the flags that the model's inputs still need, each with its explanation."""
    several, of_table = len(specs) > 1, [spec for spec in specs if spec is not picture]
    missing = _for_picture(picture, several, trial, settings) if picture else {}
    missing |= _for_columns(of_table, several, settings)
    if not several and of_table and specs[0].shape is None and trial and len(trial.plan.shapes[0]) > 1:
        missing["--shape AxB"] = "AxB is one item's shape, such as its steps by its features."
    return missing


def _for_picture(spec: InputSpec, several: bool, trial: Trial | None, settings: Settings) -> dict[str, str]:
    missing = {}
    if several and not settings.image_column:
        missing["--image-column PATHS"] = (
            f"PATHS is the table's column of image files, for the input {spec.name}."
        )
    if not (settings.pixels or settings.input_mean or spec.dtype == "uint8"):
        missing["--pixels RANGE"] = (
            "RANGE is how pixels were scaled in training: unit (0..1), raw (0..255), signed (-1..1) or imagenet."
        )
    if (trial is None or trial.assumed) and not settings.size and not (spec.shape and all(spec.shape)):
        missing["--size HxW"] = "HxW is the image size used in training, which the file does not record."
    # A settings file that gives the scaling was written by someone who knew the training.
    if settings.origin("resize") == "default" and "file" not in map(
        settings.origin, ("pixels", "input_mean")
    ):
        missing["--resize stretch"] = (
            "--resize must match training too. stretch is Resize((H, W)); for Resize(256) and CenterCrop(224), "
            "give --resize crop --resize-to 256."
        )
    return missing


def for_texts(specs: Sequence[InputSpec], settings: Settings) -> dict[str, str]:
    """Return the flags that a model of texts still needs."""
    missing, roles = {}, token_roles(specs) if settings.text_column else {}
    if settings.text_column == TEXT_COLUMN:
        missing[f"--text-column {TEXT_COLUMN}"] = (
            f"{TEXT_COLUMN} is the table's column of texts; repeat the flag for a pair."
        )
    if roles and not settings.own_tokenizer and tokenizer_file(settings) is None:
        missing["--tokenizer FILE"] = (
            "FILE is the tokenizer.json from training, which does not lie beside the model."
        )
    if roles and (length := unconfirmed_length(specs, settings)):
        missing[f"--shape {length}"] = (
            f"--shape {length} says that the model was trained on texts padded to that length, as it takes no mask."
        )
    return missing


def _for_columns(specs: Sequence[InputSpec], several: bool, settings: Settings) -> dict[str, str]:
    """Return the flags for the inputs that a table feeds."""
    missing, roles = for_texts(specs, settings), token_roles(specs) if settings.text_column else {}
    for spec in specs:
        count = math.prod(size or 0 for size in spec.shape) if spec.shape is not None else spec.width
        if spec.name in roles or spec.name in dict(settings.input):
            continue
        if several and count != 1:
            columns = f"{count:,} columns" if count else "columns"
            missing[f"--input {shlex.quote(spec.name + '=A,B')}"] = (
                f"A,B are the {columns} for {spec.name}, in the order of training."
            )
        if spec.shape and spec.shape.count(None) > 1 and not settings.size:
            named = f"{spec.name}=" if several else ""
            missing[f"--shape {shlex.quote(named + 'AxB')}"] = (
                f"AxB is the shape of one item for {spec.name}."
            )
    return missing


def for_dropout(description: Description, settings: Settings) -> dict[str, str]:
    if description.sites or settings.ensemble:
        return {}
    if not description.takes_dropout:
        words = "The model has no layer that could take dropout. MODEL is another fit of it; repeat the flag for each."
        return {"--ensemble MODEL": words}
    words = (
        "--dropout inserts dropout before the last layer; `mcdcli evaluate` shows whether that rate helps."
    )
    return {f"--dropout {NoDropoutError.RATE}": words}


def for_threshold(description: Description, task: Task | None, settings: Settings) -> dict[str, str]:
    has_default = task is None or task.default_thresholds()
    has_small_spread = description.inactive_dropout or description.spread_warnings
    if has_small_spread and has_default and settings.threshold is None:
        words = "X is a limit of your own, as the spread is too small for the default; or calibrate."
        return {"--threshold std=X": words}
    return {}


def hints(
    description: Description, specs: Sequence[InputSpec], several: bool, settings: Settings
) -> Iterator[str]:
    """Give hints on the inputs that a table feeds."""
    roles = token_roles(specs) if settings.text_column else {}
    own = [spec for spec in specs if spec.name not in roles]
    if several and any(spec.shape in ((), (1,)) for spec in own):
        yield "An input of one value takes the column of its name; --input NAME=COLUMN gives it another."
    if own and description.looks_up and not roles and not settings.categories:
        yield "The model looks codes up. Where the table holds them as text, list them with --categories FILE.json."
    if settings.missing == "refer" and any(map(fills_gaps, own)):
        yield FILLS_GAPS
    if not several and any(len(spec.shape or ()) == 3 for spec in own):
        yield "This shape suits windows of sensor readings. For pictures, give IMAGES and --pixels."


def passes_and_cost(trial: Trial | None, settings: Settings) -> dict[str, Any]:
    """Return T, and its cost in plain passes for an item that does not stop early."""
    if trial is None or not trial.plan.sites:
        return {"passes": None, "cost": None}
    passes = settings.passes or auto_passes([trial.plan])
    return {"passes": passes, "cost": cost([trial.plan], passes)}


def on_passes(trial: Trial | None, task: Task | None, settings: Settings) -> Iterator[str]:
    """Suggest the flags that suit this model's cost."""
    if trial is None or not trial.plan.sites or settings.policy:
        return
    if (free := auto_passes([trial.plan])) > Settings.passes:
        if free > settings.passes > AUTO:
            yield f"Passes are nearly free here: -T auto gives {free:,}, which steadies the flags."
        return
    if (task is None or can_stop(task)) and not settings.stop_early:
        yield "Passes are costly here: with --stop-early, an item whose passes agree stops sooner."
    if len(trial.plan.sites) > 1 and not settings.only_dropout:
        yield "--only-dropout last is cheaper still, but its spread is another; `mcdcli evaluate` compares them."


def on_gpus(network: Network, trial: Trial | None, takes_pictures: bool, settings: Settings) -> Iterator[str]:
    """Suggest the flags that suit this model on a GPU, if a run here could use one."""
    if trial and not network.fallback and (network.device != "cpu" or may_start_gpu(settings)):
        passes = settings.passes or auto_passes([trial.plan])
        yield from gpu_advice([trial.plan], settings, passes, None, takes_pictures)
