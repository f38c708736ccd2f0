"""What `calibrate` is asked to guarantee, and that promise in words."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from mcdcli.checks.registry import CheckFlags
from mcdcli.errors import UsageError
from mcdcli.settings import values as v
from mcdcli.settings.declarations import FOLDERS
from mcdcli.settings.options import declarations_of, declare
from mcdcli.settings.promises import TARGETS, claim, percent

_target = partial(declare, "Target")
_CHECK_FLAGS = tuple(declarations_of(CheckFlags))
# --input-checks 0 drops the input checks.
_PARTS = ("max_error", "max_miss", "measure", "group", "cases", *_CHECK_FLAGS, "temperature", "int8")
_DROPPABLE = [name.replace("_", "-") for name in _PARTS if name != "input_checks"]


def _part(value: Any) -> str:
    return str(v.choice(*_DROPPABLE)(v.text(value).replace("_", "-"))).replace("-", "_")


# fmt: off
@dataclass(frozen=True)
class Target(CheckFlags):
    max_error: float | None = _target(
        None, v.fraction, "E", "At most this share of the items not referred may be wrong.")
    max_miss: float | None = _target(
        None, v.fraction, "M", "At most this share of all positives may be called negative and not referred.")
    refer_rate: float | None = _target(
        None, v.fraction, "R", "Refer at most this share of items. Needs no labels.")
    coverage: float | None = _target(
        None, v.fraction, "C",
        "At least this share of true values lies between lower and upper, or in the column prediction_set.")
    group: str | None = _target(
        None, v.unless_empty(v.text), "COLUMN",
        "Keep the promise within each value of this column of the labels file or the table, or each folder.")
    confidence: float = _target(
        0.95, v.fraction, "P", "How sure the promise is.")
    tolerance: tuple[float, ...] = _target(
        (), v.commas(v.above_zero), "X",
        "Regression: an answer further off than this is wrong. One, or one per output.")
    measure: str | None = _target(
        None, v.measure, "NAME", "The measure to put the threshold on. Default: the one that does best.")
    temperature: bool = _target(
        False, v.switch, "", "Also fit a temperature to the probabilities.")
    int8: bool = declare(
        "Speed", False, v.switch, "",
        "Quantise the layers before the first dropout, store them beside the policy, and calibrate on them. "
        "Stays with float32 where that is too inexact or no faster.")
    without: tuple[str, ...] = _target(
        (), v.commas(_part), "PART,...",
        f"In renewing the policy that --config names, drop these parts of it: {', '.join(_DROPPABLE)}.")
    kept: tuple[str, ...] = ()  # the flags that came from that policy, as they would be typed
    case_column: str | None = None  # of the labels, if the cases are named there alone
    # These follow from the inputs and the task, and only change the words.
    by_case: bool = False
    of_sets: bool = False
    min_dice: float | None = None  # where masks say which images are wrong
    by_verdicts: bool = False  # or else a reviewer
# fmt: on

    def __post_init__(self) -> None:
        kinds = [self.max_error or self.max_miss, self.refer_rate, self.coverage]
        if not any(kinds):
            raise UsageError(
                "calibrate needs a target: --max-error E, --max-miss M or both; or --refer-rate R; or "
                "--coverage C. For example: --max-error 0.05."
            )
        if sum(map(bool, kinds)) > 1:
            raise UsageError(
                "Give one kind of target: --max-error and --max-miss, or --refer-rate, or --coverage."
            )
        if self.confidence < 0.5:
            raise UsageError(
                f"--confidence is the chance that the promise holds; for a risk of {self.confidence:g}, "
                f"write {1 - self.confidence:g}."
            )

    @property
    def needs_labels(self) -> bool:
        return not self.refer_rate or self.temperature or self.second_opinion

    @property
    def noun(self) -> str:
        return "cases" if self.by_case else "items"

    @property
    def group_column(self) -> str | None:
        return None if self.group == FOLDERS else self.group

    @property
    def allowed_rate(self) -> float:
        """Of a referral budget or a coverage: the share that may lie beyond the limit."""
        return self.refer_rate or 1 - (self.coverage or 0)

    def stored(self) -> dict[str, Any]:
        """Return the targets as a policy holds them, with the flags that a renewal could not tell from the rule."""
        names = ["confidence", *TARGETS, "tolerance"]
        if self.max_error:
            names += ["min_dice", "by_verdicts"]
        targets = {name: getattr(self, name) for name in names if getattr(self, name)}
        flags = {name: getattr(self, name) for name in ("measure", *_CHECK_FLAGS)}
        flags["case"] = self.case_column
        # A switch shows in the policy's checks.
        return targets | {name: value for name, value in flags.items() if not isinstance(value, bool | None)}

    def claims(self) -> str:
        asked = self.stored()
        words = ", and ".join(claim(name, asked, self.by_case, self.of_sets) for name in TARGETS if name in asked)
        within = "folder" if self.group == FOLDERS else f"value of {self.group}"
        return words + (f", overall and within each {within}" if self.group else "")

    def promise(self) -> str:
        return f"With {percent(self.confidence)} confidence, {self.claims()}."

    def condition(self) -> str:
        unrelated = "." if self.by_case else " (two eyes of one patient are not independent; --case is for those)."
        return (
            f"This holds if the labelled {self.noun} are an independent sample of those to "
            f"come: not used in training, from the same sites and devices, and unrelated to each other{unrelated}"
        )
