"""What a model is, where its dropout sits, and what to type next."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mcdcli.errors import McdcliError, NoDropoutError
from mcdcli.inputs.encoders.pixels import make_image_encoder
from mcdcli.models.description import Description, Plan, is_window
from mcdcli.models.network import Network
from mcdcli.models.survey import ShapeRefusedError
from mcdcli.records import InputSpec, Shape
from mcdcli.sampling.loading import input_specs
from mcdcli.sampling.task import AmbiguousTaskError, meaning_of
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads
from mcdcli.settings.options import flag_of

_USUAL_SIZES = (224, 28, 32, 64, 96, 128, 256, 299, 384, 512)


@dataclass(frozen=True)
class _Trial:
    item_shape: Shape
    assumed: bool  # neither the model nor the settings gave the size
    plan: Plan
    engine: str


def inspect_model(model: Path, settings: Settings, typed: Mapping[str, Any]) -> dict[str, Any]:
    """The facts as JSON holds them. `typed` are the user's flags, which the suggested command repeats."""
    network = Network(model, settings, available_threads(settings))
    description = network.description
    (spec,) = input_specs(description, settings)
    trial = _try_shapes(network, spec, settings)
    meaning, missing = None, _missing_flags(description, spec, trial, settings)
    try:
        meaning = meaning_of(description, trial.plan, trial.item_shape, settings) if trial else None
    except AmbiguousTaskError as error:
        missing[error.flag] = str(error)
    if meaning and meaning.may_be_values:
        missing["--task TASK"] = (
            "TASK is multiclass if the unsquashed outputs are class logits, or regression if they are values."
        )
    inputs = "IMAGES" if _takes_images(description, spec, settings) else "TABLE"
    advice = list(missing.values())
    if inputs == "TABLE" and len(spec.shape or ()) == 3:
        advice.append("This shape suits windows of sensor readings. For pictures, give IMAGES and --pixels.")
    return {
        "model": str(model),
        "format": description.format,
        "sha256": network.hash,
        "inputs": [{"name": spec.name, "dtype": spec.dtype, "item_shape": spec.shape}],
        "outputs": [
            {"name": each.name, "used": each.name in description.chosen, "ends_in": each.squash}
            for each in description.outputs
        ],
        "item_shape": trial and trial.item_shape,
        "item_shape_assumed": bool(trial and trial.assumed),
        "output_shape": trial and trial.plan.output_shape,
        "task": meaning.readout.task if meaning else settings.task,
        "task_assumed": bool(meaning and meaning.assumed),
        "output_kind": meaning and meaning.kind,
        "classes": meaning and meaning.readout.names,
        "dropout_sites": _sites(description, trial),
        "inactive_dropout": description.dormant,
        "warnings": description.warnings,
        "layers": [
            {"name": each.name, "kind": each.kind} for each in description.layers if each.kind != "recurrent"
        ],
        "share_run_once": trial and trial.plan.share_once,
        "engine": trial and trial.engine,
        "batches": trial and trial.plan.most != 1,
        "command": shlex.join(
            ["mcdcli", "score", str(model), inputs, *_spelled(typed), *" ".join(missing).split()]
        ),
        "advice": advice,
    }


def _spelled(typed: Mapping[str, Any]) -> Iterator[str]:
    for name, given in typed.items():
        several = isinstance(given, list | tuple)
        if several and name != "ensemble":
            given, several = ",".join(map(str, given)), False
        for value in given if several else [] if given in (None, False, "") else [given]:
            yield from [flag_of(name)] if value is True else [flag_of(name), str(value)]


def _sites(description: Description, trial: _Trial | None) -> list[dict[str, Any]]:
    sites = trial.plan.sites if trial else description.sites
    shapes: list[Shape | None] = [None] * len(sites)
    for at, place in enumerate(trial.plan.places if trial else ()):
        shapes[at] = tuple(n for axis, n in enumerate(place.shape) if (axis, n) != (place.axis or 0, 1))
    return [
        {"name": site.name, "rate": site.rate, "kind": site.kind, "shape": shape, "inserted": site.inserted}
        for site, shape in zip(sites, shapes, strict=True)
    ]


def _takes_images(description: Description, spec: InputSpec, settings: Settings) -> bool:
    if settings.pixels or settings.size:
        return True
    if spec.shape is not None:
        return len(spec.shape) == 3 and not is_window(spec.shape)
    first = [layer.kind for layer in description.layers[:1]]
    return spec.width is None and first != ["recurrent"] and spec.dtype != "int64"


def _try_shapes(network: Network, spec: InputSpec, settings: Settings) -> _Trial | None:
    shapes, assumed = _shapes_to_try(network.description, spec, settings)
    for shape in shapes:
        try:
            plan, program = network.compile((shape,))
        except ShapeRefusedError:
            if not assumed:
                raise
        else:
            return _Trial(shape, assumed, plan, program.engine)
    return None


def _shapes_to_try(description: Description, spec: InputSpec, settings: Settings) -> tuple[list[Shape], bool]:
    """Shapes of one item, and whether they are guesses."""
    if spec.shape is not None and all(spec.shape):
        return [tuple(size or 0 for size in spec.shape)], False
    if not _takes_images(description, spec, settings):
        if spec.shape is None:
            width = spec.width or next((layer.fan_in for layer in description.layers), 1)
            return [(width,), (8, width)], True
        return [tuple(size or 8 for size in spec.shape)], True
    # Scaling does not alter the shape, and is not needed yet.
    settings = replace(settings, pixels="raw", input_mean=(), input_std=())
    if settings.size:
        return [make_image_encoder(spec, settings).item_shape], False
    shapes = []
    for side in _USUAL_SIZES:
        with suppress(McdcliError):
            shapes.append(make_image_encoder(spec, replace(settings, size=(side, side))).item_shape)
    free = [tuple(size or side for size in spec.shape) for side in _USUAL_SIZES] if spec.shape else []
    return shapes or free, True


def _missing_flags(
    description: Description, spec: InputSpec, trial: _Trial | None, settings: Settings
) -> dict[str, str]:
    """Flags that scoring still needs, each with advice. What only the user can know is left in capitals."""
    missing = {}
    if _takes_images(description, spec, settings):
        if not (settings.pixels or settings.input_mean or spec.dtype == "uint8"):
            missing["--pixels RANGE"] = (
                "RANGE is how pixels were scaled in training: unit (0..1), raw (0..255), signed (-1..1) or imagenet."
            )
        if trial is None or trial.assumed:
            missing["--size HxW"] = "HxW is the image size used in training, which the file does not record."
    if description.sites or settings.ensemble:
        return missing
    if not description.takes_dropout:
        missing["--ensemble MODEL"] = (
            "The model has no layer that could take dropout. MODEL is another fit of it; repeat the flag for each."
        )
    else:
        missing[f"--dropout {NoDropoutError.RATE}"] = (
            "--dropout inserts dropout before the last layer; `mcdcli evaluate` shows whether that rate helps."
        )
    return missing
