"""Quality metrics of N items under R sets of weights at once: (R, N) -> (R,).

A row of ones gives the plain figure, and a row of counts one bootstrap resample. Undefined figures are NaN.
"""

from dataclasses import dataclass

import numpy as np

from mcdcli.labels.ranking import Ranking, ratio
from mcdcli.records import Array

ECE_BINS = 15


def mean(values: Array, weights: Array) -> Array:
    return ratio(weights @ values.astype(np.float64), weights.sum(axis=1))


def _bin_of(confidence: Array) -> Array:
    return np.asarray(np.clip(np.ceil(confidence * ECE_BINS) - 1, 0, ECE_BINS - 1).astype(np.intp))


def expected_calibration_error(confidence: Array, right: Array, weights: Array) -> Array:
    """The mean gap between confidence and accuracy, over equally wide bins of confidence."""
    gaps = Ranking(_bin_of(confidence)).sums(weights * (confidence - right))
    return ratio(np.abs(gaps).sum(axis=1), weights.sum(axis=1))


@dataclass(frozen=True)
class Reliability:
    """The bins of `expected_calibration_error` that hold items."""

    confidence: Array
    accuracy: Array
    items: Array


def reliability(confidence: Array, right: Array) -> Reliability:
    _, bins, items = np.unique(_bin_of(confidence), return_inverse=True, return_counts=True)
    return Reliability(np.bincount(bins, confidence) / items, np.bincount(bins, right) / items, items)
