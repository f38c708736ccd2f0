"""Gathered items set beside their labels."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress

import numpy as np

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.labels import row_numbers
from mcdcli.labels.copies import beyond_chance, originals
from mcdcli.labels.file import composed
from mcdcli.labels.gathering import Gathered
from mcdcli.labels.matching import FOLDERS, Labels, Matched
from mcdcli.labels.values import question_folder_order, some_of, truth_of
from mcdcli.records import Array, Readout
from mcdcli.sampling.parts import take
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings import Settings


@dataclass(frozen=True)
class Labelled:
    """The items of a run that have a label."""

    sampled: Sampled
    truth: Array
    groups: Array | None
    has_label: Array  # over all items of the run; false for copies
    counts: Array  # likewise: false only for copies
    left_out: dict[str, list[str]]  # ids, by what is amiss


def attach_labels(run: Gathered, labels: Labels, settings: Settings) -> Labelled:
    """Warns of labels and items that found no partner, and of labelled items that could not be scored."""
    matched = _matched(run, labels)
    if labels.given == FOLDERS:
        question_folder_order(matched.texts, run.readout, named=bool(settings.classes))
    has_label, truth = truth_of(matched.texts, run.readout, run.notation)
    if not has_label.any():
        raise _nothing_matched(run, labels, matched)
    unlabelled, counts = ~has_label, without_copies(run, has_label, truth)
    has_label, truth = has_label & counts, truth[counts[has_label]]
    unscored = np.flatnonzero(has_label & ~run.sampled.figures.finite).tolist()
    left_out = {
        "unmatched_labels": matched.unmatched,
        "ambiguous_labels": matched.ambiguous,
        "unlabelled_items": [run.ids[at] for at in np.flatnonzero(unlabelled & counts)],
        "copies": [run.ids[at] for at in np.flatnonzero(~counts)],
        "unscored_items": [run.ids[at] for at in unscored],
    }
    causes = [f"{run.ids[at]} ({run.faults.get(at, 'its output is no number')})" for at in unscored]
    if len(unscored) == len(truth):
        raise McdcliError(f"None of the labelled items could be scored: {some_of(causes, 2)}.")
    _check_varied(truth[run.sampled.figures.finite[has_label]], run.readout)
    repeated = [name for name, count in Counter(compress(run.ids, has_label)).items() if count > 1]
    for named, one, several, remedy in (
        (repeated, "id is repeated", "ids are repeated", " Items from one source are not independent."),
        (matched.unmatched, "label matches no item", "labels match no item", ""),
        (
            matched.ambiguous,
            "label names several files",
            "labels each name several files",
            " Use paths as ids.",
        ),
        (left_out["unlabelled_items"], "item has no label", "items have no label", ""),
        (causes, "labelled item could not be scored", "labelled items could not be scored", ""),
    ):
        if named:
            warn(f"{len(named):,} {one if len(named) == 1 else several}: {some_of(named, 3)}.{remedy}")
    groups = None if matched.groups is None else np.array(list(map(composed, matched.groups)))[has_label]
    return Labelled(take(run.sampled, has_label), truth, groups, has_label, counts, left_out)


def without_copies(run: Gathered, used: Array, truth: Array | None = None) -> Array:
    """(N,) which items count: one of each picture, but every row, since two patients may be alike.

    `truth` is that of the `used` items.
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
    if copies.any():
        at, row = int(copies.argmax()), np.cumsum(used) - 1
        differ = 0 if truth is None else (truth != truth[row[original[used]]]).any(axis=1).sum()
        warn(
            f"Identical images count once, so {copies.sum():,} of {len(used):,} are left out as copies, such "
            f"as {run.ids[at]} of {run.ids[original[at]]}."
            + (f" {differ:,} of them have another label than the first, which is used." if differ else "")
        )
    return np.asarray(~copies)


def _matched(run: Gathered, labels: Labels) -> Matched:
    if labels.file and run.joined_on:
        matched = labels.match(keys := run.kept[run.joined_on], None, run.kept)
        row_numbers.check_shared(labels.file, run.joined_on, keys, matched)
        row_numbers.question_index(labels.file, keys, run.ids if run.has_ids else [])
        return matched
    matched = labels.match(run.ids, run.paths, run.kept)
    if labels.file:
        row_numbers.check_own_ids(labels.file, run.has_ids, matched)
        row_numbers.check_counter(labels.file, run.ids)
    return matched


def _nothing_matched(run: Gathered, labels: Labels, matched: Matched) -> McdcliError:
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


def _check_varied(truth: Array, readout: Readout) -> None:
    if readout.task == "regression" or (truth != truth[0]).any():
        return
    only = "the same" if readout.task == "multilabel" else readout.predictions[truth[0, 0]]
    hint = ""
    if readout.positive:
        hint = f" Labels are the model's own classes ({some_of(readout.names)}), also under --positive."
    raise UsageError(
        f"All {len(truth):,} labels are {only}, and one class alone cannot test a model; add items of the "
        f"others.{hint}"
    )
