"""Kernel ridge regression from the trunk's features to the true labels, for the second opinion."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcdcli.checks.blas import on_one_thread
from mcdcli.types import Array

MOST_STORED = 1000  # items; beyond these, the file, the memory and the time an item would grow
_PENALTIES = np.geomspace(1e-3, 10, 9)
_FURTHEST = 8  # standard deviations, so that a unit which hardly ever fires cannot outweigh the rest
_BLOCK = 128  # items at a time, whose kernel stays in the processor's cache


@dataclass(frozen=True)
class KernelRidge:
    """A fitted regression, with M stored items of D features, and C targets. All float32."""

    centre: Array  # (D,)
    scale: Array  # (D,) 1 / standard deviation
    width: Array  # () of the kernel
    stored: Array  # (M, D) standardised
    weights: Array  # (M, C)
    prior: Array  # (C,)

    @cached_property
    def _augmented(self) -> Array:
        """Extend the stored items to (D + 2, M), so that one product gives every -|x - y|² / width."""
        parts = [self.stored * 2, -_squares(self.stored)[:, None], -np.ones_like(self.stored[:, :1])]
        return np.asarray(np.hstack(parts).T / self.width)

    @on_one_thread()
    def scores(self, features: Array) -> Array:
        """Return (B, C) scores for (B, D) features, each near 1 where that target is true."""
        points = _standardised(features, self.centre, self.scale)
        points = np.hstack([points, np.ones_like(points[:, :1]), _squares(points)[:, None]])
        found = np.empty((len(points), len(self.prior)))
        for start in range(0, len(points), _BLOCK):
            exponents = points[start : start + _BLOCK] @ self._augmented
            # Far items would otherwise give subnormal numbers, which are many times slower.
            found[start : start + _BLOCK] = (
                np.exp(np.maximum(exponents, -60, out=exponents), out=exponents) @ self.weights
            )
        return np.asarray(found + self.prior)


def fit_kernel_ridge(features: Array, targets: Array) -> tuple[KernelRidge, Array]:
    """Fit (N, D) features to (N, C) targets of 0 and 1. Also return each item's leave-one-out scores."""
    known, wanted = features[:MOST_STORED], targets[:MOST_STORED].astype(np.float64)
    centre, spread = known.mean(axis=0, dtype=np.float64), known.std(axis=0, dtype=np.float64)
    varies = spread > 1e-5 * np.abs(centre) + 1e-12
    centre, scale = centre.astype(np.float32), (varies / np.where(varies, spread, 1)).astype(np.float32)
    stored = _standardised(known, centre, scale)
    points = stored.astype(np.float64)
    distances = np.maximum(_squares(points)[:, None] + _squares(points) - 2 * points @ points.T, 0)
    apart = distances[distances > 1e-6]
    width = np.median(apart) if apart.size else 1.0
    values, vectors = np.linalg.eigh(np.exp(-distances / width))
    prior = wanted.mean(axis=0)
    rotated = vectors.T @ (wanted - prior)

    def fitted(penalty: float) -> tuple[Array, Array]:
        inverse = 1 / (np.maximum(values, 0) + penalty)
        weights = vectors @ (rotated * inverse[:, None])
        return weights, weights / (vectors**2 @ inverse)[:, None]  # the errors of leaving one out

    weights, errors = min(map(fitted, _PENALTIES), key=lambda each: float((each[1] ** 2).sum()))
    ridge = KernelRidge(
        centre,
        scale,
        np.array(width, np.float32),
        stored,
        weights.astype(np.float32),
        prior.astype(np.float32),
    )
    return ridge, np.vstack([wanted - errors, ridge.scores(features[MOST_STORED:])])


def _standardised(features: Array, centre: Array, scale: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.clip((features - centre) * scale, -_FURTHEST, _FURTHEST), np.float32)


def _squares(points: Array) -> Array:
    return np.asarray(np.einsum("nd,nd->n", points, points))
