"""Page's cumulative sum: has a share moved away from one that was itself measured on few items?

A run is one step, since the order of its items is not random. In plain Python, as the state is JSON.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

ALARM = 10.0  # log-likelihood; at the edge of the usual share, chance reaches it once in 22,000 items or more
_EDGE = 1.5  # standard errors: up to here the share counts as usual
_CHANCE = 0.001  # that the first measurement was so far off that steady items add up to an alarm


@dataclass(frozen=True)
class Cusum:
    """Watches for a rise, by a factor on the odds."""

    hit: float  # what an item with the property adds,
    miss: float  # and one without
    alarm: float

    def step(self, total: float, hits: float, items: float) -> float:
        """Return the sum after a run. The cap lets an alarm end soon after its cause."""
        return min(max(total + hits * self.hit + (items - hits) * self.miss, 0), 2 * self.alarm)


@lru_cache(4096)  # a Scorer asks for the same ones at every call
def cusum_for(hits: float, items: float, factor: float, watched: int = 1) -> Cusum:
    """Return the test for a usual share of `hits` in `items`. `watched` shares are tested together."""
    far = math.sqrt(2 * math.log(watched / _CHANCE)) - 0.5  # about the normal quantile
    edge, beyond = _log_odds_above(hits, items, _EDGE), _log_odds_above(hits, items, far)
    # The sum grows where the true share is past the middle between the two, so that must lie beyond doubt.
    moved = edge + max(math.log(factor), 2 * (beyond - edge))
    miss = math.log1p(math.exp(edge)) - math.log1p(math.exp(moved))
    return Cusum(miss + moved - edge, miss, ALARM + math.log(watched))


def _log_odds_above(hits: float, items: float, z: float) -> float:
    """Return the log odds of Wilson's upper bound."""
    margin = z * math.sqrt(hits * (items - hits) / items + z * z / 4)
    share = min((hits + z * z / 2 + margin) / (items + z * z), 1 - 1e-9)
    return math.log(share / (1 - share))
