"""Score all items into memory, for evaluate and calibrate."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mcdcli.errors import McdcliError, warn
from mcdcli.inputs.images.levels import UNKNOWN_SCALE
from mcdcli.inputs.source import Input, Source
from mcdcli.labels.copies import digests_of, fingerprints_of, some_cells
from mcdcli.labels.item_list import ItemList, LabelledInputs, without_tensors
from mcdcli.labels.source import Labels
from mcdcli.results.versions import headline
from mcdcli.sampling.figures import UncertaintyStats
from mcdcli.sampling.parts import join, with_gaps
from mcdcli.sampling.sampler import Sampled, Sampler
from mcdcli.scoring.learnt import Learnt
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
from mcdcli.types import Array, Items, OnProgress


def with_areas(settings: Settings) -> Settings:
    """Return the settings for evaluate and calibrate, which need a segmentation's areas and no maps."""
    return replace(settings, areas=True, maps=None)


@dataclass(frozen=True)
class ScoredRun(ItemList):
    """Every item of some inputs. One that could not be read has empty figures, and so is referred."""

    sampled: Sampled
    fingerprints: Array  # (N, 2)
    digests: Array  # (N,)
    cells: Array  # (N, F) some of a table's features
    learnt: Learnt | None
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
    settings = reading or pipeline.settings
    opened = LabelledInputs(pipeline.open, inputs, settings, labels, group)
    source, masks, learnt = opened.source, labels.masks if labels else None, pipeline.learnt
    if labels and learnt and learnt.case_column and not (settings.has_cases or labels.case):
        labels.case = learnt.case_column if labels.have(learnt.case_column) else None
    task = pipeline.nothing(source.shapes).verdict.rule.task
    if masks:
        masks.check(task, source.has_ids)
    sampler = pipeline.model.bind(source.shapes)
    check(sampler)
    done, compared = _score(pipeline, source, masks, progress)
    if not any(len(items) for items, _ in done):
        raise McdcliError(f"{inputs[0]} holds no items.")
    sampled, fingerprints, digests, cells = map(join, zip(*(each for _, each in done), strict=True))
    listed = opened.listed([items for items, _ in done], headline(sampled.figures))
    _warn_of_scaling(sampled.figures, listed.ids)
    verdicts = masks.verdicts(join(compared), listed.ids, listed.paths, sampled, task) if masks else None
    return ScoredRun(
        **vars(listed),
        sampled=sampled,
        fingerprints=fingerprints,
        digests=digests,
        cells=cells,
        learnt=learnt,
        task=task,
        passes=sampler.passes,
        resolved={**source.resolved, **sampler.outcome, "precision": sampler.members[0].precision},
        notes=pipeline.notes(source) + (verdicts.notes if verdicts else []),
        reopen=opened.reopen,
        mask_verdicts=verdicts,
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
    parts = (without_pixels(scored), fingerprints_of(items), digests_of(items), some_cells(items))
    return (
        without_tensors(items),
        [with_gaps(each, read) for each in parts],
        masks.compare(scored) if masks else None,
    )
