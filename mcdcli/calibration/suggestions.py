"""What `calibrate` suggests: a command for each choice, another promise, and teaching the model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcdcli.calibration.adapting import Adapting
from mcdcli.calibration.choice_words import offer, on_unlabelled
from mcdcli.calibration.choices import Choice
from mcdcli.calibration.search import Fitted
from mcdcli.calibration.shortfall import IMPROVE, TargetOutOfReach
from mcdcli.checks.second_opinion import RETRAINING
from mcdcli.outputs.terminal import printable
from mcdcli.settings.commands import Invocation, unused_name
from mcdcli.settings.promises import TARGETS

_MANY_WRONG = 0.1
_TEACH = "This command teaches the model from the same labels, and writes a new one only if it gains:"
_NO_TOLERANCE = "With --tolerance X, the policy would also promise how many answers are off by more than X."
_TOLERANCE_SERVES = (
    "Or give --tolerance X, how far off an answer may be and still count as right. These labels then give a policy "
    "that promises how many answers are off by more."
)


@dataclass(frozen=True)
class Suggestions:
    invocation: Invocation
    output: Path | None
    adapting: Adapting

    def with_commands(self, choices: list[Choice]) -> list[Choice]:
        """Add to each choice the command that writes its policy."""
        flags = dict.fromkeys(TARGETS) | {"output": self.output or unused_name("policy", ".toml")}
        return [
            each
            | {
                "command": self.invocation.line(
                    "calibrate", **flags | {"refer_rate": f"{each['refer_rate']:g}"}
                )
            }
            for each in choices
        ]

    def adapt(self) -> str | None:
        return self.invocation.line("adapt", **self.adapting.flags) if self.adapting.is_possible else None


def advice_of(
    fitted: Fitted, earlier: list[str], suggestions: Suggestions, choices: list[Choice]
) -> dict[str, Any]:
    """Return the `advice`, and the command `adapt` if that ends by pointing to it. The user sees these `choices`."""
    advice = [*earlier]
    if fitted.target.refer_rate and fitted.workload_test.lacks_easier:
        advice.append(on_unlabelled(fitted))
    if _lacks_tolerance(fitted):
        advice.append(_NO_TOLERANCE)
    remarks, teaching = _on_the_model(fitted, suggestions, choices)
    return {"advice": advice + remarks, **teaching}


def _lacks_tolerance(fitted: Fitted) -> bool:
    return fitted.target.by_workload and fitted.sample.truth is not None and not fitted.target.bounds_mistakes


def with_offer(
    refusal: TargetOutOfReach, table: dict[str, Any], fitted: Fitted, suggestions: Suggestions
) -> TargetOutOfReach:
    """Add to a refusal the table of choices, the nearest of them, and how to improve the model."""
    choices, target = table["choices"], refusal.target
    remarks, teaching = _on_the_model(fitted, suggestions, choices, is_blamed=IMPROVE in refusal.why)
    instead = offer(choices, target) if choices and not target.coverage else ""
    if _lacks_tolerance(fitted) and refusal.needed and not target.group:
        instead = _TOLERANCE_SERVES
    lines = [str(refusal), instead, *remarks, *(f"  {printable(each)}" for each in teaching.values())]
    refusal.args, refusal.table = ("\n".join(filter(None, lines)),), table | teaching
    return refusal


def _on_the_model(
    fitted: Fitted, suggestions: Suggestions, choices: list[Choice], is_blamed: bool = False
) -> tuple[list[str], dict[str, str]]:
    """Return what the fits showed of the model. Where it should learn, also the command, under `adapt`."""
    remarks = [line for check in fitted.checks for line in check.remarks()]
    if not (command := suggestions.adapt()):
        return remarks, {}
    if is_blamed or any(line.startswith(RETRAINING) for line in remarks):
        return [*remarks, _TEACH], {"adapt": command}
    is_adapted = fitted.sample.sampled.figures.learnt is not None
    if choices and not is_adapted and (error := _error_of_all(fitted)) > _MANY_WRONG:
        return [*remarks, f"With nothing referred, {error:.0%} are wrong. {_TEACH}"], {"adapt": command}
    return remarks, {}


def _error_of_all(fitted: Fitted) -> float:
    """Return the share of the answered cases that are wrong. Even the first choice may refer many of them."""
    sample, tested = fitted.sample, fitted.split.tested
    figures = sample.sampled.figures
    answered = tested[~sample.strata.cases.highest(~(sample.known & figures.finite))[tested]]
    return float(
        sample.answers(figures, fitted.target.tolerance).wrong[answered].sum() / max(len(answered), 1)
    )
