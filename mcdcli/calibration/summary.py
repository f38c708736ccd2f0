"""What `calibrate` found, in words."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mcdcli.calibration.search import Calibration
from mcdcli.calibration.targets import BOUND_KEYS
from mcdcli.checks.registry import input_reasons
from mcdcli.errors import warn
from mcdcli.sampling.figures import prediction_sets

_MANY_MISSES = 0.1
_MANY_FALSE_ALARMS = 0.25
_FEW_TO_LEARN_FROM = 50
_REASON_WORDS = {"nonfinite": "not scored", "class": "for their class"}
_EVIDENCE_WORDS = {
    "max_error": "{:,} wrong among the {:,} not referred",
    "max_miss": "{:,} missed among the {:,} positives",
    "refer_rate": "{:,} of {:,} referred",
    "coverage": "{:,} of {:,} outside their interval or set",
}


def summary_of(result: Calibration) -> dict[str, str]:
    """Return the paragraphs that `calibrate` prints, and writes above the policy."""
    target = result.target
    words = {"promise": target.promise(), "condition": target.condition(bool(_unlabelled_tested(result)))}
    words["rule"] = " ".join([*_on_limit(result), *_on_referrals(result), *_on_fits(result)])
    words["evidence"] = _on_evidence(result)
    if target.group:
        words["groups"] = _on_groups(result)
    if result.sample.task.has_positives:
        words["misses"] = " ".join([_on_misses(result), *_on_false_alarms(result)])
    return words


def figures_of(result: Calibration) -> dict[str, Any]:
    """Return the rule's figures, as `--json` prints them."""
    target, threshold = result.target, dict(result.settings.threshold or ())
    found: dict[str, Any] = {"threshold": threshold, "referred": int(result.verdict.referred.sum())}
    for name, key in BOUND_KEYS.items():
        if bound := target.bounds.get(name, getattr(target, name)):
            found[key] = bound
    if result.sample.task.has_positives and result.sample.truth is not None:
        alarms, negatives = _false_alarms(result)
        found["false_alarms"] = alarms / negatives if negatives else None
    return found


def _false_alarms(result: Calibration) -> tuple[int, int]:
    """Count the negatives that are called positive and not referred, and all negatives."""
    answers = result.sample.answers(result.unseen.figures)
    negative = ~answers.positive & ~answers.unknown
    referred = result.split.strata.cases.highest(result.unseen.referred)
    return int((negative & answers.wrong & ~referred).sum()), int(negative.sum())


def _unlabelled_tested(result: Calibration) -> int:
    """Count the cases that tested a referral budget beside the labelled ones."""
    tested = len(result.split.tested)
    return result.evidence.get("refer_rate", (0, tested))[1] - tested


def _on_limit(result: Calibration) -> Iterator[str]:
    """Describe the intervals or the sets, or say that no threshold is needed."""
    policy, figures = result.policy, result.verdict.figures
    if policy.interval_scale is not None:
        yield f"Intervals reach {policy.interval_scale:g} times the square root of total to each side."
    elif policy.set_limit is not None:
        sizes = prediction_sets(figures, result.sample.task, policy.set_limit).sum(axis=1)[figures.finite]
        yield (
            f"A set holds the prediction, and each class with a probability of {math.exp(-policy.set_limit):.3g} or "
            f"more: {sizes.mean():.2f} classes on average, and just one for {(sizes == 1).mean():.0%} of these items."
        )
    elif not result.settings.threshold:
        holds = "The target holds with" if result.target.keeps_budget else "The policy has"
        yield f"{holds} no threshold, so nothing is referred for being uncertain."


def _conditions(result: Calibration) -> list[str]:
    """Return the conditions under which the rule refers."""
    settings, policy = result.settings, result.policy
    if policy.set_limit is not None:
        found = result.verdict.rule.in_words()
    else:
        found = [f"{measure} is above {limit:g}" for measure, limit in settings.threshold or ()]
        found += [f"the prediction is {name}" for name in settings.refer_class]
        found += [
            f"{name} is above {each.limit:g}"
            for name, each in policy.checks.items()
            if each.limit is not None
        ]
    return found + [check.in_words for check in result.input_checks]


def _on_referrals(result: Calibration) -> Iterator[str]:
    if not (conditions := _conditions(result)):
        return
    yield f"The rule: refer when {', or '.join(conditions)}."
    reasons, referred = result.verdict.reason, result.verdict.referred
    counts = Counter(reasons.decode().tolist())
    ranked = [reason for reason in dict.fromkeys(reasons.texts) if reason and counts[reason]]
    words = _REASON_WORDS | {name: each.counted for name, each in input_reasons().items()}
    parts = [f"{counts[reason]:,} {words.get(reason, reason)}" for reason in ranked]
    share = f"It refers {referred.sum():,} of these {len(referred):,} items ({referred.mean():.1%})"
    yield f"{share}: {', '.join(parts)}." if len(parts) > 1 else f"{share}."
    if result.target.by_case:
        sent = result.sample.strata.cases.highest(referred)
        yield f"A case is referred if any of its items is: {sent.sum():,} of {len(sent):,} ({sent.mean():.1%})."


def _on_fits(result: Calibration) -> Iterator[str]:
    target, policy = result.target, result.policy
    if result.input_checks:
        rate, items = result.fitter.rate, result.fitter.items
        yield f"The input checks learnt from {items:,} items, to refer up to {rate * 100:.2g}% of ordinary ones."
        if items < _FEW_TO_LEARN_FROM:
            warn(
                f"The input checks learnt from only {items} items, so their limits are wide and bad inputs may "
                "pass. Add a few hundred items to the input; they need no labels."
            )
    if "risk" in policy.checks and result.measure != "risk" and not target.measure:
        yield f"The column risk is added too, but it is not shown to beat {result.measure}."
    if target.temperature:
        yield f"The temperature is {policy.temperature:g}."
    if result.sample.truth is not None and "tau" in policy.fitted:
        yield f"The noise's precision, tau, is {', '.join(f'{each:g}' for each in result.settings.tau)}."


def _on_evidence(result: Calibration) -> str:
    *first, last = (
        _EVIDENCE_WORDS[name].format(failures, trials) + f" ({failures / max(trials, 1):.1%})"
        for name, (failures, trials) in result.evidence.items()
        if trials or name != "max_miss"
    )
    seen, noun = f"{', '.join(first)} and {last}" if first else last, result.target.noun
    if more := _unlabelled_tested(result):
        seen += f". The share referred also counts {more:,} {noun} without a label"
    if not result.split.set_aside:
        return f"The evidence, in cases: {seen}." if result.target.by_case else f"The evidence: {seen}."
    return (
        f"The evidence: {result.split.set_aside:,} {noun}, drawn at random, shaped the rule. The other "
        f"{len(result.split.tested):,} tested it: {seen}."
    )


def _on_groups(result: Calibration) -> str:
    strata = result.split.strata
    referred = strata.cases.highest(result.verdict.referred)
    shares = (
        f"{name}, {referred[members].mean():.1%} of {members.sum():,}"
        for name, members in strata.groups.items()
    )
    return (
        f"The {strata.noun} referred in each group: {'; '.join(shares)}. The promise covers no other group."
    )


def _on_misses(result: Calibration) -> str:
    """Say how many positives slip through. Where they are rare, a low error says next to nothing about them."""
    if result.sample.truth is None:
        return "Without labels, it is unknown how many positives are called negative and not referred."
    target, unseen = result.target, result.unseen
    answers = result.sample.answers(unseen.figures)
    slipped = answers.positive & answers.wrong & ~result.split.strata.cases.highest(unseen.referred)
    missed, count = int(slipped.sum()), int(answers.positive.sum())
    positives = "positive cases" if target.by_case else "positives"
    if not count:
        return f"The labels hold no {positives}, so nothing is promised about how many are missed."
    share = missed / count
    words = f"{missed:,} of the {count:,} {positives} ({share:.1%}) are called negative and not referred."
    if target.max_miss:
        return words
    if missed > _MANY_MISSES * count:
        warn(
            f"This rule lets {missed:,} of the {count:,} {positives} through unreferred. --max-miss M limits that."
        )
    return (
        words
        if "max_miss" in target.stored()
        else f"{words} The promise does not limit that; --max-miss does."
    )


def _on_false_alarms(result: Calibration) -> Iterator[str]:
    """Say how many negatives are called positive. A lower cutoff misses few and refers few, at this price."""
    if result.sample.truth is None:
        return
    alarms, count = _false_alarms(result)
    if not count:
        return
    negatives = "negative cases" if result.target.by_case else "negatives"
    share = alarms / count
    words = f"{alarms:,} of the {count:,} {negatives} ({share:.1%}) are called positive and not referred"
    if share > _MANY_FALSE_ALARMS:
        warn(
            f"This rule raises many false alarms: {words}. --max-error E counts those, and a higher --cutoff "
            "makes fewer."
        )
    yield f"False alarms: {words}."
