"""Inserted dropout equals the same network written with dropout modules, in every format."""

import numpy as np
import pytest
from torch import nn

import mcdcli
from tests.models.networks import export, prepared, slow_passes


def plain():
    convolutions = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.Flatten()]
    return nn.Sequential(*convolutions, nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 3))


def with_dropout_before(network, places, rate):
    layers = []
    for at, layer in enumerate(network):
        layers += [nn.Dropout(rate), layer] if at in places else [layer]
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize("route", ["scripted", "traced", "pt2-fixed", "onnx-legacy", "onnx-dynamo"])
def test_each_place_in_each_format(route, tmp_path):
    network, x = prepared(plain, (3, 6, 6))
    path = export(network, x, tmp_path, route)
    for where, places in {None: [6], "linear": [4, 6], "all": [2, 4, 6], "0,4": [0, 4]}.items():
        found = mcdcli.Scorer(path, task="regression", dropout=0.3, dropout_at=where).sample(x)
        np.testing.assert_allclose(
            found, slow_passes(with_dropout_before(network, places, 0.3), x), atol=1e-4
        )


@pytest.mark.parametrize("route", ["scripted", "onnx-legacy"])
def test_a_models_own_rates_are_overridden_or_added_to(route, tmp_path):
    network, x = prepared(plain, (3, 6, 6))
    own = with_dropout_before(network, [6], 0.1)
    path = export(own, x, tmp_path, route)
    overridden = mcdcli.Scorer(path, task="regression", dropout=0.5).sample(x)
    np.testing.assert_allclose(overridden, slow_passes(with_dropout_before(network, [6], 0.5), x), atol=1e-4)
    added = mcdcli.Scorer(path, task="regression", dropout=0.5, dropout_at="linear").sample(x)
    np.testing.assert_allclose(added, slow_passes(with_dropout_before(own, [4], 0.5), x), atol=1e-4)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.value, self.noise = nn.Linear(6, 8), nn.Linear(8, 1), nn.Linear(8, 1)

    def forward(self, x):
        hidden = self.body(x).tanh()
        return self.value(hidden), self.noise(hidden)


@pytest.mark.parametrize("route", ["scripted", "pt2-fixed", "onnx-legacy"])
def test_last_reaches_every_head(route, tmp_path):
    network, x = prepared(TwoHeads, (6,))
    scores = mcdcli.Scorer(
        export(network, x, tmp_path, route), dropout=0.3, variance_head="log-variance"
    ).score(x)
    hidden = nn.Sequential(network.body, nn.Tanh(), nn.Dropout(0.3), network.value).eval()
    np.testing.assert_allclose(scores.std, slow_passes(hidden, x)[..., 0].std(axis=0), atol=1e-4)
    assert (scores.aleatoric > 0).all()


def test_an_unknown_layer_names_the_nearest(tmp_path):
    with pytest.raises(mcdcli.UsageError, match="nearest is body"):
        mcdcli.Scorer(
            export(*prepared(TwoHeads, (6,)), tmp_path), dropout=0.3, dropout_at="bdy", output_name="0"
        )
