"""Which items go to a human, and why."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.records import MEASURES, Array, Readout
from mcdcli.sampling.figures import ROUNDING, claimable_names
from mcdcli.sampling.readout import class_index
from mcdcli.settings import Settings
from mcdcli.settings.declarations import DEFAULT_THRESHOLDS

REASONS = ("", "nonfinite", "novel", "class", "uncertain")
NONE, NONFINITE, NOVEL, CLASS, UNCERTAIN = range(len(REASONS))


@dataclass(frozen=True)
class Coded:
    """A text column as indices into its few distinct values, which spares a Python object per row."""

    codes: Array  # (B,)
    texts: tuple[str, ...]

    def decode(self) -> Array:
        return np.asarray(np.array(self.texts, dtype=str)[self.codes])


@dataclass(frozen=True)
class Rule:
    """The referral settings, checked against the task."""

    thresholds: tuple[tuple[str, float], ...]
    classes: tuple[tuple[int, str], ...]  # place among `claimable_names`, and name
    novelty_limit: float | None
    targets: tuple[str, ...]  # names for the L columns of each measure
    decides: bool  # false for regression with no threshold: `refer` then stays empty


def make_rule(readout: Readout, settings: Settings) -> Rule:
    regression = readout.task == "regression"
    thresholds = settings.threshold
    if thresholds is None:
        thresholds = () if regression else DEFAULT_THRESHOLDS
    knows_noise = readout.has_variance or settings.tau or settings.noise_std
    for measure, _ in thresholds if regression else ():
        if measure not in MEASURES[:4]:
            raise UsageError(f"Regression has no {measure}; --threshold takes {', '.join(MEASURES[:4])}.")
        if measure in ("aleatoric", "total") and not knows_noise:
            raise UsageError(
                f"--threshold {measure} needs the noise: add --tau, --noise-std or --variance-head."
            )
    names = claimable_names(readout)
    classes = tuple((class_index(name, names, "--refer-class"), name) for name in settings.refer_class)
    novelty_limit = settings.policy.novelty_limit if settings.policy else None
    decides = not regression or settings.threshold is not None
    return Rule(thresholds, classes, novelty_limit, readout.names, decides)


def exceeds(values: Array, limit: float) -> Array:
    """Whether each value is above the limit by more than float rounding."""
    return np.asarray(values > limit * (1 + ROUNDING))


@dataclass(frozen=True)
class Verdict:
    """A rule applied to B items. The arrays are those of `Figures`; the columns are made on first use."""

    rule: Rule
    values: Mapping[str, Array]
    finite: Array
    claimed: Array | None
    novelty: Array | None

    @cached_property
    def _causes(self) -> tuple[Array, list[tuple[int, str, Array | None, float]]]:
        """For each item the first cause that applies; for each cause its reason, words, values and limit."""
        found: list[tuple[Array, tuple[int, str, Array | None, float]]] = [
            (~self.finite, (NONFINITE, "the model's output is NaN, infinite or out of range", None, 0))
        ]
        if self.novelty is not None and (limit := self.rule.novelty_limit) is not None:
            beyond = exceeds(self.novelty, limit) | np.isnan(self.novelty)
            found.append((beyond, (NOVEL, "novelty", self.novelty, limit)))
        if self.claimed is not None:
            found += [
                (self.claimed[:, at], (CLASS, f"predicted {n}", None, 0)) for at, n in self.rule.classes
            ]
        for measure, limit in self.rule.thresholds:
            values = self.values[measure]
            worst = values.argmax(axis=1)
            for at in range(values.shape[1]):
                words = measure if values.shape[1] == 1 else f"{self.rule.targets[at]}: {measure}"
                applies = exceeds(values[:, at], limit) & (worst == at)
                found.append((applies, (UNCERTAIN, words, values[:, at], limit)))
        first = np.zeros(len(self.finite), np.intp)
        for number in range(len(found), 0, -1):
            first[found[number - 1][0]] = number
        return first, [(NONE, "", None, 0), *(cause for _, cause in found)]

    @property
    def referred(self) -> Array:
        """(B,) bool."""
        return self._causes[0] > 0

    @property
    def reason(self) -> Coded:
        first, causes = self._causes
        return Coded(np.array([cause[0] for cause in causes])[first], REASONS)

    @property
    def detail(self) -> Coded:
        first, causes = self._causes
        codes, texts = first.copy(), [cause[1] for cause in causes]
        for number in np.unique(first):
            _, words, values, limit = causes[number]
            if values is not None:
                rows = first == number
                shown, which = np.unique(_rounded_above(values[rows], limit), return_inverse=True)
                codes[rows] = which + len(texts)
                texts += [f"{words} {value:.12g} > {limit:.6g}" for value in shown.tolist()]
        return Coded(codes, tuple(texts))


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
