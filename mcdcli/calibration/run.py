"""`calibrate`: finds a rule with a guarantee and writes it as a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mcdcli.calibration import search as calibration
from mcdcli.calibration.policy_file import write_policy
from mcdcli.calibration.search import Calibration
from mcdcli.calibration.targets import CONDITION, Target
from mcdcli.errors import UsageError, warn
from mcdcli.evaluation.metrics import Ranking
from mcdcli.labels.labelled import LabelOptions, Report, Run, attach_labels, observe
from mcdcli.records import Array
from mcdcli.sampling import Predictor
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.sampling.referral import REASONS
from mcdcli.settings import Policy, Settings
from mcdcli.version import __version__

_SELECTION_Z = 4  # standard errors; a warning that comes by chance teaches people to ignore it
_REASON_WORDS = {
    "nonfinite": "not scored",
    "novel": "novel",
    "class": "for their class",
    "uncertain": "uncertain",
}
_EVIDENCE_WORDS = {
    "max_error": "{:,} wrong among the {:,} not referred",
    "max_miss": "{:,} missed among the {:,} positives",
    "refer_rate": "{:,} of {:,} referred",
    "coverage": "{:,} of {:,} outside their interval",
}


@dataclass(frozen=True)
class Calibrated:
    paragraphs: list[str]  # the promise, its condition, the rule and the evidence
    files: list[Path]
    notes: list[str]
    unscored: int


def calibrate(
    model: Path,
    inputs: Sequence[str],
    settings: Settings,
    untyped: Settings,
    options: LabelOptions | None,
    target: Target,
    output: Path,
    progress: Report,
) -> Calibrated:
    """`untyped` are the settings without this run's flags."""
    labels = options.open(inputs, settings) if options else None
    if labels and labels.file and labels.file.holds_referred_only:
        raise UsageError(
            f"{labels.given} is a reviewer's export: it holds referred items only, and says nothing of those "
            "that were let through. Calibrate on a random sample of all items, referred or not."
        )
    predictor = Predictor(model, settings)
    run = observe(
        predictor,
        inputs,
        labels,
        progress,
        keep_passes=target.temperature,
        keep_features=bool(target.novelty),
        check=target.check_against,
    )
    observed, truth = run.observed, None
    if labels:
        labelled = attach_labels(run, labels, settings)
        observed, truth = labelled.observed, labelled.truth
        _warn_if_selected(run, labelled.has_label)
    unscored = int((~observed.figures.finite).sum())
    if unscored and not labels:
        warn(f"{unscored:,} items could not be scored, such as {run.ids[observed.figures.finite.argmin()]}.")
    base = Policy(tuple(predictor.hashes), MASK_VERSION)
    result = calibration.calibrate(observed, truth, run.readout, settings, target, base)
    paragraphs = [target.promise(), CONDITION, _rule(result, settings, target), _evidence(result)]
    complete = _complete(result.settings, untyped, run, labels.columns if labels else ())
    opening = f"A policy for {model.name}, written by mcdcli {__version__}. Use it with score --config."
    files = write_policy(output, complete, result.novelty, [opening, *paragraphs])
    return Calibrated(paragraphs, files, run.notes, unscored)


def _complete(settings: Settings, untyped: Settings, run: Run, label_columns: Sequence[str]) -> Settings:
    """Settings that need no other file, without the flags that only picked this run's files or its speed.

    An --include that chose the labelled images would otherwise make `score` skip new ones in silence.
    """
    picking = ("include", "exclude", "id_root", "image_column", "skip_rows")
    settings = replace(settings, **{name: getattr(untyped, name) for name in picking})
    settings = replace(settings, device="auto", engine="auto", batch_size=None, threads=None)
    settings = replace(settings, scaler=None, **run.resolved)
    # The features are named now, and new tables will have no labels.
    return replace(
        settings, ignore_columns=(), keep=tuple(n for n in settings.keep if n not in label_columns)
    )


def _warn_if_selected(run: Run, has_label: Array) -> None:
    """Mann and Whitney's test of whether the labelled items are as uncertain as the rest."""
    figures = run.observed.figures
    labelled, spread = has_label[figures.finite], figures.values["std"].max(axis=1)[figures.finite]
    some, rest = int(labelled.sum()), int((~labelled).sum())
    if not some or not rest:
        return
    auroc = Ranking(spread).auroc(labelled, np.ones((1, len(spread))))[0]
    if abs(auroc - 0.5) > _SELECTION_Z * np.sqrt((some + rest + 1) / (12 * some * rest)):
        warn(
            f"The labelled items are clearly {'more' if auroc > 0.5 else 'less'} uncertain than the {rest:,} "
            "without a label, so they are no random sample of this input. The promise covers only items like "
            "the labelled ones."
        )


def _rule(result: Calibration, given: Settings, target: Target) -> str:
    settings, policy = result.settings, result.settings.policy
    assert policy is not None
    causes = [f"{measure} is above {limit:g}" for measure, limit in settings.threshold or ()]
    causes += [f"the prediction is {name}" for name in settings.refer_class]
    causes += [f"novelty is above {policy.novelty_limit:g}"] if policy.novelty_limit is not None else []
    sentences = []
    if policy.interval_scale is not None:
        sentences.append(
            f"Intervals reach {policy.interval_scale:g} times the square root of total to each side."
        )
    elif not settings.threshold:
        sentences.append("The target holds with no threshold, so nothing is referred for being uncertain.")
    if causes:
        sentences.append(f"The rule: refer when {', or '.join(causes)}.")
        counts = np.bincount(result.table.verdict.reason.codes, minlength=len(REASONS))
        parts = [f"{n:,} {_REASON_WORDS[why]}" for why, n in zip(REASONS, counts, strict=True) if why and n]
        share = policy.calibration_referred / policy.calibration_items
        sentences.append(
            f"It refers {policy.calibration_referred:,} of these {policy.calibration_items:,} items "
            + f"({share:.1%})"
            + (f": {', '.join(parts)}." if len(parts) > 1 else ".")
        )
    if target.temperature:
        sentences.append(f"The temperature is {policy.temperature:g}.")
    if settings.tau != given.tau:
        sentences.append(f"The noise's precision, tau, is {', '.join(f'{each:g}' for each in settings.tau)}.")
    return " ".join(sentences)


def _evidence(result: Calibration) -> str:
    seen = " and ".join(
        _EVIDENCE_WORDS[name].format(failures, trials) + f" ({failures / trials:.1%})"
        for name, (failures, trials) in result.evidence.items()
    )
    if not result.fitted_on:
        return f"The evidence: {seen}."
    return (
        f"The evidence: {result.fitted_on:,} items, drawn at random, shaped the rule. The other "
        f"{result.tested_on:,} tested it: {seen}."
    )
