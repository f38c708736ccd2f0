"""What to do after an evaluation, and the command that does it."""

import math
from dataclasses import dataclass
from typing import Any

from mcdcli.adaptation.options import USUAL_SET_ASIDE
from mcdcli.adaptation.run import FEWEST
from mcdcli.evaluation.assessment import Found, noun_of
from mcdcli.evaluation.fitness import SELECTED, UNDECIDED, UNFIT, WEAK
from mcdcli.sampling.sampler import Sampler
from mcdcli.settings import Settings
from mcdcli.settings.commands import Invocation, unused_name


@dataclass(frozen=True)
class Situation:
    """What bears on the next step, beside the figures."""

    sampler: Sampler
    settings: Settings
    can_calibrate: bool  # on these labels; it refuses those that are no random sample
    drawn: int  # how many of the labelled items, or cases, were drawn at random
    group_column: str | None  # of the input table, if only --group keeps it from being a feature

    @property
    def bar_to_adapting(self) -> str | None:
        """Name what `adapt` does not take, if the model is such."""
        if self.sampler.task.per_pixel:
            return "a segmentation"
        if len(self.sampler.members) > 1:
            return "an ensemble"
        return "a model that runs on torch" if self.sampler.members[0].program.engine == "torch" else None


def next_step(found: Found, situation: Situation) -> dict[str, Any]:
    """Return the `words`, the `command`, and the `flags` that it needs beside the evaluation's own."""
    verdict, unit, bar = found["fitness"]["verdict"], noun_of(found), situation.bar_to_adapting
    should_learn = verdict in (UNFIT, WEAK) or found["fitness"]["retraining_pays"]
    check = "check the labels and the input's scaling, and then " if verdict == UNFIT else ""
    command, flags = "calibrate", dict[str, Any]()
    words = "see what can be promised at each workload"
    can_adapt = found[unit] - math.ceil(USUAL_SET_ASIDE * situation.drawn) >= FEWEST
    if should_learn and not bar and can_adapt:
        command, flags = "adapt", _adapting_flags(situation)
        words = f"{check}adapt the model to these labels"
    elif should_learn and not bar:
        command = "evaluate"
        words = (
            f"{check}label more {unit}, drawn at random, since adapt needs {FEWEST / (1 - USUAL_SET_ASIDE):.0f} "
            "and seldom gains from fewer than a hundred. Then evaluate again"
        )
    elif found["fitness"]["sample"] == SELECTED:
        command, flags = "evaluate", {"labels": "LABELS"}
        aside = " (adapt can still learn from the labels that you have)" if can_adapt and not bar else ""
        words = f"label {unit} drawn at random{aside}, and with those as LABELS evaluate again"
    elif not situation.can_calibrate:
        words, flags = (
            f"with only the labels that were drawn at random as LABELS, {words}",
            {"labels": "LABELS"},
        )
    elif should_learn:
        words = (
            f"{check}retrain the model on {unit} like these; adapt does not take {bar}. Until then, {words}"
        )
    elif verdict == UNDECIDED:
        words = f"label more {unit}, drawn at random, and evaluate again. Then {words}"
    if command == "calibrate" and (tolerance := _tolerance(found, situation.settings)):
        words += ", with --tolerance set to how far off an answer may be"
        flags["tolerance"] = tolerance
    return {"words": f"Next, {words}:", "command": command, "flags": flags}


def _tolerance(found: Found, settings: Settings) -> str | None:
    """Propose twice each output's RMSE, where a regression has no tolerance yet. Without one, nothing is a mistake."""
    if "rmse" not in found or (settings.policy and settings.policy.targets.get("tolerance")):
        return None
    rounded = (float(format(2 * each["rmse"], ".2g")) for each in found["fitness"]["outputs"])
    return ",".join(f"{each or 1:g}" for each in rounded)


def _adapting_flags(situation: Situation) -> dict[str, Any]:
    settings, flags = situation.settings, dict[str, Any]()
    if situation.group_column:
        flags["ignore_columns"] = [*settings.ignore_columns, situation.group_column]
    return flags | {"output": unused_name("adapted", ".onnx", ".toml")}


def next_line(found: Found, invocation: Invocation) -> str:
    """Spell the next step with the user's own model, inputs and flags."""
    return invocation.line(found["next"]["command"], **found["next"]["flags"])
