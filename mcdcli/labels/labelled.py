"""Gathered items set beside their labels."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.cases.naming import case_names
from mcdcli.cases.spot_checks import draws_of
from mcdcli.cases.strata import Strata
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.labels import row_numbers
from mcdcli.labels.file import LabelFile
from mcdcli.labels.gathering import Gathered
from mcdcli.labels.matching import Labels, Matched
from mcdcli.labels.repeats.copies import beyond_chance, originals
from mcdcli.labels.segmentation.masks import question_classes
from mcdcli.labels.segmentation.verdicts import verdicts_of
from mcdcli.labels.values import question_folder_order, some_of, truth_of
from mcdcli.records import Array, Readout
from mcdcli.results.versions import headline
from mcdcli.sampling.parts import take
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings import Settings
from mcdcli.settings.declarations import FOLDERS


@dataclass(frozen=True)
class Labelled:
    """The items of a run that have a label, and the spot checks that should have one."""

    sampled: Sampled
    truth: Array  # where it is not known, that of some other item
    known: Array
    strata: Strata
    used: Array  # over all items of the run; false for copies
    counts: Array  # likewise: false only for copies
    left_out: dict[str, list[str]]  # ids, by what is amiss
    reviewed_until: float


def attach_labels(run: Gathered, labels: Labels, settings: Settings, needs_cases: bool = False) -> Labelled:
    """Warns of labels and items that found no partner, and of labelled items that could not be scored."""
    matched, names = _matched(run, labels, settings)
    if labels.given == FOLDERS:
        question_folder_order(matched.texts, run.readout, named=bool(settings.classes))
    if run.readout.task == "segmentation":
        known, truth = verdicts_of(matched.texts)
    else:
        known, truth = truth_of(matched.texts, run.readout, run.notation)
    if not known.any():
        raise _nothing_matched(run, labels, matched)
    has_label = known if matched.picked is None else known | matched.picked
    if needs_cases:
        require_cases(run, names, has_label)
    truth, cases = truth[(np.cumsum(known) - 1)[has_label]], cases_named(run, names)
    # Under spot checks, most items are meant to have no label.
    unlabelled, counts = ~has_label & (matched.picked is None), without_copies(run, has_label, truth, cases)
    in_part = has_label & cases.highest(~has_label)[cases.of_item]
    has_label, truth = has_label & counts & ~in_part, truth[(counts & ~in_part)[has_label]]
    if not (has_label & known).any():
        raise UsageError(
            f"No case has a label for each of its items, such as that of {run.ids[in_part.argmax()]}. Label "
            "whole cases, or check --case."
        )
    unscored = np.flatnonzero(has_label & ~run.sampled.figures.finite).tolist()
    left_out = {
        "unmatched_labels": matched.unmatched,
        "ambiguous_labels": matched.ambiguous,
        "unlabelled_items": [run.ids[at] for at in np.flatnonzero(unlabelled & counts)],
        **({} if names is None else {"partly_labelled": list(compress(run.ids, in_part))}),
        "copies": [run.ids[at] for at in np.flatnonzero(~counts)],
        "unscored_items": [run.ids[at] for at in unscored],
    }
    causes = [f"{run.ids[at]} ({run.faults.get(at, 'its output is no number')})" for at in unscored]
    if not (has_label & known & run.sampled.figures.finite).any():
        raise McdcliError(f"None of the labelled items could be scored: {some_of(causes, 2)}.")
    if run.judged:
        question_classes(run.judged, has_label, run.readout)
    _check_varied(truth[(run.sampled.figures.finite & known)[has_label]], run.readout)
    repeated = [
        name for name, count in Counter(compress(run.ids, has_label)).items() if count > 1 and not names
    ]
    for named, one, several, remedy in (
        (
            repeated,
            "id is repeated",
            "ids are repeated",
            " Items from one source are not independent.",
        ),
        (matched.unmatched, "label matches no item", "labels match no item", ""),
        (
            matched.ambiguous,
            "label names several files",
            "labels each name several files",
            " Give the masks the images' subfolders." if run.judged else " Use paths as ids.",
        ),
        (left_out["unlabelled_items"], "item has no label", "items have no label", ""),
        (
            left_out.get("partly_labelled", []),
            "labelled item is left out, as part of its case has no label",
            "labelled items are left out, as part of their case has no label",
            "",
        ),
        (
            list(compress(run.ids, has_label & ~known)),
            "spot check has no answer, and counts against the rule",
            "spot checks have no answer, and count against the rule",
            " Hard items are the ones that get skipped, so grade them.",
        ),
        (causes, "labelled item could not be scored", "labelled items could not be scored", ""),
    ):
        if named:
            warn(f"{len(named):,} {one if len(named) == 1 else several}: {some_of(named, 3)}.{remedy}")
    strata, sampled = Strata.of(has_label, names, matched.groups), take(run.sampled, has_label)
    return Labelled(
        sampled, truth, known[has_label], strata, has_label, counts, left_out, matched.reviewed_until
    )


def cases_named(run: Gathered, names: list[str] | None) -> Cases:
    return Cases.alone(len(run.ids)) if names is None else Cases.named(names)


def require_cases(run: Gathered, names: list[str] | None, used: Array) -> None:
    if lacking := [run.ids[at] for at in np.flatnonzero(used) if names and not names[at]]:
        raise UsageError(
            f"No case is named for {some_of(lacking, 3)}. An item without one might belong to any other case, "
            "which would void the promise. Fill it in, or check --case or --case-pattern."
        )


def without_copies(run: Gathered, used: Array, truth: Array | None, cases: Cases) -> Array:
    """(N,) which items count: one of each picture, but every row, since two patients may be alike.

    `truth` is that of the `used` items. A case counts whole, unless all its pictures are copies.
    """
    original, places = originals(run.digests, used), np.arange(len(used))
    copies = original != places
    if run.paths is None:
        repeats, distinct = copies & used, ~copies & used & (run.digests != 0)
        times = np.bincount(original[used], minlength=len(used))[distinct]
        if beyond_chance(times, run.cells[distinct]):
            at = int(repeats.argmax())
            warn(
                f"{repeats.sum():,} of {used.sum():,} rows repeat another's features, such as {run.ids[at]} "
                f"those of {run.ids[original[at]]}. That is too many to be chance. Each is counted, so if they "
                "are copies, no promise or interval from them holds; keep one of each."
            )
        return np.ones(len(used), bool)
    copies = ~cases.highest(~copies)[cases.of_item]
    if copies.any():
        at, row = int(copies.argmax()), np.cumsum(used) - 1
        differ = 0 if truth is None else (truth != truth[row[original[used]]]).any(axis=1).sum()
        warn(
            f"Identical images count once, so {copies.sum():,} of {len(used):,} are left out as copies, such "
            f"as {run.ids[at]} of {run.ids[original[at]]}."
            + (f" {differ:,} of them have another label than the first, which is used." if differ else "")
        )
    return np.asarray(~copies)


def _matched(run: Gathered, labels: Labels, settings: Settings) -> tuple[Matched, list[str] | None]:
    """Also the items' cases, if any are named."""

    def check_ids(file: LabelFile, matched: Matched) -> None:
        row_numbers.check_own_ids(file, run.has_ids, matched)
        row_numbers.check_counter(file, run.ids)

    def check_keys(file: LabelFile, matched: Matched) -> None:
        row_numbers.check_shared(file, str(run.joined_on), keys, matched)
        row_numbers.question_index(file, keys, run.ids if run.has_ids else [])

    keys, paths = (run.kept[run.joined_on], None) if run.joined_on else (run.ids, run.paths)
    figures = headline(run.sampled.figures)
    matched = labels.match(keys, paths, run.kept, check_keys if run.joined_on else check_ids, figures)
    if judged := run.judged:
        matched = replace(matched, texts=judged.texts, unmatched=judged.unmatched, ambiguous=judged.ambiguous)
    names = run.cases if matched.cases is None else case_names(matched.cases, settings)
    if labels.exports:
        matched = labels.with_picks(matched, keys, paths, figures, draws_of(run.ids, names, settings.seed))
    return matched, names


def _nothing_matched(run: Gathered, labels: Labels, matched: Matched) -> McdcliError:
    if run.judged:
        return UsageError("Every mask is ignored from edge to edge; check --mask-ignore.")
    if matched.ambiguous:
        return UsageError(
            f"The ids in {labels.given} each name several files, such as {matched.ambiguous[0]}. Use paths "
            "as ids, or give one folder at a time."
        )
    if run.readout.task == "segmentation" and set(matched.unmatched) & set(run.ids):
        return UsageError(f"No verdict in {labels.given} is on the outlines of this run; review those.")
    if not matched.unmatched:
        return UsageError(f"Every label in {labels.given} is empty; fill them in, or name another column.")
    return UsageError(
        f"No label in {labels.given} matches an item: its ids look like {matched.unmatched[0]!r}, and the "
        f"items' like {run.ids[0]!r}. Name the right column with --label-id-column."
    )


def _check_varied(truth: Array, readout: Readout) -> None:
    if readout.task in ("regression", "segmentation") or (truth != truth[0]).any():
        return
    only = "the same" if readout.task == "multilabel" else readout.predictions[truth[0, 0]]
    hint = ""
    if readout.positive:
        hint = f" Labels are the model's own classes ({some_of(readout.names)}), also under --positive."
    raise UsageError(
        f"All {len(truth):,} labels are {only}, and one class alone cannot test a model; add items of the "
        f"others.{hint}"
    )
