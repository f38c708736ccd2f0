"""How often `calibrate` refuses a sample: honest ones, and ones that would void its promise.

    python -m benchmarks.samples --trials 1000

Each trial draws a new sample, and runs the three tests that `calibrate` makes of it.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mcdcli.labels.copies import beyond_chance, near_copies
from mcdcli.labels.selection import selection_in
from mcdcli.sampling.figures import figures_of
from mcdcli.settings import Settings
from mcdcli.tasks import Binary

READOUT = Binary(("well", "ill"))


@dataclass(frozen=True)
class Scenario:
    name: str
    honest: bool
    refuses: Callable[[np.random.Generator], bool]


def labelled(count, pool, weight):
    """Of a pool, `count` get a label, each with a chance that goes by `weight(mean, doubt's rank, truth)`."""

    def refuses(random):
        ill = expit(random.normal(0, 3, (pool, 1)) + random.normal(0, 0.7, (10, pool, 1)))
        figures = figures_of([np.concatenate([1 - ill, ill], axis=2)], READOUT, Settings())
        mean, rank = (
            ill.mean(axis=0)[:, 0],
            figures.values["least_confidence"][:, 0].argsort().argsort() / pool,
        )
        chances = weight(mean, rank, random.random(pool) < mean) + np.zeros(pool)
        has_label = np.zeros(pool, bool)
        has_label[random.choice(pool, count, replace=False, p=chances / chances.sum())] = True
        return selection_in(figures, READOUT, has_label, np.ones(pool, bool), None) is not None

    return refuses


def rows(draw):
    def refuses(random):
        cells = draw(random).astype(float)
        distinct, times = np.unique(cells, axis=0, return_counts=True)
        return beyond_chance(times, distinct) or near_copies(cells, np.arange(len(cells))) is not None

    return refuses


def fine(random, count, width=4):
    return random.normal(size=(count, width)).round(4)


def noisy(random, count, times, noise):
    return np.repeat(fine(random, count), times, axis=0) + random.normal(0, noise, (count * times, 4))


# fmt: off
SCENARIOS = [
    Scenario("60 of 1,000 labelled at random", True, labelled(60, 1000, lambda *_: 1)),
    Scenario("300 of 2,000 labelled at random", True, labelled(300, 2000, lambda *_: 1)),
    Scenario("950 of 1,000 labelled at random", True, labelled(950, 1000, lambda *_: 1)),
    Scenario("300 rows of 4 measurements", True, rows(lambda r: fine(r, 300))),
    Scenario("100 rows of 1 measurement", True, rows(lambda r: fine(r, 100, 1))),
    Scenario("300 rows, a third of them all 0", True, rows(lambda r: fine(r, 300) * (r.random((300, 1)) > 1 / 3))),
    Scenario("300 rows of 8 flags", True, rows(lambda r: r.random((300, 8)) < 0.2)),
    Scenario("300 rows of 3 codes and a long tail", True,
             rows(lambda r: np.c_[r.integers(4, size=(300, 3)), r.lognormal(0, 3, 300)])),
    Scenario("60 of 1,000, from the surer half", False, labelled(60, 1000, lambda _, rank, __: rank < 0.5)),
    Scenario("300 of 2,000, without the most doubtful tenth", False,
             labelled(300, 2000, lambda _, rank, __: rank < 0.9)),
    Scenario("300 of 2,000, the doubtful fifth twice as often", False,
             labelled(300, 2000, lambda _, rank, __: 1 + (rank > 0.8))),
    Scenario("300 of 2,000, those called positive twice as often", False,
             labelled(300, 2000, lambda mean, *_: 1 + (mean > 0.5))),
    Scenario("300 of 2,000, true positives three times as often", False,
             labelled(300, 2000, lambda _, __, truth: 1 + 2 * truth)),
    Scenario("100 rows, 1 to 3 times each", False, rows(lambda r: np.repeat(fine(r, 100), r.integers(1, 4, 100), 0))),
    Scenario("300 rows, 15 of them 4 times", False, rows(lambda r: np.repeat(fine(r, 300), [4] * 15 + [1] * 285, 0))),
    Scenario("150 rows twice, with noise of 0.01", False, rows(lambda r: noisy(r, 150, 2, 0.01))),
    Scenario("12 rows ten times, with noise of 0.01", False, rows(lambda r: noisy(r, 12, 10, 0.01))),
    Scenario("150 rows twice, with noise of 0.1", False, rows(lambda r: noisy(r, 150, 2, 0.1))),
]
# fmt: on


def simulate(scenario, trials):
    """The share of the samples that are refused."""
    random = np.random.default_rng(0)
    return float(np.mean([scenario.refuses(random) for _ in range(trials)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Sample | Honest | Refused |\n|---|---|---|")
    for each in SCENARIOS:
        print(
            f"| {each.name} | {'yes' if each.honest else 'no'} | {simulate(each, trials):.1%} |", flush=True
        )


if __name__ == "__main__":
    main()
