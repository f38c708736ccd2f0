"""The answers with dropout beside those of one plain pass, and the scores that rank them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from mcdcli.calibration.fitting import fit_tau
from mcdcli.cases.grouping import Cases, Strata
from mcdcli.checks.second_opinion import cross_fitted
from mcdcli.evaluation.assessment import ONE_PASS, SECOND_OPINION
from mcdcli.labels.scored_run import ScoredRun
from mcdcli.metrics import outcomes
from mcdcli.metrics.outcomes import Outcomes
from mcdcli.sampling.figures import knows_noise
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Rule, Verdict
from mcdcli.sampling.sampler import Sampled
from mcdcli.segmentation.areas import dice_of, iou_of
from mcdcli.segmentation.truth.agreement import Agreement
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import Array

_MOST_NAMED = 10


@dataclass(frozen=True)
class Evaluated:
    """The N labelled items that have figures."""

    rows: Array  # (N,) their places in the run
    sampled: Sampled
    truth: Array  # (N, L)
    strata: Strata
    verdict: Verdict  # what `score` would refer

    @property
    def referred_cases(self) -> Array:
        return self.strata.cases.highest(self.verdict.referred)


@dataclass(frozen=True)
class Comparison:
    """N items, or cases."""

    dropout: Outcomes
    plain: Outcomes
    scores: dict[str, Array]  # each measure, and ONE_PASS: (N,)
    sampled: Sampled  # of the items, under any noise that was fitted
    facts: dict[str, Any] = field(default_factory=dict)  # that only this kind of task reports
    trials: tuple[str, ...] = ()  # the scores that were fitted to these labels
    advice: list[str] = field(default_factory=list)

    @property
    def measures(self) -> dict[str, Array]:
        return {name: each for name, each in self.scores.items() if name != ONE_PASS}

    def of_cases(self, cases: Cases) -> Self:
        return replace(
            self,
            dropout=outcomes.of_cases(self.dropout, cases),
            plain=outcomes.of_cases(self.plain, cases),
            scores={name: cases.highest(each) for name, each in self.scores.items()},
        )


def is_scored(sampled: Sampled) -> Array:
    """Return which items have figures both with dropout and without."""
    assert sampled.plain is not None
    return np.asarray(sampled.figures.finite & sampled.plain.finite)


def scores_of(sampled: Sampled, rule: Rule) -> dict[str, Array]:
    """Return each measure, and under ONE_PASS the plain pass's own uncertainty, if it has any."""
    assert sampled.plain is not None
    scores = outcomes.measures_of(sampled.figures, rule)
    if sampled.plain.dice_spread is not None:
        return scores | {ONE_PASS: sampled.plain.dice_spread}
    if name := rule.task.one_pass_measure:
        return scores | {ONE_PASS: outcomes.measures_of(sampled.plain)[name]}
    # A noise that is the same for every item ranks nothing.
    return {name: each for name, each in scores.items() if name != "aleatoric"}


def compare_classes(items: Evaluated, tries_second_opinion: bool, seed: int) -> Comparison:
    sampled, truth, rule = items.sampled, items.truth, items.verdict.rule
    assert sampled.plain is not None
    dropout = outcomes.classification_outcomes(sampled.figures, truth, rule.task)
    plain = outcomes.classification_outcomes(sampled.plain, truth, rule.task)
    found = Comparison(dropout, plain, scores_of(sampled, rule), sampled)
    if tries_second_opinion and (
        crossed := cross_fitted(sampled, rule.task, truth, items.strata.cases, seed)
    ):
        risk, advice = crossed
        return replace(
            found, scores=found.scores | {SECOND_OPINION: risk}, trials=(SECOND_OPINION,), advice=advice
        )
    return found


def compare_values(items: Evaluated, settings: Settings) -> Comparison:
    """Compare a regression. Where no noise was given, each side gets the one that suits it best."""
    sampled, truth, task = items.sampled, items.truth, items.verdict.rule.task
    once = outcomes.as_one_pass(sampled, task)
    facts: dict[str, Any] = {"interval_level": settings.interval}
    if not knows_noise(task, settings):
        sampled, once = (
            each.recomputed(task, replace(settings, tau=fit_tau(each.passes_first(), truth)))
            for each in (sampled, once)
        )
        facts["fitted_noise_std"] = np.sqrt(sampled.figures.values["aleatoric"][0]).tolist()
    dropout, plain = (outcomes.regression_outcomes(each, truth, task) for each in (sampled, once))
    return Comparison(dropout, plain, scores_of(items.sampled, items.verdict.rule), sampled, facts)


def compare_outlines(items: Evaluated, run: ScoredRun, min_dice: float) -> Comparison:
    """Compare a segmentation, by how well each side's outlines agree with the masks."""
    assert run.mask_verdicts is not None
    dropout, plain = (take(run.mask_verdicts.agreements[name], items.rows) for name in ("dropout", "plain"))
    scores, ids = scores_of(items.sampled, items.verdict.rule), [run.ids[row] for row in items.rows]
    facts = {
        "min_dice": min_dice,
        "classes": _overlap_by_class(dropout, run.task),
        "lowest_dice": _lowest_dice(dropout, ids, scores["dice_spread"], items.verdict.referred),
    }
    return Comparison(dropout.outcomes(min_dice), plain.outcomes(min_dice), scores, items.sampled, facts)


def _overlap_by_class(agreement: Agreement, task: Task) -> dict[str, Any]:
    """Return each class's mean Dice and IoU, over the images whose mask or prediction has it."""
    found = {}
    for at, name in compress(enumerate(task.predictions), task.counted):
        present = agreement.true[:, at] + agreement.predicted[:, at] > 0
        parts = (agreement.shared, agreement.true, agreement.predicted, agreement.counted)
        counts = [each[present, at, None] for each in parts]
        found[name] = {"items": int(present.sum())} | {
            metric: float(overlap(*counts).mean()) if present.any() else None
            for metric, overlap in (("dice", dice_of), ("iou", iou_of))
        }
    return found


def _lowest_dice(
    agreement: Agreement, ids: Sequence[str], spread: Array, referred: Array
) -> list[dict[str, Any]]:
    dice = agreement.dice
    return [
        {
            "id": ids[at],
            "dice": float(dice[at]),
            "dice_spread": float(spread[at]),
            "refer": bool(referred[at]),
        }
        for at in np.argsort(dice, kind="stable")[:_MOST_NAMED]
    ]
