"""`calibrate`: finds a rule with a guarantee and writes it as a policy."""

import math
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from mcdcli.calibration import choices, renewal, search
from mcdcli.calibration.adapting import Adapting, spared_column
from mcdcli.calibration.choice_words import legend_of
from mcdcli.calibration.independence import (
    case_column_of,
    refuse_near_copies,
    refuse_queue,
    refuse_unnamed_cases,
)
from mcdcli.calibration.policy_file import completed, file_beside, write_policy
from mcdcli.calibration.sample import Sample
from mcdcli.calibration.search import Fitted, checks_asked
from mcdcli.calibration.shortfall import TargetOutOfReach
from mcdcli.calibration.suggestions import Suggestions, advice_of, with_offer
from mcdcli.calibration.summary import figures_of, summary_of
from mcdcli.calibration.targets import Target
from mcdcli.calibration.unlabelled import groups_of, unlabelled_of
from mcdcli.cases.grouping import Strata
from mcdcli.checks.registry import input_checks
from mcdcli.errors import McdcliError, McdcliWarning, UsageError, warn
from mcdcli.inputs.encoding.row_setup import token_layout
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import Input
from mcdcli.inputs.tables.columns import folded
from mcdcli.inputs.text.files import tokenizer_hash
from mcdcli.int8.calibration.held_out import HeldOut
from mcdcli.int8.calibration.refusals import members_worth_it, refuse_run
from mcdcli.labels.copies import sketch_of
from mcdcli.labels.labelled import attach_labels, require_cases, without_copies
from mcdcli.labels.learnt import learnt_in, learnt_note
from mcdcli.labels.resolve import open_labels, refuse_mask_flags
from mcdcli.labels.scored_run import ScoredRun, gather, with_areas
from mcdcli.labels.source import Labels
from mcdcli.labels.values import some_of
from mcdcli.sampling.masks import MASK_VERSION
from mcdcli.sampling.parts import take
from mcdcli.sampling.sampler import Keep, Sampler
from mcdcli.scoring.destinations import Named, check_destinations, files_read
from mcdcli.scoring.learnt import NEW
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.segmentation.truth.options import MaskOptions
from mcdcli.segmentation.truth.verdicts import verdicts_of
from mcdcli.settings import Policy, Settings
from mcdcli.settings.applicability import check_task
from mcdcli.settings.commands import Invocation
from mcdcli.settings.options import flag_of
from mcdcli.settings.policy import CUDA, INT8
from mcdcli.types import Array, OnProgress
from mcdcli.version import __version__

_WITHOUT_LABELS = " Without labels, give --refer-rate R and -o policy.toml."


def calibrate(
    model: Path,
    inputs: Sequence[Input],
    settings: Settings,
    options: MaskOptions,
    target: Target,
    output: Path | None,
    progress: OnProgress | None,
    invocation: Invocation,
    spared: Sequence[Named] = (),
) -> dict[str, Any]:
    """Write a policy, and return what `--json` prints. With no `output`, only list the choices.

    `spared` are further files that it must not replace.
    """
    with renewal.naming_kept(target.kept):
        settings = renewal.without_dropped(settings, target)
        if options.labels is None and target.needs_labels:
            raise UsageError(
                f"{'This target' if output else 'The table of choices'} needs --labels: a column, folders, a CSV of "
                f"ids and labels, or a folder of masks.{'' if output else _WITHOUT_LABELS}"
            )
        if options.labels is None:
            renewal.check_without_labels(settings.superseded, target)
        if target.int8:
            refuse_run(inputs, settings)
            settings = replace(settings, device="cpu")
        if output:
            read = [*options.read, *spared, *files_read(model, inputs, settings)]
            check_destinations(_files_written(output, target), read)
        labels, settings, advice = _open_labels(options, inputs, settings, target)
        masks = labels.masks if labels else None

        pipeline = Pipeline(model, with_areas(settings), _to_keep(target, has_masks=bool(masks)))
        gather_with = partial(
            gather, inputs=inputs, labels=labels, progress=progress, group=target.group_column
        )
        run = gather_with(
            pipeline, check=partial(_check_model, target=target, has_verdicts=bool(labels and not masks))
        )
        settings, label_columns = replace(settings, areas=True), labels.columns if labels else ()
        target = replace(target, case_column=labels.case if labels else None)
        by_verdicts = run.task.per_pixel and not masks
        target = replace(target, min_dice=masks.min_dice if masks else None, by_verdicts=by_verdicts)

        refuse_queue(inputs, settings)
        if not (run.cases or target.case_column):
            refuse_unnamed_cases(inputs, settings, (*run.resolved.get("features", ()), *label_columns))
        chosen = _choose_labelled(run, labels, settings, target) if labels else _choose_all(run, target)
        _check_groups(chosen.strata, target)
        ids, read, strata = list(compress(run.ids, chosen.used)), run.digests[chosen.used] != 0, chosen.strata
        refuse_near_copies(ids, run.cells[chosen.used], read, strata.cases, strata.by_case)

        base, int8 = _base_policy(pipeline, run, settings, chosen), None
        if target.int8:
            from mcdcli.int8.calibration.run import try_int8

            aside = HeldOut.drawn(run, chosen.used, chosen.spare, chosen.strata, settings.seed)
            int8 = try_int8(pipeline, run, aside, gather_with)
            run = int8.run
            sample = _int8_sample(run, chosen, aside, target)
        else:
            sample = chosen.sample_of(run, target, np.zeros_like(chosen.used))
        scored = run.sampled.figures.finite
        if not labels and (unscored := chosen.used & ~scored).any():
            first = run.ids[unscored.argmax()]
            warn(f"{unscored.sum():,} items could not be scored, and count as referred, such as {first}.")
        base = replace(base, fingerprints=sketch_of(run.fingerprints[chosen.used & scored]))
        if target.refer_rate == 0 and not sample.shows_mistakes(target.tolerance):
            raise choices.needs_tolerance(sample)

        fitted = search.fit(sample, settings, target, base)
        count, column = len(strata.cases), spared_column(target.group_column, run)
        adapting = Adapting(pipeline.model.networks, run.task, settings, count, count, column)
        suggestions = Suggestions(invocation, output, adapting)
        table = partial(_table, fitted, sample, settings, base, suggestions)
        if labels and not (target.by_workload or _suits_a_budget(run, labels, settings, chosen)):
            table = partial(dict, choices=[])
        found = _counts_and_notes(run, sample, chosen, target)
        if int8:
            found[INT8] = int8.facts | {"words": int8.words}
        if output is None:
            found |= table() | {"files": []}
            if not found[
                "choices"
            ]:  # the input checks that were asked for cannot be fitted, and this says why
                search.certify(fitted)
            return found | advice_of(fitted, advice, suggestions, found["choices"])
        try:
            result = search.certify(fitted)
        except TargetOutOfReach as refusal:
            raise with_offer(refusal, table(), fitted, suggestions) from None

        words = summary_of(result)  # before the table's rows fit the input checks at other rates
        found |= figures_of(result) | table()
        opening = f"A policy for {model.name}, written by mcdcli {__version__}. Use it with score --config."
        comments = [opening, *words.values(), *([int8.words] if int8 else [])]
        complete = completed(result.settings, run.resolved, label_columns)
        files = write_policy(output, complete, result.checks, comments, int8.file if int8 else None)
        return words | found | {"files": list(map(str, files))} | advice_of(fitted, advice, suggestions, [])


def _table(
    fitted: Fitted, sample: Sample, settings: Settings, base: Policy, suggestions: Suggestions
) -> dict[str, Any]:
    """Return the `choices`, and the `legend` of their table. `fitted` came from the three that follow it."""
    target = fitted.target
    if not sample.shows_mistakes(target.tolerance):
        return {"choices": []}
    if not target.by_workload:  # a workload splits the cases in its own way, and each row must be its policy
        with warnings.catch_warnings(action="ignore", category=McdcliWarning):
            fitted = search.fit(sample, settings, target.at_workload(0), base)
    return {"choices": suggestions.with_commands(choices.choices_of(fitted)), "legend": legend_of(fitted)}


def _check_model(sampler: Sampler, target: Target, has_verdicts: bool) -> None:
    check_task(target, sampler.task)
    sampler.task.check_target(vars(target))
    if target.int8:
        members_worth_it(sampler, has_verdicts)


def _files_written(output: Path, target: Target) -> list[Named]:
    written: list[Named] = [("-o", output)]
    written += [(flag_of(check.flag), file_beside(output, check.name)) for check in checks_asked(target)]
    if target.int8:
        written.append(("--int8", file_beside(output, INT8)))
    return written


def _to_keep(target: Target, has_masks: bool) -> Keep:
    """Return what the fits need of each item, beside its figures."""
    checks = [check.name for check in checks_asked(target)]
    if target.input_checks != 0:
        checks += input_checks()
    return Keep(passes=target.temperature, noise=True, pixels=has_masks, signals=tuple(checks))


@dataclass(frozen=True)
class _Chosen:
    """The M of a run's N items that are calibrated on."""

    used: Array  # (N,) bool
    spare: Array  # (N,) bool: the others that the input checks may learn from
    strata: Strata
    truth: Array | None = None  # (M, L)
    known: Array | None = None  # (M,) bool
    reviewed_until: float | None = None
    learnt: int = 0  # how many more would be among them, had the model not learnt from those

    def sample_of(self, run: ScoredRun, target: Target, spent: Array) -> Sample:
        """Return the sample. The `spent` (N,) items have shaped the model, and so cannot test the rule."""
        sampled = run.sampled if self.used.all() else take(run.sampled, self.used)
        unlabelled = unlabelled_of(run, self.spare, self.used, spent, target)
        sample = Sample.of(
            sampled, self.truth, run.task, strata=self.strata, known=self.known, unlabelled=unlabelled
        )
        return replace(sample, spent=spent[self.used])


def _choose_labelled(run: ScoredRun, labels: Labels, settings: Settings, target: Target) -> _Chosen:
    # A workload promises only what its labels show, so one class serves, unless something is to learn from them.
    one_class = target.by_workload and not (target.temperature or target.second_opinion)
    found = attach_labels(
        run, labels, settings, for_promise=True, unscored_count=target.by_workload, one_class=one_class
    )
    until = None if math.isnan(found.reviewed_until) else found.reviewed_until
    spare, learnt = found.counts & ~found.used, len(found.left_out.get("learnt_items", ()))
    return _Chosen(found.used, spare, found.strata, found.truth, found.known, until, learnt)


def _suits_a_budget(run: ScoredRun, labels: Labels, settings: Settings, chosen: _Chosen) -> bool:
    """Tell whether --refer-rate would calibrate on the same items. It also counts those that were not scored."""
    if run.sampled.figures.finite.all() or not chosen.spare.any():
        return True
    try:
        with warnings.catch_warnings(action="ignore", category=McdcliWarning):  # they have been given
            found = attach_labels(run, labels, settings, for_promise=True, unscored_count=True)
    except UsageError:
        return False
    return bool((found.used == chosen.used).all())


def _choose_all(run: ScoredRun, target: Target) -> _Chosen:
    """Choose every item but the copies, for a referral budget with no labels."""
    every = np.ones(len(run.ids), bool)
    require_cases(run, run.cases, every)
    is_new = learnt_in(run, run.cases, every, for_promise=True) == NEW
    used = is_new & without_copies(run, is_new, None, run.cases, for_promise=True)
    return _Chosen(
        used, ~every, Strata.of(used, run.cases, groups_of(run, target)), learnt=int((~is_new).sum())
    )


def _int8_sample(run: ScoredRun, chosen: _Chosen, aside: HeldOut, target: Target) -> Sample:
    """Return the sample as the int8 trial scored it."""
    sample = chosen.sample_of(run, target, aside.cases)
    if not run.mask_verdicts:
        return sample
    has_mask, verdicts = verdicts_of(run.mask_verdicts.texts)  # an image is wrong by its own outlines
    return replace(sample, truth=verdicts[np.cumsum(has_mask) - 1][chosen.used])


def _base_policy(pipeline: Pipeline, run: ScoredRun, settings: Settings, chosen: _Chosen) -> Policy:
    """Return what a policy says of the model and the run, before anything is fitted."""
    return Policy(
        pipeline.model.hashes,
        MASK_VERSION,
        tokenizer_hash(settings),
        token_layout(pipeline.model.specs, settings),
        readout=run.task.stored(),
        fitted=("passes",) if "passes" in run.resolved else (),
        reviewed_until=chosen.reviewed_until,
        decoder=CUDA if settings.decodes_on_cuda else None,
    )


def _counts_and_notes(run: ScoredRun, sample: Sample, chosen: _Chosen, target: Target) -> dict[str, Any]:
    found: dict[str, Any] = {
        "items": len(sample.sampled),
        "unscored": int((~sample.sampled.figures.finite).sum()),
    }
    if sample.strata.by_case:
        found["cases"] = len(sample.strata.cases)
    if run.learnt:
        found["learnt_items"] = chosen.learnt
    kept = [renewal.kept_note(target.kept)] if target.kept else []
    return found | {"notes": [*run.notes, *learnt_note(chosen.learnt), *kept]}


def _open_labels(
    options: MaskOptions, inputs: Sequence[Input], settings: Settings, target: Target
) -> tuple[Labels | None, Settings, list[str]]:
    """Return the labels, the settings to read the inputs with, and advice on cases and groups."""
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
    if target.group_column:
        advice += _of_group_column(
            target.group_column, labels, input_kind(inputs, settings).has_columns(settings)
        )
    return labels, settings, advice


def _of_group_column(group: str, labels: Labels | None, has_columns: bool) -> list[str]:
    """Check the column of --group, and advise on it. `score` needs it too, to refer the items of a new group."""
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
