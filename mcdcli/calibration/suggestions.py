"""What `calibrate` suggests: a command for each choice, another promise, and teaching the model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcdcli.calibration.choice_words import offer
from mcdcli.calibration.choices import Choice
from mcdcli.calibration.search import Fitted
from mcdcli.calibration.shortfall import IMPROVE, TargetOutOfReach
from mcdcli.calibration.targets import Target
from mcdcli.checks.second_opinion import RETRAINING
from mcdcli.labels.scored_run import ScoredRun
from mcdcli.outputs.terminal import printable
from mcdcli.settings import Settings
from mcdcli.settings.commands import Invocation, unused_name

_MANY_WRONG = 0.15
_TEACH = "This teaches the model from the same labels, and writes a new one only if it gains:"
_NO_TOLERANCE = "With --tolerance X, the policy would also promise how many answers are off by more than X."


@dataclass(frozen=True)
class Suggestions:
    invocation: Invocation
    output: Path | None
    adapting: dict[str, Any] | None  # the flags that `adapt` needs beside this run's; None if it cannot help

    def with_commands(self, choices: list[Choice]) -> list[Choice]:
        """Add to each choice the command that writes its policy."""
        others = dict.fromkeys(("max_error", "max_miss", "coverage"))
        output = self.output or unused_name("policy", ".toml")
        return [
            each | {"command": self._calibrate(**others, refer_rate=f"{each['refer_rate']:g}", output=output)}
            for each in choices
        ]

    def _calibrate(self, **changes: Any) -> str:
        return self.invocation.line("calibrate", **changes)

    def adapt(self) -> str | None:
        if self.adapting is None or "adapt" not in self.invocation.takes:
            return None
        return self.invocation.line("adapt", **self.adapting, output=unused_name("adapted", ".onnx", ".toml"))


def adapting_flags(run: ScoredRun, settings: Settings, target: Target) -> dict[str, Any] | None:
    """Return the flags that `adapt` needs beside this run's, or None if it does not take this model."""
    if run.task.per_pixel or settings.ensemble or settings.superseded:
        return None
    group = target.group_column
    if group in run.kept and "features" in run.resolved and group not in run.resolved["features"]:
        return {"ignore_columns": [*settings.ignore_columns, group]}  # it has no --group to set that aside
    return {}


def advice_of(
    fitted: Fitted, earlier: list[str], suggestions: Suggestions, error: float | None = None
) -> dict[str, Any]:
    """Return the `advice`, and the command `adapt` if that ends by pointing to it. `error` is with no referrals."""
    advice, remarks = [*earlier], _remarks(fitted)
    if fitted.target.by_workload and fitted.sample.truth is not None and not fitted.target.bounds_mistakes:
        advice.append(_NO_TOLERANCE)
    if not (command := suggestions.adapt()):
        return {"advice": advice + remarks}
    if error and error > _MANY_WRONG and not _says_retrain(remarks):
        remarks.append(f"With nothing referred, {error:.0%} are wrong.")
    elif not _says_retrain(remarks):
        return {"advice": advice + remarks}
    return {"advice": [*advice, *remarks[:-1], f"{remarks[-1]} {_TEACH}"], "adapt": command}


def with_offer(
    refusal: TargetOutOfReach, table: dict[str, Any], fitted: Fitted, suggestions: Suggestions
) -> TargetOutOfReach:
    """Add to a refusal the table of choices, the nearest of them, and how to improve the model."""
    lines, remarks = [str(refusal)], _remarks(fitted)
    if table["choices"]:
        lines.append(offer(table["choices"], refusal.target))
    lines += remarks
    if (IMPROVE in refusal.why or _says_retrain(remarks)) and (command := suggestions.adapt()):
        lines += [_TEACH, f"  {printable(command)}"]
        table = table | {"adapt": command}
    refusal.args, refusal.table = ("\n".join(filter(None, lines)),), table
    return refusal


def _remarks(fitted: Fitted) -> list[str]:
    return [line for check in fitted.checks for line in check.remarks()]


def _says_retrain(remarks: list[str]) -> bool:
    return any(line.startswith(RETRAINING) for line in remarks)
