"""`evaluate`: measures whether a model is fit for labelled items, and its uncertainty worth acting on."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.calibration.adapting import Adapting, spared_column
from mcdcli.calibration.independence import case_column_of
from mcdcli.checks.registry import all_checks, input_checks, rule_of
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.evaluation import assessment
from mcdcli.evaluation.assessment import ONE_PASS, SECOND_OPINION, noun_of
from mcdcli.evaluation.baseline import Truths
from mcdcli.evaluation.comparison import (
    Comparison,
    Evaluated,
    compare_classes,
    compare_outlines,
    compare_values,
    is_scored,
)
from mcdcli.evaluation.conclusions import conclusions
from mcdcli.evaluation.fitness import fitness_of
from mcdcli.evaluation.foreign import assess_foreign, check_foreign_inputs, foreign_settings
from mcdcli.evaluation.next_step import next_line, next_step
from mcdcli.evaluation.opening import opening
from mcdcli.evaluation.options import EvaluateOptions
from mcdcli.evaluation.sample import drawn_at_random, holds_queue
from mcdcli.evaluation.workload import workload_of
from mcdcli.inputs.source import Input
from mcdcli.labels.copies import overlaps
from mcdcli.labels.labelled import Labelled, attach_labels
from mcdcli.labels.learnt import learnt_note
from mcdcli.labels.resolve import open_labels
from mcdcli.labels.scored_run import ScoredRun, gather, with_areas
from mcdcli.labels.source import Labels
from mcdcli.sampling.figures import prediction_sets
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Keep, Sampler
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.settings import Policy, Settings
from mcdcli.settings.commands import Invocation
from mcdcli.tasks import TASKS, Task
from mcdcli.types import Array, OnProgress

FORMAT_VERSION = 1


def evaluate(
    model: Path,
    inputs: Sequence[Input],
    settings: Settings,
    options: EvaluateOptions,
    progress: OnProgress | None,
    warned: Sequence[str],
    invocation: Invocation,
) -> dict[str, Any]:
    """Evaluate a model, and return the object that `--json` prints. `warned` grows with the run's warnings."""
    labels, settings = _open_labels(options, inputs, settings)
    check_foreign_inputs(options.ood, inputs)
    masks, tried = labels.masks, _checks_to_try(settings, bool(options.ood), bool(labels.masks))
    settings = with_areas(settings)
    pipeline = Pipeline(model, settings, Keep(plain=True, noise=True, pixels=bool(masks), signals=tried))
    samplers: list[Sampler] = []  # the one that suits the inputs' shape

    def check(sampler: Sampler) -> None:
        _require_masks(sampler, bool(masks))
        samplers.append(sampler)

    run = gather(pipeline, inputs, labels, progress, check=check)
    labelled = attach_labels(run, labels, settings)
    items = _with_figures(labelled, run.task, settings)
    caveats = _of_own_items(run.fingerprints[items.rows], settings.policy)

    if masks:
        of_items = compare_outlines(items, run, masks.min_dice)
    elif run.task.predicts_classes:
        of_items = compare_classes(items, SECOND_OPINION in tried, settings.seed)
    else:
        of_items = compare_values(items, settings)
    cases = items.strata.cases
    compared = of_items.of_cases(cases) if items.strata.by_case else of_items

    found: dict[str, Any] = {"format": FORMAT_VERSION, "model": model.name, "task": run.task.name}
    found |= {"items": len(items.rows), "passes": run.passes, "seed": settings.seed}
    if items.strata.by_case:
        found["cases"] = len(cases)
    found |= _assess(items, compared, settings)
    truths = _truths(items, run)
    drawn = cases.highest(drawn_at_random(run, labels, labelled, settings.seed)[items.rows])
    found["fitness"] = fitness_of(compared.dropout, truths, drawn, settings.seed)
    found["fitness"]["retraining_pays"] = bool(compared.advice)
    found["workload"] = workload_of(found, compared, items.referred_cases)
    if options.group:
        found["groups"] = _by_group(items, compared, truths, drawn, settings.seed)
    foreign_scores = None
    if options.ood:
        reading = foreign_settings(settings, run, options.ood)
        foreign = gather(pipeline, options.ood, None, progress, reading=reading)
        alone = cases.one_of_each()  # foreign items have no cases
        ordinary = take(of_items.sampled, alone), take(of_items.scores, alone)
        found["ood"], foreign_scores = assess_foreign(foreign, *ordinary, settings)
    found |= {name: {"count": len(ids), "ids": ids} for name, ids in labelled.left_out.items()}
    is_queue = holds_queue(labels)
    can_calibrate = bool(drawn.any()) and (labels.has_spot_checks or not is_queue)
    networks, column = [each.network for each in samplers[0].members], spared_column(labels.group_column, run)
    adapting = Adapting(networks, run.task, settings, found[noun_of(found)], int(drawn.sum()), column)
    found["next"] = next_step(found, adapting, can_calibrate)
    found["opening"] = caveats + opening(found, is_queue) + compared.advice
    sentences = found["opening"] + conclusions(found)
    command = next_line(found, invocation)
    remedy = [found["next"]["words"], command] if found["next"]["command"] != "calibrate" else []
    notes = run.notes + learnt_note(len(labelled.left_out.get("learnt_items", ())))
    found |= {"notes": notes, "verdict": " ".join(sentences + remedy), "findings": sentences}
    found["warnings"] = list(dict.fromkeys(warned))
    if options.html:
        from mcdcli.evaluation.page import write_evaluation_page  # matplotlib takes half a second to load

        write_evaluation_page(options.html, found, command, compared, items.truth, foreign_scores)
    return found


def _open_labels(
    options: EvaluateOptions, inputs: Sequence[Input], settings: Settings
) -> tuple[Labels, Settings]:
    """Return the labels, and the settings to read the inputs with."""
    labels, settings = open_labels(options, inputs, settings, options.group)
    for file in labels.files:
        if file.holds_referred_only:
            warn(f"{file.path} holds reviewed items only, so these figures describe the hard cases, not all.")
    if settings.policy and settings.policy.items_a_case and not (settings.has_cases or labels.case):
        labels.case = case_column_of(labels, settings.policy)
    return labels, settings


def _checks_in_use(settings: Settings) -> Collection[str]:
    return settings.policy.checks if settings.policy else ()


def _checks_to_try(settings: Settings, has_foreign: bool, has_masks: bool) -> tuple[str, ...]:
    """Name the checks that these items can put to a trial."""
    tried = tuple(name for name, check in all_checks().items() if has_foreign and check.tells_foreign)
    may_be_classes = not settings.task or TASKS[settings.task].predicts_classes
    if may_be_classes and not has_masks and SECOND_OPINION not in _checks_in_use(settings):
        return (*tried, SECOND_OPINION)
    return tried


def _require_masks(sampler: Sampler, has_masks: bool) -> None:
    if sampler.task.per_pixel and not has_masks:
        raise UsageError(
            "This model answers for every pixel, so evaluate needs a mask for each image; name their folder "
            "with --labels. A reviewer's verdicts are for audit and calibrate."
        )


def _with_figures(labelled: Labelled, task: Task, settings: Settings) -> Evaluated:
    """Leave out each case with an item that has no figures, since that is referred whatever the rule."""
    lacks_figures = labelled.strata.cases.highest(~is_scored(labelled.sampled))
    scored, strata = labelled.strata.among(np.flatnonzero(~lacks_figures))
    if len(strata.cases) < 2:
        raise McdcliError(
            f"One labelled {strata.noun[:-1]} is too few to evaluate; label at least a hundred."
        )
    if settings.policy and settings.policy.items_a_case and not strata.by_case:
        warn(
            "The policy's promise is about cases, and these figures count items. Add --case or --case-pattern."
        )
    sampled = take(labelled.sampled, scored)
    verdict = Verdict(rule_of(task, settings), sampled.figures)
    return Evaluated(np.flatnonzero(labelled.used)[scored], sampled, labelled.truth[scored], strata, verdict)


def _truths(items: Evaluated, run: ScoredRun) -> Truths:
    masks = run.mask_verdicts
    values = masks.agreements["dropout"].true[items.rows] if masks else items.truth
    return Truths(run.task, values, items.sampled.figures.answers, items.strata.cases)


def _assess(items: Evaluated, compared: Comparison, settings: Settings) -> dict[str, Any]:
    """Return the metrics of the whole sample, and what the rule in force does to it."""
    rule, policy, in_use = items.verdict.rule, settings.policy, _checks_in_use(settings)
    found = dict(compared.facts)
    if rule.task.predicts_classes:
        found |= {"mistakes": int(compared.dropout.loss.sum()), "risk_in_use": SECOND_OPINION in in_use}
    if (positive := compared.dropout.positive) is not None:
        found["positive_classes"] = [rule.task.names[at] for at in rule.task.positive or (1,)]
        found |= {"positives": int(positive.sum()), "negatives": int((~positive).sum())}
    if policy and policy.set_limit is not None:
        found["sets"] = _of_sets(items, policy.set_limit)
    found |= assessment.assess(
        compared.dropout,
        compared.plain,
        compared.measures,
        compared.scores.get(ONE_PASS),
        settings.seed,
        compared.trials,
    )
    causes = rule.in_words() + [name for name in input_checks() if name in in_use]
    if causes or rule.decides:
        effect = assessment.effect_of(items.referred_cases, compared.dropout)
        found["rule"] = {"refers": causes, "calibrated": bool(policy), **effect}
    return found


def _of_sets(items: Evaluated, limit: float) -> dict[str, float]:
    """Return the coverage and the mean size of the policy's prediction sets."""
    task = items.verdict.rule.task
    sets = prediction_sets(items.sampled.figures, task, limit)
    missed = items.strata.cases.highest(task.is_uncovered(sets, items.truth)[:, 0])
    return {"coverage": float(1 - missed.mean()), "size": float(sets.sum(axis=1).mean())}


def _by_group(
    items: Evaluated, compared: Comparison, truths: Truths, drawn: Array, seed: int
) -> dict[str, Any]:
    strata, referred, found = items.strata, items.referred_cases, {}
    for name, members in strata.groups.items():
        if not members.any():
            continue
        outcomes = take(compared.dropout, members)
        group = assessment.summary_of(outcomes, take(compared.measures, members), seed)
        group |= assessment.effect_of(referred[members], outcomes)
        group["fitness"] = fitness_of(outcomes, truths.among(members), drawn[members], seed)
        if strata.by_case:
            group |= {"items": int(strata.cases.sizes[members].sum()), "cases": int(members.sum())}
        found[name or "(empty)"] = group
    return found


def _of_own_items(fingerprints: Array, policy: Policy | None) -> list[str]:
    """Return what must open the verdict where the policy was calibrated on these items."""
    if policy is None or not overlaps(policy.fingerprints, fingerprints):
        return []
    words = "These seem to be items that the policy was calibrated on"
    if SECOND_OPINION in policy.checks:
        raise UsageError(
            f"{words}, and its second opinion has learnt their labels, so the figures would be far too good. "
            "Evaluate it on other items; or leave out the policy, to try a second opinion on these."
        )
    warn(caveat := f"{words}, so what its rule does here is no test of it. Evaluate it on other items.")
    return [caveat]
