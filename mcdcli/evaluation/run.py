"""`evaluate`: measures on labelled items whether the uncertainty is worth acting on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.calibration.fitting import fit_tau
from mcdcli.calibration.independence import case_column_of
from mcdcli.cases.grouping import Cases
from mcdcli.checks.applying import rule_of
from mcdcli.checks.check import Check
from mcdcli.checks.registry import all_checks, input_checks
from mcdcli.checks.second_opinion import cross_fitted
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.evaluation import assessment, segmentation
from mcdcli.evaluation.assessment import ONE_PASS, SECOND_OPINION
from mcdcli.evaluation.conclusions import conclusions
from mcdcli.evaluation.options import EvaluateOptions
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import Input
from mcdcli.labels import outcomes
from mcdcli.labels.gathering import Gathered, gather, open_labels, with_areas
from mcdcli.labels.labelled import attach_labels
from mcdcli.labels.repeats.fingerprints import overlaps
from mcdcli.records import Array, OnProgress
from mcdcli.sampling.figures import knows_noise
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Rule, Verdict
from mcdcli.sampling.sampler import Keep, Sampled
from mcdcli.sampling.sets import surprises
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.settings import Policy, Settings
from mcdcli.tasks import Task

FORMAT_VERSION = 1
_TRIAL_ITEMS = (20, 5000)  # the fewest that a trial fit is worth, and the most that it needs


def evaluate(
    model: Path,
    inputs: Sequence[Input],
    settings: Settings,
    options: EvaluateOptions,
    progress: OnProgress | None,
    warned: Sequence[str],
) -> dict[str, Any]:
    """The object that `--json` prints. `warned` grows with the run's warnings."""
    (labels, settings), ood = open_labels(options, inputs, settings, options.group), options.ood
    for file in (each for each in labels.files if each.holds_referred_only):
        warn(f"{file.path} holds reviewed items only, so these figures describe the hard cases, not all.")
    if settings.policy and settings.policy.items_a_case and not (settings.has_cases or labels.case):
        labels.case = case_column_of(labels, settings.policy)
    if "-" in inputs and "-" in ood:
        raise UsageError("Standard input can be read once; give --ood as a file.")
    for missing in (
        each for each in ood if isinstance(each, str) and each != "-" and not Path(each).exists()
    ):
        raise UsageError(f"--ood {missing}: there is no such file or folder.")
    held = settings.policy.checks if settings.policy else {}
    tried = tuple(name for name, check in all_checks().items() if ood and check.tells_foreign)
    masks = labels.masks
    tried += () if SECOND_OPINION in held or settings.task == "regression" or masks else (SECOND_OPINION,)
    settings = with_areas(settings)
    pipeline = Pipeline(model, settings, Keep(plain=True, noise=True, pixels=bool(masks), clues=tried))

    def check(readout: Task) -> None:
        if readout.name == "segmentation" and not masks:
            raise UsageError(
                "This model answers for every pixel, so evaluate needs a mask for each image; name their folder "
                "with --labels. A reviewer's verdicts are for audit and calibrate."
            )

    run = gather(pipeline, inputs, labels, progress, check=check)
    labelled, readout = attach_labels(run, labels, settings), run.readout
    # A case with an item that has no figures is referred whatever the rule.
    scored, strata = labelled.strata.among(
        np.flatnonzero(~labelled.strata.cases.highest(~_scored(labelled.sampled)))
    )
    sampled, truth, cases = take(labelled.sampled, scored), labelled.truth[scored], strata.cases
    if len(cases) < 2:
        raise McdcliError(
            f"One labelled {strata.noun[:-1]} is too few to evaluate; label at least a hundred."
        )
    if settings.policy and settings.policy.items_a_case and not strata.by_case:
        warn(
            "The policy's promise is about cases, and these figures count items. Add --case or --case-pattern."
        )
    verdict = Verdict(rule_of(readout, settings), sampled.figures)

    found: dict[str, Any] = {"format": FORMAT_VERSION, "model": model.name, "task": readout.name}
    found |= {"items": len(truth), "passes": run.passes, "seed": settings.seed}
    found |= {"cases": len(cases)} if strata.by_case else {}
    scores, advice, trials = _scores(sampled, verdict.rule), list[str](), list[str]()
    caveats = _of_own_items(run.fingerprints[labelled.used][scored], settings.policy)
    if readout.name == "regression":
        found["interval_level"] = settings.interval
        once = outcomes.as_one_pass(sampled, readout)
        if not knows_noise(readout, settings):
            sampled, once = (
                each.refigured(readout, replace(settings, tau=fit_tau(each.passes_first(), truth)))
                for each in (sampled, once)
            )
            found["fitted_noise_std"] = np.sqrt(sampled.figures.values["aleatoric"][0]).tolist()
        dropout, plain = (outcomes.regression_outcomes(each, truth) for each in (sampled, once))
    elif masks and run.judged:
        rows = np.flatnonzero(labelled.used)[scored]
        own, of_plain = (take(run.judged.agreements[name], rows) for name in ("dropout", "plain"))
        dropout, plain = own.outcomes(masks.min_dice), of_plain.outcomes(masks.min_dice)
        found |= {"min_dice": masks.min_dice, "classes": segmentation.per_class(own, readout)}
        ids = [run.ids[row] for row in rows]
        found["lowest_dice"] = segmentation.lowest_dice(own, ids, scores["dice_spread"], verdict.referred)
    else:
        assert sampled.plain is not None
        dropout, plain = (
            outcomes.classification_outcomes(f, truth, readout) for f in (sampled.figures, sampled.plain)
        )
        if SECOND_OPINION in tried and (crossed := cross_fitted(sampled, truth, cases, settings.seed)):
            (scores[SECOND_OPINION], advice), trials = crossed, [SECOND_OPINION]
    of_items, referred = scores, cases.highest(verdict.referred)
    if strata.by_case:
        dropout, plain = (outcomes.of_cases(each, cases) for each in (dropout, plain))
        scores = {name: cases.highest(each) for name, each in scores.items()}
    if readout.name != "regression":
        found |= {"mistakes": int(dropout.loss.sum()), "risk_in_use": SECOND_OPINION in held}
    if settings.policy and settings.policy.set_limit is not None:
        found["sets"] = _sets(surprises(sampled.figures, readout) <= settings.policy.set_limit, truth, cases)
    measures = {name: each for name, each in scores.items() if name != ONE_PASS}
    found |= assessment.assess(dropout, plain, measures, scores.get(ONE_PASS), settings.seed, trials)

    if (
        causes := verdict.rule.in_words() + [name for name in input_checks() if name in held]
    ) or verdict.rule.decides:  # what `score` would refer
        found["rule"] = {"refers": causes, "calibrated": bool(settings.policy)}
        found["rule"] |= assessment.effect_of(referred, dropout)
    if options.group:
        found["groups"] = {
            name or "(empty)": assessment.summary_of(
                take(dropout, which), take(measures, which), settings.seed
            )
            | assessment.effect_of(referred[which], take(dropout, which))
            | ({"items": int(cases.sizes[which].sum()), "cases": int(which.sum())} if strata.by_case else {})
            for name, which in strata.groups.items()
            if which.any()
        }
    foreign = None
    if ood:
        strange = gather(pipeline, ood, None, progress, reading=_for_foreign(settings, run, ood))
        alone = cases.one_of_each()  # foreign items have no cases
        found["ood"], foreign = _foreign(strange, take(sampled, alone), take(of_items, alone), settings)
    found |= {name: {"count": len(ids), "ids": ids} for name, ids in labelled.left_out.items()}
    found |= {
        "notes": run.notes,
        "verdict": " ".join(sentences := caveats + conclusions(found) + advice),
        "findings": sentences,
    }
    found["warnings"] = list(dict.fromkeys(warned))
    if options.html:
        from mcdcli.evaluation import charts, page  # matplotlib takes half a second to load

        best = assessment.leading(found)
        drawn = {"risk": charts.risk_coverage(dropout, plain, scores, best)}
        drawn["distributions"] = charts.distributions(dropout, scores, foreign, best)
        if readout.name == "regression":
            drawn["reliability"] = charts.interval_reliability(sampled.figures, truth)
        else:
            drawn["reliability"] = charts.reliability_diagram(dropout, plain)
        page.write_evaluation_page(options.html, found, drawn)
    return found


def _sets(inside: Array, truth: Array, cases: Cases) -> dict[str, float]:
    """`inside` is (N, K): which classes each item's prediction set holds."""
    missed = cases.highest(~np.take_along_axis(inside, truth, axis=1)[:, 0])
    return {"coverage": float(1 - missed.mean()), "size": float(inside.sum(axis=1).mean())}


def _of_own_items(fingerprints: Array, policy: Policy | None) -> list[str]:
    """What must open the verdict where the policy was calibrated on these items."""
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


def _scored(sampled: Sampled) -> Array:
    assert sampled.plain is not None
    return np.asarray(sampled.figures.finite & sampled.plain.finite)


def _scores(sampled: Sampled, rule: Rule) -> dict[str, Array]:
    assert sampled.plain is not None
    scores, plain = outcomes.measures_of(sampled.figures, rule), outcomes.measures_of(sampled.plain)
    readout = rule.readout
    if sampled.plain.dice_spread is not None:
        return scores | {ONE_PASS: sampled.plain.dice_spread}
    if readout.name != "regression":
        return scores | {ONE_PASS: plain["least_confidence"]}
    if readout.has_variance:
        return scores | {ONE_PASS: plain["aleatoric"]}
    # A noise that is the same for every item ranks nothing.
    return {name: each for name, each in scores.items() if name != "aleatoric"}


def _for_foreign(settings: Settings, run: Gathered, ood: Sequence[Input]) -> Settings:
    """The same features and scaling, without what only picked or named the labelled items."""
    listed = settings.image_column if input_kind(ood, Settings()).has_columns(Settings()) else None
    settings = replace(settings, id_root=None, id_column=None, include=(), exclude=(), image_column=listed)
    settings = replace(settings, scaler=None, ignore_columns=(), case=None, case_pattern=None)
    # A flag that was for the labelled items is not refused where it does nothing for these.
    layers = {name: each for name, each in settings.layers.items() if name != "flag"}
    return replace(settings, layers=layers, **run.resolved)


def _foreign(
    run: Gathered, ordinary: Sampled, scores: dict[str, Array], settings: Settings
) -> tuple[dict[str, Any], dict[str, Array]]:
    scored = _scored(run.sampled)
    if not scored.any():
        cause = next(iter(run.faults.values()), "the model's output is no number")
        raise McdcliError(f"None of the --ood items could be scored: {cause}.")
    if not scored.all():
        warn(
            f"{(~scored).sum():,} of the --ood items could not be scored and are left out, "
            f"such as {run.ids[scored.argmin()]}."
        )
    foreign = take(run.sampled, scored)
    verdict = Verdict(rule_of(run.readout, settings), foreign.figures)
    theirs = _scores(foreign, verdict.rule)
    measures = assessment.separation({name: scores[name] for name in theirs}, theirs, settings.seed)
    tried = [name for name in ordinary.clues if all_checks()[name].tells_foreign]
    for name in tried:
        if both := _checked(all_checks()[name], ordinary, foreign, settings.seed):
            measures |= assessment.separation({name: both[0]}, {name: both[1]}, settings.seed)
    found = {"items": len(foreign), "referred": int(verdict.referred.sum()), "measures": measures}
    return found | {f"{name}_in_use": name in foreign.figures.checks for name in tried}, theirs


def _checked(check: type[Check], ordinary: Sampled, foreign: Sampled, seed: int) -> list[Array] | None:
    """What the policy's check measures; without one, a trial fit on half of the ordinary items."""
    if check.name in ordinary.figures.checks:
        found = [each.figures.checks[check.name] for each in (ordinary, foreign)]
    else:
        clues = ordinary.clues[check.name]
        usable = np.random.default_rng(seed).permutation(np.flatnonzero(np.isfinite(clues).all(axis=1)))
        if len(usable) < _TRIAL_ITEMS[0] or not clues.shape[1]:
            return None
        fit, rest = np.split(usable, [min(len(usable) // 2, _TRIAL_ITEMS[1])])
        if (trial := check.fit(take(ordinary, fit), None, None)[0]) is None:
            return None
        found = [trial.measure(take(ordinary, rest)), trial.measure(foreign)]
    return [np.nan_to_num(each, nan=np.inf) for each in found]
