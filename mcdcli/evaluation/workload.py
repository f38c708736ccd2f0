"""What is left to go wrong, for several shares of the items referred."""

from typing import Any

import numpy as np

from mcdcli.evaluation.assessment import SHARES, Found, entry, leading
from mcdcli.evaluation.comparison import Comparison
from mcdcli.evaluation.conclusions import has_few_mistakes
from mcdcli.evaluation.intervals import exact_share
from mcdcli.metrics.outcomes import Outcomes
from mcdcli.metrics.ranking import Ranking
from mcdcli.types import Array

_USUAL_MEASURES = ("dice_spread", "least_confidence", "total", "std")


def workload_of(found: Found, compared: Comparison, referred: Array) -> dict[str, Any]:
    """Return the `measure` that refers, and `rows` for SHARES. `rule` is the row of the items (N,) `referred`."""
    measure, outcomes = leading(found), compared.dropout
    if has_few_mistakes(found):  # the best measure would be so by luck, and would flatter the table
        measure = next(name for name in _USUAL_MEASURES if name in compared.scores)
    ones, ranking = np.ones((1, len(referred))), Ranking(compared.scores[measure])
    rows = [
        {"refer_rate": share} | _averages(figures) | _failures(outcomes, ranking.kept(ones, share)[0])
        for share, figures in zip(SHARES, found["measures"][measure]["referred"], strict=True)
    ]
    workload: dict[str, Any] = {"measure": measure, "rows": rows}
    if "rule" in found:
        left = _averages(found["rule"]["not_referred"]) | _failures(outcomes, 1.0 - referred)
        workload["rule"] = {"refer_rate": float(referred.mean())} | left
    return workload


def _averages(figures: Found) -> dict[str, Any]:
    return {name: each for name, each in figures.items() if name.startswith(("rmse", "dice"))}


def _failures(outcomes: Outcomes, kept: Array) -> dict[str, Any]:
    """Count the mistakes among the items (N,) that are `kept`. Of a tie, each is kept in part."""
    if outcomes.are_values:
        return {}
    left = kept * outcomes.loss
    found = entry("error", exact_share(round(left.sum()), round(kept.sum())))
    found["mistakes_referred"] = round(outcomes.loss.sum()) - round(left.sum())
    if outcomes.positive is not None:
        found["missed"] = round(left[outcomes.positive].sum())
        found["false_alarms"] = round(left.sum()) - found["missed"]
    return found
