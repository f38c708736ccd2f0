"""An audit's verdicts, in plain words."""

from collections.abc import Mapping
from typing import Any

from mcdcli.labels.values import some_of
from mcdcli.monitoring.audit.verdicts import BROKEN, HOLDS, UNDECIDED
from mcdcli.settings import Policy
from mcdcli.settings.promises import claim

Found = Mapping[str, Any]
_HEADLINES = {
    HOLDS: "The promise holds.",
    BROKEN: "The promise is broken. Have what is let through reviewed, find what has changed, and calibrate again.",
    UNDECIDED: "It is too early to tell whether the promise holds.",
}
_VERDICTS = {HOLDS: "Holds", BROKEN: "Broken", UNDECIDED: "Undecided"}
_SEEN = {
    "max_error": "{failures:,} of the {items:,} labelled {unit} that were let through are wrong",
    "max_miss": "{failures:,} of the {items:,} positive {unit} were called negative and let through",
    "refer_rate": "{failures:,} of {items:,} {unit} were referred",
    "coverage": "{passes:,} of {items:,} labelled {unit} are covered",
}


def findings(found: Found, policy: Policy) -> list[str]:
    """Return the verdicts as sentences that each stand alone, the overall one first."""
    unit, count, targets = found["unit"], found["sampled"], policy.targets
    sample = (
        f"the {count:,} {unit} picked for a spot check"
        if found["sample"] != "all"
        else f"all {count:,} {unit}"
    )
    lines = [_HEADLINES[found["verdict"]], f"This rests on {sample}."]
    if "untested" in found and found["verdict"] == UNDECIDED:
        lines[0] = "Whether the promise holds cannot be told without graded spot checks."
    if not count:
        lines[1] = f"There are no {unit} to audit yet."
    if left := found["left_to_calibration"]:
        lines[1] += f" {left:,} earlier items are left out, since the policy was calibrated on their reviews."
    if learnt := found.get("learnt_items"):
        lines[1] += f" {learnt:,} items are left out, since the model learnt from them or from their cases."
    if referrals := found.get("learnt_referrals"):
        lines[1] += (
            f" It learnt from {referrals:,} because they were referred, so the rest are easier than usual, and the "
            "promise cannot be said to hold. Audit the results of later items alone."
        )
    if group := found.get("untested_group"):
        lines[1] += f" The promise for each {group} is not tested, so it cannot be said to hold."
        if found["verdict"] == UNDECIDED:
            lines[0] = f"Whether the promise holds cannot be told without each item's {group}."
    if unseen := found.get("of_unseen_groups"):
        lines[1] += f" {unseen:,} items are left out, which were referred for a {policy.group} that is new."
    if "drift_since" in found:
        lines[0] = "The promise held so far, but the inputs have drifted, so it cannot be said to hold now."
    elif found.get("drift") and found["verdict"] == HOLDS:
        lines[0] = "The promise holds for these items, although they have drifted from those of calibration."
    if absent := found.get("absent_groups"):
        lines[1] += f" None is from {some_of(absent)}, so it says nothing of there."
    if "min_dice" in targets and "untested" not in found:
        lines[1] += f" A verdict of 'needs correction' stands for a Dice below {targets['min_dice']:g}."
    for name, each in found["targets"].items():
        promised = claim(name, targets, unit == "cases", policy.set_limit is not None)
        lines.append(f"{_VERDICTS[each['verdict']]}: {promised}. {_evidence(name, each, unit)}")
    if untested := found.get("untested"):
        promised = ", and ".join(claim(name, targets, unit == "cases", False) for name in untested)
        lines.append(
            f"Not tested: {promised}. For that, score with --spot-check 0.05, review the picks, and give those "
            "grades as --labels."
        )
    for group, own in found.get("groups", {}).items():
        for name, each in own["targets"].items():
            lines.append(f"{_VERDICTS[each['verdict']]} in {group}: {_evidence(name, each, unit)}")
    return lines


def _evidence(name: str, each: Found, unit: str) -> str:
    words = _SEEN[name].format(**each, unit=unit, passes=each["items"] - each["failures"])
    if each["estimate"] is None:
        words = f"No {unit} that bear on it have a label yet."
    else:
        words += " ({:.1%}; the true share is from {:.1%} to {:.1%}).".format(
            each["estimate"], *each["interval"]
        )
    if each["unanswered"]:
        words += f" {each['unanswered']:,} more have no answer, and are counted against each verdict."
    if each["verdict"] != UNDECIDED:
        return words
    if each["more_labels"] is None:
        return f"{words} That is too near the limit for more labels to settle it soon."
    wanted = unit if name == "refer_rate" else "labels"
    first = ", starting with those" if each["unanswered"] else ""
    return f"{words} It needs about {each['more_labels']:,} more {wanted}{first}."
