"""Tests of a failure rate that stay valid however often they are repeated on a growing sample.

The evidence is a mixture of likelihood ratios. If the rate is on the other side of the limit, that is a
supermartingale, and by Ville's inequality it ever reaches 1 / risk with a chance of at most the risk.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, logsumexp

from mcdcli.types import Array

ABOVE, BELOW = 1, -1
# Factors on the limit's odds. Most weight is where a few hundred labels decide; the small ones serve millions.
_FACTORS = np.log([1.03, 1.1, 1.3, 1.7, 2.4, 3.5, 5, 12])
_WEIGHTS = np.array([0.01, 0.02, 0.04, 0.08, 0.17, 0.36, 0.26, 0.06])
_MOST_TRIALS = 1e6


def log_evidence(failures: Array | float, trials: Array | float, rate: float, side: int) -> Array:
    """Return the log evidence that the true rate is on this side of `rate`, in the shape of the counts."""
    per_trial = np.log1p(rate * np.expm1(side * _FACTORS))
    ratios = np.multiply.outer(failures, side * _FACTORS) - np.multiply.outer(trials, per_trial)
    return np.asarray(logsumexp(ratios, axis=-1, b=_WEIGHTS))


def is_shown(failures: Array | float, trials: Array | float, rate: float, side: int, risk: float) -> Array:
    return np.asarray(log_evidence(failures, trials, rate, side) >= -math.log(risk))


def bound(failures: float, trials: float, side: int, risk: float) -> float:
    """Return the last rate that the true one is shown to lie on this side of: 0 or 1 if there is none."""

    def excess(log_odds: float) -> float:
        return float(log_evidence(failures, trials, expit(log_odds), side)) + math.log(risk)

    ends = logit(1e-9), logit(1 - 1e-9)
    if excess(ends[0]) * excess(ends[1]) >= 0:
        return float(side == BELOW)
    return float(expit(brentq(excess, *ends)))


def trials_to_show(observed: float, rate: float, side: int, risk: float) -> float | None:
    """Return how many trials in all would decide, if the observed rate stays. None if it is too near."""
    trials = np.geomspace(1, _MOST_TRIALS, 400)
    shown = is_shown(observed * trials, trials, rate, side, risk)
    return float(trials[shown.argmax()]) if shown.any() else None
