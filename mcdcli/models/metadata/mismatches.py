"""Where a run reads its items, or the model's outputs, otherwise than a statement says."""

from collections.abc import Mapping, Sequence
from typing import Any

from mcdcli.models.metadata.model_facts import ModelFacts
from mcdcli.models.metadata.statement import PRESETS, SCALING, Statement, alike, spelled, without
from mcdcli.models.naming import numbered_names
from mcdcli.settings import Settings
from mcdcli.tasks import TASKS, Multiclass, Regression
from mcdcli.tasks.regression import implies_regression

_SLACK = 2e-3  # people type a mean with three decimals


def has_scaling(settings: Settings) -> bool:
    return bool(settings.pixels or settings.input_mean)


def is_given(name: str, settings: Settings) -> bool:
    return settings.origin(name) not in ("model", "default")


def mismatch(statement: Statement, settings: Settings, facts: ModelFacts) -> str | None:
    """Say where the run differs from a statement, other than by the user's own flags and settings."""
    run = differing_in(statement, settings, facts)
    if not (differing := [name for name in run if not _is_chosen(name, settings)]):
        return None
    theirs, ours = (_words(differing, values) for values in (statement.values, run))
    return f"{statement.opening} declares {theirs}, but this run has {ours}"


def swaps_colours(statement: Statement, settings: Settings) -> bool:
    """Tell whether the run feeds RGB to a model that declares BGR, without the user having asked for that."""
    return bool(statement.values.get("bgr")) and not settings.bgr and not _is_chosen("bgr", settings)


def differing_in(statement: Statement, settings: Settings, facts: ModelFacts) -> dict[str, Any]:
    """Give the run's own values, where they are not those of the statement."""
    run = vars(settings) | {"classes": settings.classes or facts.names, "task": settings.task or facts.task}
    if not run["task"] and implies_regression(settings):
        run["task"] = Regression.name
    if not (has_scaling(settings) or facts.takes_levels):  # the run will ask for one
        run = without(run, *SCALING)
    elif not settings.pixels:
        run["pixels"] = "raw" if facts.takes_levels else "unit"
    return {name: run[name] for name in conflicts(statement.values, run)}


def conflicts(declared: Mapping[str, Any], run: Mapping[str, Any]) -> list[str]:
    """Return the names of declared settings that differ in effect. `run` need not hold all of them."""
    return [name for name in declared if name in run and not _agrees(name, declared, run)]


def _is_chosen(name: str, settings: Settings) -> bool:
    """Tell whether the user chose this setting. A policy spells out every one, so there only a flag counts."""
    related = SCALING if name in SCALING else ("resize", name) if name == "resize_to" else (name,)
    chosen = ("flag",) if settings.policy else ("flag", "file")
    return any(settings.origin(each) in chosen for each in related) or (
        name == "task" and implies_regression(settings)
    )


def _words(names: Sequence[str], values: Mapping[str, Any]) -> str:
    numbers = numbered_names(len(values.get("classes", ())))
    shown = {name: () if name == "classes" and values[name] == numbers else values[name] for name in names}
    return ", ".join(spelled(name, each) for name, each in shown.items() if each or name not in SCALING)


def _agrees(name: str, declared: Mapping[str, Any], run: Mapping[str, Any]) -> bool:
    theirs, ours = declared[name], run[name]
    if name in SCALING:
        pairs = zip(_in_levels(declared), _in_levels(run), strict=True)
        return all(alike(*pair, _SLACK) for pair in pairs)
    if name == "size":
        return ours in (None, theirs)
    if name == "resize_to":
        side = min(declared["size"])
        return declared["resize"] != run["resize"] or bool((theirs or side) == (ours or side))
    # transformers itself gives these two either way, by its backend and its version.
    if name == "interpolation":
        return bool(theirs.removeprefix("torchvision-") == ours.removeprefix("torchvision-"))
    if name == "crop_rounding":
        return True
    if name == "task" and theirs == Multiclass.name:  # of two classes too
        return ours is None or TASKS[ours].one_true_class
    if name == "classes":
        return [each.casefold() for each in theirs] == [each.casefold() for each in ours]
    return bool(theirs == ours)


def _in_levels(values: Mapping[str, Any]) -> list[list[float]]:
    """Return the mean and the std on the scale 0..255, in the model's order of channels."""
    mean, std = PRESETS.get(values["pixels"], (values["input_mean"] or (0,), values["input_std"] or (1,)))
    step = -1 if values["pixels"] == "imagenet" and values.get("bgr") else 1
    return [[x * (1 if values["pixels"] == "raw" else 255) for x in each[::step]] for each in (mean, std)]
