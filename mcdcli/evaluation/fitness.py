"""Is the model fit for these items? Its loss beside that of the answer that needs no model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mcdcli.evaluation.assessment import entry
from mcdcli.evaluation.baseline import Truths
from mcdcli.evaluation.bootstrap import Bootstrap, Estimate
from mcdcli.evaluation.failures import failing_classes, of_outputs
from mcdcli.evaluation.intervals import exact_share, paired_difference
from mcdcli.metrics import weighted
from mcdcli.metrics.outcomes import Outcomes
from mcdcli.sampling.parts import take
from mcdcli.types import Array

FIT, WEAK, UNFIT, TRADE_OFF, UNDECIDED = "fit", "weak", "unfit", "trade-off", "undecided"
# What a verdict rests on: all the labels, those of them that were drawn at random, or no random sample.
ALL, RANDOM_PART, SELECTED = "all", "random part", "selected"
FEW_ITEMS, FEW_MISTAKES = 50, 10
OFTEN_WRONG, _TOO_OFTEN = 1 / 5, 1 / 3  # a model that errs on more is weak, or unfit, whatever it beats
# Shares of the baseline's loss. To beat the baseline, a model must surely save the first. It is unfit if it
# does not, and surely saves less than the second. It is fit if it saves the third.
_CLEAR, _USEFUL, _AMPLE = 1 / 10, 1 / 3, 1 / 2
_FINDS_RARE = 0.8  # a balanced accuracy; the baseline's is a half


def fitness_of(outcomes: Outcomes, truths: Truths, drawn: Array, seed: int) -> dict[str, Any]:
    """Return the `verdict`, with the model's `score`, the `baseline`'s, and their paired `difference`.

    `metric` names what those are: the `error`, the `label_error`, the `rmse` or the mean `dice`. Only the cases
    that were `drawn` (C,) at random can show fitness. With too few, the figures are of all, and decide nothing.
    """
    if drawn.all():
        return _fitness(outcomes, truths, seed) | {"sample": ALL}
    if drawn.sum() >= FEW_ITEMS:
        return _fitness(take(outcomes, drawn), truths.among(drawn), seed) | {"sample": RANDOM_PART}
    undecided = {"verdict": UNDECIDED, "surely_fit": False, "failing": [], "sample": SELECTED}
    return _fitness(outcomes, truths, seed) | undecided


def _fitness(outcomes: Outcomes, truths: Truths, seed: int) -> dict[str, Any]:
    baseline, task = truths.baseline(), truths.task
    wrong, is_rare, trivial = outcomes.loss > 0, baseline.loss > 0, baseline.loss.mean()
    error = exact_share(int(wrong.sum()), len(wrong)) if task.predicts_classes else None
    finds_rare, failing, facts = False, failing_classes(outcomes, truths), dict[str, Any]()
    if task.predicts_classes:
        facts["mistakes"] = int(wrong.sum())
    if task.per_pixel:
        metric, loss, trivial = "dice", 1 - outcomes.averaged["dice"], 1 - trivial
        score, difference, saved = _resampled(loss, baseline.loss, lambda mean: 1 - mean, seed)
    elif task.lists_classes:  # among many labels, even a good model often has one wrong
        metric, wrong = "label_error", truths.answers != truths.values
        loss = truths.cases.mean(wrong.mean(axis=1))
        score, difference, saved = _resampled(loss, baseline.loss, lambda mean: mean, seed)
        error, finds_rare = score, _finds_rare(wrong, truths.values != truths.usual_labels())
    elif error is None:
        metric, trivial = "rmse", np.sqrt(trivial)
        score, difference, saved = _resampled(outcomes.loss, baseline.loss, np.sqrt, seed)
        facts["outputs"], failing = of_outputs(truths, _CLEAR)
    else:
        metric, score, finds_rare = "error", error, _finds_rare(wrong, is_rare)
        difference, saved = paired_difference(wrong, is_rare), paired_difference(is_rare, wrong)
    verdict = _verdict(saved, baseline.loss, error, finds_rare)
    if failing and verdict != UNFIT:
        verdict = WEAK
    is_sure = saved.low >= _AMPLE * baseline.loss.mean() and (error is None or error.high <= OFTEN_WRONG)
    return {
        "verdict": verdict,
        "surely_fit": bool(verdict == FIT and is_sure),
        "retraining_pays": False,  # only a probe of all the items can show it
        "count": len(outcomes.loss),
        "metric": metric,
        **entry("score", score),
        "baseline": float(trivial),
        "baseline_answer": baseline.answer,
        **entry("difference", difference),
        "failing": failing,
        **facts,
    }


def _finds_rare(wrong: Array, is_rare: Array) -> bool:
    if is_rare.all() or not is_rare.any():
        return False
    return bool(1 - (wrong[is_rare].mean() + wrong[~is_rare].mean()) / 2 >= _FINDS_RARE)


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
