"""Choose the labelled sample of a run, and say what was left out of it and why."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from mcdcli.cases.grouping import Cases, Strata, case_names
from mcdcli.cases.spot_checks import draws_of
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.labels.copies import FEW, beyond_chance, originals
from mcdcli.labels.item_list import ItemList
from mcdcli.labels.learnt import learnt_in
from mcdcli.labels.scored_run import ScoredRun
from mcdcli.labels.selection import one_of_each_case, selection_in
from mcdcli.labels.source import Labels, Matched
from mcdcli.labels.values import check_folder_order, some_of, truth_of
from mcdcli.results.versions import headline
from mcdcli.sampling.parts import take
from mcdcli.sampling.sampler import Sampled
from mcdcli.scoring.learnt import NEW, REFERRAL
from mcdcli.segmentation.truth.masks import check_classes
from mcdcli.segmentation.truth.verdicts import verdicts_of
from mcdcli.settings import Settings
from mcdcli.settings.declarations import FOLDERS
from mcdcli.tasks import Task
from mcdcli.types import Array


@dataclass(frozen=True)
class Labelled:
    """The items of a run that have a label, and those that should have one, such as spot checks."""

    sampled: Sampled
    truth: Array  # where it is not known, that of some other item
    known: Array
    strata: Strata
    used: Array  # over all items of the run; false for copies
    counts: Array  # likewise: those that are a fair part of the input, with a label or without
    left_out: dict[str, list[str]]  # ids, by what is amiss
    reviewed_until: float
    seems_random: bool
    case_names: list[str] | None  # over all items of the run


def attach_labels(
    run: ScoredRun,
    labels: Labels,
    settings: Settings,
    for_promise: bool = False,
    unscored_count: bool = False,
    one_class: bool = False,
) -> Labelled:
    """Return the items that have a label. Warn of labels and items without a partner, and of unscored items.

    A sample that would void a promise is refused `for_promise`. With `unscored_count`, the promise also rests
    on how many items cannot be scored. With `one_class`, the labels may all be the same.
    """
    matched, names = _matched(run, labels, settings, for_promise)
    if labels.given == FOLDERS:
        check_folder_order(matched.texts, run.task, named=bool(settings.classes))
    if run.task.per_pixel:
        known, truth = verdicts_of(matched.texts)
    else:
        known, truth = truth_of(matched.texts, run.task, run.notation)
    if not known.any():
        raise _no_verdicts(run, labels, matched) or nothing_matched(run, labels, matched)
    has_label = known if matched.picked is None else known | matched.picked
    if for_promise:
        require_cases(run, names, has_label)
    truth, cases = truth[np.cumsum(known) - 1], Cases.of(len(run.ids), names)
    codes = learnt_in(run, names, has_label, for_promise)
    is_learnt, was_referred = codes != NEW, codes == REFERRAL
    learnt_ids, has_label = list(compress(run.ids, has_label & is_learnt)), has_label & ~is_learnt
    distinct = without_copies(run, has_label, truth, names, for_promise)
    counts = distinct & ~is_learnt
    # Under spot checks, most items are meant to have no label.
    unlabelled = ~has_label & (matched.picked is None)
    in_part = has_label & cases.whole(~has_label)
    has_label = has_label & counts & ~in_part
    if not (has_label & known).any():
        raise UsageError(
            f"No case has a label for each of its items, such as that of {run.ids[in_part.argmax()]}. Label "
            "whole cases, or check --case."
        )
    # A fair sample has its share of items like those that were referred, so they stay in the comparison.
    compared = counts | (distinct & was_referred)
    compared &= one_of_each_case(cases, names) & (run.sampled.figures.finite | unscored_count)
    figures, look_surer = run.sampled.figures, bool(was_referred.any())
    if selection := selection_in(figures, run.task, has_label, compared, matched.groups, look_surer):
        selection = f"The labelled items are no random sample of this input: {selection}."
        if not for_promise:
            warn(f"{selection} These figures describe the labelled items alone.")
        elif look_surer or (counts & ~has_label).sum() > FEW * counts.sum():
            raise _no_random_sample(selection, unscored_count)
        else:  # so few can be taken at their worst
            require_cases(run, names, counts)
            has_label, unlabelled, in_part = counts, np.zeros_like(counts), np.zeros_like(counts)
    truth = truth[has_label]
    unscored = np.flatnonzero(has_label & ~run.sampled.figures.finite).tolist()
    left_out = {
        "unmatched_labels": matched.unmatched,
        "ambiguous_labels": matched.ambiguous,
        "unlabelled_items": [run.ids[at] for at in np.flatnonzero(unlabelled & counts)],
        **({} if names is None else {"partly_labelled": list(compress(run.ids, in_part))}),
        "copies": [run.ids[at] for at in np.flatnonzero(~distinct & ~is_learnt)],
        **({} if run.learnt is None else {"learnt_items": learnt_ids}),
        "unscored_items": [run.ids[at] for at in unscored],
    }
    causes = [f"{run.ids[at]} ({run.faults.get(at, 'its output is no number')})" for at in unscored]
    if not (has_label & known & run.sampled.figures.finite).any():
        raise McdcliError(f"None of the labelled items could be scored: {some_of(causes, 2)}.")
    if run.mask_verdicts:
        check_classes(run.mask_verdicts, has_label & known, run.task, for_promise)
    check_varied(truth[(run.sampled.figures.finite & known)[has_label]], run.task, one_class)
    _warn_of_left_out(run, matched, left_out, list(compress(run.ids, has_label & ~known)), causes)
    if look_surer:  # without the referred items, those that have no label are easier than usual
        counts = has_label
    strata, sampled = Strata.of(has_label, names, matched.groups), take(run.sampled, has_label)
    return Labelled(
        sampled, truth, known[has_label], strata, has_label, counts, left_out, matched.reviewed_until,
        seems_random=not selection, case_names=names,
    )  # fmt: skip


def _warn_of_left_out(
    run: ScoredRun,
    matched: Matched,
    left_out: dict[str, list[str]],
    unanswered: list[str],
    unscored: list[str],
) -> None:
    due = "item" if matched.picked is None else "spot check"
    for named, one, several, remedy in (
        (matched.unmatched, "label matches no item", "labels match no item", ""),
        (
            matched.ambiguous,
            "label names several files",
            "labels each name several files",
            " Give the masks the images' subfolders." if run.mask_verdicts else " Use paths as ids.",
        ),
        (left_out["unlabelled_items"], "item has no label", "items have no label", ""),
        (
            left_out.get("partly_labelled", []),
            "labelled item is left out, as part of its case has no label",
            "labelled items are left out, as part of their case has no label",
            "",
        ),
        (
            unanswered,
            f"{due} has no answer, and counts against the rule",
            f"{due}s have no answer, and count against the rule",
            " Hard items are the ones that get skipped, so grade them.",
        ),
        (unscored, "labelled item could not be scored", "labelled items could not be scored", ""),
    ):
        if named:
            warn(f"{len(named):,} {one if len(named) == 1 else several}: {some_of(named, 3)}.{remedy}")


def require_cases(run: ItemList, names: list[str] | None, used: Array) -> None:
    """Refuse `used` items that name no case, where others do."""
    if lacking := [run.ids[at] for at in np.flatnonzero(used) if names and not names[at]]:
        raise UsageError(
            f"No case is named for {some_of(lacking, 3)}. An item without one might belong to any other case, "
            "which would void the promise. Fill it in, or check --case or --case-pattern."
        )


def without_copies(
    run: ScoredRun, used: Array, truth: Array | None, names: list[str] | None, for_promise: bool
) -> Array:
    """Return which items (N,) count: one of each picture, and every row that may be another patient's.

    `truth` is (N, L), and holds for the `used` items. A case counts whole, unless all its items are copies.
    """
    original, places, cases = (
        originals(run.digests, used),
        np.arange(len(used)),
        Cases.of(len(run.ids), names),
    )
    is_first = original == places
    copies = ~cases.whole(is_first)
    if run.paths is None:
        copies, distinct = copies & used, is_first & used & (run.digests != 0)
        times = 1 + np.bincount(original[copies], minlength=len(used))[distinct]
        copies &= beyond_chance(times, run.cells[distinct])
    if copies.any():
        at = int(copies.argmax())
        example = f"such as {run.ids[at]} of {run.ids[original[at]]}"
        if for_promise and run.paths is None:  # which of them chance made cannot be told
            raise UsageError(
                f"{copies.sum():,} of {used.sum():,} rows are repeats, {example}. That is too many to be chance, "
                "and copies are no further evidence, so a promise from them would be void. Keep one of each, "
                "or name those that belong together with --case."
            )
        differ = 0 if truth is None else (truth != truth[original])[copies & used].any(axis=1).sum()
        warn(
            f"Identical {'images' if run.paths else 'rows'} count once, so {copies.sum():,} of {len(used):,} are "
            f"left out as copies, {example}."
            + (f" {differ:,} of them have another label than the first, which is used." if differ else "")
        )
    if names is None and run.has_ids:
        copies |= _with_a_used_id(run.ids, used & ~copies, for_promise)
    return np.asarray(~copies)


def _with_a_used_id(ids: list[str], used: Array, for_promise: bool) -> Array:
    """Mark (N,) the items that a promise must leave out, since an earlier one has their id."""
    first: dict[str, int] = {}
    later = np.zeros(len(ids), bool)
    for at in np.flatnonzero(used).tolist():
        if ids[at] and first.setdefault(ids[at], at) != at:
            later[at] = True
    if not later.any():
        return later
    repeated = list(dict.fromkeys(compress(ids, later)))
    words = (
        f"{len(repeated):,} {'id is' if len(repeated) == 1 else 'ids are'} repeated: {some_of(repeated, 3)}."
    )
    words += " Items from one source are not independent"
    remedy = "Give --case-pattern '(.+)' to make a case of each id; or, if they are unrelated, distinct ids."
    if for_promise and later.sum() > FEW * used.sum():
        raise UsageError(f"{words}, so a promise from them would be void. {remedy}")
    warn(f"{words}, so the first alone counts. {remedy}" if for_promise else f"{words}. {remedy}")
    return later & for_promise


def _no_random_sample(selection: str, is_budget: bool) -> UsageError:
    return UsageError(
        f"{selection} A promise from them would be void for the items to come. Label all the items, or a sample "
        "drawn at random, such as the picks of score --spot-check."
        + (" Or leave out --labels: --refer-rate alone needs none." if is_budget else "")
    )


def _matched(
    run: ScoredRun, labels: Labels, settings: Settings, for_promise: bool
) -> tuple[Matched, list[str] | None]:
    """Match the labels to the run. Also return the items' cases, if any are named."""
    matcher = run.matcher(headline(run.sampled.figures))
    matched = run.match(labels, matcher, run.task, only_describes=not for_promise)
    if masks := run.mask_verdicts:
        matched = replace(matched, texts=masks.texts, unmatched=masks.unmatched, ambiguous=masks.ambiguous)
    names = run.cases if matched.cases is None else case_names(matched.cases, settings)
    if labels.exports:
        matched = labels.with_picks(matched, matcher, run.task, draws_of(run.ids, names, settings.seed))
    return matched, names


def _no_verdicts(run: ScoredRun, labels: Labels, matched: Matched) -> McdcliError | None:
    if run.mask_verdicts:
        return UsageError("Every mask is ignored from edge to edge; check --mask-ignore.")
    if run.task.per_pixel and not matched.ambiguous and set(matched.unmatched) & set(run.ids):
        return UsageError(f"No verdict in {labels.given} is on the outlines of this run; review those.")
    return None


def nothing_matched(run: ItemList, labels: Labels, matched: Matched) -> McdcliError:
    """Return the error for labels of which none belongs to an item."""
    if matched.ambiguous:
        return UsageError(
            f"The ids in {labels.given} each name several files, such as {matched.ambiguous[0]}. Use paths "
            "as ids, or give one folder at a time."
        )
    if not matched.unmatched:
        return UsageError(f"Every label in {labels.given} is empty; fill them in, or name another column.")
    return UsageError(
        f"No label in {labels.given} matches an item: its ids look like {matched.unmatched[0]!r}, and the "
        f"items' like {run.ids[0]!r}. Name the right column with --label-id-column."
    )


def check_varied(truth: Array, task: Task, only_warn: bool = False) -> None:
    """Refuse labels that are all of one class."""
    if not task.predicts_classes or task.per_pixel or (truth != truth[0]).any():
        return
    only = task.predictions[truth[0, 0]] if task.one_true_class else "the same"
    hint = ""
    if task.positive:
        hint = f" Labels are the model's own classes ({some_of(task.names)}), also under --positive."
    if only_warn:
        warn(
            f"All {len(truth):,} labels are {only}, so they say nothing of any other class. A promise from them "
            f"holds only if they were drawn at random, and not picked for their class.{hint}"
        )
        return
    raise UsageError(
        f"All {len(truth):,} labels are {only}, and one class alone cannot test a model; add items of the "
        f"others.{hint}"
    )
