"""Masks that a script spells out in its own way are live or named, and never silently off."""

import numpy as np
import pytest
import torch

from mcdcli.settings import Settings
from mcdcli.upgrade.dropout import released_sites
from tests.models.networks import described, export, prepared, slow_passes
from tests.models.test_matrix import PASSES, assert_same_distribution
from tests.models.torch.test_stochastic_depth import Block, in_training
from tests.models.torch.test_torch_files import raw


class Chosen(Block):
    def middle(self, x):
        path = self.inner(x)
        if self.training:
            path = torch.where(
                torch.rand_like(path) < self.rate, torch.zeros_like(path), path / (1 - self.rate)
            )
        return x + path


class Negated(Block):
    def middle(self, x):
        path = self.inner(x)
        if self.training:
            path = torch.where(~(torch.rand(x.size(0), 1) < self.rate), path, 0.0)
        return x + path


class RateOfZeroInEval(Block):
    def middle(self, x):
        rate = self.rate if self.training else 0.0
        return x + self.inner(x) * (torch.rand_like(x) >= rate).float() / (1 - rate)


@pytest.mark.parametrize("make", [Chosen, Negated, RateOfZeroInEval])
def test_a_plain_mask_spreads_as_in_training(make, tmp_path):
    network, x = prepared(make, (6,))
    path = export(network, x, tmp_path)
    assert_same_distribution(raw(path, x[:2], passes=PASSES), in_training(network, x[:2]))
    assert released_sites(path, Settings()) == ("drop",)
    np.testing.assert_allclose(raw(path, x, only_dropout="drop"), slow_passes(network, x), atol=1e-4)


class Coin(Block):
    def middle(self, x):
        return x * torch.randint(0, 2, [x.size(0), 8]).float() * 2 if self.training else x


class Gaussian(Block):
    def middle(self, x):
        return x * (1 + self.rate * torch.randn_like(x)) if self.training else x


class Variational(Block):
    def middle(self, x):
        return x + torch.randn_like(x) * self.inner(x).exp() if self.training else x


class Brightened(Block):
    def forward(self, x):
        if self.training:
            x = x * (0.8 + 0.4 * torch.rand(x.size(0), 1))
        return self.last(self.drop(self.first(x)))


@pytest.mark.parametrize(("make", "count"), [(Coin, 1), (Gaussian, 1), (Variational, 0), (Brightened, 0)])
def test_other_dropout_is_named_and_noise_is_not(make, count, tmp_path):
    description = described(export(*prepared(make, (6,)), tmp_path))
    assert len(description.inactive_dropout) == count
    assert [site.name for site in description.sites] == ["drop"]
