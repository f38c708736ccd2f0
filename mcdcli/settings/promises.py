"""A policy's promise, in figures and in words.

The figures are a mapping with `confidence`, those of TARGETS that were asked for, and a regression's `tolerance`.
A segmentation's mistakes are those under `min_dice`, or go `by_verdicts`.
Beside `refer_rate` or UNPROMISED_RATE, `max_error` and `max_miss` are what the labels showed at that workload.
"""

from collections.abc import Mapping
from typing import Any

TARGETS = ("max_error", "max_miss", "refer_rate", "coverage")
UNPROMISED_RATE = "unpromised_refer_rate"  # a --refer-rate that was asked for, and is no part of the promise


def percent(share: float) -> str:
    """Spell a share that a user typed as a percentage, with no digit lost."""
    return f"{share * 100:.10g}%"


def claim(name: str, targets: Mapping[str, Any], by_case: bool, of_sets: bool) -> str:
    """Put one of TARGETS into words, as part of a sentence."""
    share, units = percent(targets[name]), "cases" if by_case else "items"
    if name == "max_error":
        return f"at most {share} of the {units} that are not referred {mistake(targets, by_case)}"
    if name == "max_miss":
        positives = "positive cases" if by_case else "positives"
        return f"at most {share} of all {positives} are called negative and not referred"
    if name == "refer_rate":
        return f"at most {share} of {units} are referred"
    inside = (
        "the true class is in prediction_set" if of_sets else "the true value lies between lower and upper"
    )
    return f"{inside} for {'every item of ' if by_case else ''}at least {share} of scored {units}"


def mistake(targets: Mapping[str, Any], by_case: bool) -> str:
    """Say what wrong items do, such as "get a wrong answer"."""
    if "min_dice" in targets:
        return f"have {'an image with ' if by_case else ''}a Dice below {targets['min_dice']:g}"
    if "by_verdicts" in targets:
        return "need correction"
    off = " or ".join(f"{each:g}" for each in targets.get("tolerance", ()))
    return f"are off by more than {off}" if off else "get a wrong answer"
