import numpy as np
import pytest
from sklearn.covariance import LedoitWolf

from mcdcli.checks.novelty import MAX_WIDTH, fit_novelty, held_out_distances, novelty_limit
from mcdcli.models.stages import in_runs


def ordinary(random, count, width=120):
    return np.maximum(
        random.normal(size=(count, width)) * np.linspace(0.5, 2, width) + random.normal(size=(count, 1)), 0
    )


@pytest.mark.parametrize("count", [30, 600])
def test_distances_are_scikit_learns(count):
    random = np.random.default_rng(0)
    features, new = ordinary(random, count), ordinary(random, 20)
    expected = np.sqrt(LedoitWolf().fit(features).mahalanobis(new))
    assert fit_novelty(features).distance(new) == pytest.approx(expected, rel=1e-4)


def test_the_rate_holds_for_new_items_though_there_are_more_features_than_items():
    random, honest, in_sample = np.random.default_rng(1), [], []
    for _ in range(25):
        features = ordinary(random, 100)
        novelty = fit_novelty(features)
        new = novelty.distance(ordinary(random, 1000))
        honest.append((new > novelty_limit(held_out_distances(features), 0.05)).mean())
        in_sample.append((new > novelty_limit(novelty.distance(features), 0.05)).mean())
    assert 0.02 < np.mean(honest) < 0.06
    assert np.mean(in_sample) > 0.5


def test_the_limit_is_the_conformal_rank():
    assert novelty_limit(np.arange(1.0, 200), 0.01) == 198
    assert novelty_limit(np.arange(1.0, 20), 0.01) == 19


def test_wide_features_are_capped():
    features = np.random.default_rng(2).normal(size=(12, 2 * MAX_WIDTH))
    assert in_runs(features, MAX_WIDTH) == pytest.approx(features.reshape(12, -1, 2).mean(axis=2))
    assert in_runs(np.ones((1, MAX_WIDTH + 7)), MAX_WIDTH) == pytest.approx(np.ones((1, MAX_WIDTH)))
    novelty = fit_novelty(features)
    assert novelty.covariance.shape == (MAX_WIDTH, MAX_WIDTH)
    assert novelty.distance(features) == pytest.approx(novelty.distance(in_runs(features, MAX_WIDTH)))


def test_a_unit_that_never_fired_makes_an_item_novel_when_it_does():
    features = np.c_[np.random.default_rng(3).normal(size=(500, 3)), np.zeros(500)]
    near, far, broken = fit_novelty(features).distance(
        np.array([[1, 1, 1, 0], [1, 1, 1, 3], [np.nan, 0, 0, 0]])
    )
    assert near < 2 < 10 < far < np.inf
    assert np.isnan(broken)
