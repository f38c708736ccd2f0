"""Whether a run looks like calibration's items."""

from mcdcli.checks.registry import input_checks
from mcdcli.errors import warn
from mcdcli.scoring.tally import Tally
from mcdcli.settings import Policy

# Strict, because a job that runs every few minutes is tested every few minutes.
SIGNIFICANCE = 0.001
_FEWEST_ALIKE = 2  # one odd item is no change of unit


def watch_for_drift(policy: Policy | None, tally: Tally) -> None:
    for (reason, subject), count in tally.findings.most_common(3):
        if count * 2 > tally.scored and count >= _FEWEST_ALIKE:
            warn(f"{count:,} of this run's {tally.scored:,} items {input_checks()[reason].alarm(subject)}")
    if tally.scored and not warn_of_drift(policy, tally.referred - tally.failed, tally.scored):
        warn_of_drift(policy, *tally.recent, "of the latest")


def warn_of_drift(policy: Policy | None, referred: int, items: int, which: str = "of this run's") -> bool:
    """Warn, and return true, if `referred` of `items` departs significantly from calibration."""
    if not policy or not policy.calibration_items or not items:
        return False
    counts = referred, items, policy.calibration_referred, policy.calibration_items
    if _are_near(*counts) or fisher_p(*counts) >= SIGNIFICANCE:
        return False
    warn(
        f"{referred / items:.1%} {which} {items:,} items were referred, against "
        f"{policy.calibration_referred / policy.calibration_items:.1%} of {policy.calibration_items:,} in "
        "calibration. The inputs may have changed, so the guarantee may no longer hold: look at recent "
        "items, and calibrate again."
    )
    return True


def _are_near(hits: int, count: int, other_hits: int, other_count: int) -> bool:
    """Within two standard deviations nothing is significant, and a usual run need not wait for SciPy."""
    both, total = hits + other_hits, count + other_count
    variance = count * other_count * both * (total - both) / (total**2 * (total - 1))
    return (hits - count * both / total) ** 2 <= 4 * variance


def fisher_p(hits: int, count: int, other_hits: int, other_count: int) -> float:
    """Fisher's exact test of two shares: twice the smaller tail."""
    from scipy.stats import fisher_exact

    table = [[hits, count - hits], [other_hits, other_count - other_hits]]
    return min(1.0, 2 * float(min(fisher_exact(table, side).pvalue for side in ("less", "greater"))))
