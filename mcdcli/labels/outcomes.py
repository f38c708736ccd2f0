"""Scored items beside their labels: what was predicted, how surely, and whether it was right.

A truth is (N, L): an index into `Readout.predictions`, 0 or 1 for each label, or a value for each output.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from mcdcli.evaluation import metrics
from mcdcli.records import MEASURES, Array, Readout
from mcdcli.sampling.figures import Figures, figures_of, positive_probability
from mcdcli.sampling.readout import temper
from mcdcli.settings import Settings


@dataclass(frozen=True)
class Observed:
    """What the model made of N items. Passes and features are large, so they are kept only where needed."""

    figures: Figures
    plain: Figures  # of one pass with dropout off
    passes: Array | None = None  # (N, T, K), before any temperature
    features: Array | None = None  # (N, D), the trunk's output

    def __len__(self) -> int:
        return len(self.figures.finite)

    def passes_first(self) -> Array:
        """(T, N, K)."""
        assert self.passes is not None
        return self.passes.swapaxes(0, 1)

    def refigured(self, readout: Readout, settings: Settings, temperature: float = 1) -> "Observed":
        """The figures anew, under another noise, interval or temperature."""
        figures = figures_of([temper(self.passes_first(), readout, temperature)], readout, settings)
        return replace(self, figures=replace(figures, novelty=self.figures.novelty))


@dataclass(frozen=True)
class Outcomes:
    """N items, (N,) each."""

    loss: Array  # 1 for a wrong answer; regression: the squared error
    averaged: dict[str, Array]  # the parts of metrics that are plain means, such as `nll`
    confidence: Array | None = None  # the probability of the answer given
    positive: Array | None = None  # binary: by its label
    probability: Array | None = None  # binary: of the positive class


Part = TypeVar("Part")


def take(part: Part, which: Array) -> Part:
    """These items of an array, or of every array inside a dictionary or dataclass."""
    found: Any = part
    if isinstance(found, dict):
        found = {name: take(each, which) for name, each in found.items()}
    elif isinstance(found, np.ndarray):
        found = found[which]
    elif found is not None:
        found = replace(
            found, **{each.name: take(getattr(found, each.name), which) for each in fields(found)}
        )
    result: Part = found
    return result


def measures_of(figures: Figures) -> dict[str, Array]:
    """The measures that these items have, (N,) each. Like the referral rule, each takes the worst output."""
    found = {name: figures.values[name].max(axis=1) for name in MEASURES if name in figures.values}
    return {name: values for name, values in found.items() if not np.isnan(values[figures.finite]).any()}


def knows_noise(readout: Readout, settings: Settings) -> bool:
    return bool(readout.has_variance or settings.tau or settings.noise_std)


def class_losses(class_mean: Array, truth: Array, readout: Readout) -> dict[str, Array]:
    """Each item's `nll` and `brier`, from mean probabilities (N, K). Multilabel: the mean over the labels."""
    if readout.task != "multiclass":
        positive = positive_probability(class_mean, readout).reshape(-1, 1)
        class_mean = np.hstack([1 - positive, positive])
    return {
        name: loss(class_mean, truth.ravel()).reshape(truth.shape).mean(axis=1)
        for name, loss in (("nll", metrics.log_loss), ("brier", metrics.brier_loss))
    }


def wrong_answers(figures: Figures, truth: Array) -> Array:
    """(N,). A multilabel answer is right only if every label is."""
    assert figures.predicted is not None
    return np.asarray((figures.predicted != truth).any(axis=1))


def classification_outcomes(figures: Figures, truth: Array, readout: Readout) -> Outcomes:
    binary = readout.task == "binary"
    return Outcomes(
        loss=wrong_answers(figures, truth).astype(np.float64),
        averaged=class_losses(figures.class_mean, truth, readout),
        confidence=(1 - figures.values["least_confidence"]).prod(axis=1),
        positive=truth[:, 0] == 1 if binary else None,
        probability=figures.values["mean"][:, 0] if binary else None,
    )


def squared_error(figures: Figures, truth: Array) -> Array:
    return np.asarray(((figures.values["mean"] - truth) ** 2).mean(axis=1))


def as_one_pass(observed: Observed, readout: Readout) -> Observed:
    """A regression's plain pass, in the place of the passes with dropout."""
    parts = ("mean", "aleatoric") if readout.has_variance else ("mean",)
    only = np.hstack([observed.plain.values[name] for name in parts])
    return Observed(observed.plain, observed.plain, only[:, None])


def regression_outcomes(observed: Observed, truth: Array) -> Outcomes:
    """The noise must be known."""
    values, passes, count = observed.figures.values, observed.passes_first(), truth.shape[1]
    variance = passes[..., count:] if passes.shape[-1] > count else values["aleatoric"]
    return Outcomes(
        loss=squared_error(observed.figures, truth),
        averaged={
            "log_likelihood": metrics.log_likelihood(passes[..., :count], variance, truth),
            "coverage": ((values["lower"] <= truth) & (truth <= values["upper"])).mean(axis=1),
            "interval_width": (values["upper"] - values["lower"]).mean(axis=1),
        },
    )
