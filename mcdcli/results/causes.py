"""Which threshold referred a row as uncertain, worked out from the record and the row's figures."""

import numpy as np

from mcdcli.results.table import Results
from mcdcli.sampling.figures import ROUNDING
from mcdcli.sampling.referral import exceeds
from mcdcli.types import FURTHER_MEASURES, Array
from mcdcli.upgrade.results import quoted_causes

# With several outputs a row shows the one with the largest std. These measures are still known at their highest.
_HIGHEST_KNOWN = ("std", "epistemic", "least_confidence", *FURTHER_MEASURES)


def threshold_causes(results: Results, rows: Array) -> tuple[Array, Array]:
    """Return for each of the rows the measure that referred it, or "" if none did; and that measure's value."""
    measures, values = np.full(len(rows), "", object), np.zeros(len(rows))
    uncertain = np.flatnonzero(results.reasons[rows] == "uncertain")
    if results.record.inferred:
        measures[uncertain], values[uncertain] = quoted_causes(results.texts("detail", rows[uncertain]))
        return measures, values
    thresholds = [each for each in results.rule_thresholds if each[0] in results.own]
    # If the row shows no figure above its limit, the cause is one of another output's.
    measures[uncertain] = next((name for name, _ in thresholds if name not in _HIGHEST_KNOWN), "")
    for measure, limit in reversed(thresholds):  # the first that applies is the cause
        highest = _highest(results, measure)[rows[uncertain]]
        above = exceeds(highest, limit)
        measures[uncertain[above]], values[uncertain[above]] = measure, highest[above]
    return measures, values


def _highest(results: Results, measure: str) -> Array:
    """Return (N,) a measure's highest value among each row's outputs, as far as the columns show it."""
    if (
        measure != "least_confidence"
        or "target" not in results.own
        or not results.record.task.separate_outputs
    ):
        return results.figures(measure)
    means = np.stack([results.figures(f"mean_{name}") for name in results.record.task.names], axis=1)
    is_predicted = means >= results.record.settings.cutoff - ROUNDING
    return np.asarray(np.where(is_predicted, 1 - means, means).max(axis=1))
