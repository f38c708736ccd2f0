"""`calibrate`: finds a rule with a guarantee and writes it as a policy."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.calibration import search, wording
from mcdcli.calibration.input_limits import Unlabelled
from mcdcli.calibration.int8.refusals import members_worth_it, refuse_run
from mcdcli.calibration.int8.spending import Spent
from mcdcli.calibration.policy_file import file_beside, write_policy
from mcdcli.calibration.search import checks_asked
from mcdcli.calibration.targets import Target
from mcdcli.cases.strata import Strata
from mcdcli.checks.registry import all_checks, input_checks
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.source import Input
from mcdcli.inputs.text.files import tokenizer_hash
from mcdcli.labels.gathering import Gathered, gather, open_labels, refuse_mask_flags, with_areas
from mcdcli.labels.labelled import attach_labels, cases_named, require_cases, without_copies
from mcdcli.labels.matching import Labels, folder_names
from mcdcli.labels.ranking import Ranking
from mcdcli.labels.repeats.fingerprints import sketch_of
from mcdcli.labels.segmentation.options import MaskOptions
from mcdcli.labels.values import some_of
from mcdcli.records import Array, OnProgress
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.sampling.parts import take
from mcdcli.sampling.sampler import Keep
from mcdcli.scoring.destinations import Named, check_destinations, files_read
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.settings import Policy, Settings
from mcdcli.settings.declarations import FOLDERS
from mcdcli.settings.options import flag_of
from mcdcli.settings.policy import INT8
from mcdcli.version import __version__

_SELECTION_Z = 4  # standard errors; a warning that comes by chance teaches people to ignore it


def calibrate(
    model: Path,
    inputs: Sequence[Input],
    settings: Settings,
    options: MaskOptions,
    target: Target,
    output: Path,
    progress: OnProgress | None,
    spared: Sequence[Named] = (),
) -> dict[str, Any]:
    """`spared` are further files that the policy must not replace."""
    if options.labels is None and target.needs_labels:
        raise UsageError(
            "This target needs --labels: a column, folders, a CSV of ids and labels, or a folder of masks."
        )
    checks = checks_asked(target)
    written = [("-o", output), *((flag_of(check.flag), file_beside(output, check.name)) for check in checks)]
    if target.int8:
        refuse_run(inputs, settings)
        written.append(("--int8", file_beside(output, INT8)))
    check_destinations(written, [*options.read, *spared, *files_read(model, inputs, settings)])
    labels = None
    if options.labels is not None:
        labels, settings = open_labels(options, inputs, settings, target.group)
        labels.keep_spot_checks()
    else:
        refuse_mask_flags(options)
    masks = labels.masks if labels else None
    clues = (*(check.name for check in checks), *(input_checks() if target.input_checks != 0 else ()))
    keep = Keep(passes=target.temperature, noise=True, pixels=bool(masks), clues=clues)
    pipeline = Pipeline(model, with_areas(settings), keep)
    group = None if target.group == FOLDERS else target.group
    gathered = partial(gather, inputs=inputs, labels=labels, progress=progress, group=group)
    check_model = partial(members_worth_it, by_verdicts=bool(labels and not masks)) if target.int8 else None
    run = gathered(pipeline, check=target.check_against, check_model=check_model)
    settings, by_verdicts = replace(settings, areas=True), run.readout.task == "segmentation" and not masks
    target = replace(target, min_dice=masks.min_dice if masks else None, by_verdicts=by_verdicts)
    base = Policy(pipeline.model.hashes, MASK_VERSION, tokenizer_hash(settings), readout=asdict(run.readout))
    base = replace(base, fitted=_chosen_by_auto(settings, run))
    if labels:
        labelled = attach_labels(run, labels, settings, needs_cases=True)
        sampled, truth, known, strata = labelled.sampled, labelled.truth, labelled.known, labelled.strata
        used, rest = labelled.used, labelled.counts & ~labelled.used
        base = replace(base, reviewed_until=None if math.isnan(until := labelled.reviewed_until) else until)
        _warn_if_selected(run, used, labelled.counts)
    else:
        every = np.ones(len(run.ids), bool)
        require_cases(run, run.cases, every)
        used, rest = without_copies(run, every, None, cases_named(run, run.cases)), ~every
        sampled, truth, known = run.sampled if used.all() else take(run.sampled, used), None, None
        groups = run.kept[group] if group else folder_names(run.paths, "--group") if target.group else None
        strata = Strata.of(used, run.cases, groups)
    _check_strata(strata, target, labels, settings.superseded)
    int8, spent = None, None
    if target.int8:
        from mcdcli.calibration.int8.run import try_int8

        aside = Spent.drawn(run, used, rest, strata, settings.seed)
        int8, spent = try_int8(pipeline, run, aside, gathered), aside.cases[used]
        run, sampled = int8.run, take(int8.run.sampled, used)
        if labels and masks:  # an image is wrong by its own outlines
            truth = attach_labels(run, labels, settings, needs_cases=True).truth
    more = Unlabelled(take(run.sampled, rest) if rest.any() else None, run.resolved.get("features", ()))
    unscored = int((~sampled.figures.finite).sum())
    if unscored and not labels:
        warn(
            f"{unscored:,} items could not be scored, such as {run.ids[run.sampled.figures.finite.argmin()]}."
        )
    sketch = sketch_of(run.fingerprints[used & run.sampled.figures.finite])
    base = replace(base, fingerprints=sketch)
    result = search.calibrate(sampled, truth, run.readout, settings, target, base, more, strata, known, spent)
    _warn_of_dropped(settings.superseded, target)
    words = {"promise": result.target.promise(), "condition": result.target.condition()}
    words |= {"rule": wording.rule(result, truth is not None), "evidence": wording.evidence(result)}
    words |= {"groups": wording.groups(result)} if target.group else {}
    words |= {"misses": wording.misses(result, truth)} if run.readout.task == "binary" else {}
    complete = _complete(result.settings, run, labels.columns if labels else ())
    opening = f"A policy for {model.name}, written by mcdcli {__version__}. Use it with score --config."
    comments = [opening, *words.values(), *([int8.words] if int8 else [])]
    files = write_policy(output, complete, result.checks, comments, int8.file if int8 else None)
    counts = {"items": len(sampled), "referred": int(result.verdict.referred.sum()), "unscored": unscored}
    counts |= {"cases": len(strata.cases)} if strata.by_case else {}
    rule = {"threshold": dict(complete.threshold or ()), "files": list(map(str, files)), "notes": run.notes}
    rule |= {INT8: int8.facts | {"words": int8.words}} if int8 else {}
    return words | counts | rule | {"advice": [line for check in result.checks for line in check.remarks()]}


def _chosen_by_auto(settings: Settings, run: Gathered) -> tuple[str, ...]:
    """A --stop-early that was asked for beside -T auto is the user's own."""
    found = ("passes",) if settings.stop_early else ("passes", "stop_early")
    return tuple(name for name in found if name in run.resolved)


def _check_strata(strata: Strata, target: Target, labels: Labels | None, earlier: Policy | None) -> None:
    if "" in strata.groups:
        raise UsageError(
            f"{strata.groups[''].sum():,} of the {strata.noun} have no value for --group {target.group}. Fill those "
            "in; a name such as unknown makes them a group of their own."
        )
    if empty := [repr(name) for name, members in strata.groups.items() if not members.any()]:
        raise McdcliError(
            f"No {strata.noun} are labelled in the group {some_of(empty)}, so nothing can be promised there. Label "
            "some, or leave the group out of the input. Nothing was written."
        )
    if not strata.by_case and ((earlier and earlier.items_a_case) or (labels and labels.have("case"))):
        warn(
            "The earlier policy or the labels speak of cases, but this run counts each item alone. If items "
            "belong together, the promise is void without --case or --case-pattern."
        )


def _complete(settings: Settings, run: Gathered, label_columns: Sequence[str]) -> Settings:
    """Settings that need no other file, without the flags that only picked this run's files or its speed.

    An --include that chose the labelled images would otherwise make `score` skip new ones in silence.
    """
    untyped = settings.with_layer("flag", {})
    picking = ("include", "exclude", "id_root", "image_column", "skip_rows", "sheet")
    settings = replace(settings, **{name: getattr(untyped, name) for name in picking})
    settings = replace(settings, scaler=None, device="auto", engine="auto", batch_size=None, threads=None)
    settings = replace(settings, **run.resolved)
    # The features are named now, and new tables will have no labels.
    return replace(
        settings, ignore_columns=(), keep=tuple(n for n in settings.keep if n not in label_columns)
    )


def _warn_of_dropped(earlier: Policy | None, target: Target) -> None:
    if earlier and earlier.group and not target.group:
        warn(f"The earlier policy held for each {earlier.group}; this one does not, without --group.")
    flags = [check.flag for name, check in all_checks().items() if earlier and name in earlier.checks]
    flags += [INT8] if earlier and earlier.int8 else []
    for flag in flags + ["temperature"] * bool(earlier and earlier.temperature != 1):
        if not getattr(target, flag):
            warn(
                f"The earlier policy was made with {flag_of(flag)}, and this one is not. Give it again to refit it."
            )


def _warn_if_selected(run: Gathered, has_label: Array, counts: Array) -> None:
    """Mann and Whitney's test of whether the labelled items are as uncertain as the rest."""
    figures = run.sampled.figures
    which = figures.finite & counts
    doubt = figures.values["std"].max(axis=1) if figures.dice_spread is None else figures.dice_spread
    labelled, spread = has_label[which], doubt[which]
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
