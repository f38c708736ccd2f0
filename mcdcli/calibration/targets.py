"""What `calibrate` is asked to guarantee, and that promise in words."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from mcdcli.checks.registry import CheckFlags
from mcdcli.errors import UsageError
from mcdcli.records import MEASURES
from mcdcli.settings import values as v
from mcdcli.settings.declarations import FOLDERS
from mcdcli.settings.options import declare, flag_of
from mcdcli.settings.promises import TARGETS, claim, percent
from mcdcli.tasks import Task

_target = partial(declare, "Target")
_DROPPABLE = [
    "max-error",
    "max-miss",
    "measure",
    "group",
    "cases",
    "novelty",
    "second-opinion",
    "temperature",
    "int8",
]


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
        if self.tolerance and not self.max_error:
            raise UsageError("--tolerance says which answers --max-error counts; add that, or remove it.")
        if self.measure == "risk" and not self.second_opinion:
            raise UsageError("--measure risk is the second opinion's; add --second-opinion.")
        if self.coverage and self.measure:
            raise UsageError("--coverage sets intervals or sets, and no threshold, so it takes no --measure.")

    @property
    def needs_labels(self) -> bool:
        return not self.refer_rate or self.temperature or self.second_opinion

    @property
    def noun(self) -> str:
        return "cases" if self.by_case else "items"

    @property
    def allowed_rate(self) -> float:
        """Of a referral budget or a coverage: the share that may lie beyond the limit."""
        return self.refer_rate or 1 - (self.coverage or 0)

    def check_against(self, readout: Task) -> None:
        regression = readout.name == "regression"
        if self.max_miss and readout.name != "binary":
            remedy = "Name them with --positive A,B" if readout.name == "multiclass" else "Use --max-error"
            raise UsageError(f"--max-miss needs positives, and this is a {readout.name} task. {remedy}.")
        if self.tolerance and not regression:
            raise UsageError(f"--tolerance is for regression, and this is a {readout.name} task; remove it.")
        if readout.name == "segmentation":
            for name in (name for name in ("coverage", "temperature", "second_opinion") if getattr(self, name)):
                remedy = "use --max-error or --refer-rate" if self.coverage else "remove it"
                raise UsageError(
                    f"{flag_of(name)} needs one true class an item, and this is a segmentation task; {remedy}."
                )
        elif self.measure == "dice_spread":
            raise UsageError(f"A {readout.name} task has no dice_spread; name another --measure.")
        if self.coverage and readout.name == "multilabel":
            raise UsageError("--coverage needs one true class an item, and this is a multilabel task. Use --max-error.")
        for name in readout.predictions if self.coverage and not regression else ():
            if ";" in name:
                raise UsageError(f"A ; parts the names in a set, and {name!r} holds one. Rename it with --classes.")
        if not regression:
            return
        if self.temperature:
            raise UsageError("--temperature rescales probabilities, and regression has none; remove it.")
        if self.second_opinion:
            raise UsageError("--second-opinion learns which classes are mistaken, and regression has none; remove it.")
        if self.max_error and not self.tolerance:
            raise UsageError(
                "For regression, --max-error needs --tolerance X: how far off an answer may be and still "
                "count as right, in original units."
            )
        if len(self.tolerance) not in (0, 1, len(readout.names)):
            raise UsageError(f"--tolerance takes one value, or one for each of {len(readout.names)} outputs.")
        if self.measure and self.measure not in MEASURES[:4]:
            raise UsageError(f"Regression has no {self.measure}; --measure takes {', '.join(MEASURES[:4])}.")

    def figures(self) -> dict[str, Any]:
        """As a policy holds them, with the flags that a renewal could not tell from the rule."""
        names = "confidence", *TARGETS, "tolerance", *(("min_dice", "by_verdicts") if self.max_error else ())
        asked = {name: getattr(self, name) for name in ("measure", "novelty", "input_checks")}
        asked = {name: value for name, value in (asked | {"case": self.case_column}).items() if value is not None}
        return {name: getattr(self, name) for name in names if getattr(self, name)} | asked

    def claims(self) -> str:
        asked = self.figures()
        words = ", and ".join(claim(name, asked, self.by_case, self.of_sets) for name in TARGETS if name in asked)
        within = "folder" if self.group == FOLDERS else f"value of {self.group}"
        return words + (f", overall and within each {within}" if self.group else "")

    def promise(self) -> str:
        return f"With {percent(self.confidence)} confidence, {self.claims()}."

    def condition(self) -> str:
        unrelated = "." if self.by_case else " (two eyes of one patient are not independent; --case is for those)."
        return (
            f"This holds if the labelled {'cases' if self.by_case else 'items'} are an independent sample of those to "
            f"come: not used in training, from the same sites and devices, and unrelated to each other{unrelated}"
        )
