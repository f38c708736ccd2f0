"""What kind of doubt the model has about an item, and `detail` without its figures."""

import re
from collections.abc import Sequence

import numpy as np

from mcdcli.records import Array
from mcdcli.results.table import Results

UNSCORED = ("unreadable", "invalid", "nonfinite")
KINDS = ("none", "disagree", "close", "risk", "noisy", "outline")  # the page has the words for each
# The method's own example: .35 .72 .55 .20 .68 disagree, with a std of 0.20; .6 .5 .4 do not, with 0.08.
_WIDE_STD = 0.1
# Among many classes no probability is large enough to spread that far, but the passes vote differently.
_SPLIT_VOTE, _MUCH_INFORMATION = 1 / 3, 0.1
CLOSE = 0.3  # the probability of any other answer
_COMPARISON = re.compile(r"(?:^|(?<=: ))([a-z_ ]+) ([-+.e\d]+|nan|inf) [<>] [-+.e\d]+(?:; |$)")


def explained(results: Results, rows: Array) -> tuple[list[int], list[str]]:
    """For each of the rows its place in KINDS, and its detail in words alone."""
    details, measures, values = results.texts("detail", rows), [""] * len(rows), np.zeros(len(rows))
    for at, (reason, detail) in enumerate(zip(results.reasons[rows].tolist(), details, strict=True)):
        if reason not in UNSCORED and (found := _COMPARISON.search(detail)):
            before, after = detail[: found.start()], detail[found.end() :]
            if reason == "uncertain":
                measures[at], values[at] = found[1], float(found[2])
                before = before and f"doubt about {before[:-2]}{'; ' * bool(after)}"
            details[at] = (before + after).removesuffix(": ")
    if results.task == "regression":
        kinds = _of_regression(results, rows, measures)
    elif results.task == "segmentation":
        kinds = {"outline": results.reasons[rows] == "uncertain"}
    else:
        kinds = _of_classification(results, rows, measures, values)
    return np.select(list(kinds.values()), list(map(KINDS.index, kinds))).tolist(), details


def _of_classification(
    results: Results, rows: Array, measures: Sequence[str], values: Array
) -> dict[str, Array]:
    def figure(name: str) -> Array:
        return results.figures(name)[rows] if name in results.own else np.zeros(len(rows))

    disagree = figure("std") > _WIDE_STD
    if results.task == "multiclass":
        split = figure("variation_ratio") >= _SPLIT_VOTE
        disagree |= split & (figure("mutual_information") > _MUCH_INFORMATION)
    # With several labels the figures are of one, and `detail` may quote another's.
    quoted = np.isin(measures, ("least_confidence", "borderline")) & (values >= CLOSE)
    close = (figure("borderline" if "borderline" in results.own else "least_confidence") >= CLOSE) | quoted
    return {"disagree": disagree, "close": close, "risk": np.isin(measures, "risk")}


def _of_regression(results: Results, rows: Array, measures: Sequence[str]) -> dict[str, Array]:
    """A value has no scale of its own, so the spread is held against the rule and against the noise."""
    wider = results.figures("epistemic")[rows] > results.figures("aleatoric")[rows]
    return {
        "disagree": np.isin(measures, ("std", "epistemic")) | (np.isin(measures, "total") & wider),
        "noisy": np.isin(measures, ("aleatoric", "total")),
    }
