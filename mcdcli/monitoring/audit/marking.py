"""Rows of a results file, marked right or wrong by their labels."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from mcdcli.cases.answers import Answers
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
    """Of some rows (M,), with their labels. Under a coverage, wrong means not covered."""
    known, truth = (
        verdicts_of(texts) if readout.name == "segmentation" else truth_of(texts, readout, notation)
    )
    wrong, positive, called = (np.zeros(len(rows), bool) for _ in range(3))
    if readout.name == "binary":
        called = results.predictions[rows] == readout.predictions[1]
    if known.any():
        wrong[known] = _wrong(results, rows[known], truth, readout, targets)
        positive[known] = truth[:, 0] == 1 if readout.name == "binary" else False
    return Answers(wrong, ~known, positive, called)


def _wrong(results: Results, rows: Array, truth: Array, readout: Task, targets: Mapping[str, Any]) -> Array:
    def figures(name: str) -> Array:
        columns = [name] if len(readout.names) == 1 else [f"{name}_{each}" for each in readout.names]
        return np.stack([results.figures(each)[rows] for each in columns], axis=1)

    if readout.name == "regression" and "coverage" in targets:
        return np.asarray(((truth < figures("lower")) | (truth > figures("upper"))).any(axis=1))
    if readout.name == "regression":
        return np.asarray((np.abs(figures("mean") - truth) > targets["tolerance"]).any(axis=1))
    if readout.name == "segmentation":
        return np.asarray(truth[:, 0] == 1)
    if readout.name == "multilabel":
        return np.asarray(
            results.predictions[rows] != [";".join(compress(readout.names, each)) for each in truth]
        )
    names = np.array(readout.predictions, object)[truth[:, 0]]
    if "coverage" in targets:
        sets = results.texts("prediction_set", rows)
        return np.array([name not in each.split(";") for name, each in zip(names, sets, strict=True)])
    return np.asarray(results.predictions[rows] != names)
