"""What calibration fits before it tests: a temperature, the noise of a regression, the measure."""

from collections.abc import Callable, Mapping

import numpy as np
from scipy.optimize import minimize_scalar

from mcdcli.metrics.outcomes import class_losses, log_likelihood
from mcdcli.metrics.ranking import Ranking
from mcdcli.sampling.decoder import temper
from mcdcli.tasks import Task
from mcdcli.types import Array

TEMPERATURES = (0.2, 20.0)  # a few items with no mistake among them would drive it to 0
FEWEST_FAILURES = 5  # with fewer, a choice among measures is luck
_MANY_FAILURES = 20
_CLEAR_LEAD = 3  # standard errors


def _least(cost: Callable[[float], float], low: float, high: float) -> float:
    """Minimise a cost: coarsely on a log scale, since neither cost is convex, and then finely."""
    grid = np.linspace(np.log(low), np.log(high), 20)
    at = int(np.argmin([cost(float(np.exp(each))) for each in grid]))
    bounds = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
    found = minimize_scalar(lambda each: cost(float(np.exp(each))), bounds=bounds, method="bounded")
    return float(f"{np.exp(found.x):.4g}")


def fit_temperature(passes: Array, truth: Array, task: Task) -> float:
    """Return the temperature on each pass (T, N, K) that gives their mean the least log loss."""

    def cost(temperature: float) -> float:
        mean = temper(passes, task, temperature).mean(axis=0)
        return float(class_losses(mean, truth, task)["nll"].mean())

    return _least(cost, *TEMPERATURES)


def fit_tau(passes: Array, truth: Array) -> tuple[float, ...]:
    """Return each output's noise precision that makes the truth (N, L) likeliest under passes (T, N, L)."""
    return tuple(_tau_of_one(passes[..., [at]], truth[:, [at]]) for at in range(truth.shape[1]))


def _tau_of_one(passes: Array, truth: Array) -> float:
    def cost(tau: float) -> float:
        return -float(log_likelihood(passes, np.asarray(1 / tau), truth).mean())

    spread = max(float(((passes - truth) ** 2).mean()), 1e-30)
    return _least(cost, 0.5 / spread, 1e4 / spread)


def best_measure(measures: Mapping[str, Array], loss: Array, usual: str) -> str:
    """Return the measure with the least AUGRC, or the usual one where the items cannot tell them apart."""
    if np.count_nonzero(loss) < FEWEST_FAILURES:
        return usual
    weights = np.ones((1, len(loss)))
    areas = {name: round(Ranking(each).areas(loss, weights)[1][0], 12) for name, each in measures.items()}
    return min(areas, key=lambda name: (areas[name], name != usual))


def measure_beside_risk(measures: Mapping[str, Array], loss: Array, usual: str) -> str:
    """Choose `risk` unless the usual measure does better, and a third only if it clearly does.

    The lowest of nine noisy areas would mostly be a lucky one. Among few mistakes even `risk` needs a margin.
    A segmentation has no `risk`, and so keeps its usual measure unless another clearly does better.
    """
    failed = loss > 0
    # AUGRC falls by the mean of loss times rank, so each mistake is one paired observation.
    worth = {name: (Ranking(each).ranks() * loss)[failed] for name, each in measures.items() if len(each)}

    def lead(name: str, over: str) -> float:
        gains = worth[name] - worth[over]
        return float(gains.sum() / max(np.sqrt((gains**2).sum()), 1e-12))

    if failed.sum() < FEWEST_FAILURES:
        return usual
    chosen = "risk" if "risk" in worth and lead("risk", usual) >= (failed.sum() < _MANY_FAILURES) else usual
    rival = max(worth, key=lambda name: lead(name, chosen))
    return rival if lead(rival, chosen) > _CLEAR_LEAD else chosen
