import re
import warnings
from datetime import date
from itertools import count

import numpy as np
import pytest
from scipy.stats import fisher_exact

from benchmarks import watching
from mcdcli.monitoring.drift import fisher_p, watch_run, watch_runs
from mcdcli.scoring.tally import Tally
from mcdcli.settings import Policy, Settings
from tests.labelled_study import regression_study, write_csv
from tests.scenes import DIGITS, DOUBTFUL, SURE, policy_for, put


def test_the_test_is_fishers():
    random = np.random.default_rng(0)
    for _ in range(100):
        count, other = map(int, random.integers(1, 10 ** random.integers(1, 5), 2))
        hits, other_hits = (int(random.binomial(n, random.choice([0, 0.1, 0.12, 1]))) for n in (count, other))
        table = [[hits, count - hits], [other_hits, other - other_hits]]
        tail = min(fisher_exact(table, side).pvalue for side in ("less", "greater"))
        assert fisher_p(hits, count, other_hits, other) == pytest.approx(min(1, 2 * tail), 1e-6, 1e-200)


def test_false_alarms_are_rare_and_a_real_shift_is_found():
    random = np.random.default_rng(0)

    def alarms(share):
        draws = zip(
            random.binomial(500, 0.2, 2000).tolist(), random.binomial(300, share, 2000).tolist(), strict=True
        )
        policies = (
            (Policy((), 1, calibration_items=500, calibration_referred=seen), now) for seen, now in draws
        )
        tallies = [(policy, Tally(scored=300, referred=now)) for policy, now in policies]
        with warnings.catch_warnings(action="ignore"):
            for policy, tally in tallies:
                watch_run(Settings(policy=policy), tally)
        return np.mean([tally.drift for _, tally in tallies])

    assert alarms(0.2) <= 0.003
    assert alarms(0.4) > 0.98
    assert alarms(0.04) > 0.98


@pytest.mark.parametrize(("picture", "warned"), [(DOUBTFUL, True), (SURE, False)], ids=["shifted", "steady"])
def test_a_run_warns_even_when_quiet(cli, tmp_path, picture, warned):
    policy = policy_for(DIGITS, tmp_path / "policy.toml", calibration_items=1000, calibration_referred=50)
    for number in range(10):
        put(tmp_path / "in" / f"{number}.png", picture)
        put(
            tmp_path / "in" / f"{number}_broken.png", b""
        )  # calibration saw none of these, so they do not count
    result = cli("score", DIGITS, tmp_path / "in", "--config", policy, "-q")
    assert result.exit_code == 3
    assert ("100.0% of this run's 10 items were referred, against 5.0%" in result.stderr) == warned
    assert ("may no longer hold" in result.stderr) == warned


def test_a_change_is_soon_reported_and_steady_items_are_not():
    assert watching.reported(60, 0.2, history=750) >= 0.9
    assert watching.false_alarms(6, 0.5).sum() <= 6 / 2


@pytest.fixture
def cron(cli, tmp_path):
    """Runs on one more picture, and gives what was said and the gauge."""
    policy = policy_for(DIGITS, tmp_path / "policy.toml", calibration_items=1000, calibration_referred=50)
    numbers, gauges = count(), tmp_path / "m.prom"

    def run(picture, *flags):
        if picture:
            put(tmp_path / "in" / f"{next(numbers)}.png", picture)
        flags = (
            "--config",
            policy,
            "-q",
            "--incremental",
            "-o",
            tmp_path / "r.csv",
            "--metrics-file",
            gauges,
            *flags,
        )
        words = cli("score", DIGITS, tmp_path / "in", *flags).stderr
        return words, int(re.search(r"^mcdcli_drift\S* (\d)", gauges.read_text(), re.MULTILINE)[1])

    return run


def test_runs_of_one_item_add_up_to_one_warning_and_the_gauge_follows(cron):
    assert [cron(SURE) for _ in range(3)] == [("", 0)] * 3
    said, gauges = zip(*(cron(DOUBTFUL) for _ in range(8)), strict=True)
    assert gauges == (0,) * 4 + (1,) * 4 and list(map(bool, said)) == [at == 4 for at in range(8)]
    assert f"100.0% of the 5 items since {date.today()}" in said[4] and "against 5.0% of 1,000" in said[4]
    assert cron(None) == cron(None, "--rescore") == ("", 1)
    assert cron(None, "--threshold", "std=0.5")[1] == 1  # refused


def test_an_alarm_ends_with_its_cause_or_with_a_new_policy():
    random = np.random.default_rng(0)
    clinic = watching.Clinic(random, 0.5)
    assert [clinic.warnings_in(1500, share) for share in (0.5, 0.2, 0.2, 0.5, 0.2)] == [0, 1, 0, 0, 1]
    tally, renewed = Tally(), Policy((), 1, calibration_items=400, calibration_referred=80)
    watch_runs(Settings(policy=renewed), tally, clinic._memory, True)
    assert tally.drift is False


def test_a_run_by_hand_does_not_use_up_the_warning(cron):
    cron(SURE, "--print-referrals")
    assert "may no longer hold" in [cron(DOUBTFUL) for _ in range(5)][-1][0]
    assert "may no longer hold" in cron(None, "--print-referrals")[0]
    assert cron(None, "--print-referrals") == ("", 1)


def test_spot_checks_are_no_referrals(cron):
    assert [cron(SURE, "--spot-check", 1) for _ in range(8)] == [("", 0)] * 8


@pytest.mark.parametrize("checks", [0.02, 0])
def test_a_coverage_policy_notices_inputs_that_move_within_their_limits(cli, tmp_path, checks):
    study, policy, table = regression_study(tmp_path, count=1000), tmp_path / "p.toml", tmp_path / "t.csv"
    header, *rows = [line.split(",") for line in study.table.read_text().splitlines()]
    flags = "--labels", "truth", "--coverage", 0.9, "--input-checks", checks, "-o", policy
    cli("calibrate", study.model, write_csv(table, [header, *rows[:400]]), *flags)
    rows = rows[400:700] + [
        [name, a, abs(float(b)) + (0.5 if checks else 3), *rest] for name, a, b, *rest in rows[700:]
    ]
    said = []
    for end in range(30, 601, 30):
        flags = "--config", policy, "-q", "--incremental", "--settle", 0, "-o", tmp_path / "r.csv"
        said.append(cli("score", study.model, write_csv(table, [header, *rows[:end]]), *flags).stderr)
    (warning,) = filter(None, said)
    assert 10 <= said.index(warning) < 14 and ("had column b above" if checks else "had std above") in warning
    for part, warned in ((rows[:300], False), (rows[300:], True)):
        done = cli("score", study.model, write_csv(table, [header, *part]), "--config", policy, "-q")
        assert ("may no longer hold" in done.stderr) == warned


def test_a_later_change_is_told_while_an_earlier_one_stands():
    clinic = watching.Clinic(np.random.default_rng(0), 0.5, columns=3)
    steps = (0.5, 0), (0.2, 0), (0.2, 0), (0.2, 2), (0.2, 2)
    assert [clinic.warnings_in(450, *each) for each in steps] == [0, 1, 0, 1, 0]


def test_one_change_that_moves_two_quantities_is_told_once():
    random = np.random.default_rng(0)
    assert {watching.Clinic(random, 0.5, columns=3).warnings_in(1500, 0.2, 1) for _ in range(20)} == {1}
