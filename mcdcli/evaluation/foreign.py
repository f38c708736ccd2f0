"""`evaluate --ood`: how well each measure and check tells foreign items from the labelled ones."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.checks.check import Check
from mcdcli.checks.registry import all_checks, rule_of
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.evaluation import assessment
from mcdcli.evaluation.comparison import is_scored, scores_of
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import Input
from mcdcli.labels.scored_run import ScoredRun
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import Array

_FEWEST_FOR_TRIAL, _MOST_FOR_TRIAL = 20, 5000  # items: a trial fit is worth no fewer, and needs no more


def check_foreign_inputs(ood: Sequence[Input], inputs: Sequence[Input]) -> None:
    """Refuse an --ood that cannot be read, before the labelled items are scored."""
    if "-" in inputs and "-" in ood:
        raise UsageError("Standard input can be read once; give --ood as a file.")
    for each in ood:
        if isinstance(each, str) and each != "-" and not Path(each).exists():
            raise UsageError(f"--ood {each}: there is no such file or folder.")


def foreign_settings(settings: Settings, run: ScoredRun, ood: Sequence[Input]) -> Settings:
    """Return the same features and scaling, without what only picked or named the labelled items."""
    listed = settings.image_column if input_kind(ood, Settings()).has_columns(Settings()) else None
    settings = replace(settings, id_root=None, id_column=None, include=(), exclude=(), image_column=listed)
    settings = replace(settings, scaler=None, ignore_columns=(), case=None, case_pattern=None)
    # A flag that was for the labelled items is not refused where it does nothing for these.
    layers = {name: each for name, each in settings.layers.items() if name != "flag"}
    return replace(settings, layers=layers, **run.resolved)


def assess_foreign(
    run: ScoredRun, ordinary: Sampled, scores: dict[str, Array], settings: Settings
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the part `ood` of an evaluation, and the foreign items' scores. `scores` are the ordinary items'."""
    scored = is_scored(run.sampled)
    if not scored.any():
        cause = next(iter(run.faults.values()), "the model's output is no number")
        raise McdcliError(f"None of the --ood items could be scored: {cause}.")
    if not scored.all():
        warn(
            f"{(~scored).sum():,} of the --ood items could not be scored and are left out, "
            f"such as {run.ids[scored.argmin()]}."
        )
    foreign = take(run.sampled, scored)
    verdict = Verdict(rule_of(run.task, settings), foreign.figures)
    theirs = scores_of(foreign, verdict.rule)
    measures = assessment.separation({name: scores[name] for name in theirs}, theirs, settings.seed)
    tried = [name for name in ordinary.signals if all_checks()[name].tells_foreign]
    for name in tried:
        if both := _checked(all_checks()[name], run.task, ordinary, foreign, settings.seed):
            measures |= assessment.separation({name: both[0]}, {name: both[1]}, settings.seed)
    found = {"items": len(foreign), "referred": int(verdict.referred.sum()), "measures": measures}
    return found | {f"{name}_in_use": name in foreign.figures.checks for name in tried}, theirs


def _checked(
    check: type[Check], task: Task, ordinary: Sampled, foreign: Sampled, seed: int
) -> list[Array] | None:
    """Return what a check measures of both sides. If the policy has none, fit it on half of the ordinary items."""
    if check.name in ordinary.figures.checks:
        found = [each.figures.checks[check.name] for each in (ordinary, foreign)]
    else:
        signals = ordinary.signals[check.name]
        usable = np.random.default_rng(seed).permutation(np.flatnonzero(np.isfinite(signals).all(axis=1)))
        if len(usable) < _FEWEST_FOR_TRIAL or not signals.shape[1]:
            return None
        fit, rest = np.split(usable, [min(len(usable) // 2, _MOST_FOR_TRIAL)])
        if (trial := check.fit(take(ordinary, fit), task, None, None)[0]) is None:
            return None
        found = [trial.measure(take(ordinary, rest)), trial.measure(foreign)]
    return [np.nan_to_num(each, nan=np.inf) for each in found]
