"""The choices in words: the table that `calibrate` prints, and what a refusal offers instead."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mcdcli.calibration.choices import Choice
from mcdcli.calibration.search import Fitted
from mcdcli.calibration.targets import BOUND_KEYS, Target
from mcdcli.outputs.terminal import aligned
from mcdcli.settings.promises import mistake, percent

# Each pair of columns: its title, and the keys of what was seen and of its limit.
_COLUMNS = (
    ("Referred", "referred", "refer_rate"),
    ("Wrong, of the rest", "error", "error_bound"),
    ("Missed", "miss", "miss_bound"),
    ("False alarms", "false_alarms", "false_alarms_bound"),
)
_NEARLY_AS_LOW = 1.1  # a bound within this factor of the lowest is not worth more referrals


def legend_of(fitted: Fitted) -> list[str]:
    """Return the paragraph that stands above the table, and those that explain it."""
    target, split = fitted.target, fitted.split
    unit, tested = target.noun, len(split.tested)
    opening = f"What can be promised at each workload, judged on {tested:,} labelled {unit}."
    if split.set_aside:
        opening += f" The other {split.set_aside:,} shaped the rule."
    if words := on_unlabelled(fitted):
        opening += f" {words}"
    if unanswered := split.strata.cases.highest(~fitted.sample.known)[split.tested].sum():
        opening += f' Those with no answer ({unanswered:,}) count as wrong, also under "seen".'
    wrong = mistake(target.mistakes(), target.by_case)
    terms = (
        "Referred: sent to a human. The first row refers nothing for being uncertain. Wrong: the share of the "
        f"other {unit} that {wrong}."
    )
    if target.has_positives:
        task = fitted.sample.task
        positive = ", ".join(task.names[at] for at in task.positive or [1])
        terms += (
            f" Missed: the share of all positive {unit} ({positive}) that are called negative and not referred. "
            "False alarms: the share of all negative ones that are called positive and not referred."
        )
    limits = (
        f'"Seen" is what happened on these {unit}. "At most" is what a policy promises for those to come, with '
        f"{percent(target.confidence)} confidence{', overall and in each group' if target.group else ''}"
        f"{'; only the limit for false alarms is no part of its promise' if target.has_positives else ''}. More "
        f"labels bring the two closer. The last column is about how many {unit}, picked at random and graded, an "
        "audit would need to confirm the limits on mistakes."
    )
    return [opening, terms, limits]


def on_unlabelled(fitted: Fitted) -> str:
    """Say whether the unlabelled cases help to set a workload, if there are any that could."""
    if not fitted.unlabelled:
        return ""
    those = f"{len(fitted.unlabelled.strata.cases):,} {fitted.target.noun} without a label"
    if fitted.workload_test.lacks_easier:
        return f"{those} look easier than the labelled ones, so they are not used to set the share referred."
    return f"{those} help to set the share referred."


def table_lines(choices: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the table, a pair of columns for each figure."""
    blocks = []
    for title, seen, bound in (each for each in _COLUMNS if each[1] in choices[0]):
        # No share is promised where nothing is referred for being uncertain.
        rows = [(_shown(each[seen]), _shown(each[bound] or None, exact=True)) for each in choices]
        blocks.append([title, *aligned([("seen", "at most"), *rows], right=(0, 1))])
    counts = ["-" if each["spot_checks"] is None else f"{each['spot_checks']:,}" for each in choices]
    blocks.append(["Spot checks", "to confirm", *counts])
    lines = [[f"  {cell}" for cell in line] for line in zip(*blocks, strict=True)]
    return aligned(lines, right=range(len(blocks)))


def _shown(share: float | None, exact: bool = False) -> str:
    if share is None:
        return "-"
    return percent(share) if exact and round(share, 3) != share else f"{share:.1%}"


def offer(choices: Sequence[Choice], refused: Target) -> str:
    """Say which choice comes nearest to a refused target, and how long an audit would take to confirm it."""
    choice = _nearest(choices, refused)
    bounds = {name: choice[key] for name, key in BOUND_KEYS.items() if key in choice}
    if min(bounds.values()) == 1:
        return ""
    rate = choice["refer_rate"]
    instead = replace(refused.at_workload(rate), bounds=bounds, keeps_budget=bool(rate))
    words = f"Instead, --refer-rate {rate:g} can promise that {instead.claims()}."
    if count := choice["spot_checks"]:
        words += f" To confirm that so few are wrong, an audit would take about {count:,} graded spot checks."
    return words


def _nearest(choices: Sequence[Choice], refused: Target) -> Choice:
    """Return the lightest workload above a refused one; or else the lightest that comes about nearest the target."""
    if refused.refer_rate:
        return next((each for each in choices if each["refer_rate"] > refused.refer_rate), choices[0])
    asked = {key: getattr(refused, name) for name, key in BOUND_KEYS.items() if getattr(refused, name)}
    gaps = [max(each[key] / limit for key, limit in asked.items()) for each in choices]
    enough = 1 if min(gaps) <= 1 else min(gaps) * _NEARLY_AS_LOW
    return next(each for each, gap in zip(choices, gaps, strict=True) if gap <= enough)
