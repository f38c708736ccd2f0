"""`calibrate`: finds a rule with a guarantee and writes it as a policy."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.calibration import renewal, search, wording
from mcdcli.calibration.independence import (
    case_column_of,
    refuse_near_copies,
    refuse_queue,
    refuse_unnamed_cases,
)
from mcdcli.calibration.input_limits import Unlabelled
from mcdcli.calibration.int8.refusals import members_worth_it, refuse_run
from mcdcli.calibration.int8.spending import Spent
from mcdcli.calibration.policy_file import file_beside, write_policy
from mcdcli.calibration.search import checks_asked
from mcdcli.calibration.targets import Target
from mcdcli.cases.strata import Strata
from mcdcli.checks.registry import input_checks
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import Input
from mcdcli.inputs.tables.columns import folded
from mcdcli.inputs.text.files import tokenizer_hash
from mcdcli.labels.gathering import Gathered, gather, open_labels, refuse_mask_flags, with_areas
from mcdcli.labels.labelled import attach_labels, require_cases, without_copies
from mcdcli.labels.matching import Labels, folder_names
from mcdcli.labels.repeats.fingerprints import sketch_of
from mcdcli.labels.segmentation.options import MaskOptions
from mcdcli.labels.segmentation.verdicts import verdicts_of
from mcdcli.labels.values import some_of
from mcdcli.records import OnProgress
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
    with renewal.naming_kept(target.kept):
        settings = renewal.without_dropped(settings, target)
        found = _calibrate(model, inputs, settings, options, target, output, progress, spared)
    return found | {"notes": [*found["notes"], renewal.kept_note(target.kept)]} if target.kept else found


def _calibrate(
    model: Path,
    inputs: Sequence[Input],
    settings: Settings,
    options: MaskOptions,
    target: Target,
    output: Path,
    progress: OnProgress | None,
    spared: Sequence[Named],
) -> dict[str, Any]:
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
    labels, settings, advice = _open_labels(options, inputs, settings, target)
    target = replace(target, case_column=labels.case if labels else None)
    masks = labels.masks if labels else None
    clues = (*(check.name for check in checks), *(input_checks() if target.input_checks != 0 else ()))
    keep = Keep(passes=target.temperature, noise=True, pixels=bool(masks), clues=clues)
    pipeline = Pipeline(model, with_areas(settings), keep)
    group = None if target.group == FOLDERS else target.group
    gathered = partial(gather, inputs=inputs, labels=labels, progress=progress, group=group)
    check_model = partial(members_worth_it, by_verdicts=bool(labels and not masks)) if target.int8 else None
    run = gathered(pipeline, check=target.check_against, check_model=check_model)
    settings, by_verdicts = replace(settings, areas=True), run.readout.name == "segmentation" and not masks
    target = replace(target, min_dice=masks.min_dice if masks else None, by_verdicts=by_verdicts)
    base = Policy(pipeline.model.hashes, MASK_VERSION, tokenizer_hash(settings), readout=run.readout.stored())
    base = replace(base, fitted=("passes",) if "passes" in run.resolved else ())
    refuse_queue(inputs, settings)
    if not (run.cases or target.case_column):
        features = run.resolved.get("features", ())
        refuse_unnamed_cases(inputs, settings, (*features, *(labels.columns if labels else ())))
    if labels:
        labelled = attach_labels(
            run, labels, settings, for_promise=True, unscored_count=bool(target.refer_rate)
        )
        sampled, truth, known, strata = labelled.sampled, labelled.truth, labelled.known, labelled.strata
        used, rest = labelled.used, labelled.counts & ~labelled.used
        base = replace(base, reviewed_until=None if math.isnan(until := labelled.reviewed_until) else until)
    else:
        every = np.ones(len(run.ids), bool)
        require_cases(run, run.cases, every)
        used, rest = without_copies(run, every, None, run.cases, for_promise=True), ~every
        sampled, truth, known = run.sampled if used.all() else take(run.sampled, used), None, None
        groups = run.kept[group] if group else folder_names(run.paths, "--group") if target.group else None
        strata = Strata.of(used, run.cases, groups)
    _check_groups(strata, target)
    refuse_near_copies(run, used, strata)
    int8, spent = None, None
    if target.int8:
        from mcdcli.calibration.int8.run import try_int8

        aside = Spent.drawn(run, used, rest, strata, settings.seed)
        int8, spent = try_int8(pipeline, run, aside, gathered), aside.cases[used]
        run, sampled = int8.run, take(int8.run.sampled, used)
        if run.judged:  # an image is wrong by its own outlines
            has_mask, verdicts = verdicts_of(run.judged.texts)
            truth = verdicts[np.cumsum(has_mask) - 1][used]
    more = Unlabelled(take(run.sampled, rest) if rest.any() else None, run.resolved.get("features", ()))
    unscored = int((~sampled.figures.finite).sum())
    if unscored and not labels:
        first = run.ids[(used & ~run.sampled.figures.finite).argmax()]
        warn(f"{unscored:,} items could not be scored, and count as referred, such as {first}.")
    sketch = sketch_of(run.fingerprints[used & run.sampled.figures.finite])
    base = replace(base, fingerprints=sketch)
    result = search.calibrate(sampled, truth, run.readout, settings, target, base, more, strata, known, spent)
    words = {"promise": result.target.promise(), "condition": result.target.condition()}
    words |= {"rule": wording.rule(result, truth is not None), "evidence": wording.evidence(result)}
    words |= {"groups": wording.groups(result)} if target.group else {}
    words |= {"misses": wording.misses(result, truth)} if run.readout.name == "binary" else {}
    complete = _complete(result.settings, run, labels.columns if labels else ())
    opening = f"A policy for {model.name}, written by mcdcli {__version__}. Use it with score --config."
    comments = [opening, *words.values(), *([int8.words] if int8 else [])]
    files = write_policy(output, complete, result.checks, comments, int8.file if int8 else None)
    counts = {"items": len(sampled), "referred": int(result.verdict.referred.sum()), "unscored": unscored}
    counts |= {"cases": len(strata.cases)} if strata.by_case else {}
    rule = {"threshold": dict(complete.threshold or ()), "files": list(map(str, files)), "notes": run.notes}
    rule |= {INT8: int8.facts | {"words": int8.words}} if int8 else {}
    advice += [line for check in result.checks for line in check.remarks()]
    return words | counts | rule | {"advice": advice}


def _open_labels(
    options: MaskOptions, inputs: Sequence[Input], settings: Settings, target: Target
) -> tuple[Labels | None, Settings, list[str]]:
    """Also the settings to read the inputs with, and what the user must know of cases and groups."""
    labels, advice = None, []
    earlier = None if "cases" in target.without else settings.superseded
    if options.labels is None:
        refuse_mask_flags(options)
    else:
        labels, settings = open_labels(options, inputs, settings, target.group)
        labels.keep_spot_checks()
    if labels and not (settings.has_cases or labels.case):
        labels.case = case_column_of(labels, earlier)
        if labels.case:
            advice.append(f"The labels' column {labels.case} names the cases, so the promise is about those.")
    if earlier and earlier.items_a_case and not (settings.has_cases or (labels and labels.case)):
        raise UsageError(
            "The earlier policy's promise is about cases, and nothing here names them. Give --case or "
            "--case-pattern; or --without cases, if no two of these items belong together."
        )
    if target.group and target.group != FOLDERS:
        advice += _of_group_column(target.group, labels, input_kind(inputs, settings).has_columns(settings))
    return labels, settings, advice


def _of_group_column(group: str, labels: Labels | None, has_columns: bool) -> list[str]:
    """score refers the items of a group that calibration never saw, so it must be given the column too."""
    flag = f"--group {shlex.quote(group)}"
    if labels is None:
        if not has_columns:
            raise UsageError(f"{flag} names a column, and these inputs have none; give --group folders.")
        return []
    of_files = () if labels.masks else (name for file in labels.files for name in file.label_columns)
    if folded(group) in map(folded, (*labels.columns, *of_files)):
        raise UsageError(
            f"{flag} names the labels, which new items will not have. Name a column such as a site; for a "
            "promise about the positives, give --max-miss."
        )
    needs = f"To refer the items of a new group, score needs the column {group} in its input."
    if not has_columns:
        warn(
            f"{needs} List the pictures in a table that has it, and give --image-column; or keep a folder for "
            "each group, and calibrate with --group folders."
        )
    return [needs] if has_columns and labels.have(group) else []


def _check_groups(strata: Strata, target: Target) -> None:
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
