"""From counts to a verdict on one target."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mcdcli.monitoring.audit.sequential import ABOVE, BELOW, bound, is_shown, trials_to_show
from mcdcli.sampling.referral import rounded_up

HOLDS, BROKEN, UNDECIDED = "holds", "broken", "undecided"
_MOST_RISK = 0.05  # of a wrong verdict, ever; a policy of higher confidence gets a lower one
_MARGIN = 1.2  # failures come whole and by chance, so the bare estimate would fall short half of the time


@dataclass(frozen=True)
class Counts:
    """The trials in a random sample.

    Those with no answer are not missing at random, so they count against each verdict.
    """

    failures: int
    trials: int  # that have an answer
    may_fail: int = 0  # unanswered ones that would be failures at worst,
    may_pass: int = 0  # and those that would be successes at best
    unanswered: int = 0  # either
    labels: int = 0  # how many labelled items gave these trials

    def at_best(self, cluster: int) -> tuple[float, float]:
        return self.failures / cluster, (self.trials + self.may_pass) / cluster

    def at_worst(self, cluster: int) -> tuple[float, float]:
        return (self.failures + self.may_fail) / cluster, (self.trials + self.may_fail) / cluster


@dataclass(frozen=True)
class Risks:
    """The chances of ever giving a wrong verdict."""

    of_holds: float
    of_broken: float
    cluster: int = 1  # this many trials may be one piece of evidence


def risk_of(confidence: float) -> float:
    """Return the chance of ever giving a wrong verdict on a promise of this confidence."""
    return min(_MOST_RISK, 1 - confidence)


def verdict_on(counts: Counts, rate: float, risks: Risks) -> str:
    """Judge the promise that failures are at most this share of the trials."""
    if is_shown(*counts.at_best(risks.cluster), rate, ABOVE, risks.of_broken):
        return BROKEN
    return HOLDS if is_shown(*counts.at_worst(risks.cluster), rate, BELOW, risks.of_holds) else UNDECIDED


def judged(name: str, limit: float, counts: Counts, risks: Risks) -> dict[str, Any]:
    """Return one target's verdict and figures. A coverage counts successes, and any other target failures."""
    rate = 1 - limit if name == "coverage" else limit
    estimate = counts.failures / counts.trials if counts.trials else None
    low = bound(*counts.at_best(risks.cluster), ABOVE, risks.of_broken)
    high = bound(*counts.at_worst(risks.cluster), BELOW, risks.of_holds)
    if name == "coverage":
        estimate, low, high = None if estimate is None else 1 - estimate, 1 - high, 1 - low
    verdict = verdict_on(counts, rate, risks)
    found = {"verdict": verdict, "limit": limit, "estimate": estimate, "interval": [low, high]}
    found |= {"items": counts.trials, "failures": counts.failures, "unanswered": counts.unanswered}
    if verdict == UNDECIDED:
        found["more_labels"] = _more_labels(counts, rate, risks)
        found["broken_among_answers"] = (
            verdict_on(Counts(counts.failures, counts.trials), rate, risks) == BROKEN
        )
    return found


def together(verdicts: Iterable[str]) -> str:
    """Combine verdicts: broken if any is, and holding only if all do."""
    found = set(verdicts)
    return BROKEN if BROKEN in found else HOLDS if found == {HOLDS} else UNDECIDED


def labels_to_confirm(failures: int, trials: int, labels: int, rate: float, confidence: float) -> int | None:
    """Estimate how many labels a new audit needs to say "holds", if they fare as these did. None if it cannot."""
    observed = _expected(failures, trials, rate)
    if not trials or (needed := trials_to_show(observed, rate, BELOW, risk_of(confidence))) is None:
        return None
    return int(rounded_up(math.ceil(_MARGIN * needed * labels / trials), digits=2))


def _expected(failures: int, trials: int, rate: float) -> float:
    """Return the rate to plan by. A few clean trials do not foretell only clean ones."""
    return max(failures / max(trials, 1), rate / 5)


def _more_labels(counts: Counts, rate: float, risks: Risks) -> int | None:
    """Estimate how many more labels would decide, if all picks were answered and the rate stayed."""
    observed = _expected(counts.failures, counts.trials, rate)
    side, risk = (ABOVE, risks.of_broken) if observed > rate else (BELOW, risks.of_holds)
    if (trials := trials_to_show(observed, rate, side, risk)) is None:
        return None
    more = (_MARGIN * trials * risks.cluster - counts.trials) * (counts.labels + 1) / (counts.trials + 1)
    return int(rounded_up(max(math.ceil(more), counts.unanswered, 1), digits=2))
