"""How often a promise about cases, groups or sets is broken, in populations whose true risk is known.

    python -m benchmarks.strata [--trials 1000]

Each case has two items that are nearly alike. A fifth of the cases come from a site where the model errs three
times as often, and is no less sure. Rows marked "ignored" calibrate without that knowledge, and show the harm.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit, softmax

from benchmarks.guarantees import BINARY, REGRESSION, Population
from mcdcli.calibration.sample import Sample
from mcdcli.calibration.search import certify, fit
from mcdcli.calibration.targets import Target
from mcdcli.cases.grouping import Strata
from mcdcli.checks.registry import rule_of
from mcdcli.errors import McdcliError
from mcdcli.sampling.figures import figures_of
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings import Policy, Settings
from mcdcli.tasks import Multiclass

CASES = 30_000
IS_HARD = np.arange(CASES) < CASES // 5  # items 2c and 2c + 1 are case c
GRADES = Multiclass(tuple("abcde"))


def _twins(random, *shape):
    """Standard normal, with a correlation of 0.95 within a case."""
    shared = np.repeat(random.standard_normal((CASES, *shape)), 2, axis=0)
    return np.sqrt(0.95) * shared + np.sqrt(0.05) * random.standard_normal((2 * CASES, *shape))


def _population(passes, truth, task):
    figures = figures_of([passes], task, Settings())
    return Population(Sampled(figures, figures, passes.swapaxes(0, 1)), truth[:, None], task)


@cache
def eyes():
    random = np.random.default_rng(4)
    logit = 7 * _twins(random) - 2
    passes = expit(logit + random.normal(0, 0.5, (8, 2 * CASES)))
    truth = logit + np.where(np.repeat(IS_HARD, 2), 4, 1.2) * _twins(random) > 0
    return _population(passes[..., None], truth * 1, BINARY)


@cache
def grades():
    random = np.random.default_rng(5)
    logits = 4 * _twins(random, 5)
    passes = softmax(logits + random.normal(0, 0.5, (8, 2 * CASES, 5)), axis=-1)
    noise = np.where(np.repeat(IS_HARD, 2), 2.5, 0.8)[:, None] * _twins(random, 5)
    return _population(passes, (logits + noise).argmax(axis=1), GRADES)


@cache
def values():
    random = np.random.default_rng(6)
    value, spread = 5 * _twins(random), np.exp(0.4 * _twins(random))
    passes = value + spread * random.standard_normal((8, 2 * CASES))
    truth = value + spread * np.where(np.repeat(IS_HARD, 2), 2, 1) * _twins(random)
    return _population(passes[..., None], truth, REGRESSION)


@dataclass(frozen=True)
class Scenario:
    name: str
    population: object
    cases: int
    target: Target
    by_case: bool = True
    by_group: bool = False
    ignored: bool = False  # calibration is not told


_TARGETS = (
    ("error 3%", eyes, Target(max_error=0.03)),
    ("miss 5%", eyes, Target(max_miss=0.05)),
    ("refer 20%", eyes, Target(refer_rate=0.2)),
    ("five classes, error 8%", grades, Target(max_error=0.08)),
    ("sets, coverage 90%", grades, Target(coverage=0.9)),
    ("binary sets, coverage 97%", eyes, Target(coverage=0.97)),
    ("regression, coverage 90%", values, Target(coverage=0.9)),
)
SCENARIOS = (
    *(Scenario(f"{name}, cases", each, 1000, target) for name, each, target in _TARGETS),
    Scenario("error 8%, cases and groups", eyes, 3000, Target(max_error=0.08), by_group=True),
    Scenario(
        "five classes, error 25%, cases and groups", grades, 3000, Target(max_error=0.25), by_group=True
    ),
    *(
        Scenario(f"{name}, cases and groups", each, 3000, target, by_group=True)
        for name, each, target in _TARGETS
        if not target.max_error
    ),
    Scenario("sets, coverage 90%, single items", grades, 300, Target(coverage=0.9), by_case=False),
    Scenario("refer 20%, cases ignored", eyes, 1000, Target(refer_rate=0.2), ignored=True),
    Scenario(
        "miss 5%, groups ignored", eyes, 3000, Target(max_miss=0.05), False, by_group=True, ignored=True
    ),
)


def _pairs(flags, scenario):
    """(2C,) -> (C,): whether either item has it. Without cases, only the first of each is in play."""
    return flags.reshape(-1, 2).any(axis=1) if scenario.by_case else flags[::2]


def is_broken(scenario, settings):
    """Worked out here from the definitions, on the whole population."""
    population, target = scenario.population(), scenario.target
    sampled, truth = population.sampled, population.truth[:, 0]
    figures = (sampled.recomputed(population.task, settings) if settings.tau else sampled).figures
    kept = ~_pairs(Verdict(rule_of(population.task, settings), figures).referred, scenario)
    everyone = np.ones(CASES, bool)
    if target.coverage:
        shares = [(_pairs(_uncovered(figures, truth, settings), scenario), everyone, 1 - target.coverage)]
    else:
        answer = figures.predicted[:, 0]
        ill, called = _pairs(truth == 1, scenario), _pairs(answer == 1, scenario)
        wrong = ill != called if population.task.name == "binary" else _pairs(answer != truth, scenario)
        parts = {"refer_rate": (~kept, everyone), "max_error": (wrong, kept), "max_miss": (wrong & kept, ill)}
        shares = [(*each, settings.policy.targets.get(name)) for name, each in parts.items()]
    groups = (IS_HARD, ~IS_HARD) if scenario.by_group else (everyone,)
    return any(
        (failed & among & group).sum() > limit * (among & group).sum()
        for failed, among, limit in shares
        for group in groups
        if limit
    ), 1 - kept.mean()


def _uncovered(figures, truth, settings):
    if settings.policy.set_limit is None:
        return (truth < figures.values["lower"][:, 0]) | (truth > figures.values["upper"][:, 0])
    given = figures.class_mean[np.arange(len(truth)), truth]
    return (given < np.exp(-settings.policy.set_limit)) & (figures.predicted[:, 0] != truth)


def simulate(scenario, trials):
    """The shares of trials that gave a policy, and a broken one; and the mean share of cases that those refer."""
    population, random, found = scenario.population(), np.random.default_rng(0), []
    size = 2 if scenario.by_case else 1
    for _ in range(trials):
        drawn = random.integers(CASES, size=scenario.cases)
        items = (2 * drawn[:, None] + np.arange(size)).ravel()
        names = [str(at // size) for at in range(len(items))] if scenario.by_case else None
        sites = np.where(IS_HARD[items // 2], "hard", "easy").tolist() if scenario.by_group else None
        strata = None if scenario.ignored else Strata.of(np.ones(len(items), bool), names, sites)
        sample = Sample.of(
            take(population.sampled, items), population.truth[items], population.task, strata=strata
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                result = certify(fit(sample, Settings(), scenario.target, Policy(("",), 1)))
        except McdcliError:
            continue
        found.append(is_broken(scenario, result.settings))
    broken, referred = np.reshape(found, (-1, 2)).T
    return len(found) / trials, broken.sum() / trials, referred.sum() / max(len(found), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Target | Cases | Certified | Broken | Referred |\n|---|---|---|---|---|")
    for scenario in SCENARIOS:
        certified, broken, referred = simulate(scenario, trials)
        shown = "" if scenario.target.coverage else f"{referred:.1%}"
        print(
            f"| {scenario.name} | {scenario.cases:,} | {certified:.1%} | {broken:.1%} | {shown} |", flush=True
        )


if __name__ == "__main__":
    main()
