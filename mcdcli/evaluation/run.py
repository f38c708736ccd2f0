"""`evaluate`: measures on labelled items whether the uncertainty is worth acting on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.calibration.fitting import fit_tau
from mcdcli.checks.applying import rule_of
from mcdcli.checks.check import Check
from mcdcli.checks.registry import all_checks
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.evaluation import assessment
from mcdcli.evaluation.assessment import ONE_PASS
from mcdcli.evaluation.conclusions import conclusions
from mcdcli.evaluation.options import EvaluateOptions
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import Input
from mcdcli.labels import outcomes
from mcdcli.labels.labelled import Gathered, attach_labels, gather, open_labels
from mcdcli.records import Array, OnProgress, Readout
from mcdcli.sampling.figures import knows_noise
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Keep, Sampled
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.settings import Settings

FORMAT_VERSION = 1
MOST_GROUPS = 200
_TRIAL_ITEMS = (20, 5000)  # the fewest that a trial fit is worth, and the most that it needs


def evaluate(
    model: Path,
    inputs: Sequence[Input],
    settings: Settings,
    options: EvaluateOptions,
    progress: OnProgress | None,
) -> dict[str, Any]:
    """The object that `--json` prints."""
    labels, ood = open_labels(options, inputs, settings, options.group), options.ood
    if labels.file and labels.file.holds_referred_only:
        warn(f"{labels.given} holds reviewed items only, so these figures describe the hard cases, not all.")
    if "-" in inputs and "-" in ood:
        raise UsageError("Standard input can be read once; give --ood as a file.")
    for missing in (
        each for each in ood if isinstance(each, str) and each != "-" and not Path(each).exists()
    ):
        raise UsageError(f"--ood {missing}: there is no such file or folder.")
    tried = tuple(name for name, check in all_checks().items() if ood and check.tells_foreign)
    pipeline, keep = Pipeline(model, settings), Keep(plain=True, clues=tried)
    run = gather(pipeline, inputs, labels, keep, progress)
    labelled, readout = attach_labels(run, labels, settings), run.readout
    scored = _scored(labelled.sampled)
    sampled, truth = take(labelled.sampled, scored), labelled.truth[scored]
    if len(truth) < 2:
        raise McdcliError("One labelled item is too few to evaluate; label at least a hundred.")
    verdict = Verdict(rule_of(readout, settings), sampled.figures)

    found: dict[str, Any] = {"format": FORMAT_VERSION, "model": model.name, "task": readout.task}
    found |= {"items": len(truth), "passes": run.passes, "seed": settings.seed}
    scores = _scores(sampled, readout)
    if readout.task == "regression":
        found["interval_level"] = settings.interval
        once = outcomes.as_one_pass(sampled, readout)
        if not knows_noise(readout, settings):
            sampled, once = (
                each.refigured(readout, replace(settings, tau=fit_tau(each.passes_first(), truth)))
                for each in (sampled, once)
            )
            found["fitted_noise_std"] = np.sqrt(sampled.figures.values["aleatoric"][0]).tolist()
        dropout, plain = (outcomes.regression_outcomes(each, truth) for each in (sampled, once))
    else:
        assert sampled.plain is not None
        dropout, plain = (
            outcomes.classification_outcomes(f, truth, readout) for f in (sampled.figures, sampled.plain)
        )
        found["mistakes"] = int(dropout.loss.sum())
    measures = {name: each for name, each in scores.items() if name != ONE_PASS}
    found |= assessment.assess(dropout, plain, measures, scores.get(ONE_PASS), settings.seed)

    if (causes := verdict.rule.in_words()) or verdict.rule.decides:  # what `score` would refer
        found["rule"] = {"refers": causes, "calibrated": bool(settings.policy)}
        found["rule"] |= assessment.effect_of(verdict.referred, dropout)
    if labelled.groups is not None:
        found["groups"] = {
            name: assessment.summary_of(take(dropout, which), take(measures, which), settings.seed)
            | assessment.effect_of(verdict.referred[which], take(dropout, which))
            for name, which in _members(labelled.groups[scored]).items()
        }
    foreign = None
    if ood:
        strange = gather(pipeline, ood, None, keep, progress, _for_foreign(settings, run, ood))
        found["ood"], foreign = _foreign(strange, sampled, scores, settings)
    found |= {name: {"count": len(ids), "ids": ids} for name, ids in labelled.left_out.items()}
    found |= {"notes": run.notes, "verdict": " ".join(sentences := conclusions(found)), "findings": sentences}
    if options.html:
        from mcdcli.evaluation import charts, page  # matplotlib takes half a second to load

        best = found["best_measure"]
        drawn = {"risk": charts.risk_coverage(dropout, plain, scores, best)}
        drawn["distributions"] = charts.distributions(dropout, scores, foreign, best)
        if readout.task == "regression":
            drawn["reliability"] = charts.interval_reliability(sampled.figures, truth)
        else:
            drawn["reliability"] = charts.reliability_diagram(dropout, plain)
        page.write_evaluation_page(options.html, found, drawn)
    return found


def _scored(sampled: Sampled) -> Array:
    assert sampled.plain is not None
    return np.asarray(sampled.figures.finite & sampled.plain.finite)


def _scores(sampled: Sampled, readout: Readout) -> dict[str, Array]:
    assert sampled.plain is not None
    scores, plain = outcomes.measures_of(sampled.figures), outcomes.measures_of(sampled.plain)
    if readout.task != "regression":
        return scores | {ONE_PASS: plain["least_confidence"]}
    if readout.has_variance:
        return scores | {ONE_PASS: plain["aleatoric"]}
    # A noise that is the same for every item ranks nothing.
    return {name: each for name, each in scores.items() if name != "aleatoric"}


def _members(groups: Array) -> dict[str, Array]:
    names = np.unique(groups)
    if len(names) > MOST_GROUPS:
        raise UsageError(
            f"--group has {len(names):,} distinct values; name a column such as a site or a camera."
        )
    return {str(name) or "(empty)": groups == name for name in names}


def _for_foreign(settings: Settings, run: Gathered, ood: Sequence[Input]) -> Settings:
    """The same features and scaling, without what only picked or named the labelled items."""
    listed = settings.image_column if input_kind(ood, Settings()).has_columns(Settings()) else None
    settings = replace(settings, id_root=None, id_column=None, include=(), exclude=(), image_column=listed)
    return replace(settings, scaler=None, ignore_columns=(), **run.resolved)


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
    theirs = _scores(foreign, run.readout)
    measures = assessment.separation(scores, theirs, settings.seed)
    for name in ordinary.clues:
        if both := _checked(all_checks()[name], ordinary, foreign, settings.seed):
            measures |= assessment.separation({name: both[0]}, {name: both[1]}, settings.seed)
    verdict = Verdict(rule_of(run.readout, settings), foreign.figures)
    found = {"items": len(foreign), "referred": int(verdict.referred.sum()), "measures": measures}
    return found | {f"{name}_in_use": name in foreign.figures.checks for name in ordinary.clues}, theirs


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
        found = list(map(check.fit(take(ordinary, fit), None)[0].measure, (take(ordinary, rest), foreign)))
    return [np.nan_to_num(each, nan=np.inf) for each in found]
