"""`calibrate`: finds a rule with a guarantee and writes it as a policy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.calibration import search
from mcdcli.calibration.policy_file import file_beside, write_policy
from mcdcli.calibration.search import Calibration, checks_asked
from mcdcli.calibration.targets import CONDITION, Target
from mcdcli.errors import UsageError, warn
from mcdcli.inputs.source import Input
from mcdcli.labels.labelled import Gathered, attach_labels, gather, open_labels
from mcdcli.labels.options import LabelOptions
from mcdcli.labels.ranking import Ranking
from mcdcli.records import Array, OnProgress
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.sampling.sampler import Keep
from mcdcli.scoring.destinations import check_destinations, files_read
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.settings import Policy, Settings
from mcdcli.version import __version__

_SELECTION_Z = 4  # standard errors; a warning that comes by chance teaches people to ignore it
_REASON_WORDS = {"nonfinite": "not scored", "class": "for their class"}
_EVIDENCE_WORDS = {
    "max_error": "{:,} wrong among the {:,} not referred",
    "max_miss": "{:,} missed among the {:,} positives",
    "refer_rate": "{:,} of {:,} referred",
    "coverage": "{:,} of {:,} outside their interval",
}


def calibrate(
    model: Path,
    inputs: Sequence[Input],
    settings: Settings,
    options: LabelOptions,
    target: Target,
    output: Path,
    progress: OnProgress | None,
) -> dict[str, Any]:
    if options.labels is None and target.needs_labels:
        raise UsageError("This target needs --labels: a column, folders, or a CSV of ids and labels.")
    checks = tuple(check.name for check in checks_asked(target))
    # The settings file may be overwritten: the policy takes over all that it says.
    written = [("-o", output), *((f"--{name}", file_beside(output, name)) for name in checks)]
    check_destinations(written, [("the labels", options.labels), *files_read(model, inputs, settings)])
    labels = None if options.labels is None else open_labels(options, inputs, settings)
    if labels and labels.file and labels.file.holds_referred_only:
        raise UsageError(
            f"{labels.given} is a reviewer's export: it holds referred items only, and says nothing of those "
            "that were let through. Calibrate on a random sample of all items, referred or not."
        )
    pipeline, keep = Pipeline(model, settings), Keep(passes=target.temperature, clues=checks)
    run = gather(pipeline, inputs, labels, keep, progress, check=target.check_against)
    sampled, truth = run.sampled, None
    if labels:
        labelled = attach_labels(run, labels, settings)
        sampled, truth = labelled.sampled, labelled.truth
        _warn_if_selected(run, labelled.has_label)
    unscored = int((~sampled.figures.finite).sum())
    if unscored and not labels:
        warn(f"{unscored:,} items could not be scored, such as {run.ids[sampled.figures.finite.argmin()]}.")
    base = Policy(pipeline.model.hashes, MASK_VERSION)
    result = search.calibrate(sampled, truth, run.readout, settings, target, base)
    words = {"promise": target.promise(), "condition": CONDITION}
    words |= {"rule": _rule(result, settings, target), "evidence": _evidence(result)}
    complete = _complete(result.settings, run, labels.columns if labels else ())
    opening = f"A policy for {model.name}, written by mcdcli {__version__}. Use it with score --config."
    files = write_policy(output, complete, result.checks, [opening, *words.values()])
    counts = {"items": len(sampled), "referred": int(result.verdict.referred.sum()), "unscored": unscored}
    rule = {"threshold": dict(complete.threshold or ()), "files": list(map(str, files)), "notes": run.notes}
    return words | counts | rule


def _complete(settings: Settings, run: Gathered, label_columns: Sequence[str]) -> Settings:
    """Settings that need no other file, without the flags that only picked this run's files or its speed.

    An --include that chose the labelled images would otherwise make `score` skip new ones in silence.
    """
    untyped = settings.with_layer("flag", {})
    picking = ("include", "exclude", "id_root", "image_column", "skip_rows")
    settings = replace(settings, **{name: getattr(untyped, name) for name in picking})
    settings = replace(settings, device="auto", engine="auto", batch_size=None, threads=None)
    settings = replace(settings, scaler=None, **run.resolved)
    # The features are named now, and new tables will have no labels.
    return replace(
        settings, ignore_columns=(), keep=tuple(n for n in settings.keep if n not in label_columns)
    )


def _warn_if_selected(run: Gathered, has_label: Array) -> None:
    """Mann and Whitney's test of whether the labelled items are as uncertain as the rest."""
    figures = run.sampled.figures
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
    causes += [f"{name} is above {check.limit:g}" for name, check in policy.checks.items()]
    sentences = []
    if policy.interval_scale is not None:
        sentences.append(
            f"Intervals reach {policy.interval_scale:g} times the square root of total to each side."
        )
    elif not settings.threshold:
        sentences.append("The target holds with no threshold, so nothing is referred for being uncertain.")
    if causes:
        sentences.append(f"The rule: refer when {', or '.join(causes)}.")
        counts = Counter(filter(None, result.verdict.reason.decode().tolist())).most_common()
        parts = [f"{count:,} {_REASON_WORDS.get(reason, reason)}" for reason, count in counts]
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
