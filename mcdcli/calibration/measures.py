"""Choose the measure that the threshold goes on. Only the cases to fit on have a say, so the test stays exact."""

from collections.abc import Mapping

import numpy as np
from scipy.special import ndtri

from mcdcli.calibration.risk_control import STARTS, RiskItems
from mcdcli.calibration.targets import Target
from mcdcli.errors import McdcliError, UsageError
from mcdcli.metrics.ranking import Ranking
from mcdcli.sampling.parts import Part, take
from mcdcli.tasks import Task
from mcdcli.types import Array

FEWEST_FAILURES = 5  # with fewer, a choice among measures is luck
_MANY_FAILURES = 20
_CLEAR_LEAD = 3  # standard errors
_RESAMPLES = 40
_CLEAR_SAVING = 1  # standard deviations, over the resamples


def candidates_of(measures: Mapping[str, Part], task: Task) -> dict[str, Part]:
    """Return the measures that may be chosen unasked."""
    # But for a variance head, `aleatoric` is a constant, or 0 where the passes flatly contradict each other.
    return {name: each for name, each in measures.items() if task.has_variance or name != "aleatoric"}


def choose_measure(
    measures: Mapping[str, Array], fit: RiskItems, loss: Array, tested: int, task: Task, target: Target
) -> str:
    """Return the measure that was asked for, or else the one that does best under the target.

    `measures` and `loss` are of the cases in `fit`. So many others will be `tested`.
    """
    if target.measure and target.measure in measures:
        return target.measure
    if target.measure == "borderline":
        raise UsageError(
            "--measure borderline needs a --cutoff other than 0.5; otherwise use least_confidence."
        )
    # A second opinion that had to give up has said that a plain measure takes its place.
    if target.measure and target.measure != "risk":
        raise McdcliError(f"--measure {target.measure} needs the noise: add --tau, --noise-std or --labels.")
    usual = next((name for name in ("borderline", "dice_spread") if name in measures), task.default_measure)
    candidates = candidates_of(measures, task)
    favourite = _best_ranking(take(candidates, ~fit.forced), loss[~fit.forced], usual)
    if target.by_workload:
        return favourite
    return _least_workload(candidates, fit, tested, target, favourite)


def _best_ranking(measures: Mapping[str, Array], loss: Array, usual: str) -> str:
    """Choose by AUGRC: `risk` unless the usual measure does better, and a third only if it clearly does.

    The lowest of nine noisy areas would mostly be a lucky one. Among few mistakes even `risk` needs a margin.
    """
    failed = loss > 0
    if failed.sum() < FEWEST_FAILURES:
        return usual
    # AUGRC falls by the mean of loss times rank, so each mistake is one paired observation.
    worth = {name: (Ranking(each).ranks() * loss)[failed] for name, each in measures.items()}

    def lead(name: str, over: str) -> float:
        gains = worth[name] - worth[over]
        return float(gains.sum() / max(np.sqrt((gains**2).sum()), 1e-12))

    chosen = "risk" if "risk" in worth and lead("risk", usual) >= (failed.sum() < _MANY_FAILURES) else usual
    rival = max(worth, key=lambda name: lead(name, chosen))
    return rival if lead(rival, chosen) > _CLEAR_LEAD else chosen


def _least_workload(
    measures: Mapping[str, Array], fit: RiskItems, tested: int, target: Target, favourite: str
) -> str:
    """Keep the favourite, unless another measure would clearly refer less under the target.

    A target is decided by the few surest mistakes, which a good ranking of all mistakes may still hide.
    """
    failed = fit.wrong & ~fit.forced & (True if target.max_error else fit.positive)
    if failed.sum() < FEWEST_FAILURES:
        return favourite
    # Unlike NumPy's distributions, the raw draws are the same in every NumPy.
    draws = np.random.PCG64(0).random_raw((_RESAMPLES, len(fit)))
    weights = -np.log((draws + 1.0) / 2.0**64)  # the Bayesian bootstrap
    referred = {name: _workloads(each, fit, weights, tested, target) for name, each in measures.items()}
    savings = {name: referred[favourite] - each for name, each in referred.items()}
    clear = [name for name, each in savings.items() if each.mean() > _CLEAR_SAVING * each.std()]
    return max(clear, key=lambda name: savings[name].mean(), default=favourite)


def _workloads(measure: Array, fit: RiskItems, weights: Array, tested: int, target: Target) -> Array:
    """Return the share that the test would have to refer, were the cases as each of the weights (R, N) says."""
    ranking, scale = Ranking(measure), tested / len(fit)

    def up_to_each_limit(among: Array | bool) -> Array:
        return np.asarray(ranking.sums(weights * (~fit.forced & among)).cumsum(axis=1))

    def allowed(rate: float, trials: Array) -> Array:
        """Return about how many failures pass, in so many trials here."""
        margin = -ndtri((1 - target.confidence) / (len(STARTS) if target.max_error else 1))
        spread = np.sqrt(rate * (1 - rate) * trials / scale)
        return np.asarray(np.maximum(rate * trials - margin * spread, 0))

    kept = up_to_each_limit(True)
    passes = np.ones(kept.shape, bool)
    if target.max_error:
        passes &= up_to_each_limit(fit.wrong) <= allowed(target.max_error, kept)
    if target.max_miss:
        positives = (weights * fit.positive).sum(axis=1, keepdims=True)
        passes &= up_to_each_limit(fit.wrong & fit.positive) <= allowed(target.max_miss, positives)
    return np.asarray(1 - (kept * passes).max(axis=1) / weights.sum(axis=1))
