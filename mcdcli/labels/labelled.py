"""Scored items gathered in memory and set beside their labels, for evaluate and calibrate."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import InMemory, Input, Source
from mcdcli.inputs.tables.opening import open_table
from mcdcli.labels.fingerprints import fingerprints_of
from mcdcli.labels.given import labels_in_memory
from mcdcli.labels.matching import Labels, Matched
from mcdcli.labels.options import LabelOptions
from mcdcli.labels.values import some_of, truth_of
from mcdcli.records import Array, Items, OnProgress, Readout, Tensors
from mcdcli.sampling.parts import join, take, with_gaps
from mcdcli.sampling.sampler import Sampled
from mcdcli.scoring.pipeline import Pipeline, Scored
from mcdcli.settings import Settings


def open_labels(
    options: LabelOptions, inputs: Sequence[Input], settings: Settings, group: str | None = None
) -> Labels:
    has_columns = input_kind(inputs, settings).has_columns(settings)
    given = options.labels if isinstance(options.labels, str) else labels_in_memory(options.labels, inputs)
    return Labels(given, options.label_column, options.label_id_column, group, has_columns)


@dataclass(frozen=True)
class Gathered:
    """Every item of some inputs. One that could not be read has empty figures, and so is referred."""

    ids: list[str]
    paths: list[str] | None
    kept: dict[str, list[str]]
    sampled: Sampled
    fingerprints: Array  # (N, 2)
    faults: dict[int, str]
    readout: Readout
    passes: int
    resolved: Mapping[str, Any]
    notes: list[str]


def gather(
    pipeline: Pipeline,
    inputs: Sequence[Input],
    labels: Labels | None,
    progress: OnProgress | None,
    reading: Settings | None = None,
    check: Callable[[Readout], None] = lambda _: None,
) -> Gathered:
    """`reading` stands in for the pipeline's settings in opening. `check` may refuse the task at once."""
    source = _open(pipeline, inputs, replace(reading or pipeline.settings, keep=()), labels)
    # A frame's index and Python's counting start at 0, and the numbers that stand in for ids at 1.
    keyed = labels and labels.file and isinstance(labels.file.path, InMemory)
    if keyed and isinstance(inputs[0], InMemory) and not source.has_ids:
        raise UsageError(
            f"The items of {inputs[0]} have no ids, only numbers from 1, so these labels could go to the "
            "wrong ones. Name a column of ids with id_column, or give a sequence with one label an item."
        )
    readout = pipeline.nothing(source.shapes).verdict.rule.readout
    if readout.task == "segmentation":
        raise UsageError(
            "evaluate and calibrate take one label an item, and this model answers for every pixel. "
            "Use score with --threshold, and --maps to see where it is unsure."
        )
    check(readout)
    done = list(pipeline.run(source, _without_inputs, progress))
    batches, faults = [items for items, _ in done], dict[int, str]()
    ids: list[str] = []
    for items in batches:
        faults |= {len(ids) + at: fault.detail for at, fault in items.faults.items()}
        ids += items.ids.to_pylist()
    if not ids:
        raise McdcliError(f"{inputs[0]} holds no items.")
    kept, (sampled, fingerprints) = batches[0].kept, map(join, zip(*(each for _, each in done), strict=True))
    return Gathered(
        ids=ids,
        paths=[file.path for items in batches for file in items.files] or None,
        kept={name: [cell for each in batches for cell in each.kept[name].to_pylist()] for name in kept},
        sampled=sampled,
        fingerprints=fingerprints,
        faults=faults,
        readout=readout,
        passes=pipeline.model.bind(source.shapes).passes,
        resolved=source.resolved,
        notes=pipeline.notes(source),
    )


def _without_inputs(scored: Scored) -> tuple[Items, tuple[Any, Any]]:
    items, read = scored.items, scored.items.read
    lean = Items(items.ids, Tensors({}), items.faults, kept=items.kept, files=items.files)
    return lean, (with_gaps(scored.sampled, read), with_gaps(fingerprints_of(items), read))


def _open(pipeline: Pipeline, inputs: Sequence[Input], settings: Settings, labels: Labels | None) -> Source:
    own, apart = (labels.columns, labels.not_features) if labels else ((), ())
    group = (labels.group_column,) if labels and labels.group_column else ()
    extra = tuple(dict.fromkeys(own + group))
    if extra and (isinstance(inputs[0], InMemory) or os.path.isfile(inputs[0])):
        # Or else a mistyped name would be reported as one feature too many.
        with closing(open_table(inputs[0], settings, extra)) as table:
            for name in extra:
                table.columns.require(name, "--labels" if name in own else "--group")
    try:
        return pipeline.open(inputs, settings, extra_columns=extra, not_features=apart + group)
    except UsageError:
        if not group or "-" in inputs:
            raise
    # A group such as sex may well be one of the features.
    return pipeline.open(inputs, settings, extra_columns=extra, not_features=apart)


@dataclass(frozen=True)
class Labelled:
    """The items of a run that have a label."""

    sampled: Sampled
    truth: Array
    groups: Array | None
    has_label: Array  # over all items of the run
    left_out: dict[str, list[str]]  # ids, by what is amiss


def attach_labels(run: Gathered, labels: Labels, settings: Settings) -> Labelled:
    """Warns of labels and items that found no partner, and of labelled items that could not be scored."""
    matched = labels.match(run.ids, run.paths, run.kept)
    has_label, truth = truth_of(matched.texts, run.readout, settings.decimal)
    if not has_label.any():
        raise _nothing_matched(run, labels, matched)
    unscored = np.flatnonzero(has_label & ~run.sampled.figures.finite).tolist()
    left_out = {
        "unmatched_labels": matched.unmatched,
        "ambiguous_labels": matched.ambiguous,
        "unlabelled_items": [run.ids[at] for at in np.flatnonzero(~has_label)],
        "unscored_items": [run.ids[at] for at in unscored],
    }
    causes = [f"{run.ids[at]} ({run.faults.get(at, 'its output is no number')})" for at in unscored]
    if len(unscored) == len(truth):
        raise McdcliError(f"None of the labelled items could be scored: {some_of(causes, 2)}.")
    _check_varied(truth[run.sampled.figures.finite[has_label]], run.readout)
    counts = Counter(compress(run.ids, has_label))
    repeated = [name for name, count in counts.items() if count > 1]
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
    groups = None if matched.groups is None else np.array(matched.groups)[has_label]
    return Labelled(take(run.sampled, has_label), truth, groups, has_label, left_out)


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
