"""How often each guarantee of `calibrate` is broken, in populations whose true risk is known.

    python benchmarks/guarantees.py [--trials 1000]

Each trial draws labelled items from a fixed population, runs the whole calibration on them, and applies the
resulting rule to the entire population as `score` would. Everything is seeded.
"""

import argparse
import warnings
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import expit, ndtr, ndtri

from mcdcli.calibration.input_limits import Unlabelled, with_input_checks
from mcdcli.calibration.sample import Sample
from mcdcli.calibration.search import certify, fit
from mcdcli.calibration.targets import Target
from mcdcli.checks.registry import rule_of
from mcdcli.errors import McdcliError
from mcdcli.metrics.outcomes import measures_of
from mcdcli.sampling.figures import figures_of
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import Verdict
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings import Policy, Settings
from mcdcli.tasks import Binary, Regression, Segmentation, Task

SIZE = 40_000
COLUMNS = Unlabelled(columns=tuple("abcdef"))
BINARY = Binary(("well", "ill"))
REGRESSION = Regression(("0",))
SEGMENTATION, WITH_AREAS = Segmentation(("skin", "lesion")), Settings(areas=True)


@dataclass(frozen=True)
class Population:
    sampled: Sampled
    truth: np.ndarray
    task: Task


def _population(passes, truth, task, random):
    """Beside the passes: features for novelty, a row of cells, and stages that half give the truth away."""
    figures = figures_of([passes], task, Settings())
    features = random.standard_t(8, (SIZE, 12)) * np.linspace(0.2, 3, 12)
    cells = random.standard_t(5, (SIZE, 6))
    stages = np.float32(random.standard_normal((SIZE, 16)) + truth[:, None] * (np.arange(16) < 4))
    return Population(
        Sampled(
            figures,
            figures,
            passes.swapaxes(0, 1),
            signals={"novelty": features, "range": cells, "risk": stages},
        ),
        truth[:, None],
        task,
    )


@cache
def classifier(error=0.10, auroc=0.86, levels=None):
    """Confidence finds mistakes with this AUROC, and the passes' spread less well. `levels` makes ties."""
    random = np.random.default_rng(1)
    wrong = np.arange(SIZE) < round(SIZE * error)
    doubt = ndtr(random.standard_normal(SIZE) + wrong * np.sqrt(2) * ndtri(auroc) - 1)
    if levels:
        doubt = np.ceil(doubt * levels) / levels
    doubt = 0.45 * doubt
    spread = doubt * (0.5 if levels else random.uniform(0.05, 1, SIZE))
    ill = random.random(SIZE) < 0.3
    against = doubt + spread * np.array([[-1], [1]])
    return _population(np.where(ill != wrong, 1 - against, against)[..., None], ill * 1, BINARY, random)


@cache
def logistic():
    """A well calibrated model, also with 10% mistakes that its confidence finds with an AUROC of 0.86."""
    random = np.random.default_rng(2)
    logit = random.choice([-1, 1], SIZE) * random.gamma(1.4, 3.075, SIZE)
    passes = expit(logit + random.normal(0, 0.5, (8, SIZE)))
    return _population(passes[..., None], (random.random(SIZE) < expit(logit)) * 1, BINARY, random)


@cache
def regressor():
    """Heavy-tailed noise that grows with the passes' spread."""
    random = np.random.default_rng(3)
    value, spread = random.normal(0, 5, SIZE), random.uniform(0.1, 1, SIZE)
    passes = value + spread * random.standard_normal((8, SIZE))
    return _population(passes[..., None], value + spread * random.standard_t(3, SIZE), REGRESSION, random)


@cache
def segmenter(noise=1.0, bad=0.15):
    """Each outline is a stretch of a row of pixels. The passes' ends stray, and the mean's lie off by about as much."""
    random, pixels = np.random.default_rng(4), np.arange(32)
    spread = random.gamma(3, 0.4, (SIZE, 1))
    true = np.column_stack([random.integers(4, 12, SIZE), random.integers(20, 28, SIZE)])
    ends = true + random.standard_normal((SIZE, 2)) * (spread * (2 - noise) + noise)
    ends = ends + spread * random.standard_normal((6, SIZE, 2))
    passes = expit(pixels - ends[..., :1]) * expit(ends[..., 1:] - pixels)
    called, inside = passes.mean(axis=0) >= 0.5, (pixels >= true[:, :1]) & (pixels <= true[:, 1:])
    dice = 2 * (called & inside).sum(axis=1) / (called.sum(axis=1) + inside.sum(axis=1))
    wrong = np.argsort(np.argsort(dice, kind="stable")) < bad * SIZE
    figures = figures_of([passes[:, :, None, :, None]], SEGMENTATION, WITH_AREAS)
    signals = {"range": random.standard_t(5, (SIZE, 6))}
    return Population(Sampled(figures, signals=signals), wrong[:, None] * 1, SEGMENTATION)


@cache
def sure_misses():
    """Most misses are the least sure answers, and three in ten the surest. So they rank well, and need 90% referred."""
    random = np.random.default_rng(5)
    ill = random.random(SIZE) < 0.4
    wrong = random.random(SIZE) < np.where(ill, 0.4, 0.3)
    of_misses = np.where(random.random(SIZE) < 0.3, 0, 0.4) + random.uniform(0, 0.05, SIZE)
    doubt = np.where(wrong & ill, of_misses, random.uniform(0, 0.4, SIZE))
    against = doubt + doubt * random.uniform(0.05, 1, SIZE) * np.array([[-1], [1]])
    return _population(np.where(ill != wrong, 1 - against, against)[..., None], ill * 1, BINARY, random)


def _segmenter_just_short():
    return segmenter(noise=2.0, bad=0.052)


@dataclass(frozen=True)
class Scenario:
    name: str
    population: object
    labels: int
    target: Target
    settings: Settings = Settings()  # noqa: RUF009 (it is frozen)


def _ties():
    return classifier(levels=5)


def _just_short():
    """No threshold meets a 5% target, and each misses it narrowly: the hardest case for the bound."""
    return classifier(error=0.052, auroc=0.5)


@cache
def _odd_rows_are_right():
    """The input checks refer right answers only, which raises the error among the rest: their worst case."""
    population = _just_short()
    wrong = population.sampled.figures.predicted != population.truth
    signals = population.sampled.signals | {
        "range": population.sampled.signals["range"] * np.where(wrong, 0.01, 1)
    }
    return replace(population, sampled=replace(population.sampled, signals=signals))


_ERROR = Target(max_error=0.05)
_EVERYTHING = Target(max_error=0.05, max_miss=0.1, temperature=True, novelty=0.02)
SCENARIOS = (
    Scenario("error 5%, measure named", classifier, 2000, replace(_ERROR, measure="least_confidence")),
    Scenario("error 5%, measure chosen", classifier, 2000, _ERROR),
    Scenario("error 5%, calibrated model", logistic, 2000, _ERROR),
    Scenario("error 5%, five tied levels", _ties, 2000, _ERROR),
    Scenario("error 5%, true error 5.2% everywhere", _just_short, 2000, _ERROR),
    Scenario("error 5%, few labels", classifier, 300, _ERROR),
    Scenario("error 8%, very few labels, ties", _ties, 60, Target(max_error=0.08)),
    Scenario("miss 5%", classifier, 2000, Target(max_miss=0.05, measure="least_confidence")),
    Scenario("miss 5%, few labels, ties", _ties, 300, Target(max_miss=0.05)),
    Scenario(
        "error and miss, temperature, novelty, class",
        classifier,
        2000,
        _EVERYTHING,
        Settings(refer_class=("ill",)),
    ),
    Scenario("refer 20%", classifier, 2000, Target(refer_rate=0.2, measure="std")),
    Scenario("refer 20%, few labels, ties", _ties, 50, Target(refer_rate=0.2)),
    Scenario("refer 20%, novelty", classifier, 600, Target(refer_rate=0.2, novelty=0.05)),
    Scenario("refer 2%, little room for the checks", classifier, 500, Target(refer_rate=0.02, measure="std")),
    Scenario(
        "error 5%, true error 5.2% everywhere, checks at 20% on right answers",
        _odd_rows_are_right,
        2000,
        replace(_ERROR, input_checks=0.2),
    ),
    Scenario("error 3%, second opinion", classifier, 1000, Target(max_error=0.03, second_opinion=True)),
    Scenario(
        "miss 5%, second opinion", classifier, 600, Target(max_miss=0.05, second_opinion=True, measure="risk")
    ),
    Scenario(
        "miss 10%, second opinion, sure misses", sure_misses, 400, Target(max_miss=0.1, second_opinion=True)
    ),
    Scenario("refer 20%, second opinion", classifier, 400, Target(refer_rate=0.2, second_opinion=True)),
    Scenario("regression, error 10% beyond 1.2", regressor, 2000, Target(max_error=0.1, tolerance=(1.2,))),
    Scenario("regression, refer 30%, beyond 1.2", regressor, 150, Target(refer_rate=0.3, tolerance=(1.2,))),
    Scenario("regression, coverage 90%", regressor, 500, Target(coverage=0.9)),
    Scenario("regression, coverage 90%, few labels", regressor, 50, Target(coverage=0.9)),
    Scenario("segmentation, error 10%, 15% bad", segmenter, 2000, Target(max_error=0.1), WITH_AREAS),
    Scenario(
        "segmentation, error 5%, 5.2% bad, weak measure", _segmenter_just_short, 2000, _ERROR, WITH_AREAS
    ),
    Scenario("segmentation, refer 20%", segmenter, 500, Target(refer_rate=0.2), WITH_AREAS),
)


def true_figures(population, calibration, target):
    """Whether the rule breaks its promise on the population, and the share that it refers."""
    sampled, truth, settings = population.sampled, population.truth[:, 0], calibration.settings
    if settings.policy.temperature != 1 or settings.tau:
        sampled = sampled.recomputed(population.task, settings, settings.policy.temperature)
    sampled = with_input_checks(sampled, calibration.input_checks)
    figures = sampled.checked({check.name: check.measure(sampled) for check in calibration.checks}).figures
    referred = Verdict(rule_of(population.task, settings), figures).referred
    if target.coverage:
        inside = (figures.values["lower"][:, 0] <= truth) & (truth <= figures.values["upper"][:, 0])
        return inside.mean() < target.coverage, referred.mean()
    promised, slipped = settings.policy.targets, _wrong(figures, truth, target) & ~referred
    rates = {"refer_rate": referred, "max_error": slipped[~referred], "max_miss": slipped[truth == 1]}
    broken = any(each.sum() > promised[name] * len(each) for name, each in rates.items() if name in promised)
    return broken, referred.mean()


def _wrong(figures, truth, target):
    if target.tolerance:
        return np.abs(figures.values["mean"][:, 0] - truth) > target.tolerance[0]
    return figures.predicted[:, 0] != truth if figures.dice_spread is None else truth == 1


def least_possible(scenario):
    """The share that the best threshold on the best measure refers, with the whole population in view."""
    population, target = scenario.population(), scenario.target
    if not (target.max_error or target.max_miss) or target.novelty or target.second_opinion:
        return None
    figures, truth = population.sampled.figures, population.truth[:, 0]
    wrong, most = _wrong(figures, truth, target), 0
    for values in measures_of(figures, rule_of(population.task, scenario.settings)).values():
        order = np.argsort(values)
        kept = np.arange(1, len(truth) + 1)
        good = np.diff(values[order], append=np.inf) > 1e-9
        good &= wrong[order].cumsum() <= (target.max_error or 1) * kept
        if target.max_miss:
            good &= (wrong & (truth == 1))[order].cumsum() <= target.max_miss * (truth == 1).sum()
        most = max(most, kept[good].max(initial=0))
    return 1 - most / len(truth)


@dataclass(frozen=True)
class Result:
    certified: float  # shares of all trials
    broken: float
    referred: float  # the mean over all trials; one that certifies nothing counts as referring everything


def simulate(scenario, trials):
    population, random = scenario.population(), np.random.default_rng(0)
    found = []
    for _ in range(trials):
        drawn = random.integers(len(population.truth), size=scenario.labels)
        sample = Sample.of(
            take(population.sampled, drawn), population.truth[drawn], population.task, unlabelled=COLUMNS
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                calibration = certify(fit(sample, scenario.settings, scenario.target, Policy(("",), 1)))
        except McdcliError:
            found.append((0, 0, 1))
        else:
            broken, referred = true_figures(population, calibration, scenario.target)
            found.append((1, bool(broken), referred))
    return Result(*np.mean(found, axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--only", default="", help="the scenarios whose names hold this")
    options = parser.parse_args()
    print_table([each for each in SCENARIOS if options.only in each.name], options.trials)


def print_table(scenarios, trials):
    print("| Target | Labels | Certified | Broken | Referred | Least possible |\n|---|---|---|---|---|---|")
    for scenario in scenarios:
        result, least = simulate(scenario, trials), least_possible(scenario)
        referred = "" if scenario.target.coverage else f"{result.referred:.1%}"
        print(
            f"| {scenario.name} | {scenario.labels:,} | {result.certified:.1%} | {result.broken:.1%} | "
            f"{referred} | {'' if least is None else f'{least:.1%}'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
