"""Reads the items that have a label, and runs the frozen network on them. The others are passed over."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from mcdcli.adaptation.frozen import Computed, Frozen
from mcdcli.cases.grouping import case_names
from mcdcli.cases.spot_checks import draws_of
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.source import FileSource
from mcdcli.labels.copies import some_cells
from mcdcli.labels.file import unescaped
from mcdcli.labels.item_list import ItemList, LabelledInputs, without_tensors
from mcdcli.labels.labelled import nothing_matched, require_cases
from mcdcli.labels.source import Labels
from mcdcli.labels.values import composed, is_answer, some_of
from mcdcli.outputs.permissions import note_read
from mcdcli.process import stop_if_interrupted
from mcdcli.sampling.parts import join, take, with_gaps
from mcdcli.scoring.learnt import checksums_of
from mcdcli.scoring.shards import map_in_order
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads
from mcdcli.tasks import Task
from mcdcli.types import Array, Items, OnProgress, Shard

MOST_LABELS = 100_000  # whose stages are held in memory
_MOST_OTHERS = 400  # items with no label that are run, to see whether the labels are a random sample
_ROW_NUMBER = re.compile(r"(.*:)?\d+")


@dataclass(frozen=True)
class Readings:
    """What is kept of N items. One that could not be read has NaN and zeros."""

    computed: Computed
    checksums: Array  # (N, 2)
    cells: Array  # (N, F), for finding near-copies


@dataclass(frozen=True)
class Examples:
    """The N items that have a label."""

    listed: ItemList  # all the items that the labels were matched to
    rows: Array  # (N,) places in that list
    texts: list[str]
    cases: list[str] | None
    drawn: Array  # (N,) bool: of a random sample,
    referred: Array  # or graded for being referred, or both
    readings: Readings
    seen: int  # how many items the inputs hold
    rest: Array | None  # (M, K) the old answers for a sample of the items not drawn, if some have no label

    @cached_property
    def ids(self) -> list[str]:
        return [self.listed.ids[at] for at in self.rows]

    @cached_property
    def usable(self) -> Array:
        """(N,) bool: those that can be learnt from."""
        return np.asarray(np.isfinite(self.readings.computed.answer).all(axis=1))


def read_examples(
    opened: LabelledInputs,
    frozen: Frozen,
    labels: Labels,
    task: Task,
    settings: Settings,
    progress: OnProgress | None,
) -> Examples:
    """Match the labels to the inputs, and return the items that have one. `task` is the model's own."""
    reader = _Reader(opened, frozen, labels, settings)
    reader.read(progress)
    batches = reader.batches
    if not reader.seen:
        raise McdcliError(f"{opened.inputs[0]} holds no items.")
    was_read = np.concatenate([each.read for each in batches])
    no_figures = with_gaps(np.zeros((was_read.sum(), 2)), was_read)
    listed = opened.listed(batches, no_figures)
    matcher = listed.matcher(None)
    matched = listed.match(labels, matcher, task)
    names = listed.cases if matched.cases is None else case_names(matched.cases, settings)
    has_label = np.fromiter((is_answer(text, task) for text in matched.texts), bool, len(listed.ids))
    if not has_label.any():
        raise nothing_matched(replace(listed, ids=[*listed.ids, reader.first_id]), labels, matched)
    require_cases(listed, names, has_label)
    for ids, fault in ((matched.unmatched, "match no item"), (matched.ambiguous, "each name several files")):
        if ids:
            warn(f"{len(ids):,} of the labels {fault}: {some_of(ids, 3)}.")
    drawn, referred = labels.drawn_at_random(matcher, draws_of(listed.ids, names, settings.seed))
    rows, places, readings = np.flatnonzero(has_label), np.concatenate(reader.places), join(reader.readings)
    rest = None
    if reader.seen > len(rows) and drawn.any():
        is_other = ~drawn[places] & (_draws([listed.ids[at] for at in places]) <= reader.limit)
        rest = np.concatenate([readings.computed.answer[is_other], *reader.other_answers()])
    return Examples(
        listed,
        rows,
        list(compress(matched.texts, has_label)),
        None if names is None else list(compress(names, has_label)),
        drawn[rows],
        referred[rows],
        take(readings, np.searchsorted(places, rows)),
        reader.seen,
        rest,
    )


class _Part(NamedTuple):
    """What is kept of one shard."""

    size: int
    first_id: str
    listed: Items
    places: Array  # among those, of the items that may have a label,
    readings: Readings | None  # which were run
    others: list[tuple[float, Shard]]  # some of the rest, each with its draw


class _Reader:
    """Goes through the inputs once, and keeps what may have a label."""

    def __init__(self, opened: LabelledInputs, frozen: Frozen, labels: Labels, settings: Settings) -> None:
        self._source, self._frozen, self._labels = opened.source, frozen, labels
        self._key, self._threads = opened.joined_on, available_threads(settings)
        self._named = _names_in(labels)
        # A reviewed row with only a number is known by its neighbours, and a shared column is checked whole.
        by_neighbours = any(
            any(file.versions()) and any(map(_ROW_NUMBER.fullmatch, file.ids)) for file in labels.files
        )
        self._lists_all = bool(self._key) or by_neighbours
        self.batches: list[Items] = []  # of the items to match the labels to
        self.places: list[Array] = []  # among those, of the items that have
        self.readings: list[Readings] = []
        self.seen, self.first_id = 0, ""  # of all the items
        self._others: list[tuple[float, Shard]] = []  # the items not listed that have the lowest draws,
        self.limit = 1.0  # up to this

    def read(self, progress: OnProgress | None) -> None:
        source, listed, run = self._source, 0, 0
        size = source.kind.shard_size(max(2 * self._frozen.batch_size, 4), source.shapes, False)
        with closing(map_in_order(self._work, source.shards(size), self._threads)) as done:
            for part in done:
                stop_if_interrupted()
                if len(part.listed) or not self.batches:
                    self.batches.append(part.listed)
                if part.readings:
                    self.places.append(listed + part.places)
                    self.readings.append(part.readings)
                self._others = sorted(self._others + part.others, key=itemgetter(0))[:_MOST_OTHERS]
                if len(self._others) == _MOST_OTHERS:
                    self.limit = self._others[-1][0]
                listed, run = listed + len(part.listed), run + len(part.places)
                self.seen, self.first_id = self.seen + part.size, self.first_id or part.first_id
                if run > MOST_LABELS:
                    raise UsageError(
                        f"Over {MOST_LABELS:,} items have a label, which is the most that adapt takes. Give it a "
                        "random part of them; so many could also train the whole model."
                    )
                if progress:
                    progress(self.seen, self.seen / source.count if source.count else source.progress())

    def other_answers(self) -> Iterator[Array]:
        """Run the sample of the items that can have no label, and yield the old answers."""
        shards = (shard for _, shard in self._others)
        return map_in_order(lambda each: self._frozen.run(each.load().x).answer, shards, self._threads)

    def _work(self, shard: Shard) -> _Part:
        size, source, first_id = len(shard), self._source, shard.files[0].id if shard.files else ""
        others: list[tuple[float, Shard]] = []
        if isinstance(source, FileSource) and self._labels.files and not self._lists_all:
            # A file with no label need not be decoded.
            files, is_named = shard.files, [self._is_named(file.id, file.path) for file in shard.files]
            sampled = self._sampled([file.id for file in files], is_named)
            others += [(draw, source.shard([files[at]])) for draw, at in sampled]
            shard = source.shard(list(compress(files, is_named)))
        for file in shard.files:
            note_read(file.path)
        items = shard.load()
        ids, may_have_label = items.ids.to_pylist(), self._may_have_label(items)
        others += [(draw, items.take([at])) for draw, at in self._sampled(ids, may_have_label)]
        wanted = np.flatnonzero(may_have_label)
        chosen = items if len(wanted) == len(items) else items.take(wanted.tolist())
        readings = self._readings_of(chosen) if len(chosen) else None
        listed, places = (items, wanted) if self._lists_all else (chosen, np.arange(len(chosen)))
        return _Part(size, first_id or "".join(ids[:1]), without_tensors(listed), places, readings, others)

    def _sampled(self, ids: Sequence[str], is_wanted: Sequence[bool]) -> list[tuple[float, int]]:
        """Return the draws and the places of the unwanted items that may still belong to the sample."""
        draws = np.where(is_wanted, np.inf, _draws(ids))
        return [
            (draws[at], at) for at in np.argsort(draws)[:_MOST_OTHERS].tolist() if draws[at] <= self.limit
        ]

    def _readings_of(self, items: Items) -> Readings:
        found = Readings(self._frozen.run(items.x), checksums_of(items), some_cells(items))
        return with_gaps(found, items.read)

    def _may_have_label(self, items: Items) -> Sequence[bool]:
        if columns := self._labels.columns:
            return [bool(cell and cell.strip()) for cell in items.kept[columns[0]].to_pylist()]
        if not self._labels.files:
            return [True] * len(items)
        if items.files and not self._key:
            return [self._is_named(file.id, file.path) for file in items.files]
        keys = items.kept[self._key] if self._key else items.ids
        return [_last_part(each or "") in self._named for each in keys.to_pylist()]

    def _is_named(self, *spellings: str) -> bool:
        names = list(map(_last_part, spellings))
        return not self._named.isdisjoint([*names, *(os.path.splitext(each)[0] for each in names)])


def _names_in(labels: Labels) -> set[str]:
    """Return the end of every cell that could name a labelled item. The matcher decides later which ones do."""
    cells = (
        cell
        for file in labels.files
        for name in file.columns
        if name not in file.label_columns
        for cell in compress(file.column(name), file.texts)
    )
    return {_last_part(each) for cell in cells for each in (cell, unescaped(cell))}


def _draws(ids: Sequence[str]) -> Array:
    return draws_of(ids, None, seed=-1)  # no spot check has that seed


def _last_part(name: str) -> str:
    return composed(name.replace("\\", "/").rpartition("/")[2].strip())
