"""Score all items into memory, for evaluate and calibrate."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mcdcli.cases.grouping import case_names
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.digests import digest_texts
from mcdcli.inputs.images.levels import UNKNOWN_SCALE
from mcdcli.inputs.kinds import input_kind
from mcdcli.inputs.source import InMemory, Input, Source
from mcdcli.inputs.tables.columns import folded, is_unnamed
from mcdcli.inputs.tables.dialect import without_usual
from mcdcli.inputs.tables.features import find_id_column
from mcdcli.inputs.tables.numbers import NumberStyle
from mcdcli.inputs.tables.opening import float_columns, open_table
from mcdcli.inputs.tables.source import TableSource
from mcdcli.labels import row_numbers
from mcdcli.labels.copies import digests_of, fingerprints_of, some_cells
from mcdcli.labels.resolve import MAPPING, can_reread, header_of_input
from mcdcli.labels.source import Labels
from mcdcli.labels.values import Notation
from mcdcli.results.row_marks import RowMarks
from mcdcli.results.versions import headline
from mcdcli.sampling.figures import UncertaintyStats
from mcdcli.sampling.parts import join, with_gaps
from mcdcli.sampling.sampler import Sampled, Sampler
from mcdcli.scoring.pipeline import Pipeline, Scored
from mcdcli.scoring.tally import Tally, count_saturated
from mcdcli.segmentation.truth.masks import (
    MOST_FAULTS,
    MaskComparison,
    Masks,
    MaskVerdicts,
    refuse_faults,
    without_pixels,
)
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import Array, Items, OnProgress, Tensors


def with_areas(settings: Settings) -> Settings:
    """Return the settings for evaluate and calibrate, which need a segmentation's areas and no maps."""
    return replace(settings, areas=True, maps=None)


@dataclass(frozen=True)
class ScoredRun:
    """Every item of some inputs. One that could not be read has empty figures, and so is referred."""

    ids: list[str]
    paths: list[str] | None
    kept: dict[str, list[str]]
    cases: list[str] | None  # where the inputs name them
    sampled: Sampled
    fingerprints: Array  # (N, 2)
    digests: Array  # (N,)
    marks: RowMarks | None  # where there are labels
    cells: Array  # (N, F) some of a table's features
    has_ids: bool
    joined_on: str | None  # the kept column that a labels file goes by, in place of the ids
    notation: Notation
    faults: dict[int, str]
    task: Task
    passes: int
    resolved: Mapping[str, Any]
    notes: list[str]
    reopen: Callable[[], Source]
    mask_verdicts: MaskVerdicts | None


def gather(
    pipeline: Pipeline,
    inputs: Sequence[Input],
    labels: Labels | None,
    progress: OnProgress | None,
    group: str | None = None,
    reading: Settings | None = None,
    check: Callable[[Sampler], None] = lambda _: None,
) -> ScoredRun:
    """Score the inputs, and keep what evaluate and calibrate need of each item.

    `reading` stands in for the pipeline's settings in opening the inputs. `check` may refuse the model
    before anything is scored. `group` is a column to keep, where no labels ask for it.
    """
    settings = replace(reading or pipeline.settings, keep=())
    joined_on, masks = _shared_column(inputs, settings, labels), labels.masks if labels else None
    reopen = partial(
        _open, pipeline, inputs, settings, labels, joined_on, labels.group_column if labels else group
    )
    source = reopen()
    if joined_on in source.resolved.get("features", ()):
        joined_on = None
    if labels and labels.files:
        _check_ids(labels, inputs[0], settings, source.has_ids or bool(joined_on))
    task = pipeline.nothing(source.shapes).verdict.rule.task
    if masks:
        masks.check(task, source.has_ids)
    sampler = pipeline.model.bind(source.shapes)
    check(sampler)
    done, compared = _score(pipeline, source, masks, progress)
    batches, faults = [items for items, _ in done], dict[int, str]()
    ids: list[str] = []
    for items in batches:
        faults |= {len(ids) + at: fault.detail for at, fault in items.faults.items()}
        ids += items.ids.to_pylist()
    if not ids:
        raise McdcliError(f"{inputs[0]} holds no items.")
    kept = {
        name: [cell for each in batches for cell in each.kept[name].to_pylist()] for name in batches[0].kept
    }
    case_cells = [cell or "" for cell in kept[settings.case_column]] if settings.case_column else ids
    sampled, fingerprints, digests, cells = map(join, zip(*(each for _, each in done), strict=True))
    _warn_of_scaling(sampled.figures, ids)
    paths = [file.path for items in batches for file in items.files] or None
    verdicts = masks.verdicts(join(compared), ids, paths, sampled, task) if masks else None
    if labels and isinstance(source, TableSource) and source.skips_rows and not joined_on:
        row_numbers.check_skipped_rows(labels)
    return ScoredRun(
        ids=ids,
        paths=paths,
        kept=kept,
        cases=case_names(case_cells, settings) if settings.has_cases else None,
        sampled=sampled,
        fingerprints=fingerprints,
        digests=digests,
        marks=_marks_of(batches, ids, sampled.figures) if labels else None,
        cells=cells,
        has_ids=source.has_ids,
        joined_on=joined_on,
        notation=_notation(inputs, source, settings, labels),
        faults=faults,
        task=task,
        passes=sampler.passes,
        resolved={**source.resolved, **sampler.outcome},
        notes=pipeline.notes(source) + (verdicts.notes if verdicts else []),
        reopen=reopen,
        mask_verdicts=verdicts,
    )


def _check_ids(labels: Labels, first: Input, settings: Settings, has_ids: bool) -> None:
    """Let an unnamed --id-column confirm the labels' unnamed one. Refuse keys from Python for items without ids."""
    if settings.id_column and is_unnamed(settings.id_column):
        for file in labels.files:
            file.id_is_given |= is_unnamed(file.id_column)
    # A frame's index and Python's counting start at 0, and the numbers that stand in for ids at 1.
    if isinstance(labels.files[0].path, InMemory) and isinstance(first, InMemory) and not has_ids:
        raise UsageError(
            f"The items of {first} have no ids, only numbers from 1, so these labels could go to the "
            "wrong ones. Name a column of ids with id_column, or give a sequence with one label an item."
        )


def _score(
    pipeline: Pipeline, source: Source, masks: Masks | None, progress: OnProgress | None
) -> tuple[list[tuple[Items, list[Any]]], list[MaskComparison]]:
    """Score every shard. Return what is kept of each, and how each compares with its masks."""
    done, compared, bad_masks = [], [], list[str]()
    with closing(pipeline.run(source, partial(_without_inputs, masks=masks), progress)) as results:
        for lean, parts, against_masks in results:
            done.append((lean, parts))
            if against_masks:
                compared.append(against_masks)
                bad_masks += filter(None, against_masks.faults)
            if len(bad_masks) >= MOST_FAULTS:
                refuse_faults(bad_masks)
    return done, compared


def _marks_of(batches: Sequence[Items], ids: list[str], figures: UncertaintyStats) -> RowMarks:
    digests = [items.digests for items in batches if items.digests is not None]
    return RowMarks(ids, digest_texts(np.concatenate(digests)) if digests else None, headline(figures))


def _warn_of_scaling(figures: UncertaintyStats, ids: list[str]) -> None:
    """Warn of signs of wrongly scaled input, which nobody would see with no rows to look at."""
    if words := Tally(
        scored=int(figures.finite.sum()), saturated=count_saturated(figures)
    ).saturation_warning():
        warn(words)
    findings = () if figures.findings is None else figures.findings
    if found := [at for at, each in enumerate(findings) if each and UNKNOWN_SCALE in each.subjects]:
        warn(
            f"{len(found):,} of {len(ids):,} pictures are referred whatever the model says, such as "
            f"{ids[found[0]]}: {findings[found[0]].detail}."
        )


def _without_inputs(scored: Scored, masks: Masks | None) -> tuple[Items, list[Any], MaskComparison | None]:
    """Reduce a scored shard to what must be kept, and compare it with its masks."""
    items, read = scored.items, scored.items.read
    lean = Items(
        items.ids, Tensors({}), items.faults, kept=items.kept, files=items.files, digests=items.digests
    )
    parts = (without_pixels(scored), fingerprints_of(items), digests_of(items), some_cells(items))
    return lean, [with_gaps(each, read) for each in parts], masks.compare(scored) if masks else None


def _shared_column(inputs: Sequence[Input], settings: Settings, labels: Labels | None) -> str | None:
    """Return the input table's column that the labels go by in place of ids, if any."""
    if not (labels and labels.files and input_kind(inputs, settings).has_columns(settings)):
        return None
    if not can_reread(inputs[0]):
        return None
    known = (settings.id_column or "id", *settings.features, labels.files[0].id_column)
    with closing(open_table(inputs[0], settings, known)) as table:
        has_ids = bool(settings.image_column) or find_id_column(table, settings) is not None
        shared = {row_numbers.shared_column(file, table.columns, has_ids) for file in labels.files}
    if len(shared) > 1:
        raise UsageError(f"The files {labels.given} go by different columns; give each a column called id.")
    return shared.pop()


def _notation(inputs: Sequence[Input], source: Source, settings: Settings, labels: Labels | None) -> Notation:
    """Return what is known of how the labels spell numbers."""
    if labels is None or labels.masks or labels.by_position is not None:
        return Notation()
    file = min(labels.files, key=lambda each: each.is_download, default=None)
    if file is None:
        names, typed = list(labels.columns), float_columns(inputs[0], settings.sheet)
    else:
        names, typed = file.label_columns, file.float_columns()
    is_mapping = file and isinstance(file.path, InMemory) and file.path.name == MAPPING
    if is_mapping or set(map(folded, names)) & set(map(folded, typed)):
        return Notation()
    if file is None and isinstance(source, TableSource):
        return Notation(source.number_style, source.delimiter)
    mark = without_usual(settings)[0].decimal
    return Notation(NumberStyle(mark, grouped=True) if mark else None, file.delimiter if file else ",")


def _open(
    pipeline: Pipeline,
    inputs: Sequence[Input],
    settings: Settings,
    labels: Labels | None,
    key: str | None,
    group_column: str | None,
) -> Source:
    own, apart = (labels.columns, labels.not_features) if labels else ((), ())
    group = (group_column,) if group_column else ()
    extra = tuple(dict.fromkeys(own + group + ((key,) if key else ())))
    if extra and (header := header_of_input(inputs, settings, extra)):
        for name in extra:  # or else a mistyped name would be reported as one feature too many
            header.require(name, "--labels" if name in own else "--group")
    folders = labels.masks.store.folders if labels and labels.masks else []
    opened = partial(pipeline.open, inputs, settings, extra_columns=extra, skip_paths=folders)
    try:
        return opened(not_features=apart + group)
    except UsageError:
        if not group or "-" in inputs:
            raise
    # A group such as sex may well be one of the features.
    return opened(not_features=apart)
