"""The object that `inspect --json` prints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcdcli.inspection import advice
from mcdcli.inspection.examination import examine
from mcdcli.inspection.metadata import declared_rows
from mcdcli.inspection.trial import Trial
from mcdcli.models.description import Description
from mcdcli.settings import Settings
from mcdcli.types import InputSpec, Shape, type_name


def inspect_model(model: Path, settings: Settings, typed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the facts as JSON holds them. `typed` are the user's flags, which the suggested command repeats."""
    found = examine(model, settings)
    resolved, settings, network, specs = found.resolved, found.settings, found.network, found.specs
    picture, trial, item_shape, decoder = found.picture, found.trial, found.item_shape, found.decoder
    description, task, missing = network.description, decoder.task if decoder else None, found.missing
    several, of_table = len(specs) > 1, [spec for spec in specs if spec is not picture]
    return {
        "model": str(model),
        "format": network.stored_as if network.is_exported else description.format,
        "sha256": network.hash,
        "inputs": [_input(spec, trial.plan.shapes[at] if trial else None) for at, spec in enumerate(specs)],
        "outputs": [
            {"name": each.name, "used": each.name in description.chosen, "ends_in": each.final_activation}
            for each in description.outputs
        ],
        "item_shape": item_shape and tuple(size or None for size in item_shape),
        "item_shape_assumed": bool(trial and trial.assumed),
        "output_shape": trial and trial.plan.output_shape,
        "task": task.name if task else settings.task,
        "task_assumed": bool(decoder and decoder.assumed),
        "output_kind": decoder and decoder.kind,
        "classes": task and task.names,
        "dropout_sites": _sites(description, trial),
        "inactive_dropout": description.inactive_dropout,
        "warnings": [*description.warnings, *description.spread_warnings, *resolved.warnings],
        "layers": [
            {"name": each.name, "kind": each.kind} for each in description.layers if each.kind != "recurrent"
        ],
        "share_run_once": trial and trial.plan.share_once,
        **advice.passes_and_cost(trial, settings),
        "engine": trial and trial.engine,
        "batches": trial and trial.plan.most != 1,
        "command": advice.command_for(model, "TABLE" if of_table else "IMAGES", typed, missing),
        "advice": [
            *missing.values(),
            *advice.hints(description, of_table, several, settings),
            *advice.on_passes(trial, task, settings),
            *advice.on_gpus(network, trial, picture is not None, settings),
        ],
        "declared": declared_rows(resolved),
    }


def _input(spec: InputSpec, tried: Shape | None) -> dict[str, Any]:
    found: dict[str, Any] = {"name": spec.name, "dtype": type_name(spec.dtype), "item_shape": spec.shape}
    if tried and tried != spec.shape and all(tried):
        found["tried_at"] = tried
    if spec.categories:
        found["categories"] = spec.categories
    return found


def _sites(description: Description, trial: Trial | None) -> list[dict[str, Any]]:
    sites = trial.plan.sites if trial else description.sites
    shapes: list[tuple[int | None, ...] | None] = [None] * len(sites)
    if trial:
        for at, place in enumerate(trial.plan.places):
            shapes[at] = tuple(
                None if place.shape_growth[axis : axis + 1] > (0,) else n
                for axis, n in enumerate(place.shape)
                if (axis, n) != (place.axis or 0, 1)
            )
    return [
        {"name": site.name, "rate": site.rate, "kind": site.kind, "shape": shape, "inserted": site.inserted}
        for site, shape in zip(sites, shapes, strict=True)
    ]
