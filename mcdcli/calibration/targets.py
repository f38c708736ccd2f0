"""What `calibrate` is asked to guarantee, and that promise in words."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from mcdcli.checks.registry import CheckFlags
from mcdcli.errors import UsageError
from mcdcli.settings import values as v
from mcdcli.settings.declarations import FOLDERS
from mcdcli.settings.options import declarations_of, declare
from mcdcli.settings.promises import TARGETS, UNPROMISED_RATE, claim, percent

_target = partial(declare, "Target")
BOUND_KEYS = {"max_error": "error_bound", "max_miss": "miss_bound"}  # in results
_NOTHING = "no rate of mistakes can be ruled out"
_CHECK_FLAGS = tuple(declarations_of(CheckFlags))
# --input-checks 0 drops the input checks.
_PARTS = ("max_error", "max_miss", "measure", "group", "cases", *_CHECK_FLAGS, "temperature", "int8")
_DROPPABLE = [name.replace("_", "-") for name in _PARTS if name != "input_checks"]


def _part(value: Any) -> str:
    return str(v.choice(*_DROPPABLE)(v.text(value).replace("_", "-"))).replace("-", "_")


def _workload(value: Any) -> float:
    if not 0 <= v.number(value) < 1:
        raise ValueError(f"takes a number between 0 and 1, such as 0.2, not {value}")
    return abs(v.number(value))


# fmt: off
@dataclass(frozen=True)
class Target(CheckFlags):
    max_error: float | None = _target(
        None, v.fraction, "E", "At most this share of the items not referred may be wrong.")
    max_miss: float | None = _target(
        None, v.fraction, "M", "At most this share of all positives may be called negative and not referred.")
    refer_rate: float | None = _target(
        None, _workload, "R",
        "Refer at most this share of items. Needs no labels; with them, the error of the rest is promised too.")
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
    # What a workload's labels vouch for. They are never asked for, so a renewal finds them anew.
    bounds: Mapping[str, float] = field(default_factory=dict)  # under "max_error" and "max_miss"
    keeps_budget: bool = True  # false if it is 0, or the items are too few to show it
    # These follow from the inputs and the task.
    bounds_mistakes: bool = False
    has_positives: bool = False
    by_case: bool = False
    of_sets: bool = False
    min_dice: float | None = None  # where masks say which images are wrong
    by_verdicts: bool = False  # or else a reviewer
# fmt: on

    def __post_init__(self) -> None:
        kinds = [self.max_error or self.max_miss, self.by_workload, self.coverage]
        if not any(kinds):
            raise UsageError(
                "calibrate needs a target: --max-error E, --max-miss M or both; or --refer-rate R; or "
                "--coverage C. To see what your labels can promise, leave out -o."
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
    def by_workload(self) -> bool:
        return self.refer_rate is not None

    def at_workload(self, rate: float) -> Self:
        """Return what --refer-rate would ask for in this target's place."""
        return replace(self, refer_rate=rate, max_error=None, max_miss=None, coverage=None)

    @property
    def needs_labels(self) -> bool:
        return not self.refer_rate or self.temperature or self.second_opinion or bool(self.tolerance)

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
        names = ("confidence", *TARGETS, "tolerance")
        targets = {name: getattr(self, name) for name in names if getattr(self, name)}
        targets |= {name: bound for name, bound in self.bounds.items() if bound < 1}
        if "max_error" in targets:
            targets |= self.mistakes()
        if not self.keeps_budget:
            targets.pop("refer_rate", None)
            targets[UNPROMISED_RATE] = self.refer_rate
        flags = {name: getattr(self, name) for name in ("measure", *_CHECK_FLAGS)}
        flags["case"] = self.case_column
        # A switch shows in the policy's checks.
        return targets | {name: value for name, value in flags.items() if not isinstance(value, bool | None)}

    def mistakes(self) -> dict[str, Any]:
        """Return what defines a mistake, where the task alone does not."""
        names = ("tolerance", "min_dice", "by_verdicts")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def claims(self) -> str:
        asked = self.stored()
        names = sorted((name for name in TARGETS if name in asked), key=lambda name: name != "refer_rate")
        *first, last = [claim(name, asked, self.by_case, self.of_sets) for name in names] or [_NOTHING]
        words = f"{', '.join(first)}, and {last}" if first else last
        within = "folder" if self.group == FOLDERS else f"value of {self.group}"
        return words + (f", overall and within each {within}" if self.group else "")

    def promise(self) -> str:
        return f"With {percent(self.confidence)} confidence, {self.claims()}."

    def condition(self, uses_unlabelled: bool) -> str:
        whose = f"{self.noun}, with or without a label," if uses_unlabelled else f"labelled {self.noun}"
        unrelated = "." if self.by_case else " (two eyes of one patient are not independent; --case is for those)."
        return (
            f"This holds if the {whose} are an independent sample of those to "
            f"come: not used in training, from the same sites and devices, and unrelated to each other{unrelated}"
        )
