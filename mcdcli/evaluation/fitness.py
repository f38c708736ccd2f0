"""Is the model fit for these items? Its loss beside that of the answer that needs no model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcdcli.evaluation.assessment import entry
from mcdcli.evaluation.baseline import Truths
from mcdcli.evaluation.bootstrap import Bootstrap, Estimate
from mcdcli.evaluation.intervals import exact_share, paired_difference
from mcdcli.metrics import weighted
from mcdcli.metrics.outcomes import Outcomes
from mcdcli.sampling.parts import take
from mcdcli.types import Array

FIT, WEAK, UNFIT, TRADE_OFF, UNDECIDED = "fit", "weak", "unfit", "trade-off", "undecided"
FEW_ITEMS, FEW_MISTAKES = 50, 10
OFTEN_WRONG, _TOO_OFTEN = 1 / 5, 1 / 3  # a model that errs on more is weak, or unfit, whatever it beats
# Shares of the baseline's loss. To beat the baseline, a model must surely save the first. It is unfit if it
# does not, and surely saves less than the second. It is fit if it saves the third.
_CLEAR, _USEFUL, _AMPLE = 1 / 10, 1 / 3, 1 / 2
_FINDS_RARE = 0.8  # a balanced accuracy; the baseline's is a half


def fitness_of(
    outcomes: Outcomes, truths: Truths, seed: int, retraining_pays: bool = False
) -> dict[str, Any]:
    """Return the `verdict`, with the model's `score`, the `baseline`'s, and their paired `difference`.

    `metric` names what those are: the `error`, the `rmse` or the mean `dice`.
    """
    baseline, task = truths.baseline(), truths.task
    wrong, is_rare = outcomes.loss > 0, baseline.loss > 0
    error = exact_share(int(wrong.sum()), len(wrong)) if task.predicts_classes else None
    finds_rare = False
    if task.per_pixel:
        metric, loss = "dice", 1 - outcomes.averaged["dice"]
        score, difference, saved = _resampled(loss, baseline.loss, lambda mean: 1 - mean, seed)
        trivial = 1 - baseline.loss.mean()
    elif error is None:
        metric, trivial = "rmse", np.sqrt(baseline.loss.mean())
        score, difference, saved = _resampled(outcomes.loss, baseline.loss, np.sqrt, seed)
    else:
        metric, score, trivial = "error", error, is_rare.mean()
        difference, saved = paired_difference(wrong, is_rare), paired_difference(is_rare, wrong)
        if is_rare.any() and not is_rare.all():
            finds_rare = 1 - (wrong[is_rare].mean() + wrong[~is_rare].mean()) / 2 >= _FINDS_RARE
    verdict = _verdict(saved, baseline.loss, error, finds_rare)
    return {
        "verdict": WEAK if verdict == FIT and retraining_pays else verdict,
        "retraining_pays": retraining_pays,
        "metric": metric,
        **entry("score", score),
        "baseline": float(trivial),
        "baseline_answer": baseline.answer,
        **entry("difference", difference),
    }


def _resampled(
    loss: Array, baseline: Array, as_score: Callable[[Array], Array], seed: int
) -> tuple[Estimate, Estimate, Estimate]:
    """Return the model's score, that less the baseline's, and the loss that the model saves."""

    def statistics(which: Array) -> Callable[[Array], dict[str, Array]]:
        losses = take({"model": loss, "baseline": baseline}, which)

        def compute(weights: Array) -> dict[str, Array]:
            means = {name: weighted.mean(each, weights) for name, each in losses.items()}
            return means | {f"{name} score": as_score(each) for name, each in means.items()}

        return compute

    resampled: Bootstrap[str] = Bootstrap(statistics, len(loss), seed)
    return (
        resampled.estimate("model score"),
        resampled.difference("model score", "baseline score"),
        resampled.difference("baseline", "model"),
    )


def _verdict(saved: Estimate, baseline: Array, error: Estimate | None, finds_rare: bool) -> str:
    """Judge a model by the loss that it saves, of the baseline's (C,), and by how often it is wrong."""
    whole, can_tell = baseline.mean(), np.count_nonzero(baseline) >= FEW_MISTAKES
    is_surely_poor = error is not None and error.low > OFTEN_WRONG
    if saved.low <= _CLEAR * whole:
        saves_little = can_tell and saved.high < _USEFUL * whole
        if finds_rare:  # a low cutoff buys the rare class with false alarms, on purpose
            return TRADE_OFF if saves_little else UNDECIDED
        return UNFIT if saves_little or is_surely_poor else UNDECIDED
    if not is_surely_poor and (len(baseline) < FEW_ITEMS or not can_tell):
        return UNDECIDED
    wrong = error.value if error else 0
    if wrong > _TOO_OFTEN:
        return UNFIT
    return WEAK if wrong > OFTEN_WRONG or saved.value < _AMPLE * whole else FIT
