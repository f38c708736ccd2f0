"""Trains the new head: one hidden layer on the pooled stages, dropout, and a correction of the old answer.

A few hundred labels cannot train a hidden layer, so it is fixed: a random rotation of the stages' principal axes,
with a ReLU to each side. The last layer is a ridge regression, which is what dropout before it amounts to. On
held-out folds, a logistic regression then decides how far to trust that regression, and how far the old answer.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit, log_softmax, logsumexp, softmax

from mcdcli.tasks import Task
from mcdcli.types import Array

PAIRS = 128  # of hidden units
RATE = 0.2
_MOST_FOR_AXES = 1000  # items
_PENALTIES = np.geomspace(1e-3, 10, 9)
_BEND = 0.5  # the weight of a pair's sum, which bends, against its difference, which is linear
_BIAS = 0.5  # the spread of the bends' places, against that of the items
# Until the labels say otherwise, the old answer stands and the regression counts for nothing.
_TRUST, _TRUST_SPREAD = np.array([[0.0], [1.0], [0.0]]), np.array([[10.0], [1.0], [1.0]])


@dataclass(frozen=True)
class Lesson:
    """What N items teach. A head has C columns: the model's K outputs, and then any for its `side`."""

    task: Task
    stages: Array  # (N, D)
    widths: Sequence[int]  # of the stages
    prior: Array  # (N, K) the old answer; 0 where there is none
    targets: Array  # (N, K) values, or 0 and 1. A label that allows several classes is shared among them.
    side: Array | None  # (K,) bool: classes that first get one share together, which they then divide

    def take(self, rows: Array) -> "Lesson":
        return replace(self, stages=self.stages[rows], prior=self.prior[rows], targets=self.targets[rows])

    @property
    def has_softmax(self) -> bool:
        return self.task.one_true_class and self.targets.shape[1] > 1

    def columns(self) -> tuple[Array, Array]:
        """Return the old answer and the targets, (N, C) each."""
        if self.side is None:
            return self.prior, self.targets
        odds = logsumexp(self.prior[:, self.side], axis=1) - logsumexp(self.prior[:, ~self.side], axis=1)
        share = self.targets[:, self.side].sum(axis=1)
        return np.column_stack([self.prior, odds]), np.column_stack([self.targets, share])


@dataclass(frozen=True)
class Head:
    """`relu(±((stages - centre) @ axes + offsets)) @ weights + bias + trust * prior`."""

    centre: Array  # (D,)
    axes: Array  # (D, PAIRS)
    offsets: Array  # (PAIRS,)
    weights: Array  # (2 * PAIRS, C)
    bias: Array  # (C,)
    trust: Array  # (C,)
    exposed: float = 1.0  # the share of `weights` that comes after dropout; the rest goes round it

    def hidden(self, stages: Array) -> Array:
        linear = _centred(stages, self.centre) @ self.axes + self.offsets
        return np.asarray(np.maximum(np.hstack([linear, -linear]), 0))

    def variance(self, stages: Array) -> Array:
        """Return (C,) how much the passes differ, on average over these items."""
        squares = (self.hidden(stages) ** 2).mean(axis=0)
        return np.asarray(RATE / (1 - RATE) * squares @ (self.exposed * self.weights) ** 2)

    def outputs(self, lesson: Lesson) -> Array:
        """Return (N, K) logits or values, with dropout off."""
        columns = self.hidden(lesson.stages) @ self.weights + self.bias + self.trust * lesson.columns()[0]
        return _outputs(columns, lesson.side)


def train(lesson: Lesson, fold: Array, seed: int) -> tuple[Head, Array]:
    """Return the head, and each item's outputs (N, K) under a head that was trained without its `fold` (N,)."""
    prior, targets = lesson.columns()
    held_out = np.empty((len(_PENALTIES), *targets.shape))
    for rows in _folds(fold):
        held_out[:, rows] = _Ridge(lesson.take(~rows), seed).scores(lesson.take(rows))
    units = np.ones(targets.shape[1]) if lesson.task.predicts_classes else 1 / (targets.var(axis=0) + 1e-30)
    errors = ((held_out - targets) ** 2).mean(axis=1) @ units
    best, ridge = int(errors.argmin()), _Ridge(lesson, seed)
    head, scores = ridge.head(best), held_out[best]
    # The passes are to differ as much as the regression would on other labels, which more labels lessen.
    wanted, found = errors[best] * ridge.leverage(best), head.variance(lesson.stages) @ units
    head = replace(head, exposed=float(np.sqrt(wanted / found)) if found else 1.0)
    if not lesson.task.predicts_classes:
        return head, scores
    middle = targets.mean(axis=0)
    evidence = np.stack([scores - middle, prior, np.ones_like(prior)])
    for rows in _folds(fold):
        scores[rows] = (_trust(evidence[:, ~rows], lesson.take(~rows))[:, None] * evidence[:, rows]).sum(
            axis=0
        )
    scale, trust, bias = _trust(evidence, lesson)
    head = replace(head, weights=head.weights * scale, bias=(head.bias - middle) * scale + bias, trust=trust)
    return head, _outputs(scores, lesson.side)


def _folds(fold: Array) -> Iterator[Array]:
    return (fold == each for each in np.unique(fold))


def _centred(stages: Array, centre: Array) -> Array:
    """Centre the stages. A gap, which only a forest lets through, lies at the centre."""
    return np.asarray(np.nan_to_num(stages - centre))


def _outputs(columns: Array, side: Array | None) -> Array:
    """Turn the C columns into K logits or values. The softmax of the logits gives a `side` its share."""
    if side is None:
        return columns
    logits = columns[:, :-1].copy()
    logits[:, side] = log_softmax(logits[:, side], axis=1) + columns[:, -1:]
    logits[:, ~side] = log_softmax(logits[:, ~side], axis=1)
    return logits


class _Ridge:
    """The hidden layer, and the ridge regression on it under each penalty."""

    def __init__(self, lesson: Lesson, seed: int) -> None:
        random = np.random.Generator(np.random.PCG64(seed))
        self._centre, self._axes = _rotated_axes(lesson.stages[:_MOST_FOR_AXES], lesson.widths, random)
        self._offsets = random.normal(0, _BIAS / PAIRS**0.5, PAIRS).astype(np.float32)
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
        self._weights = np.stack([vectors @ (rotated / (values + each)[:, None]) for each in _PENALTIES])
        self._values, self._count = values, len(hidden)
        self._bias = usual - middle @ self._weights

    def _hidden(self, stages: Array) -> Array:
        linear = _centred(stages, self._centre) @ self._axes + self._offsets
        return np.hstack([linear, _BEND * np.abs(linear)])

    def scores(self, lesson: Lesson) -> Array:
        """Return (penalties, N, C)."""
        old = self._trust * lesson.columns()[0]
        return np.asarray(self._hidden(lesson.stages) @ self._weights + self._bias[:, None] + old)

    def leverage(self, penalty: int) -> float:
        """Return the share of the labels' noise that reaches the scores."""
        return float(((self._values / (self._values + _PENALTIES[penalty])) ** 2).sum() / self._count)

    def head(self, penalty: int) -> Head:
        linear, bent = np.split(self._weights[penalty], 2)
        weights = np.vstack([_BEND * bent + linear, _BEND * bent - linear])
        return Head(self._centre, self._axes, self._offsets, weights, self._bias[penalty], self._trust)


def _rotated_axes(stages: Array, widths: Sequence[int], random: np.random.Generator) -> tuple[Array, Array]:
    """Return the centre (D,), and a projection (D, PAIRS) under which the items have a mean square length of 1.

    The rotation spreads what each principal axis says over all units, so that dropping some is a small change.
    """
    known = np.ma.masked_invalid(stages)
    centre = known.mean(axis=0).filled(0).astype(np.float32)
    points = _centred(stages, centre).astype(np.float64)
    scale = np.concatenate([_scale_of(each) for each in np.split(points.var(axis=0), np.cumsum(widths)[:-1])])
    points *= scale
    values, vectors = np.linalg.eigh(points @ points.T)
    kept = np.flatnonzero(values > 1e-8 * values[-1] + 1e-12)[-PAIRS:]
    principal = points.T @ vectors[:, kept] / np.sqrt(values[kept] * values[kept].sum() / len(points))
    rotation = np.linalg.qr(random.normal(size=(PAIRS, len(kept))))[0].T
    return centre, (scale[:, None] * principal @ rotation).astype(np.float32)


def _scale_of(variances: Array) -> Array:
    """Scale one stage to a total variance of 1. A unit that hardly ever fires must not outweigh the rest."""
    if not variances.any():
        return np.zeros(len(variances))
    weights = 1 / (variances + variances.mean())
    return np.asarray(np.sqrt(weights / (weights * variances).sum()))


def _trust(evidence: Array, lesson: Lesson) -> Array:
    """Return the likeliest weights (3, C) for the regression's scores, the old answer and a constant, (3, N, C)."""
    targets, count = lesson.columns()[1], lesson.targets.shape[1] if lesson.has_softmax else 0
    allowed, side = targets[:, :count] > 0, np.zeros(count, bool) if lesson.side is None else lesson.side
    rivals = side == (allowed & side).any(axis=1, keepdims=True)  # the classes on each item's own side
    # The classes of a softmax share their first two weights.
    places = np.arange(3 * targets.shape[1]).reshape(3, -1)
    places[:2, :count] = places[:2, :1]
    start, spread = (np.broadcast_to(each, places.shape).ravel() for each in (_TRUST, _TRUST_SPREAD))

    def cost(away: Array) -> tuple[float, Array]:
        logits = np.einsum("ec,enc->nc", (start + away * spread)[places], evidence)
        own, others, wanted = logits[:, :count], logits[:, count:], targets[:, count:]
        loss, slopes = (np.logaddexp(0, others) - others * wanted).sum(), [expit(others) - wanted]
        if count:
            every, right = (np.where(each, own, -np.inf) for each in (rivals, allowed))
            loss += (logsumexp(every, axis=1) - logsumexp(right, axis=1)).sum()
            slopes.insert(0, softmax(every, axis=1) - softmax(right, axis=1))
        slope = np.bincount(places.ravel(), np.einsum("nc,enc->ec", np.hstack(slopes), evidence).ravel())
        return float(loss + away @ away / 2), slope * spread + away

    # Neither answer may count against itself.
    least = np.where(np.arange(places.size) < 2 * places.shape[1], -start / spread, -np.inf)
    found = minimize(cost, np.zeros(places.size), jac=True, method="L-BFGS-B", bounds=Bounds(least, np.inf))
    return np.asarray((start + found.x * spread)[places])
