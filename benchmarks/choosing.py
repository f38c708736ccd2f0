"""How often a promise is broken for a user who picks it from the table of choices.

    python -m benchmarks.choosing [--trials 2000]

Each trial draws labelled items, makes the table as `calibrate` does, and holds every row's whole promise against
the population. Many users then read the same tables, and the unluckiest of them is reported.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.guarantees import COLUMNS, classifier, logistic
from benchmarks.strata import IS_HARD, eyes, grades
from mcdcli.calibration.choices import RATES, choice_of, workloads_of
from mcdcli.calibration.input_limits import Unlabelled, with_input_checks
from mcdcli.calibration.sample import Sample
from mcdcli.calibration.search import fit
from mcdcli.calibration.targets import Target
from mcdcli.cases.grouping import Strata
from mcdcli.metrics.outcomes import measures_of
from mcdcli.sampling.parts import take
from mcdcli.sampling.referral import exceeds
from mcdcli.settings import Policy, Settings

FIGURES = ("refer_rate", "error", "error_bound", "miss", "miss_bound", "false_alarms")
# What a user holds against a limit. The last two are the worse of both bounds, and a price for work and mistakes.
NOTIONS = (
    *(lambda table, name=name: table[name] for name in FIGURES[1:]),
    lambda table: np.maximum(table["error_bound"], table["miss_bound"] / 2),
    lambda table: table["refer_rate"] + 5 * table["error_bound"],
)
LIMITS = np.linspace(0.02, 0.98, 25)  # quantiles of what the tables show


@dataclass(frozen=True)
class Scenario:
    name: str
    population: object
    labels: int
    unlabelled: int = 0
    by_case: bool = False  # two items a case
    by_group: bool = False
    input_checks: float | None = 0


_useless = partial(
    classifier, error=0.3, auroc=0.5
)  # each row is a new chance at the same error: the worst case
SCENARIOS = (
    Scenario("usual, with input checks", classifier, 150, input_checks=None),
    Scenario("the same, and 2,000 unlabelled", classifier, 150, 2000, input_checks=None),
    Scenario("few labels", classifier, 60),
    Scenario("many labels", logistic, 3000),
    Scenario("five tied levels", partial(classifier, levels=5), 300),
    Scenario("42% wrong, AUROC 0.65", partial(classifier, error=0.42, auroc=0.65), 300),
    Scenario("30% wrong, useless measure", _useless, 150),
    Scenario("30% wrong, useless measure", _useless, 3000),
    Scenario("cases", eyes, 300, by_case=True),
    Scenario("cases and groups, 2,000 unlabelled", eyes, 1000, 2000, by_case=True, by_group=True),
    Scenario("five classes, cases and groups", grades, 1000, by_case=True, by_group=True),
)


class Truth:
    """The population's cases, worked out here from the definitions."""

    def __init__(self, scenario):
        self.population, self.size = scenario.population(), 2 if scenario.by_case else 1
        figures, truth = self.population.sampled.figures, self.population.truth[:, 0]
        answer = figures.predicted[:, 0]
        self.ill, called = self.of_cases(truth == 1), self.of_cases(answer == 1)
        self.wrong = (
            self.ill != called if self.population.task.has_positives else self.of_cases(answer != truth)
        )
        self.measures = {name: self.of_cases(each) for name, each in measures_of(figures).items()}
        self.groups = (IS_HARD, ~IS_HARD) if scenario.by_group else (np.ones(len(self.ill), bool),)

    def of_cases(self, values):
        return values.reshape(-1, self.size).max(axis=1)

    def held_against(self, found, measure):
        """Whether a row's promise is broken in any group, the share that it refers, and the error of the rest."""
        kept, promised = ~exceeds(self.measures[measure], found.limit), found.target.stored()
        if found.checks:
            findings = with_input_checks(self.population.sampled, found.checks).figures.findings
            kept &= True if findings is None else ~self.of_cases(findings.astype(bool))
        slipped = self.wrong & kept
        parts = {"refer_rate": (~kept, True), "max_error": (slipped, kept), "max_miss": (slipped, self.ill)}
        broken = any(
            np.count_nonzero(failed & among & group) > promised[name] * np.count_nonzero(among & group)
            for name, (failed, among) in parts.items()
            for group in self.groups
            if name in promised
        )
        return broken, 1 - kept.mean(), slipped.sum() / kept.sum()

    def drawn(self, count, random):
        """Draw so many cases, and return their items and their strata."""
        items = (self.size * random.integers(len(self.ill), size=(count, 1)) + np.arange(self.size)).ravel()
        names = [str(at // 2) for at in range(len(items))] if self.size == 2 else None
        sites = np.where(IS_HARD[items // 2], "hard", "easy").tolist() if len(self.groups) > 1 else None
        return items, Strata.of(np.ones(len(items), bool), names, sites)


def tables(scenario, trials):
    """Return (trials, rows) for each of FIGURES, `broken`, `true_referred` and `true_error`; NaN where no row is."""
    truth, random = Truth(scenario), np.random.default_rng(0)
    population, names = truth.population, (*FIGURES, "broken", "true_referred", "true_error")
    found = np.full((len(names), trials, len(RATES)), np.nan)
    for trial in range(trials):
        unlabelled = COLUMNS
        if scenario.unlabelled:
            more, strata = truth.drawn(scenario.unlabelled, random)
            unlabelled = Unlabelled(
                take(population.sampled, more), COLUMNS.columns, np.arange(len(more)), strata
            )
        items, strata = truth.drawn(scenario.labels, random)
        sampled, labels = take(population.sampled, items), population.truth[items]
        sample = Sample.of(sampled, labels, population.task, strata=strata, unlabelled=unlabelled)
        with warnings.catch_warnings(action="ignore"):
            target = Target(refer_rate=0, input_checks=scenario.input_checks)
            fitted = fit(sample, Settings(), target, Policy(("",), 1))
        for each in workloads_of(fitted):
            row = choice_of(each, fitted)
            shown = [row.get(name) or 0 for name in FIGURES]
            found[:, trial, RATES.index(row["refer_rate"])] = (
                *shown,
                *truth.held_against(each, fitted.measure),
            )
    return dict(zip(names, found, strict=True))


def broken_shares(table):
    """Return the share of tables that give a broken promise, for the unluckiest user of each kind."""
    broken, trials = table["broken"] == 1, np.arange(len(table["broken"]))

    def of_first(suits, order):
        return (suits.any(axis=1) & broken[:, ::order][trials, suits[:, ::order].argmax(axis=1)]).mean()

    shown = [notion(table) for notion in NOTIONS]
    suiting = [each <= limit for each in shown for limit in np.nanquantile(each, LIMITS)]
    return {
        "A fixed row": broken.mean(axis=0).max(),
        "First that suits, downwards": max(of_first(suits, 1) for suits in suiting),
        "Upwards": max(of_first(suits, -1) for suits in suiting),
        "Lowest error promised": broken[trials, np.nanargmin(table["error_bound"], axis=1)].mean(),
        "Any row": broken.any(axis=1).mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--only", default="", help="the scenarios whose names hold this")
    options = parser.parse_args()
    for number, scenario in enumerate(each for each in SCENARIOS if options.only in each.name):
        table = tables(scenario, options.trials)
        shares = broken_shares(table)
        for title, name in (
            ("Referred", "true_referred"),
            ("Wrong", "true_error"),
            ("Promised", "error_bound"),
        ):
            shares[title] = np.nanmean(table[name][:, RATES.index(0.3)])
        if not number:
            print(f"| Population | Labels | {' | '.join(shares)} |\n{'|---' * (len(shares) + 2)}|")
        cells = " | ".join(f"{share:.1%}" for share in shares.values())
        print(f"| {scenario.name} | {scenario.labels:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
