"""Intervals for counts. They hold with few mistakes too, where a bootstrap shows too little spread."""

import math
from statistics import NormalDist

from scipy.special import betaincinv

from mcdcli.evaluation.bootstrap import LEVEL, Estimate
from mcdcli.types import Array

_TAIL = (1 - LEVEL) / 2


def exact_share(count: float, total: float) -> Estimate:
    """Return a share with Clopper and Pearson's interval."""
    if not total:
        return Estimate(math.nan, math.nan, math.nan)
    low = betaincinv(count, total - count + 1, _TAIL) if count > 0 else 0
    high = betaincinv(count + 1, total - count, 1 - _TAIL) if count < total else 1
    return Estimate(count / total, float(low), float(high))


def paired_difference(one: Array, other: Array) -> Estimate:
    """Return the share that `one` (N,) marks less that of `other`, with Bonett and Price's interval."""
    more, fewer, size = int((one & ~other).sum()), int((other & ~one).sum()), len(one) + 2
    centre = (more - fewer) / size
    margin = NormalDist().inv_cdf(1 - _TAIL) * math.sqrt(((more + fewer + 2) / size - centre**2) / size)
    return Estimate((more - fewer) / len(one), max(centre - margin, -1), min(centre + margin, 1))
