"""The sentences that open the verdict: whether the model is fit for these items, and what a positive is."""

from collections.abc import Sequence

from mcdcli.evaluation.assessment import Found, noun_of, task_of
from mcdcli.evaluation.conclusions import share_of, share_text
from mcdcli.evaluation.fitness import FEW_MISTAKES, FIT, TRADE_OFF, UNDECIDED, UNFIT, WEAK
from mcdcli.labels.values import some_of

_RANKS_WELL = 0.8  # an AUC
_FEWEST_FOR_INTERVAL = 10  # resampling fewer items shows far too little spread


def opening(found: Found) -> list[str]:
    """Return the first findings of an evaluation, a sentence each."""
    sentences = [f"{_judgement(found)}: {_comparison(found)}."]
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
    if task.predicts_classes:
        return f'always giving the commonest answer, "{answer}"'
    return f"always answering the mean, {answer}"


def _judgement(found: Found) -> str:
    fitness, unit = found["fitness"], noun_of(found)
    these = f"these {found[unit]:,} {unit}"
    too_few = f"{these.capitalize()} are too few to tell whether the model is fit for them"
    if fitness["metric"] == "error" and fitness["baseline"] * found[unit] < min(
        FEW_MISTAKES, found[unit] / 5
    ):
        too_few = f"Too few of {these} are of a rarer class to tell whether the model is fit for them"
    low, high = fitness["difference_interval"]
    though = ", though better than no model" if (low > 0 if fitness["metric"] == "dice" else high < 0) else ""
    return {
        FIT: f"The model is fit for {these}",
        WEAK: f"The model is weak on {these}{though}",
        UNFIT: f"The model is not fit for {these}{though}",
        TRADE_OFF: f"The model is fit for {these} only if finding the rarer ones is worth its other mistakes",
        UNDECIDED: too_few,
    }[fitness["verdict"]]


def _comparison(found: Found) -> str:
    """Put the model's score beside the baseline's, with the interval of their difference."""
    fitness, count = found["fitness"], found[noun_of(found)]
    score, baseline, (low, high) = fitness["score"], fitness["baseline"], fitness["difference_interval"]
    if fitness["metric"] == "error":
        scores = f"it is wrong on {found['mistakes']:,} ({share_text(score)}), against {share_text(baseline)}"
        gap = f"{low * 100:+z.1f} to {high * 100:+z.1f} points"
    elif fitness["metric"] == "dice":
        wrong = f"{found['mistakes']:,} ({share_text(found['mistakes'] / count)})"
        scores = f"it is wrong on {wrong} and its mean Dice is {score:.3f}, against {baseline:.3f}"
        gap = f"{low:+z.3f} to {high:+z.3f}"
    else:
        scores = f"its root mean squared error is {score:.4g}, against {baseline:.4g}"
        gap = f"{low:+z.3g} to {high:+z.3g}"
    words = f"{scores} for {_baseline(found)}"
    return f"{words} (95% interval of the difference: {gap})" if count >= _FEWEST_FOR_INTERVAL else words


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
