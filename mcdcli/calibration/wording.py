"""What `calibrate` found, in words."""

import math
from collections import Counter

from mcdcli.calibration.search import Calibration
from mcdcli.errors import warn
from mcdcli.records import Array
from mcdcli.sampling.sets import surprises

_MANY_MISSES = 0.1
_FEW_TO_LEARN_FROM = 50
_REASON_WORDS = {
    "nonfinite": "not scored",
    "quality": "for their quality",
    "range": "out of range",
    "partial": "seen only in part",
    "class": "for their class",
}
_EVIDENCE_WORDS = {
    "max_error": "{:,} wrong among the {:,} not referred",
    "max_miss": "{:,} missed among the {:,} positives",
    "refer_rate": "{:,} of {:,} referred",
    "coverage": "{:,} of {:,} outside their interval or set",
}


def rule(result: Calibration, labelled: bool) -> str:
    target, cases = result.target, result.split.strata.cases
    settings, policy = result.settings, result.settings.policy
    assert policy is not None
    causes = [f"{measure} is above {limit:g}" for measure, limit in settings.threshold or ()]
    causes += [f"the prediction is {name}" for name in settings.refer_class]
    causes += [
        f"{name} is above {check.limit:g}" for name, check in policy.checks.items() if check.limit is not None
    ]
    causes += [check.in_words for check in result.input_checks]
    sentences = []
    if policy.interval_scale is not None:
        sentences.append(
            f"Intervals reach {policy.interval_scale:g} times the square root of total to each side."
        )
    elif policy.set_limit is not None:
        sizes = (surprises(result.verdict.figures, result.verdict.rule.readout) <= policy.set_limit).sum(
            axis=1
        )
        sizes = sizes[result.verdict.figures.finite]
        sentences.append(
            f"A set holds the prediction, and each class with a probability of {math.exp(-policy.set_limit):.3g} or "
            f"more: {sizes.mean():.2f} classes on average, and just one for {(sizes == 1).mean():.0%} of these items."
        )
        causes = result.verdict.rule.in_words() + [check.in_words for check in result.input_checks]
    elif not settings.threshold:
        sentences.append("The target holds with no threshold, so nothing is referred for being uncertain.")
    if causes:
        sentences.append(f"The rule: refer when {', or '.join(causes)}.")
        reasons = result.verdict.reason
        counts, referred = Counter(reasons.decode().tolist()), result.verdict.referred
        ranked = [reason for reason in dict.fromkeys(reasons.texts) if reason and counts[reason]]
        parts = [f"{counts[reason]:,} {_REASON_WORDS.get(reason, reason)}" for reason in ranked]
        sentences.append(
            f"It refers {referred.sum():,} of these {len(referred):,} items ({referred.mean():.1%})"
            + (f": {', '.join(parts)}." if len(parts) > 1 else ".")
        )
        if target.by_case:
            sent = cases.highest(referred)
            sentences.append(
                f"A case is referred if any of its items is: {sent.sum():,} of {len(sent):,} ({sent.mean():.1%})."
            )
    if result.input_checks:
        rate, items = result.learner.rate, result.learner.items
        sentences.append(
            f"The input checks learnt from {items:,} items, to refer up to {rate * 100:.2g}% of ordinary ones."
        )
        if items < _FEW_TO_LEARN_FROM:
            warn(
                f"The input checks learnt from only {items} items, so their limits are wide and bad inputs may "
                "pass. Add a few hundred items to the input; they need no labels."
            )
    if "risk" in policy.checks and result.measure != "risk" and not target.measure:
        sentences.append(f"The column risk is added too, but it is not shown to beat {result.measure}.")
    if target.temperature:
        sentences.append(f"The temperature is {policy.temperature:g}.")
    if labelled and "tau" in policy.fitted:
        sentences.append(f"The noise's precision, tau, is {', '.join(f'{each:g}' for each in settings.tau)}.")
    return " ".join(sentences)


def evidence(result: Calibration) -> str:
    seen = " and ".join(
        _EVIDENCE_WORDS[name].format(failures, trials) + f" ({failures / trials:.1%})"
        for name, (failures, trials) in result.evidence.items()
    )
    if not result.fitted_on:
        return f"The evidence, in cases: {seen}." if result.target.by_case else f"The evidence: {seen}."
    return (
        f"The evidence: {result.fitted_on:,} {result.target.noun}, drawn at random, shaped the rule. The other "
        f"{len(result.split.tested):,} tested it: {seen}."
    )


def groups(result: Calibration) -> str:
    strata = result.split.strata
    referred = strata.cases.highest(result.verdict.referred)
    shares = (
        f"{name}, {referred[members].mean():.1%} of {members.sum():,}"
        for name, members in strata.groups.items()
    )
    return (
        f"The {strata.noun} referred in each group: {'; '.join(shares)}. The promise covers no other group."
    )


def misses(result: Calibration, truth: Array | None) -> str:
    """For a binary task. Where positives are rare, a low error says next to nothing about them."""
    if truth is None:
        return "Without labels, it is unknown how many positives are called negative and not referred."
    target, unseen = result.target, result.unseen
    answers = result.split.answers(unseen.figures, truth, unseen.rule.readout, ())
    slipped = answers.positive & answers.wrong & ~result.split.strata.cases.highest(unseen.referred)
    missed, count = int(slipped.sum()), int(answers.positive.sum())
    positives = "positive cases" if target.by_case else "positives"
    share = missed / max(count, 1)
    words = f"{missed:,} of the {count:,} {positives} ({share:.1%}) are called negative and not referred."
    if target.max_miss:
        return words
    if missed > _MANY_MISSES * count:
        warn(
            f"This rule lets {missed:,} of the {count:,} {positives} through unreferred. --max-miss M limits that."
        )
    return f"{words} The promise does not limit that; --max-miss does."
