"""Scored items beside their labels: what was predicted, how surely, and whether it was right.

For the coding of `truth`, see `tasks/task.py`.
"""

from dataclasses import dataclass

import numpy as np

from mcdcli.cases.grouping import Answers, Cases
from mcdcli.sampling.figures import UncertaintyStats, positive_probability
from mcdcli.sampling.referral import Rule
from mcdcli.sampling.sampler import Sampled
from mcdcli.tasks import Task
from mcdcli.types import MEASURES, Array

CONFIDENCE_BINS = 15


@dataclass(frozen=True)
class Outcomes:
    """N items, (N,) each."""

    loss: Array  # 1 for a wrong answer; regression: the squared error
    averaged: dict[str, Array]  # the parts of metrics that are plain means, such as `nll`
    confidence: Array | None = None  # the probability of the answer given
    positive: Array | None = None  # binary: by its label
    probability: Array | None = None  # binary: of the positive class
    pixel_bins: Array | None = None  # segmentation: see `Agreement.bins`, as shares of the image

    @property
    def are_values(self) -> bool:
        """Of a regression, where no answer is simply wrong."""
        return self.confidence is None and self.pixel_bins is None


def bin_of(confidence: Array) -> Array:
    bins = np.clip(np.ceil(confidence * CONFIDENCE_BINS) - 1, 0, CONFIDENCE_BINS - 1)
    return np.asarray(bins.astype(np.intp))


def measures_of(figures: UncertaintyStats, rule: Rule | None = None) -> dict[str, Array]:
    """Return the measures that these items have, (N,) each. Like the referral rule, each takes the worst output."""
    found = {name: figures.values[name].max(axis=1) for name in MEASURES if name in figures.values}
    if rule:
        found |= {name: each.max(axis=1) for name, each in rule.further_measures(figures).items()}
    return {name: values for name, values in found.items() if not np.isnan(values[figures.finite]).any()}


def log_loss(class_mean: Array, truth: Array) -> Array:
    """Return each item's log loss, from probabilities (N, K) and classes (N,). It is finite even for a 0."""
    given = class_mean[np.arange(len(truth)), truth]
    return np.asarray(0 - np.log(np.maximum(given, np.finfo(np.float64).eps)))


def brier_loss(class_mean: Array, truth: Array) -> Array:
    """Return each item's squared error, summed over the classes; with two classes, that of the positive one."""
    given = class_mean[np.arange(len(truth)), truth]
    summed = np.maximum(np.einsum("nk,nk->n", class_mean, class_mean) - 2 * given + 1, 0)
    return np.asarray(summed / 2 if class_mean.shape[1] == 2 else summed)


def log_likelihood(passes: Array, variance: Array, truth: Array) -> Array:
    """Return the log density (N,) of the truth (N, L) under an equal mixture of one normal per pass (T, N, L)."""
    variance = np.maximum(variance, 1e-100)
    each = -0.5 * ((passes - truth) ** 2 / variance + np.log(2 * np.pi * variance)).sum(axis=-1)
    top = each.max(axis=0)
    return np.asarray(top + np.log(np.exp(each - top).mean(axis=0)))


def class_losses(class_mean: Array, truth: Array, task: Task) -> dict[str, Array]:
    """Return each item's `nll` and `brier`, from mean probabilities (N, K). Multilabel: the mean over the labels."""
    if task.has_cutoff:
        positive = positive_probability(class_mean, task).reshape(-1, 1)
        class_mean = np.hstack([1 - positive, positive])
    return {
        name: loss(class_mean, truth.ravel()).reshape(truth.shape).mean(axis=1)
        for name, loss in (("nll", log_loss), ("brier", brier_loss))
    }


def classification_outcomes(figures: UncertaintyStats, truth: Array, task: Task) -> Outcomes:
    binary = task.has_positives
    return Outcomes(
        loss=task.is_wrong(figures.answers, truth).astype(np.float64),
        averaged=class_losses(figures.class_mean, truth, task),
        confidence=_chance_of_no_mistake(figures, task),
        positive=truth[:, 0] == 1 if binary else None,
        probability=figures.values["mean"][:, 0] if binary else None,
    )


def _chance_of_no_mistake(figures: UncertaintyStats, task: Task) -> Array:
    """Return (N,) the model's own chance that the truth is one for which its answer counts as right."""
    if task.has_cutoff:
        return np.asarray((1 - figures.values["least_confidence"]).prod(axis=1))
    truths, chances = np.arange(len(task.names))[:, None], np.full(len(figures.answers), np.nan)
    for answer in np.unique(figures.answers).tolist():
        rows, is_right = figures.answers[:, 0] == answer, ~task.is_wrong(np.full_like(truths, answer), truths)
        chances[rows] = figures.class_mean[np.ix_(rows, is_right)].sum(axis=1)
    return chances


def squared_error(figures: UncertaintyStats, truth: Array) -> Array:
    return np.asarray(((figures.values["mean"] - truth) ** 2).mean(axis=1))


def as_one_pass(sampled: Sampled, task: Task) -> Sampled:
    """Put a regression's plain pass in the place of the passes with dropout."""
    assert sampled.plain is not None
    parts = ("mean", "aleatoric") if task.has_variance else ("mean",)
    only = np.hstack([sampled.plain.values[name] for name in parts])
    return Sampled(sampled.plain, sampled.plain, only[:, None])


def regression_outcomes(sampled: Sampled, truth: Array, task: Task) -> Outcomes:
    """Return the outcomes of a regression, whose noise must be known."""
    values, passes, count = sampled.figures.values, sampled.passes_first(), truth.shape[1]
    variance = passes[..., count:] if passes.shape[-1] > count else values["aleatoric"]
    return Outcomes(
        loss=squared_error(sampled.figures, truth),
        averaged={
            "log_likelihood": log_likelihood(passes[..., :count], variance, truth),
            "coverage": (~task.is_uncovered(sampled.figures.intervals, truth)).mean(axis=1),
            "interval_width": (values["upper"] - values["lower"]).mean(axis=1),
        },
    )


def of_cases(outcomes: Outcomes, cases: Cases) -> Outcomes:
    """Combine the outcomes of items into those of their cases.

    A binary case is as positive as its most positive item. Any other is wrong, or uncovered, if an item is.
    """
    averaged = {name: cases.mean(each) for name, each in outcomes.averaged.items()}
    if outcomes.pixel_bins is not None:
        bins = np.apply_along_axis(cases.mean, 0, outcomes.pixel_bins)
        return Outcomes(cases.highest(outcomes.loss), averaged, pixel_bins=bins)
    if outcomes.confidence is None:
        covered = -cases.highest(-outcomes.averaged["coverage"])
        return Outcomes(cases.mean(outcomes.loss), averaged | {"coverage": covered})
    wrong = outcomes.loss > 0
    if outcomes.positive is None or outcomes.probability is None:
        return Outcomes(cases.highest(outcomes.loss), averaged, -cases.highest(-outcomes.confidence))
    answers = Answers(wrong, np.zeros(len(wrong), bool), outcomes.positive, outcomes.positive != wrong)
    answers, probability = answers.of_cases(cases, binary=True), cases.highest(outcomes.probability)
    both, truth = np.stack([1 - probability, probability], axis=1), answers.positive.astype(np.intp)
    return Outcomes(
        loss=answers.wrong.astype(np.float64),
        averaged={"nll": log_loss(both, truth), "brier": brier_loss(both, truth)},
        confidence=np.where(answers.called_positive, probability, 1 - probability),
        positive=answers.positive,
        probability=probability,
    )
