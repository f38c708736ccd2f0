"""Which items go to a human, and why."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context, Decimal
from functools import cached_property

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.records import MEASURES, Array, Readout
from mcdcli.sampling.figures import ROUNDING, Figures, claimable_names, knows_noise
from mcdcli.sampling.readout import class_index
from mcdcli.settings import Settings
from mcdcli.settings.declarations import DEFAULT_THRESHOLDS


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


@dataclass(frozen=True)
class Gate:
    """A check's part in a rule."""

    words: str  # such as: std > 0.1
    causes: Callable[[Figures], list[Cause]]
    columns: Callable[[Figures], dict[str, Array]]


@dataclass(frozen=True)
class Rule:
    """The referral settings, checked against the task."""

    readout: Readout
    gates: Sequence[Gate]
    classes: tuple[tuple[int, str], ...]  # place among `claimable_names`, and name
    thresholds: tuple[tuple[str, float], ...]
    decides: bool  # false for regression with no threshold: `refer` then stays empty

    def in_words(self) -> list[str]:
        words = [f"{measure} > {limit:g}" for measure, limit in self.thresholds]
        return words + [f"predicted {name}" for _, name in self.classes] + [gate.words for gate in self.gates]

    def causes(self, figures: Figures) -> Iterator[Cause]:
        """In order of rank."""
        yield Cause("nonfinite", ~figures.finite, "the model's output is NaN, infinite or out of range")
        for gate in self.gates:
            yield from gate.causes(figures)
        for at, name in self.classes:
            assert figures.claimed is not None
            yield Cause("class", figures.claimed[:, at], f"predicted {name}")
        for measure, limit in self.thresholds:
            values = figures.values[measure]
            worst = values.argmax(axis=1)
            for at in range(values.shape[1]):
                words = measure if values.shape[1] == 1 else f"{self.readout.names[at]}: {measure}"
                applies = exceeds(values[:, at], limit) & (worst == at)
                yield Cause("uncertain", applies, words, values[:, at], limit)


def make_rule(readout: Readout, settings: Settings, gates: Sequence[Gate]) -> Rule:
    regression = readout.task == "regression"
    thresholds = settings.threshold
    if thresholds is None:
        thresholds = () if regression else DEFAULT_THRESHOLDS
    for measure, _ in thresholds if regression else ():
        if measure not in MEASURES[:4]:
            raise UsageError(f"Regression has no {measure}; --threshold takes {', '.join(MEASURES[:4])}.")
        if measure in ("aleatoric", "total") and not knows_noise(readout, settings):
            raise UsageError(
                f"--threshold {measure} needs the noise: add --tau, --noise-std or --variance-head."
            )
    names = claimable_names(readout)
    classes = tuple((class_index(name, names, "--refer-class"), name) for name in settings.refer_class)
    return Rule(readout, gates, classes, thresholds, not regression or settings.threshold is not None)


def exceeds(values: Array, limit: float) -> Array:
    """Whether each value is above the limit by more than float rounding."""
    return np.asarray(values > limit * (1 + ROUNDING))


@dataclass(frozen=True)
class Verdict:
    """A rule applied to B items. Each gets the first cause that applies."""

    rule: Rule
    figures: Figures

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

    @property
    def detail(self) -> Coded:
        first, causes = self._first
        codes, texts = first.copy(), [cause.words for cause in causes]
        for number in np.unique(first):
            if (cause := causes[number]).values is not None:
                rows = first == number
                shown, which = np.unique(_rounded_above(cause.values[rows], cause.limit), return_inverse=True)
                codes[rows] = which + len(texts)
                texts += [f"{cause.words} {value:.12g} > {cause.limit:.6g}" for value in shown.tolist()]
        return Coded(codes, tuple(texts))


def rounded_up(value: float, digits: int = 6) -> float:
    """Six digits read well in a policy file."""
    return float(Context(prec=digits, rounding=ROUND_CEILING).plus(Decimal(f"{value:.13g}")))


def _rounded_above(values: Array, limit: float) -> Array:
    """Three significant digits, or as many more as show that the value is above the limit."""
    shown = values.copy()
    with np.errstate(all="ignore"):
        magnitude = np.floor(np.log10(values))
        for digits in (9, 6, 4, 3):
            unit = 10 ** (magnitude - digits + 1)
            rounded = np.round(values / unit) * unit
            shown = np.where(exceeds(rounded, limit), rounded, shown)
    return shown
