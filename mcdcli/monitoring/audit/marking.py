"""Rows of a results file, marked right or wrong by their labels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mcdcli.cases.grouping import Answers
from mcdcli.labels.numbers import Notation
from mcdcli.labels.segmentation.verdicts import verdicts_of
from mcdcli.labels.values import truth_of
from mcdcli.records import Array
from mcdcli.results.table import Results
from mcdcli.tasks import Task


def answers_of(
    results: Results,
    rows: Array,
    texts: Sequence[str],
    readout: Task,
    targets: Mapping[str, Any],
    notation: Notation,
) -> Answers:
    """Mark some rows (M,) by their labels, `texts`. Under a coverage, wrong means not covered."""
    known, truth = verdicts_of(texts) if readout.per_pixel else truth_of(texts, readout, notation)
    wrong, positive, called = (np.zeros(len(rows), bool) for _ in range(3))
    if readout.has_positives:
        called = results.predictions[rows] == readout.predictions[1]
    if known.any():
        wrong[known] = _failures(results, rows[known], truth, readout, targets)
        positive[known] = readout.has_positives and truth[:, 0] == 1
    return Answers(wrong, ~known, positive, called)


def _failures(
    results: Results, rows: Array, truth: Array, readout: Task, targets: Mapping[str, Any]
) -> Array:
    """Read the rows' answers back, and let the task judge them as it did in `calibrate`."""

    def figures(name: str) -> Array:
        columns = [f"{name}_{each}" for each in readout.names] if readout.has_several_outputs else [name]
        return np.stack([results.figures(each)[rows] for each in columns], axis=1)

    def parse_set(cell: str) -> list[bool]:
        inside = set(cell.split(";"))
        return [name in inside for name in readout.predictions]

    if "coverage" in targets:
        if readout.predicts_classes:
            region = _parsed(results.texts("prediction_set", rows), parse_set)
        else:
            region = np.stack([figures("lower"), figures("upper")], axis=-1)
        return np.asarray(readout.is_uncovered(region, truth).any(axis=1))
    if readout.predicts_classes:
        return readout.is_wrong(_parsed(results.predictions[rows], readout.parse_prediction), truth)
    return readout.is_wrong(figures("mean"), truth, targets["tolerance"])


def _parsed(cells: Iterable[str], parse: Callable[[str], Sequence[int]]) -> Array:
    """Return one row for each cell, parsing each distinct text once."""
    places: dict[str, int] = {}
    codes = [places.setdefault(cell, len(places)) for cell in cells]
    return np.asarray(np.array([parse(cell) for cell in places])[codes])
