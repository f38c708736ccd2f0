import numpy as np
import pytest

from mcdcli.evaluation import bootstrap
from mcdcli.evaluation.bootstrap import Bootstrap
from mcdcli.metrics import weighted


def means(columns):
    return lambda which: (
        lambda weights: {at: weighted.mean(each[which], weights) for at, each in enumerate(columns)}
    )


@pytest.mark.parametrize("most", [10_000, 500])
def test_the_interval_of_a_mean_is_the_normal_one(monkeypatch, most):
    monkeypatch.setattr(bootstrap, "MOST_ITEMS", most)
    values = np.random.default_rng(0).normal(3, 2, 4000)
    found = Bootstrap(means([values]), 4000, 0).estimate(0)
    assert found.value == pytest.approx(values.mean())
    assert [found.value - found.low, found.high - found.value] == pytest.approx(
        [1.96 * 2 / 4000**0.5] * 2, rel=0.15
    )


def test_pairing_finds_a_gap_that_the_separate_intervals_hide():
    random = np.random.default_rng(1)
    values = random.normal(size=200)
    resampled = Bootstrap(means([values, values + random.normal(0.02, 0.01, 200)]), 200, 0)
    assert resampled.estimate(1).low < resampled.estimate(0).value
    assert 0.015 < resampled.difference(1, 0).low < resampled.difference(1, 0).high < 0.025


def test_the_best_of_eight_equals_seldom_wins_by_luck():
    random, alone, together = np.random.default_rng(2), 0, 0
    for _ in range(150):
        resampled = Bootstrap(means([np.zeros(80), *random.normal(size=(8, 80))]), 80, 0)
        alone += any(resampled.difference(at, 0).low > 0 for at in range(1, 9))
        together += any(gap.low > 0 for gap in resampled.differences(range(1, 9), 0))
    assert together <= 9 < alone
