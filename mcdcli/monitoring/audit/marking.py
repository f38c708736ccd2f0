"""Rows of a results file, marked right or wrong by their labels."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from mcdcli.cases.answers import Answers
from mcdcli.errors import UsageError
from mcdcli.labels.numbers import Notation
from mcdcli.labels.segmentation.verdicts import verdicts_of
from mcdcli.labels.values import truth_of
from mcdcli.records import Array, Readout
from mcdcli.results.table import Results
from mcdcli.settings import Settings


def readout_of(results: Results, settings: Settings) -> Readout:
    """Only an early policy, over results with no record, leaves it to be read off the rows."""
    if results.record:
        return results.record.readout
    if settings.policy and settings.policy.readout:
        return Readout.of(settings.policy.readout)
    names = settings.classes or tuple(results.per_class) or ("value",) * (results.task == "regression")
    if not names:
        raise UsageError(
            "Neither this policy nor these results say which classes the model has. Score again with -o, which "
            "writes a record of them beside the results."
        )
    positive = tuple(at for at, name in enumerate(names) if name in settings.positive)
    is_binary = bool(positive) or (len(names) == 2 and results.task in ("binary", "multiclass"))
    return Readout("binary" if is_binary else results.task, names, positive)


def answers_of(
    results: Results,
    rows: Array,
    texts: Sequence[str],
    readout: Readout,
    targets: Mapping[str, Any],
    notation: Notation,
) -> Answers:
    """Of some rows (M,), with their labels. Under a coverage, wrong means not covered."""
    known, truth = (
        verdicts_of(texts) if readout.task == "segmentation" else truth_of(texts, readout, notation)
    )
    wrong, positive, called = (np.zeros(len(rows), bool) for _ in range(3))
    if readout.task == "binary":
        called = results.predictions[rows] == readout.predictions[1]
    if known.any():
        wrong[known] = _wrong(results, rows[known], truth, readout, targets)
        positive[known] = truth[:, 0] == 1 if readout.task == "binary" else False
    return Answers(wrong, ~known, positive, called)


def _wrong(
    results: Results, rows: Array, truth: Array, readout: Readout, targets: Mapping[str, Any]
) -> Array:
    def figures(name: str) -> Array:
        columns = [name] if len(readout.names) == 1 else [f"{name}_{each}" for each in readout.names]
        return np.stack([results.figures(each)[rows] for each in columns], axis=1)

    if readout.task == "regression" and "coverage" in targets:
        return np.asarray(((truth < figures("lower")) | (truth > figures("upper"))).any(axis=1))
    if readout.task == "regression":
        return np.asarray((np.abs(figures("mean") - truth) > targets["tolerance"]).any(axis=1))
    if readout.task == "segmentation":
        return np.asarray(truth[:, 0] == 1)
    if readout.task == "multilabel":
        return np.asarray(
            results.predictions[rows] != [";".join(compress(readout.names, each)) for each in truth]
        )
    names = np.array(readout.predictions, object)[truth[:, 0]]
    if "coverage" in targets:
        sets = results.texts("prediction_set", rows)
        return np.array([name not in each.split(";") for name, each in zip(names, sets, strict=True)])
    return np.asarray(results.predictions[rows] != names)
