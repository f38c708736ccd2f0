"""How soon `audit` and the drift test speak, and how often they are wrong, where the truth is known.

    python -m benchmarks.watching [--trials 2000]

Everything is seeded.
"""

import argparse
import warnings

import numpy as np

from mcdcli.checks.quartiles import Quartiles, usual_rows
from mcdcli.monitoring.audit.verdicts import BROKEN, HOLDS, Counts, Risks, verdict_on
from mcdcli.monitoring.drift import watch_runs
from mcdcli.scoring.tally import Tally
from mcdcli.settings import Policy, Settings

PROMISED, WEEKS, RUN, CALIBRATED_ON = 0.05, 52, 15, 400


def audited_years(error, verdict, picks_a_week, weeks, referred, trials):
    """The share of years in which some weekly audit gives this verdict. `error` is among those let through."""
    random, said = np.random.default_rng(0), 0
    for _ in range(trials):
        kept = random.binomial(picks_a_week, 1 - referred, weeks)
        looks = zip(random.binomial(kept, error).cumsum().tolist(), kept.cumsum().tolist(), strict=True)
        said += any(verdict_on(Counts(*seen), PROMISED, Risks(0.05, 0.05)) == verdict for seen in looks)
    return said / trials


class Clinic:
    """A policy from 400 items, and the runs under it. Items have `columns` normal features."""

    def __init__(self, random, share, columns=0):
        self._random, self._columns, self._memory = random, columns, None
        names = [f"column {at}" for at in range(columns)]
        usual = (
            usual_rows("range", names, random.standard_normal((CALIBRATED_ON, columns))) if columns else []
        )
        referred = int(random.binomial(CALIBRATED_ON, share))
        policy = Policy((), 1, calibration_items=CALIBRATED_ON, calibration_referred=referred, usual=usual)
        self._settings, self._quartiles = Settings(policy=policy), Quartiles(usual)

    def warnings_in(self, items, share, shift=0):
        """`shift` moves the first feature, in standard deviations."""
        with warnings.catch_warnings(record=True, action="always") as caught:
            for _ in range(items // RUN):
                cells = self._random.standard_normal((RUN, self._columns)) + shift * (
                    np.arange(self._columns) == 0
                )
                tally = Tally(scored=RUN, referred=int(self._random.binomial(RUN, share)))
                tally.outside = self._quartiles.outside({"range": cells})
                self._memory = watch_runs(self._settings, tally, self._memory, True)
        return len(caught)


def reported(trials, share, shift=0, columns=0, within=150, history=1500):
    """The share of clinics that are warned of a change from 50% referred, after a steady history."""
    random, warned = np.random.default_rng(0), 0
    for _ in range(trials):
        clinic = Clinic(random, 0.5, columns)
        clinic.warnings_in(history, 0.5)
        warned += bool(clinic.warnings_in(within, share, shift))
    return warned / trials


def false_alarms(trials, share, columns=0):
    """For each clinic, in 50,000 steady items."""
    random = np.random.default_rng(1)
    return np.array([Clinic(random, share, columns).warnings_in(50_000, share) for _ in range(trials)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    print("| Audit, of a promise of 5% | None referred | 20% referred | 50% referred |\n|---|---|---|---|")
    for name, *case in (
        ("5% wrong: ever called broken, at 10 picks a week", 0.05, BROKEN, 10, WEEKS),
        ("5% wrong: ever called broken, at 200 picks a week", 0.05, BROKEN, 200, WEEKS),
        ("5.1% wrong: ever said to hold, at 200 picks a week", 0.051, HOLDS, 200, WEEKS),
        ("15% wrong: called broken within 200 picks", 0.15, BROKEN, 10, 20),
        ("1% wrong: said to hold within 400 picks", 0.01, HOLDS, 10, 40),
    ):
        shares = (f"{audited_years(*case, referred, trials):.1%}" for referred in (0, 0.2, 0.5))
        print(f"| {name} | {' | '.join(shares)} |", flush=True)
    print("\n| Drift | |\n|---|---|")
    print(
        f"| From 50% to 20% referred: reported within 150 items | {reported(trials, 0.2):.1%} |", flush=True
    )
    print(
        f"| From 50% to 35%: within 1,500 items | {reported(trials // 4, 0.35, within=1500):.1%} |",
        flush=True,
    )
    moved = reported(trials // 10, 0.5, shift=1, columns=10, within=300)
    print(f"| One of 10 columns moves by a standard deviation: within 300 items | {moved:.1%} |", flush=True)
    for share, columns, count in ((0.5, 0, trials // 4), (0.05, 0, trials // 4), (0.5, 10, trials // 20)):
        alarms = false_alarms(count, share, columns)
        name = f"False alarms in 50,000 items, at {share:.0%} referred and {columns} columns"
        print(
            f"| {name} | {alarms.mean():.3f} on average; at most {alarms.max()} in {count} trials |",
            flush=True,
        )


if __name__ == "__main__":
    main()
