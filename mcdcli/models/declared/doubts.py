"""Warnings for a run that does not do what its model declares."""

from collections.abc import Mapping, Sequence
from typing import Any

from mcdcli.models.declared.comparing import conflicts
from mcdcli.models.declared.layer import has_scaling, is_given
from mcdcli.models.declared.model_facts import ModelFacts
from mcdcli.models.declared.statement import IGNORE, PICTURES, SCALING, Statement, spelled, without
from mcdcli.settings import Settings

_OF_REGRESSION = ("tau", "noise_std", "variance_head", "target_mean", "target_std")


def differing_in(statement: Statement, settings: Settings, facts: ModelFacts) -> dict[str, Any]:
    """The run's own values, where they are not those of the statement."""
    run = vars(settings) | {"classes": settings.classes or facts.names, "task": settings.task or facts.task}
    if not run["task"] and any(getattr(settings, name) for name in _OF_REGRESSION):
        run["task"] = "regression"
    if not (has_scaling(settings) or facts.takes_levels):  # the run will ask for one
        run = without(run, *SCALING)
    elif not settings.pixels:
        run["pixels"] = "raw" if facts.takes_levels else "unit"
    return {name: run[name] for name in conflicts(statement.values, run)}


def doubts_about(
    statement: Statement, settings: Settings, facts: ModelFacts, remedy: str, deliberate: bool = False
) -> list[str]:
    """With `deliberate`, a flag that differs is no cause for one."""
    run = differing_in(statement, settings, facts)
    differing = [name for name in run if not (deliberate and _chosen(name, settings))]
    doubts = []
    if statement.obstacle:
        doubts.append(
            f"{statement.opening} declares {statement.obstacle}, which mcdcli cannot follow exactly, so it is not "
            f"applied. Check {'--pixels, --size and --resize' if statement.topic == PICTURES else '--classes'}; "
            f"{IGNORE} silences this."
        )
    if differing:
        theirs, ours = (_words(differing, values) for values in (statement.values, run))
        doubts.append(f"{statement.opening} declares {theirs}, but this run has {ours}. {remedy}.")
    return doubts


def _chosen(name: str, settings: Settings) -> bool:
    return any(is_given(each, settings) for each in (SCALING if name in SCALING else (name,)))


def _words(names: Sequence[str], values: Mapping[str, Any]) -> str:
    numbers = tuple(map(str, range(len(values.get("classes", ())))))
    shown = {name: () if name == "classes" and values[name] == numbers else values[name] for name in names}
    return ", ".join(spelled(name, each) for name, each in shown.items() if each or name not in SCALING)
