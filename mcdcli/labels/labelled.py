"""Runs a model over inputs and keeps the outcome in memory beside the labels, for evaluate and calibrate."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from mcdcli.checks.applying import load_novelty
from mcdcli.checks.novelty import narrowed
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.kinds import input_kind, open_source
from mcdcli.inputs.tables.opening import open_table
from mcdcli.labels.matching import Labels, Matched
from mcdcli.labels.outcomes import Observed, take
from mcdcli.labels.values import some_of, truth_of
from mcdcli.records import Array, InputSpec, Items, Readout, Shard, Source
from mcdcli.sampling import Predictor, available_threads
from mcdcli.sampling.figures import figures_of, join_figures
from mcdcli.sampling.readout import temper
from mcdcli.scoring.threads import map_in_order
from mcdcli.settings import Settings

Report = Callable[[int, float | None], None]
_SHARD_VALUES = 4_000_000  # of all passes of one shard


@dataclass(frozen=True)
class LabelOptions:
    labels: str
    label_column: str | None = None
    label_id_column: str | None = None
    group: str | None = None

    def open(self, inputs: Sequence[str], settings: Settings) -> Labels:
        has_columns = bool(settings.image_column) or input_kind(inputs, settings) == "table"
        return Labels(self.labels, self.label_column, self.label_id_column, self.group, has_columns)


@dataclass(frozen=True)
class Run:
    """Every item of some inputs. One that could not be read has empty figures, and so is referred."""

    ids: list[str]
    paths: list[str] | None
    kept: dict[str, list[str]]
    observed: Observed
    faults: dict[int, str]
    readout: Readout
    passes: int
    kind: str
    resolved: dict[str, Any]
    notes: list[str]


def observe(
    predictor: Predictor,
    inputs: Sequence[str],
    labels: Labels | None,
    progress: Report,
    *,
    keep_passes: bool = False,
    keep_features: bool = False,
    reading: Settings | None = None,
    check: Callable[[Readout], None] = lambda _: None,
) -> Run:
    """`reading` stands in for the predictor's settings when the inputs are opened.

    `check` may refuse the task before any item is scored.
    """
    settings = predictor.settings
    source = _open(inputs, predictor.spec, replace(reading or settings, keep=()), labels)
    sampler = predictor.bind(source.item_shape)
    readout, novelty = sampler.readout, load_novelty(settings.policy)
    if readout.task == "segmentation":
        raise UsageError(
            "evaluate and calibrate take one label an item, and this model answers for every pixel. "
            "Use score with --threshold, and --maps to see where it is unsure."
        )
    check(readout)
    temperature = settings.policy.temperature if settings.policy else 1
    lean = replace(settings, per_pass=False)

    def work(shard: Shard) -> tuple[Items, Observed]:
        items = shard.load()
        seen = sampler.observe(items.x)
        passes, plain, features = (
            _with_gaps(each, items)
            for each in (seen.passes.swapaxes(0, 1), seen.plain.swapaxes(0, 1), seen.features)
        )
        figures, once = (
            figures_of([temper(each.swapaxes(0, 1), readout, temperature)], readout, lean)
            for each in (passes, plain)
        )
        return replace(items, x=np.empty(0)), Observed(
            replace(figures, novelty=novelty.distance(features) if novelty else None),
            once,
            passes if keep_passes or readout.task == "regression" else None,
            narrowed(features) if keep_features else None,
        )

    size = min(sampler.shard_size, max(1, _SHARD_VALUES // (sampler.passes * len(readout.names))))
    size = min(size, 16) if source.kind == "images" else size
    done: list[tuple[Items, Observed]] = []
    faults: dict[int, str] = {}
    count = 0
    with closing(map_in_order(work, source.shards(size), available_threads(settings))) as results:
        for items, observed in results:
            done.append((items, observed))
            faults |= {count + at: fault.detail for at, fault in items.faults.items()}
            count += len(items)
            progress(count, source.progress())
    if not count:
        raise McdcliError(f"{inputs[0]} holds no items.")
    batches = [items for items, _ in done]
    return Run(
        ids=[each for items in batches for each in items.ids.to_pylist()],
        paths=[each for items in batches for each in items.paths or ()] or None,
        kept={
            name: [cell or "" for items in batches for cell in items.kept[name].to_pylist()]
            for name in source.kept_columns
        },
        observed=_joined([observed for _, observed in done]),
        faults=faults,
        readout=readout,
        passes=sampler.passes,
        kind=source.kind,
        resolved=source.resolved,
        notes=[*sampler.notes, *source.remarks()],
    )


def _open(inputs: Sequence[str], spec: InputSpec, settings: Settings, labels: Labels | None) -> Source:
    own, apart = (labels.columns, labels.not_features) if labels else ((), ())
    group = (labels.group_column,) if labels and labels.group_column else ()
    extra = tuple(dict.fromkeys(own + group))
    if extra and os.path.isfile(inputs[0]):
        # Or else a mistyped name would be reported as one feature too many.
        with closing(open_table(inputs[0], settings, extra)) as table:
            for name in extra:
                table.columns.require(name, "--labels" if name in own else "--group")
    try:
        return open_source(inputs, spec, settings, extra_columns=extra, not_features=apart + group)
    except UsageError:
        if not group or "-" in inputs:
            raise
    # A group such as sex may well be one of the features.
    return open_source(inputs, spec, settings, extra_columns=extra, not_features=apart)


def _with_gaps(values: Array, items: Items) -> Array:
    """A row for each item that was read -> a row for each item, NaN for the others."""
    if not items.faults:
        return values
    filled = np.full((len(items), *values.shape[1:]), np.nan)
    filled[[at for at in range(len(items)) if at not in items.faults]] = values
    return filled


def _joined(parts: Sequence[Observed]) -> Observed:
    def join(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)

    return Observed(
        join_figures([part.figures for part in parts]),
        join_figures([part.plain for part in parts]),
        join([part.passes for part in parts]),
        join([part.features for part in parts]),
    )


@dataclass(frozen=True)
class Labelled:
    """The items of a run that have a label."""

    observed: Observed
    truth: Array
    groups: Array | None
    has_label: Array  # over all items of the run
    left_out: dict[str, list[str]]  # ids, by what is amiss


def attach_labels(run: Run, labels: Labels, settings: Settings) -> Labelled:
    """Warns of labels and items that found no partner, and of labelled items that could not be scored."""
    matched = labels.match(run.ids, run.paths, run.kept)
    has_label, truth = truth_of(matched.texts, run.readout, settings.decimal)
    if not has_label.any():
        raise _nothing_matched(run, labels, matched)
    unscored = np.flatnonzero(has_label & ~run.observed.figures.finite).tolist()
    left_out = {
        "unmatched_labels": matched.unmatched,
        "ambiguous_labels": matched.ambiguous,
        "unlabelled_items": [run.ids[at] for at in np.flatnonzero(~has_label)],
        "unscored_items": [run.ids[at] for at in unscored],
    }
    causes = [f"{run.ids[at]} ({run.faults.get(at, 'its output is no number')})" for at in unscored]
    if len(unscored) == len(truth):
        raise McdcliError(f"None of the labelled items could be scored: {some_of(causes, 2)}.")
    _check_varied(truth[run.observed.figures.finite[has_label]], run.readout)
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
    return Labelled(take(run.observed, has_label), truth, groups, has_label, left_out)


def _nothing_matched(run: Run, labels: Labels, matched: Matched) -> McdcliError:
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
