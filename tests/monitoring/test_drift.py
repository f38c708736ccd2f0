import warnings

import numpy as np
import pytest
from scipy.stats import fisher_exact

from mcdcli.monitoring.drift import fisher_p, warn_of_drift
from mcdcli.settings import Policy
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
        with warnings.catch_warnings(action="ignore"):
            return np.mean([warn_of_drift(policy, now, 300) for policy, now in policies])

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


def test_runs_of_one_item_add_up_to_a_warning(cli, tmp_path):
    policy = policy_for(DIGITS, tmp_path / "policy.toml", calibration_items=1000, calibration_referred=50)
    said = []
    for number in range(3):
        put(tmp_path / "in" / f"{number}.png", DOUBTFUL)
        flags = ["--config", policy, "-q", "--incremental", "-o", tmp_path / "r.csv"]
        said.append(cli("score", DIGITS, tmp_path / "in", *flags).stderr)
    assert said[:2] == ["", ""]
    assert "of the latest 3 items" in said[2]
