"""The sentences that open the verdict: whether the model is fit for these items, and what a positive is."""

from collections.abc import Sequence

from mcdcli.evaluation.assessment import Found, noun_of, task_of
from mcdcli.evaluation.conclusions import share_of, share_text
from mcdcli.evaluation.fitness import (
    FEW_MISTAKES,
    FIT,
    RANDOM_PART,
    SELECTED,
    TRADE_OFF,
    UNDECIDED,
    UNFIT,
    WEAK,
)
from mcdcli.labels.values import some_of

_RANKS_WELL = 0.8  # an AUC
_FEWEST_FOR_INTERVAL = 10  # resampling fewer items shows far too little spread
_MOST_NAMED = 3


def opening(found: Found, is_queue: bool) -> list[str]:
    """Return the first findings of an evaluation, a sentence each. `is_queue`: reviewers gave the labels."""
    sentences = [f"{_judgement(found, is_queue)}: {_comparison(found)}.", *_of_failures(found)]
    if found["fitness"]["sample"] == RANDOM_PART:
        unit = noun_of(found)
        sentences.append(
            f"The figures below are of all {found[unit]:,} labelled {unit}, with the hard cases."
        )
    if "positive_classes" in found:
        sentences += _of_positives(found)
    return sentences + _of_groups(found)


def _listed(names: Sequence[str]) -> str:
    """Join names with commas and a last "or"."""
    return f"{', '.join(names[:-1])} or {names[-1]}" if len(names) > 1 else names[0]


def _baseline(found: Found) -> str:
    answer, task = found["fitness"]["baseline_answer"], task_of(found)
    if task.per_pixel:
        return f'always answering "{answer}" for every pixel'
    if task.lists_classes:
        return f'always giving each label its commoner answer, "{answer}"'
    if task.predicts_classes:
        return f'always giving the commonest answer, "{answer}"'
    return f"always answering the mean, {answer}"


def _judgement(found: Found, is_queue: bool) -> str:
    fitness, unit, count = found["fitness"], noun_of(found), found["fitness"]["count"]
    these = f"these {count:,} {unit}"
    if fitness["sample"] == SELECTED:
        kind = (
            "the hard cases that were referred" if is_queue else "no random sample, and may be the hard cases"
        )
        return f"{these.capitalize()} are {kind}, so whether the model is fit is undecided"
    if fitness["sample"] == RANDOM_PART:
        these = f"the {count:,} {unit} that were drawn at random"
    too_few = f"{these.capitalize()} are too few to tell whether the model is fit for them"
    if fitness["metric"] == "error" and fitness["baseline"] * count < min(FEW_MISTAKES, count / 5):
        too_few = f"Too few of {these} are of a rarer class to tell whether the model is fit for them"
    fit = f"The model is fit for {these}"
    if not fitness["surely_fit"]:
        fit = f"The model seems fit for {these}, but may be weak"
    if fitness["retraining_pays"]:
        fit += ", and adapting it would still gain"
    low, high = fitness["difference_interval"]
    though = ", though better than no model" if (low > 0 if fitness["metric"] == "dice" else high < 0) else ""
    return {
        FIT: fit,
        WEAK: f"The model is weak on {these}{though}",
        UNFIT: f"The model is not fit for {these}{though}",
        TRADE_OFF: f"The model is fit for {these} only if finding the rarer ones is worth its other mistakes",
        UNDECIDED: too_few,
    }[fitness["verdict"]]


def _comparison(found: Found) -> str:
    """Put the model's score beside the baseline's, with the interval of their difference."""
    fitness, count = found["fitness"], found["fitness"]["count"]
    score, baseline, (low, high) = fitness["score"], fitness["baseline"], fitness["difference_interval"]
    if fitness["metric"] == "error":
        scores = f"it is wrong on {fitness['mistakes']:,} ({_error(fitness)}), against {share_text(baseline)}"
        gap = f"{low * 100:+z.1f} to {high * 100:+z.1f} points"
    elif fitness["metric"] == "label_error":
        scores = (
            f"it has some label wrong on {fitness['mistakes']:,}, and {share_text(score)} of the single labels, "
            f"against {share_text(baseline)}"
        )
        gap = f"{low * 100:+z.1f} to {high * 100:+z.1f} points"
    elif fitness["metric"] == "dice":
        wrong = f"{fitness['mistakes']:,} ({share_text(fitness['mistakes'] / count)})"
        scores = f"it is wrong on {wrong} and its mean Dice is {score:.3f}, against {baseline:.3f}"
        gap = f"{low:+z.3f} to {high:+z.3f}"
    else:
        scores = f"its root mean squared error is {score:.4g}, against {baseline:.4g}"
        gap = f"{low:+z.3g} to {high:+z.3g}"
    words = f"{scores} for {_baseline(found)}"
    return f"{words} (95% interval of the difference: {gap})" if count >= _FEWEST_FOR_INTERVAL else words


def _error(fitness: Found) -> str:
    """Give the share of mistakes, with its upper bound where praise rests on little."""
    share = share_text(fitness["score"])
    if fitness["verdict"] != FIT or (fitness["surely_fit"] and fitness["mistakes"] >= FEW_MISTAKES):
        return share
    return f"{share}, perhaps up to {share_text(fitness['score_interval'][1])}"


def _of_failures(found: Found) -> list[str]:
    """Name the classes, labels or outputs that surely fail."""
    parts = [_failure(each, found) for each in found["fitness"]["failing"]]
    return [f"The model fails on {some_of(parts, _MOST_NAMED)}."] if parts else []


def _failure(part: Found, found: Found) -> str:
    name, task, unit = part["name"], task_of(found), noun_of(found)
    if not task.predicts_classes:
        return (
            f'the output "{name}" (a root mean squared error of {part["rmse"]:.3g}, against '
            f"{part['baseline']:.3g} for its mean)"
        )
    wrong = f"wrong on {part['mistakes']:,} of the {part['count']:,} {unit}"
    if task.lists_classes:
        return f'the label "{name}" ({wrong} {"with" if part["present"] else "without"} it)'
    if task.has_positives:
        return f"the {name} ({wrong})"
    return f'the class "{name}" ({wrong})'


def _of_positives(found: Found) -> list[str]:
    first = found["workload"]["rows"][0]
    kind = " cases" if "cases" in found else "s"
    sentences = [
        f"Positive means {_listed(found['positive_classes'])}: with nothing referred, the model misses "
        f"{share_of(first['missed'], found['positives'], f'positive{kind}')} and raises false alarms on "
        f"{share_of(first['false_alarms'], found['negatives'], f'negative{kind}')}."
    ]
    if found["fitness"]["verdict"] == UNFIT and (found["auc_interval"] or [0])[0] > _RANKS_WELL:
        sentences.append(
            f"The model does rank a positive above a negative {share_text(found['auc'])} of the time, so another "
            "--cutoff may serve better; it trades misses against false alarms."
        )
    return sentences


def _of_groups(found: Found) -> list[str]:
    """Name the groups where the model does badly, since the whole can hide them."""
    verdicts = {name: group["fitness"]["verdict"] for name, group in found.get("groups", {}).items()}
    parts = [
        f"{words} {some_of(names, 3)}"
        for verdict, words in ((UNFIT, "not fit for"), (WEAK, "weak on"))
        if (names := [name for name in verdicts if verdicts[name] == verdict])
    ]
    return [f"Of the groups, the model is {', and '.join(parts)}."] if parts else []
