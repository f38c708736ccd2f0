"""Stochastic depth in torch's files: live where they hold its rate, and named where they hold only its module."""

import copy
from itertools import product

import numpy as np
import pytest
import torch
import torchvision
from torch import Tensor, nn
from torchvision.ops import StochasticDepth

import mcdcli
from mcdcli.models.network import Network
from mcdcli.settings import Settings
from mcdcli.upgrade.dropout import released_sites
from tests.models import networks
from tests.models.networks import described, export, prepared, slow_passes
from tests.models.test_matrix import PASSES, assert_same_distribution
from tests.models.torch.test_torch_files import raw

timm = pytest.importorskip("timm")
pytestmark = pytest.mark.filterwarnings("error::mcdcli.McdcliWarning")


def in_training(network, x):
    """(T, B, ...) from torch's training mode, with BatchNorm at rest. LayerDrop draws once a call."""
    network = copy.deepcopy(network).train()
    for module in network.modules():
        module.training &= not isinstance(module, nn.modules.batchnorm._BatchNorm)
    torch.manual_seed(1)
    with torch.no_grad():
        return np.array([network(x.clone()).numpy() for _ in range(PASSES)])


class Block(nn.Module):
    def __init__(self, path=None, rate=0.3, head=0.1):
        super().__init__()
        self.first, self.inner, self.last = nn.Linear(6, 8), nn.Linear(8, 8), nn.Linear(8, 3)
        self.path, self.drop, self.rate = path or nn.Identity(), nn.Dropout(head), rate

    def middle(self, x):
        return x + self.path(self.inner(x).tanh())

    def forward(self, x):
        return self.last(self.drop(self.middle(self.first(x))))


def floored(x: Tensor, rate: float, training: bool):
    """As transformers and older timm have it."""
    if rate == 0.0 or not training:
        return x
    noise = 1 - rate + torch.rand([x.size(0), 1], dtype=x.dtype)
    noise.floor_()
    return x.div(1 - rate) * noise


class Floored(Block):
    def middle(self, x):
        return x + floored(self.inner(x).tanh(), self.rate, self.training)


class Levit(Block):
    def middle(self, x):
        if self.training and self.rate > 0:
            return x + self.inner(x) * torch.rand(x.size(0), 1).ge_(self.rate).div(1 - self.rate).detach()
        return x + self.inner(x)


class GuardedTwice(Block):
    def middle(self, x):
        path = self.inner(x).tanh()
        if self.training:
            path = self.path(path)
        return x + path


class LayerDrop(Block):
    def middle(self, x):
        if not (self.training and torch.rand(1).item() <= self.rate):
            x += self.path(self.inner(x).tanh())
        return x


class DrawsFirst(Block):
    def middle(self, x):
        chance = torch.rand([])
        if self.training and bool(chance < self.rate):
            return x
        return self.inner(x).tanh()


class InABranch(Block):
    def middle(self, x):
        if x.dim() == 2:
            return x + self.path(self.inner(x).tanh())
        return x


LIVE = {
    "in a branch": lambda: InABranch(timm.layers.DropPath(0.3)),
    "timm": lambda: Block(timm.layers.DropPath(0.3)),
    "unscaled": lambda: Block(timm.layers.DropPath(0.3, scale_by_keep=False)),
    "torchvision": lambda: Block(StochasticDepth(0.3, "row")),
    "whole batch": lambda: Block(StochasticDepth(0.3, "batch")),
    "floored": Floored,
    "levit": Levit,
    "guarded twice": lambda: GuardedTwice(StochasticDepth(0.3, "row")),
    "layerdrop": LayerDrop,
    "layerdrop and path": lambda: LayerDrop(StochasticDepth(0.2, "row")),
    "drawn first": DrawsFirst,
}


@pytest.mark.parametrize("name", LIVE)
def test_a_script_spreads_as_in_training(name, tmp_path):
    network, x = prepared(LIVE[name], (6,))
    path = export(network, x, tmp_path)
    assert_same_distribution(raw(path, x[:2], passes=PASSES), in_training(network, x[:2]))
    np.testing.assert_allclose(raw(path, x[:1], engine="torch"), raw(path, x)[:, :1], atol=1e-4)


@pytest.mark.parametrize("name", ["torchvision", "unscaled", "layerdrop"])
def test_old_figures_come_with_the_released_sites(name, tmp_path):
    network, x = prepared(LIVE[name], (6,))
    path = export(network, x, tmp_path)
    assert released_sites(path, Settings()) == ("drop",)
    np.testing.assert_allclose(raw(path, x, only_dropout="drop"), slow_passes(network, x), atol=1e-5)
    assert released_sites(path, Settings(only_dropout=("drop",))) == ()
    assert released_sites(path, Settings(only_dropout=("*",))) == ("drop",)


def test_a_rate_for_single_values_leaves_stochastic_depth_alone(tmp_path):
    network, x = prepared(lambda: Block(StochasticDepth(0.3, "row"), head=0.0), (6,))
    path = export(network, x, tmp_path)
    assert [(site.name, site.rate) for site in described(path, dropout=0.5).sites] == [
        ("path", 0.3),
        ("before last", 0.5),
    ]
    assert released_sites(path, Settings(dropout=0.5)) == ("before last",)
    with pytest.raises(mcdcli.McdcliError, match=r"calibrate.*--rescore"):
        released_sites(path, Settings(ensemble=(path,)))


def test_other_models_need_no_loading_to_keep_their_figures(samples, monkeypatch):
    monkeypatch.setattr(Network, "__init__", lambda *_, **__: pytest.fail("a model was loaded"))
    for path in (samples / "digits/digits.pt", *samples.glob("*/*.onnx")):
        assert released_sites(path, Settings()) == ()


class Noisy(Block):
    def middle(self, x):
        if self.training:
            x = x + torch.rand_like(x)
            if torch.rand(1).item() < 0.5:
                x = x.flip(1)
        return x


@pytest.mark.parametrize(
    "make",
    [
        Noisy,
        lambda: LayerDrop(rate=0.0),
        lambda: Floored(rate=0.0),
        lambda: Block(StochasticDepth(0.0, "row")),
    ],
)
def test_noise_and_rates_of_zero_stay_off_in_silence(make, tmp_path):
    network, x = prepared(make, (6,))
    path = export(network, x, tmp_path)
    np.testing.assert_allclose(raw(path, x), slow_passes(network, x), atol=1e-4)
    assert released_sites(path, Settings()) == ()


class Shifted(Block):
    def middle(self, x):
        if self.training:
            x = self.path(x + 1)
        return x


def blocks():
    layers = [nn.Conv2d(3, 4, 1), timm.layers.DropBlock2d(0.2, 3), timm.layers.DropPath(0.1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Dropout(0.2), nn.Linear(64, 3))


@pytest.mark.parametrize(
    ("make", "shape", "route", "name", "live"),
    [
        (lambda: Shifted(StochasticDepth(0.3, "row")), (6,), "scripted", "path", ["drop"]),
        (blocks, (3, 4, 4), "scripted", "1", ["2", "4"]),
        (LIVE["timm"], (6,), "traced", "path", ["drop"]),
        (networks.efficientnet, (3, 16, 16), "traced", "features.2.1.stochastic_depth", ["classifier.0"]),
        (networks.efficientnet, (3, 16, 16), "pt2-fixed", "features.1.0.stochastic_depth", ["classifier.0"]),
        (
            networks.Encoder,
            (5, 8),
            "traced",
            "layer.self_attn",
            ["layer.dropout1", "layer.dropout", "layer.dropout2"],
        ),
    ],
)
def test_what_cannot_be_revived_is_named_unless_it_was_turned_off(make, shape, route, name, live, tmp_path):
    path = export(*prepared(make, shape), tmp_path, route)
    (words,) = described(path).inactive_dropout
    assert words.startswith(name) and [site.name for site in described(path).sites] == live
    assert described(path, only_dropout=("last",)).inactive_dropout == ()
    assert described(path, only_dropout=("*",)).inactive_dropout == (words,)


@pytest.mark.parametrize(
    ("name", "route"),
    [
        *product(["timm", "torchvision", "floored"], ["traced", "pt2-fixed", "onnx-legacy"]),
        ("levit", "pt2-fixed"),
        ("timm", "onnx-dynamo"),
    ],
)
def test_a_recording_with_it_on_spreads_as_in_training(name, route, tmp_path, monkeypatch):
    network, x = prepared(LIVE[name], (6,))
    monkeypatch.setattr(networks, "with_dropout_active", lambda network: network)
    path = export(network.train(), x, tmp_path, route)
    assert_same_distribution(raw(path, x[:2], passes=PASSES), in_training(network, x[:2]))


def test_torchvisions_own_networks_are_scripted_with_theirs(tmp_path):
    row = torchvision.models.convnext.CNBlockConfig
    network, x = prepared(lambda: torchvision.models.ConvNeXt([row(8, None, 3)], 0.4, 1.0, 3), (3, 8, 8))
    sites = described(export(network, x, tmp_path)).sites
    assert [(site.name, site.rate) for site in sites] == [
        ("features.1.1.stochastic_depth", 0.2),
        ("features.1.2.stochastic_depth", 0.4),
    ]
