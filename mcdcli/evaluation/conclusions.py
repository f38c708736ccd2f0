"""The verdict of an evaluation, in words. A claim is made only where its whole interval supports it.

Each finding is one sentence that names what it compares, so that it can be quoted alone.
"""

from mcdcli.checks.registry import all_checks
from mcdcli.evaluation.assessment import (
    ONE_PASS,
    RANDOM,
    SECOND_OPINION,
    SHARES,
    Found,
    leading,
    noun_of,
    task_of,
)

FEW_MISTAKES = 10
_QUOTED = SHARES.index(0.2)


def share_text(share: float) -> str:
    """Format a percentage, with as many decimals as keep "nearly all" from reading as "all"."""
    texts = (f"{share:z.{decimals}%}" for decimals in range(1, 7))
    return next((text for text in texts if not text.startswith("100.")), "100%")


def _sign(differences: Found, metric: str) -> int:
    """Return -1 or 1 where a difference is surely below or above 0, else 0."""
    low, high = differences.get(f"{metric}_interval") or (0, 0)
    return int(low > 1e-9) - int(high < -1e-9)


def _beats(found: Found, measure: str, baseline: str) -> bool:
    return _sign(found["measures"].get(measure, {}).get(f"minus_{baseline}", {}), "augrc") < 0


def conclusions(found: Found) -> list[str]:
    """Return the findings of an evaluation, a sentence each."""
    task = task_of(found)
    sentences = [_of_overlap(found)] if task.per_pixel else []
    sentences += _of_classification(found) if task.predicts_classes else _of_regression(found)
    if "missed" in found.get("rule", {}):
        sentences.append(_of_positives(found))
    if "ood" in found:
        sentences += _of_foreign_items(found["ood"])
    return sentences


def _of_overlap(found: Found) -> str:
    unit = noun_of(found)
    subject = "an image with " if unit == "cases" else ""
    return (
        f"The mean Dice is {found['dice']:.3f} and the mean IoU {found['iou']:.3f}; {found['mistakes']:,} of the "
        f"{found[unit]:,} {unit} have {subject}a Dice below {found['min_dice']:g}, "
        "and count as mistakes."
    )


def _of_positives(found: Found) -> str:
    missed, positives = found["rule"]["missed"], found["rule"]["positives"]
    kind = "positive cases" if "cases" in found else "positives"
    return (
        f"Under the rule in force, {missed:,} of the {positives:,} {kind} "
        f"({share_text(missed / max(positives, 1))}) are called negative and not referred."
    )


def _of_second_opinion(found: Found) -> list[str]:
    risk, plain = found["measures"][SECOND_OPINION], found["measures"][ONE_PASS]
    scores = (
        f"it ranks a mistake above a right answer {share_text(risk['error_auroc'])} of the time, against "
        f"{share_text(plain['error_auroc'])}"
    )
    if not _beats(found, SECOND_OPINION, ONE_PASS):
        return [
            f"The second opinion, risk, is not shown to find mistakes better than one plain pass ({scores})."
        ]
    remedy = "" if found["risk_in_use"] else "; calibrate --second-opinion puts it to use"
    return [f"The second opinion, risk, finds mistakes better than one plain pass ({scores}){remedy}."]


def _of_classification(found: Found) -> list[str]:
    mistakes, unit = found["mistakes"], noun_of(found)
    if mistakes == found[unit]:
        return ["Every answer of the model is wrong: check the labels, --classes and the input's scaling."]
    if not mistakes:
        return [
            f"No answer of the model is wrong, so the {found[unit]:,} labelled {unit} cannot show whether its "
            f"uncertainty finds mistakes; label more {unit}."
        ]
    sentences = [_against_random(found), _against_one_pass(found)]
    if SECOND_OPINION in found["measures"]:
        sentences += _of_second_opinion(found)
    if sign := _sign(found["minus_one_pass"], "nll"):
        sentences.append(
            f"The mean of the dropout passes gives {'worse' if sign > 0 else 'better'} probabilities than one "
            f"plain pass (negative log-likelihood {found['nll']:.3g} against {found['one_pass']['nll']:.3g}, "
            "where lower is better)."
        )
    if mistakes < FEW_MISTAKES:
        sentences.append(
            f"The model made only {mistakes} mistake{'s' if mistakes > 1 else ''}, too few to trust this evaluation "
            f"or its intervals; label more {unit}."
        )
    return sentences


def _against_random(found: Found) -> str:
    name = leading(found)
    best = found["measures"][name]
    if _sign(best[f"minus_{RANDOM}"], "error_auroc") <= 0:
        but = " but the second opinion" if _beats(found, SECOND_OPINION, RANDOM) else ""
        return f"No measure{but} is shown to find this model's mistakes better than referring at random."
    sides = found, best["referred"][_QUOTED]
    if task_of(found).per_pixel:
        metric, (before, after) = "the mean Dice", [f"{each['dice']:.3f}" for each in sides]
    else:
        metric, (before, after) = "accuracy", [share_text(each["accuracy"]) for each in sides]
    return (
        f"The uncertainty finds this model's mistakes: with the 20% of {noun_of(found)} referred that are most "
        f"uncertain by {name}, the best measure, {metric} goes from {before} to {after} on the rest."
    )


def _against_one_pass(found: Found) -> str:
    name, unit = leading(found), noun_of(found)
    if name == SECOND_OPINION:  # what dropout adds is a matter of its own measures
        name = leading({**found, "best_measure": RANDOM})
    best, plain = found["measures"][name], found["measures"][ONE_PASS]
    # The AUGRC, in words.
    scores = (
        f"averaged over all shares referred, {best['augrc'] * 1000:.2f} mistakes in 1,000 {unit} slip through "
        f"with dropout and {plain['augrc'] * 1000:.2f} without"
    )
    return {
        -1: f"Dropout helps here: it finds mistakes better than one plain pass of the model ({scores}).",
        0: f"For finding mistakes, dropout adds nothing here: these {unit} show no difference from the "
        f"confidence of one plain pass ({scores}).",
        1: f"For finding mistakes, dropout adds nothing here: one plain pass does better ({scores}).",
    }[_sign(best[f"minus_{ONE_PASS}"], "augrc")]


def _of_regression(found: Found) -> list[str]:
    name = leading(found)
    best = found["measures"][name]
    if _sign(best[f"minus_{RANDOM}"], "augrc") < 0:
        sentences = [
            f"The uncertainty finds this model's larger errors: with the 20% of {noun_of(found)} of highest "
            f"{name} referred, the root mean squared error goes from {found['rmse']:.4g} to "
            f"{best['referred'][_QUOTED]['rmse']:.4g} on the rest."
        ]
        if ONE_PASS in found["measures"]:
            helps = _sign(best[f"minus_{ONE_PASS}"], "augrc") < 0
            sentences.append(
                "Dropout helps here: it ranks errors better than the model's own noise estimate in one pass."
                if helps
                else "For finding the larger errors, dropout adds nothing here: the model's own noise estimate "
                "in one pass does as well."
            )
    else:
        sentences = [
            "For finding the larger errors, dropout adds nothing here: no measure is shown to beat referring "
            "at random."
        ]
    (low, high), level = found["coverage_interval"], found["interval_level"]
    held = f"The model's {level * 100:g}% intervals hold {found['coverage']:.1%} of the true values"
    if low <= level <= high:
        return [*sentences, f"{held}, in line with their level."]
    fault = "too narrow" if high < level else "wider than they need be"
    return [*sentences, f"{held}, so they are {fault}; calibrate --coverage {level:g} corrects them."]


def _ranks(measure: Found) -> str:
    """Put the AUROC into words."""
    return f"the foreign one of a pair scores higher {share_text(measure['auroc'])} of the time"


def _of_foreign_items(ood: Found) -> list[str]:
    measures = ood["measures"]
    checks = {name: check for name, check in all_checks().items() if name in measures and check.tells_foreign}
    name = max(
        (n for n in measures if n not in (ONE_PASS, SECOND_OPINION, *checks)),
        key=lambda n: measures[n]["auroc"],
    )
    best = measures[name]
    if (best["auroc_interval"] or [0])[0] <= 0.5:
        sentences = [f"No dropout measure tells foreign items from ordinary ones: at best, {_ranks(best)}."]
    else:
        words = f"Of the dropout measures, {name} best tells foreign items from ordinary ones: {_ranks(best)}"
        if ONE_PASS in measures:
            versus = {1: "beats", 0: "is no better than", -1: "is worse than"}
            words += (
                f", which {versus[_sign(best['minus_one_pass'], 'auroc')]} one plain pass "
                f"({share_text(measures[ONE_PASS]['auroc'])})"
            )
        sentences = [f"{words}."]
    for name, check in checks.items():
        if measures[name]["auroc"] > max(best["auroc"], 0.5):
            remedy = "" if ood[f"{name}_in_use"] else f"; calibrate --{name} 0.01 puts it to use"
            sentences.append(
                f"{check.tells_foreign} tells foreign items from ordinary ones better than dropout does: "
                f"{_ranks(measures[name])}{remedy}."
            )
    return sentences
