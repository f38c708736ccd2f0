"""Which items go to a human, and why."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal
from functools import cached_property

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.sampling.figures import ROUNDING, UncertaintyStats, knows_noise
from mcdcli.sampling.task_inference import class_index
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import Array


@dataclass(frozen=True)
class Coded:
    """A text column as indices into its few distinct values, which spares a Python object per row."""

    codes: Array  # (B,)
    texts: tuple[str, ...]

    def decode(self) -> Array:
        return np.asarray(np.array(self.texts, dtype=str)[self.codes])


@dataclass(frozen=True)
class Cause:
    """One ground for referring some of B items."""

    reason: str
    applies: Array  # (B,)
    words: str  # for `detail`,
    values: Array | None = None  # (B,) which then shows these
    limit: float = 0  # beside this
    findings: Array | None = None  # (B,) each with words of its own instead


@dataclass(frozen=True)
class Gate:
    """A fitted check's part in a rule: what it measures is a column, and may refer."""

    name: str
    reason: str
    limit: float | None  # None: it is a measure, for a threshold to go on


@dataclass(frozen=True)
class Rule:
    """The referral settings, checked against the task."""

    task: Task
    gates: Sequence[Gate]
    classes: tuple[tuple[int, str], ...]  # place among `Task.all_names`, and name
    thresholds: tuple[tuple[str, float], ...]
    decides: bool  # false for regression with no threshold: `refer` then stays empty
    cutoff: float | None  # where it makes `borderline` a column

    def further_measures(self, figures: UncertaintyStats) -> dict[str, Array]:
        """Return those of FURTHER_MEASURES that are columns, (B, L) each."""
        found = {}
        if self.cutoff is not None:
            found["borderline"] = borderline(figures.values["mean"], self.cutoff)
        if figures.dice_spread is not None:
            found["dice_spread"] = figures.dice_spread[:, None]
        for gate in self.gates:
            if gate.limit is None:
                found[gate.name] = figures.checks[gate.name][:, None]
        return found

    def in_words(self) -> list[str]:
        words = [f"{measure} > {limit:g}" for measure, limit in self.thresholds]
        words += [f"predicted {name}" for _, name in self.classes]
        return words + [f"{gate.name} > {gate.limit:g}" for gate in self.gates if gate.limit is not None]

    def causes(self, figures: UncertaintyStats) -> Iterator[Cause]:
        """Yield the grounds for referral, in order of rank."""
        yield Cause("nonfinite", ~figures.finite, "the model's output is NaN, infinite or out of range")
        if figures.findings is not None:
            reasons = np.full(len(figures.finite), "", object)
            rows = np.flatnonzero(figures.findings)
            reasons[rows] = [each.reason for each in figures.findings[rows]]
            for reason in set(reasons[rows]):
                yield Cause(reason, reasons == reason, "", findings=figures.findings)
        for gate in self.gates:
            if gate.limit is not None:
                values = figures.checks[gate.name]
                yield Cause(
                    gate.reason, exceeds(values, gate.limit) | np.isnan(values), gate.name, values, gate.limit
                )
        for at, name in self.classes:
            assert figures.claimed is not None
            yield Cause("class", figures.claimed[:, at], f"predicted {name}")
        measures = figures.values | self.further_measures(figures)
        for measure, limit in self.thresholds:
            values = measures[measure]
            worst = values.argmax(axis=1)
            for at in range(values.shape[1]):
                words = measure if values.shape[1] == 1 else f"{self.task.names[at]}: {measure}"
                applies = (exceeds(values[:, at], limit) | np.isnan(values[:, at])) & (worst == at)
                yield Cause("uncertain", applies, words, values[:, at], limit)


def make_rule(task: Task, settings: Settings, gates: Sequence[Gate]) -> Rule:
    """Build the rule that the settings ask for, or the task's default, and refuse what the task lacks."""
    shifted = task.has_cutoff and settings.cutoff != 0.5
    if task.per_pixel:
        _check_pixel_classes(task, settings)
    if (thresholds := settings.threshold) is None:
        thresholds = task.default_thresholds(shifted, has_areas=task.per_pixel and settings.areas)
    else:
        _check_measures(dict(thresholds), task, settings, shifted, gates)
    named = dict.fromkeys(map(task.name_at, settings.refer_class))
    classes = tuple((class_index(name, task.all_names, "--refer-class"), name) for name in named)
    decides = bool(thresholds) or settings.threshold is not None
    return Rule(task, gates, classes, thresholds, decides, settings.cutoff if shifted else None)


def _check_pixel_classes(task: Task, settings: Settings) -> None:
    if settings.origin("cutoff") == "flag" and settings.cutoff != 0.5 and len(task.predictions) > 2:
        raise UsageError(
            f"--cutoff does nothing with {len(task.predictions)} classes, as each pixel gets the likeliest. "
            "Name the foreground with --positive, or remove it."
        )
    for name in task.predictions:
        if settings.areas and f"std_{name}" in task.predictions:
            raise UsageError(
                f"The classes {name} and std_{name} would share the column area_std_{name}; rename one with "
                "--classes."
            )


def _check_measures(
    measures: Collection[str], task: Task, settings: Settings, shifted: bool, gates: Sequence[Gate]
) -> None:
    """Refuse a threshold on a measure that the rows will not have."""
    lacks_noise = not (task.predicts_classes or knows_noise(task, settings))
    for measure in measures:
        task.check_measure(measure, "--threshold")
        if lacks_noise and measure in ("aleatoric", "total"):
            raise UsageError(
                f"--threshold {measure} needs the noise: add --tau, --noise-std or --variance-head."
            )
    if "dice_spread" in measures and not (task.per_pixel and settings.areas):
        raise UsageError(
            "dice_spread is a measure of segmentation models, and needs their areas; remove it, or --no-areas."
        )
    if "borderline" in measures and not shifted:
        raise UsageError(
            "borderline needs a binary or multilabel task with a --cutoff other than 0.5; otherwise "
            "least_confidence is the same thing."
        )
    if "risk" in measures and not any(gate.name == "risk" for gate in gates):
        raise UsageError("risk comes from a policy; make one with mcdcli calibrate --second-opinion.")


def borderline(mean: Array, cutoff: float) -> Array:
    """Return `least_confidence` with the odds shifted so that the cutoff stands at one half."""
    above, below = mean * (1 - cutoff), (1 - mean) * cutoff
    return np.asarray(np.minimum(above, below) / (above + below))


def exceeds(values: Array, limit: float) -> Array:
    """Tell whether each value is above the limit by more than float rounding."""
    return np.asarray(values > limit * (1 + ROUNDING))


@dataclass(frozen=True)
class Verdict:
    """A rule applied to B items. Each gets the first cause that applies."""

    rule: Rule
    figures: UncertaintyStats

    @cached_property
    def _first(self) -> tuple[Array, list[Cause]]:
        """For each item its place among the causes, of which the first stands for none."""
        first = np.zeros(len(self.figures.finite), np.intp)
        causes = [Cause("", first > 0, ""), *self.rule.causes(self.figures)]
        for number in reversed(range(len(causes))):
            first[causes[number].applies] = number
        return first, causes

    @property
    def referred(self) -> Array:
        """(B,) bool."""
        return self._first[0] > 0

    @property
    def reason(self) -> Coded:
        first, causes = self._first
        return Coded(first, tuple(cause.reason for cause in causes))

    def detail(self) -> Coded:
        """Put each item's cause into words, which costs more than all the other columns."""
        first, causes = self._first
        codes, texts = first.copy(), [cause.words for cause in causes]
        for number in np.unique(first):
            cause, rows = causes[number], first == number
            if cause.findings is not None:
                codes[rows] = np.arange(rows.sum()) + len(texts)
                texts += [each.detail for each in cause.findings[rows]]
            elif cause.values is not None:
                shown, which = np.unique(_rounded_above(cause.values[rows], cause.limit), return_inverse=True)
                codes[rows] = which + len(texts)
                texts += [f"{cause.words} {value:.12g} > {cause.limit:.6g}" for value in shown.tolist()]
        return Coded(codes, tuple(texts))


def rounded_up(value: float, digits: int = 6) -> float:
    """Round up to so many significant digits. Six read well in a policy file."""
    return float(Context(prec=digits, rounding=ROUND_CEILING).plus(Decimal(f"{value:.13g}")))


def shown_apart(value: float, *limits: float) -> list[str]:
    """Format each with three significant digits, or as many more as tell the value from the limits."""
    for digits in (3, 4, 6, 9):
        shown = [f"{float(f'{each:.{digits}g}'):.10g}" for each in (value, *limits)]
        if shown[0] not in shown[1:]:
            break
    return shown


def _rounded_above(values: Array, limit: float) -> Array:
    """Round to three significant digits, or as many more as show that the value is above the limit."""
    shown = values.copy()
    with np.errstate(all="ignore"):
        magnitude = np.floor(np.log10(values))
        for digits in (9, 6, 4, 3):
            unit = 10 ** (magnitude - digits + 1)
            rounded = np.round(values / unit) * unit
            shown = np.where(exceeds(rounded, limit), rounded, shown)
    return shown
