"""`evaluate`: measures on labelled items whether the uncertainty is worth acting on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.calibration.fitting import fit_tau
from mcdcli.checks.novelty import fit_novelty
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.evaluation import assessment
from mcdcli.evaluation.assessment import ONE_PASS
from mcdcli.evaluation.conclusions import conclusions
from mcdcli.inputs.kinds import input_kind
from mcdcli.labels import outcomes
from mcdcli.labels.labelled import LabelOptions, Report, Run, attach_labels, observe
from mcdcli.labels.outcomes import Observed, Outcomes, take
from mcdcli.records import Array, Readout
from mcdcli.sampling import Predictor
from mcdcli.sampling.referral import Rule
from mcdcli.scoring.scores import ScoreTable
from mcdcli.settings import Settings

FORMAT_VERSION = 1
MOST_GROUPS = 200
_NOVELTY_ITEMS = (20, 5000)  # the fewest that a trial fit is worth, and the most that it needs


@dataclass(frozen=True)
class Evaluation:
    found: dict[str, Any]  # what `--json` prints
    dropout: Outcomes
    plain: Outcomes
    scores: dict[str, Array]  # each measure of the labelled items, and `one_pass`
    foreign: dict[str, Array] | None  # likewise, of the items of `--ood`
    observed: Observed
    truth: Array


def evaluate(
    model: Path,
    inputs: Sequence[str],
    settings: Settings,
    options: LabelOptions,
    ood: Sequence[str],
    progress: Report,
) -> Evaluation:
    labels = options.open(inputs, settings)
    if labels.file and labels.file.holds_referred_only:
        warn(f"{labels.given} holds reviewed items only, so these figures describe the hard cases, not all.")
    if "-" in inputs and "-" in ood:
        raise UsageError("Standard input can be read once; give --ood as a file.")
    for missing in (each for each in ood if each != "-" and not Path(each).exists()):
        raise UsageError(f"--ood {missing}: there is no such file or folder.")
    predictor = Predictor(model, settings)
    run = observe(predictor, inputs, labels, progress, keep_features=bool(ood))
    labelled, readout = attach_labels(run, labels, settings), run.readout
    scored = labelled.observed.figures.finite & labelled.observed.plain.finite
    observed, truth = take(labelled.observed, scored), labelled.truth[scored]
    if len(truth) < 2:
        raise McdcliError("One labelled item is too few to evaluate; label at least a hundred.")
    verdict = ScoreTable(observed.figures, readout, settings).verdict

    found: dict[str, Any] = {"format": FORMAT_VERSION, "model": model.name, "task": readout.task}
    found |= {"items": len(truth), "passes": run.passes, "seed": settings.seed}
    scores = _scores(observed, readout)
    if readout.task == "regression":
        found["interval_level"] = settings.interval
        once = outcomes.as_one_pass(observed, readout)
        if not outcomes.knows_noise(readout, settings):
            observed, once = (
                each.refigured(readout, replace(settings, tau=fit_tau(each.passes_first(), truth)))
                for each in (observed, once)
            )
            found["fitted_noise_std"] = np.sqrt(observed.figures.values["aleatoric"][0]).tolist()
        dropout, plain = (outcomes.regression_outcomes(each, truth) for each in (observed, once))
    else:
        dropout, plain = (
            outcomes.classification_outcomes(f, truth, readout) for f in (observed.figures, observed.plain)
        )
        found["mistakes"] = int(dropout.loss.sum())
    measures = {name: each for name, each in scores.items() if name != ONE_PASS}
    found |= assessment.assess(dropout, plain, measures, scores.get(ONE_PASS), settings.seed)

    if rule := _rule(verdict.rule, settings):
        found["rule"] = rule | assessment.effect_of(verdict.referred, dropout)
    if labelled.groups is not None:
        found["groups"] = {
            name: assessment.summary_of(take(dropout, which), take(measures, which), settings.seed)
            | assessment.effect_of(verdict.referred[which], take(dropout, which))
            for name, which in _members(labelled.groups[scored]).items()
        }
    foreign = None
    if ood:
        reading = _for_foreign(settings, run, ood)
        strange = observe(predictor, ood, None, progress, keep_features=True, reading=reading)
        found["ood"], foreign = _foreign(strange, observed, scores, settings)
    found |= {name: {"count": len(ids), "ids": ids} for name, ids in labelled.left_out.items()}
    found |= {"notes": run.notes, "verdict": " ".join(sentences := conclusions(found)), "findings": sentences}
    return Evaluation(found, dropout, plain, scores, foreign, observed, truth)


def _scores(observed: Observed, readout: Readout) -> dict[str, Array]:
    scores, plain = outcomes.measures_of(observed.figures), outcomes.measures_of(observed.plain)
    if readout.task != "regression":
        return scores | {ONE_PASS: plain["least_confidence"]}
    if readout.has_variance:
        return scores | {ONE_PASS: plain["aleatoric"]}
    # A noise that is the same for every item ranks nothing.
    return {name: each for name, each in scores.items() if name != "aleatoric"}


def _rule(rule: Rule, settings: Settings) -> dict[str, Any] | None:
    """What `score` would refer with these settings."""
    causes = [f"{measure} > {limit:g}" for measure, limit in rule.thresholds]
    causes += [f"predicted {name}" for _, name in rule.classes]
    causes += [] if rule.novelty_limit is None else [f"novelty > {rule.novelty_limit:g}"]
    return {"refers": causes, "calibrated": bool(settings.policy)} if rule.decides or causes else None


def _members(groups: Array) -> dict[str, Array]:
    names = np.unique(groups)
    if len(names) > MOST_GROUPS:
        raise UsageError(
            f"--group has {len(names):,} distinct values; name a column such as a site or a camera."
        )
    return {str(name) or "(empty)": groups == name for name in names}


def _for_foreign(settings: Settings, run: Run, ood: Sequence[str]) -> Settings:
    """The same features and scaling, without what only picked or named the labelled items."""
    listed = settings.image_column if input_kind(ood, Settings()) == "table" else None
    settings = replace(settings, id_root=None, id_column=None, include=(), exclude=(), image_column=listed)
    return replace(settings, scaler=None, ignore_columns=(), **run.resolved)


def _foreign(
    run: Run, ordinary: Observed, scores: dict[str, Array], settings: Settings
) -> tuple[dict[str, Any], dict[str, Array]]:
    scored = run.observed.figures.finite & run.observed.plain.finite
    if not scored.any():
        cause = next(iter(run.faults.values()), "the model's output is no number")
        raise McdcliError(f"None of the --ood items could be scored: {cause}.")
    if not scored.all():
        warn(
            f"{(~scored).sum():,} of the --ood items could not be scored and are left out, "
            f"such as {run.ids[scored.argmin()]}."
        )
    foreign = take(run.observed, scored)
    theirs = _scores(foreign, run.readout)
    measures = assessment.separation(scores, theirs, settings.seed)
    if distances := _novelties(ordinary, foreign, settings.seed):
        measures |= assessment.separation({"novelty": distances[0]}, {"novelty": distances[1]}, settings.seed)
    verdict = ScoreTable(foreign.figures, run.readout, settings).verdict
    found = {"items": len(foreign), "referred": int(verdict.referred.sum()), "measures": measures}
    return found | {"novelty_in_use": foreign.figures.novelty is not None}, theirs


def _novelties(ordinary: Observed, foreign: Observed, seed: int) -> tuple[Array, Array] | None:
    """The policy's distances; without one, a trial fit on half of the ordinary items, applied to the rest."""
    found = ordinary.figures.novelty, foreign.figures.novelty
    if found[0] is None or found[1] is None:
        assert ordinary.features is not None and foreign.features is not None
        usable = np.random.default_rng(seed).permutation(
            np.flatnonzero(np.isfinite(ordinary.features).all(axis=1))
        )
        if len(usable) < _NOVELTY_ITEMS[0] or not ordinary.features.shape[1]:
            return None
        fit, rest = np.split(usable, [min(len(usable) // 2, _NOVELTY_ITEMS[1])])
        novelty = fit_novelty(ordinary.features[fit])
        found = novelty.distance(ordinary.features[rest]), novelty.distance(foreign.features)
    assert found[0] is not None and found[1] is not None
    return np.nan_to_num(found[0], nan=np.inf), np.nan_to_num(found[1], nan=np.inf)


def write_page(path: Path, result: Evaluation) -> None:
    from mcdcli.evaluation import charts as evaluation_charts
    from mcdcli.evaluation import page as evaluation_page  # matplotlib takes half a second to load

    best = result.found["best_measure"]
    charts = {"risk": evaluation_charts.risk_coverage(result.dropout, result.plain, result.scores, best)}
    if result.found["task"] == "regression":
        charts["reliability"] = evaluation_charts.interval_reliability(result.observed.figures, result.truth)
    else:
        charts["reliability"] = evaluation_charts.reliability_diagram(result.dropout, result.plain)
    charts["distributions"] = evaluation_charts.distributions(
        result.dropout, result.scores, result.foreign, best
    )
    evaluation_page.write_evaluation_page(path, result.found, charts)
