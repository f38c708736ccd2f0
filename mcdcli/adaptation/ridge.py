"""The head's hidden layer, and a ridge regression from it to the labels.

A few hundred labels cannot train a hidden layer, so it is fixed: a random rotation of the stages' principal axes,
with a ReLU to each side. Dropout before a linear layer amounts to a ridge penalty, so that layer has a closed form.
"""

from collections.abc import Sequence

import numpy as np

from mcdcli.adaptation.head import Head, Lesson, centred
from mcdcli.types import Array

PENALTIES = np.geomspace(1e-3, 10, 9)
_PAIRS = 128  # of hidden units
_MOST_FOR_AXES = 1000  # items
_BEND = 0.5  # the weight of a pair's sum, which bends, against its difference, which is linear
_BIAS = 0.5  # the spread of the bends' places, against that of the items


class Ridge:
    """The hidden layer, and the ridge regression on it under each penalty."""

    def __init__(self, lesson: Lesson, seed: int) -> None:
        random = np.random.Generator(np.random.PCG64(seed))
        self._centre, self._axes = _rotated_axes(lesson.stages[:_MOST_FOR_AXES], lesson.widths, random)
        self._offsets = random.normal(0, _BIAS / _PAIRS**0.5, _PAIRS).astype(np.float32)
        prior, targets = lesson.columns()
        self._trust = np.zeros(targets.shape[1])
        if not lesson.task.predicts_classes:  # the regression learns what a rescaled old answer leaves
            old, true = prior - prior.mean(axis=0), targets - targets.mean(axis=0)
            self._trust = (old * true).sum(axis=0) / ((old * old).sum(axis=0) + 1e-30)
        hidden, targets = self._hidden(lesson.stages).astype(np.float64), targets - self._trust * prior
        middle, usual = hidden.mean(axis=0), targets.mean(axis=0)
        hidden -= middle
        values, vectors = np.linalg.eigh(hidden.T @ hidden)
        rotated = vectors.T @ (hidden.T @ (targets - usual))
        self._weights = np.stack([vectors @ (rotated / (values + each)[:, None]) for each in PENALTIES])
        self._values, self._count = values, len(hidden)
        self._bias = usual - middle @ self._weights

    def _hidden(self, stages: Array) -> Array:
        linear = centred(stages, self._centre) @ self._axes + self._offsets
        return np.hstack([linear, _BEND * np.abs(linear)])

    def leverage(self, penalty: int) -> float:
        """Return the share of the labels' noise that reaches the scores."""
        return float(((self._values / (self._values + PENALTIES[penalty])) ** 2).sum() / self._count)

    def head(self, penalty: int) -> Head:
        linear, bent = np.split(self._weights[penalty], 2)
        weights = np.vstack([_BEND * bent + linear, _BEND * bent - linear])
        return Head(self._centre, self._axes, self._offsets, weights, self._bias[penalty], self._trust)


def _rotated_axes(stages: Array, widths: Sequence[int], random: np.random.Generator) -> tuple[Array, Array]:
    """Return the centre (D,), and a projection (D, pairs) under which the items have a mean square length of 1.

    The rotation spreads what each principal axis says over all units, so that dropping some is a small change.
    """
    known = np.ma.masked_invalid(stages)
    centre = known.mean(axis=0).filled(0).astype(np.float32)
    points = centred(stages, centre).astype(np.float64)
    scale = np.concatenate([_scale_of(each) for each in np.split(points.var(axis=0), np.cumsum(widths)[:-1])])
    points *= scale
    values, vectors = np.linalg.eigh(points @ points.T)
    kept = np.flatnonzero(values > 1e-8 * values[-1] + 1e-12)[-_PAIRS:]
    principal = points.T @ vectors[:, kept] / np.sqrt(values[kept] * values[kept].sum() / len(points))
    rotation = np.linalg.qr(random.normal(size=(_PAIRS, len(kept))))[0].T
    return centre, (scale[:, None] * principal @ rotation).astype(np.float32)


def _scale_of(variances: Array) -> Array:
    """Scale one stage to a total variance of 1. A unit that hardly ever fires must not outweigh the rest."""
    if not variances.any():
        return np.zeros(len(variances))
    weights = 1 / (variances + variances.mean())
    return np.asarray(np.sqrt(weights / (weights * variances).sum()))
