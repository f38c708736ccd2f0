"""A policy's promise, in figures and in words.

The figures are a mapping with `confidence`, those of TARGETS that were asked for, and a regression's `tolerance`.
A segmentation's mistakes are those under `min_dice`, or go `by_verdicts`.
"""

import re
from collections.abc import Mapping
from typing import Any

from mcdcli.settings.policy import Policy

TARGETS = ("max_error", "max_miss", "refer_rate", "coverage")
_FIGURE = r"([-+.e\d]+)"
_EARLY_WORDS = {
    "confidence": rf"With {_FIGURE}% confidence",
    "max_error": rf"at most {_FIGURE}% of the items that are not referred",
    "max_miss": rf"at most {_FIGURE}% of all positives",
    "refer_rate": rf"at most {_FIGURE}% of items are referred",
    "coverage": rf"at least {_FIGURE}% of scored items",
}


def percent(share: float) -> str:
    """A share that a user typed, with no digit lost."""
    return f"{share * 100:.10g}%"


def claim(name: str, targets: Mapping[str, Any], by_case: bool, of_sets: bool) -> str:
    """One of TARGETS, as part of a sentence."""
    share, units = percent(targets[name]), "cases" if by_case else "items"
    if name == "max_error":
        off = " or ".join(f"{each:g}" for each in targets.get("tolerance", ()))
        wrong = f"are off by more than {off}" if off else "get a wrong answer"
        if "min_dice" in targets:
            wrong = f"have {'an image with ' * by_case}a Dice below {targets['min_dice']:g}"
        elif "by_verdicts" in targets:
            wrong = "need correction"
        return f"at most {share} of the {units} that are not referred {wrong}"
    if name == "max_miss":
        positives = "positive cases" if by_case else "positives"
        return f"at most {share} of all {positives} are called negative and not referred"
    if name == "refer_rate":
        return f"at most {share} of {units} are referred"
    inside = (
        "the true class is in prediction_set" if of_sets else "the true value lies between lower and upper"
    )
    return f"{inside} for {'every item of ' * by_case}at least {share} of scored {units}"


def targets_of(policy: Policy) -> Mapping[str, Any]:
    """An early policy holds its figures only in the sentence that calibrate wrote, which the seal protects."""
    if policy.targets:
        return policy.targets
    matches = {name: re.search(words, policy.promise) for name, words in _EARLY_WORDS.items()}
    found: dict[str, Any] = {
        name: float(f"{float(each[1]) / 100:.10g}") for name, each in matches.items() if each
    }
    if off := re.search(r"off by more than (.*)\.$", policy.promise):
        found["tolerance"] = list(map(float, off[1].split(" or ")))
    return found
