"""What an evaluation shows of the uncertainty, in words. A claim is made only where its whole interval supports it.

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
from mcdcli.evaluation.fitness import ALL, FEW_ITEMS, FEW_MISTAKES, OFTEN_WRONG, UNDECIDED, UNFIT

_QUOTED = SHARES.index(0.2)
_WORTH_REFERRING = 0.8  # the most of the error that referring that fifth may leave, to be praised


def share_text(share: float) -> str:
    """Format a percentage, with as many decimals as keep "nearly all" from reading as "all"."""
    texts = (f"{share:z.{decimals}%}" for decimals in range(1, 7))
    return next((text for text in texts if not text.startswith("100.")), "100%")


def share_of(count: int, total: int, noun: str) -> str:
    return f"{count:,} of the {total:,} {noun} ({count_share(count, total)})"


def count_share(count: int, total: int) -> str:
    """Format a count's share, so that a few of many do not read as none."""
    return "under 0.1%" if 0 < count < total / 2000 else share_text(count / max(total, 1))


def _sign(differences: Found, metric: str) -> int:
    """Return -1 or 1 where a difference is surely below or above 0, else 0."""
    low, high = differences.get(f"{metric}_interval") or (0, 0)
    return int(low > 1e-9) - int(high < -1e-9)


def _beats(found: Found, measure: str, baseline: str) -> bool:
    return _sign(found["measures"].get(measure, {}).get(f"minus_{baseline}", {}), "augrc") < 0


def has_few_mistakes(found: Found) -> bool:
    """Tell whether there is too little to judge the uncertainty by. In a regression, that is too few items."""
    if task_of(found).predicts_classes:
        return bool(found["mistakes"] < FEW_MISTAKES)
    return bool(found[noun_of(found)] < FEW_ITEMS)


def conclusions(found: Found, in_detail: bool = True) -> list[str]:
    """Return the findings on the uncertainty, a sentence each. Those of the first screen are not `in_detail`."""
    task = task_of(found)
    sentences = [_of_overlap(found)] if task.per_pixel and in_detail else []
    sentences += _of_classification(found, in_detail) if task.predicts_classes else _of_regression(found)
    if "missed" in found.get("rule", {}) and in_detail:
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
    rule, kind = found["rule"], " cases" if "cases" in found else "s"
    return (
        f"Under the rule in force, {share_of(rule['missed'], rule['positives'], f'positive{kind}')} are called "
        f"negative and not referred, and {share_of(rule['false_alarms'], rule['negatives'], f'negative{kind}')} "
        "are false alarms: called positive and not referred."
    )


def _of_second_opinion(found: Found, in_detail: bool) -> list[str]:
    risk, plain = found["measures"][SECOND_OPINION], found["measures"][ONE_PASS]
    scores = (
        f" (it ranks a mistake above a right answer {share_text(risk['error_auroc'])} of the time, against "
        f"{share_text(plain['error_auroc'])})"
    )
    if _beats(found, SECOND_OPINION, ONE_PASS):
        remedy = "" if found["risk_in_use"] else "; calibrate --second-opinion puts it to use"
        evidence = scores if in_detail else ""
        return [f"The second opinion, risk, finds mistakes better than one plain pass{evidence}{remedy}."]
    words = f"The second opinion, risk, is not shown to find mistakes better than one plain pass{scores}."
    return [words] if in_detail else []


def _of_classification(found: Found, in_detail: bool) -> list[str]:
    mistakes, unit = found["mistakes"], noun_of(found)
    if mistakes == found[unit]:
        return ["Every answer of the model is wrong: check the labels, --classes and the input's scaling."]
    if not mistakes:
        return [
            f"No answer of the model is wrong, so the {found[unit]:,} labelled {unit} cannot show whether its "
            f"uncertainty finds mistakes; label more {unit}."
        ]
    if has_few_mistakes(found):
        is_judged = "fitness" in found and found["fitness"]["verdict"] != UNDECIDED
        doubted = "what is shown of its uncertainty" if is_judged else "this evaluation or its intervals"
        return [
            f"The model made only {mistakes} mistake{'s' if mistakes > 1 else ''}, too few to trust {doubted}; "
            f"label more {unit}."
        ]
    if not in_detail and found["fitness"]["verdict"] == UNFIT:  # finer points would only distract
        return [_against_random(found)]
    sentences = [_against_random(found), _against_one_pass(found, in_detail)]
    if SECOND_OPINION in found["measures"] and (in_detail or not found["fitness"]["retraining_pays"]):
        sentences += _of_second_opinion(found, in_detail)
    if in_detail and (sign := _sign(found["minus_one_pass"], "nll")):
        sentences.append(
            f"The mean of the dropout passes gives {'worse' if sign > 0 else 'better'} probabilities than one "
            f"plain pass (negative log-likelihood {found['nll']:.3g} against {found['one_pass']['nll']:.3g}, "
            "where lower is better)."
        )
    return sentences


def _against_random(found: Found) -> str:
    name = leading(found)
    best = found["measures"][name]
    if _sign(best[f"minus_{RANDOM}"], "error_auroc") <= 0:
        but = " but the second opinion" if _beats(found, SECOND_OPINION, RANDOM) else ""
        return f"No measure{but} is shown to find this model's mistakes better than referring at random."
    before, after = (round(1 - each["accuracy"], 12) for each in (found, best["referred"][_QUOTED]))
    referred = f"with the 20% of {noun_of(found)} referred that are most uncertain by {name}"
    # Even a good model often errs on hard cases, or on one of many labels.
    is_random = "fitness" not in found or found["fitness"]["sample"] == ALL
    has_limit = is_random and not task_of(found).lists_classes
    if after > min(OFTEN_WRONG if has_limit else 1, _WORTH_REFERRING * before):
        claim = "Referring does not make up for this model's mistakes"
        if not has_limit:
            claim = f"Referring gains little on these {noun_of(found)}"
        return (
            f"{claim}: {referred}, {share_text(after)} of the rest "
            f"are still wrong, against {share_text(before)} of all."
        )
    return (
        f"The uncertainty finds this model's mistakes: {referred}, the best measure, {share_text(after)} of the "
        f"rest are wrong, against {share_text(before)} of all."
    )


def _against_one_pass(found: Found, in_detail: bool) -> str:
    name, unit = leading(found), noun_of(found)
    if name == SECOND_OPINION:  # what dropout adds is a matter of its own measures
        name = leading({**found, "best_measure": RANDOM})
    best, plain = found["measures"][name], found["measures"][ONE_PASS]
    words = {
        -1: "Dropout helps here: it finds mistakes better than one plain pass of the model",
        0: f"For finding mistakes, dropout adds nothing here: these {unit} show no difference from one plain pass",
        1: "For finding mistakes, dropout adds nothing here: one plain pass does better",
    }[_sign(best[f"minus_{ONE_PASS}"], "augrc")]
    if not in_detail:
        return f"{words}."
    # The AUGRC, in words.
    return (
        f"{words} (averaged over all shares referred, {best['augrc'] * 1000:.2f} mistakes in 1,000 {unit} slip "
        f"through with dropout and {plain['augrc'] * 1000:.2f} without)."
    )


def _of_regression(found: Found) -> list[str]:
    name, unit = leading(found), noun_of(found)
    best = found["measures"][name]
    if has_few_mistakes(found):
        return [
            f"Only {found[unit]} {unit} are labelled, too few to tell whether the uncertainty finds the larger "
            f"errors or whether the model's intervals hold; label more {unit}."
        ]
    if _sign(best[f"minus_{RANDOM}"], "augrc") < 0:
        before, after = found["rmse"], best["referred"][_QUOTED]["rmse"]
        claim = "The uncertainty finds this model's larger errors"
        if after**2 > _WORTH_REFERRING * before**2:
            claim = "Referring takes little off this model's errors"
        sentences = [
            f"{claim}: with the 20% of {unit} of highest {name} referred, the root mean squared error goes from "
            f"{before:.4g} to {after:.4g} on the rest."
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
    if "fitted_noise_std" in found:
        held += " once a noise is fitted to these labels"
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
