"""What to do after an evaluation, and the command that does it."""

from typing import Any

from mcdcli.calibration.adapting import FEWEST, USUAL_SET_ASIDE, Adapting
from mcdcli.evaluation.assessment import Found, noun_of
from mcdcli.evaluation.fitness import SELECTED, UNDECIDED, UNFIT, WEAK
from mcdcli.settings import Settings
from mcdcli.settings.commands import Invocation


def next_step(found: Found, adapting: Adapting, can_calibrate: bool) -> dict[str, Any]:
    """Return the `words`, the `command`, and the `flags` that it needs beside the evaluation's own."""
    verdict, unit, bar = found["fitness"]["verdict"], noun_of(found), adapting.bar
    should_learn = verdict in (UNFIT, WEAK) or found["fitness"]["retraining_pays"]
    check = "check the labels and the input's scaling, and then " if verdict == UNFIT else ""
    command, flags = "calibrate", dict[str, Any]()
    words = "see what can be promised at each workload"
    if should_learn and adapting.is_possible:
        command, flags = "adapt", adapting.flags
        words = f"{check}adapt the model to these labels"
    elif should_learn and not bar:
        command = "evaluate"
        words = (
            f"{check}label more {unit}, drawn at random, since adapt needs {FEWEST / (1 - USUAL_SET_ASIDE):.0f} "
            "and seldom gains from fewer than a hundred. Then evaluate again"
        )
    elif found["fitness"]["sample"] == SELECTED:
        command, flags = "evaluate", {"labels": "LABELS"}
        aside = " (adapt can still learn from the labels that you have)" if adapting.is_possible else ""
        words = f"label {unit} drawn at random{aside}, and with those as LABELS evaluate again"
    elif not can_calibrate:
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
    if command == "calibrate" and (tolerance := _tolerance(found, adapting.settings)):
        words += ", with --tolerance set to how far off an answer may be"
        flags["tolerance"] = tolerance
    return {"words": f"Next, {words}:", "command": command, "flags": flags}


def _tolerance(found: Found, settings: Settings) -> str | None:
    """Propose twice each output's RMSE, where a regression has no tolerance yet. Without one, nothing is a mistake."""
    if "rmse" not in found or (settings.policy and settings.policy.targets.get("tolerance")):
        return None
    rounded = (float(format(2 * each["rmse"], ".2g")) for each in found["fitness"]["outputs"])
    return ",".join(f"{each or 1:g}" for each in rounded)


def next_line(found: Found, invocation: Invocation) -> str:
    """Spell the next step with the user's own model, inputs and flags."""
    return invocation.line(found["next"]["command"], **found["next"]["flags"])
