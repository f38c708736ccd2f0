"""float16 is held against float32 on the first items."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.sampling import precision_check
from tests.models.networks import export
from tests.scenes import rows_of

SINGLE = {"device": "cpu", "engine": "torch"}
HALF = SINGLE | {"precision": "float16"}
GIVES_UP = "the run goes on in float32"


def late_centring():
    """The offset outlasts three products."""
    layers = [nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)]
    x = torch.tensor([47.6, 122.3, 12, 30]) + 0.003 * torch.randn(24, 4)
    return nn.Sequential(*layers, nn.BatchNorm1d(3, 1e-9, momentum=1), nn.Dropout(0.2)), x


def signal():
    layers = [nn.Conv1d(1, 4, 2), nn.Conv1d(4, 2, 2), nn.InstanceNorm1d(2, 1e-9)]
    return nn.Sequential(*layers, nn.Dropout(0.2), nn.Flatten()), 47.6 + 0.01 * torch.randn(24, 1, 8)


def small_lesion():
    """Only one channel has an offset, so the picture is not flat. Nearly all of it is sure to be background."""
    first, last = nn.Conv2d(2, 1, 3, padding=1, bias=False), nn.Conv2d(1, 1, 1)
    with torch.no_grad():
        first.weight.zero_()[0, 0, 1, 1] = 1
        last.weight.fill_(0.5)
        last.bias.fill_(-14)
    x = 0.01 * torch.randn(10, 2, 64, 64) + torch.tensor([310, 0])[:, None, None]
    x[:, 0, 9:11, 9:11] += 0.3
    return nn.Sequential(first, nn.InstanceNorm2d(1), nn.Dropout(0.1), last), x


class LossyNoise(nn.Module):
    """The value is sound, and only the log-variance loses its digits."""

    def __init__(self):
        super().__init__()
        self.value, self.noise = nn.Sequential(nn.Dropout(0.2), nn.Linear(4, 1)), late_centring()[0][:-1]

    def forward(self, x):
        return torch.cat([self.value(x), self.noise(x)[:, :1]], 1)


def saved(make, folder):
    torch.manual_seed(0)
    network, x = make()
    with torch.no_grad():
        network(x)  # batch normalisation learns the offset
    return export(network.eval(), x, folder, "onnx-legacy"), x.numpy()


def figures(scores):
    return np.stack([scores.mean, scores.std, scores.aleatoric])


@pytest.mark.parametrize(
    ("make", "flags"),
    [
        (late_centring, {"task": "multiclass"}),
        (late_centring, {"task": "regression"}),
        (signal, {"task": "multilabel"}),
        (small_lesion, {"task": "segmentation"}),
        (lambda: (LossyNoise(), late_centring()[1]), {"task": "regression", "variance_head": "log-variance"}),
    ],
)
def test_a_run_that_loses_digits_deep_inside_goes_on_in_float32(make, flags, tmp_path, monkeypatch):
    path, x = saved(make, tmp_path)
    expected, scorer = mcdcli.Scorer(path, **flags, **SINGLE).score(x), mcdcli.Scorer(path, **flags, **HALF)
    with pytest.warns(mcdcli.McdcliWarning, match=GIVES_UP) as warned:
        found = [scorer.score(x), scorer.score(x)]
    assert len(warned) == 1
    for scores in found:
        np.testing.assert_array_equal(figures(scores), figures(expected))
    monkeypatch.setattr(precision_check, "_ITEMS", 0)
    unchecked = mcdcli.Scorer(path, **flags, **HALF).score(x)
    assert np.nanmax(np.abs(figures(unchecked) - figures(expected))) > 0.02


def test_the_command_says_which_precision_it_ran_in(cli, tmp_path):
    path, x = saved(late_centring, tmp_path)
    pd.DataFrame(x, columns=list("abcd")).to_csv(table := tmp_path / "places.csv", index=False)
    flags = "score", path, table, "--task", "multiclass", "--device", "cpu", "--engine", "torch"
    half, single = cli(*flags, "--precision", "float16"), cli(*flags)
    assert half.exit_code == 0 and rows_of(half.stdout) == rows_of(single.stdout)
    said = " ".join(half.stderr.split())
    assert GIVES_UP in said and "The model ran on torch (cpu)." in said


def test_a_policy_holds_the_precision_that_it_was_calibrated_in(tmp_path):
    path, x = saved(late_centring, tmp_path)
    with pytest.warns(mcdcli.McdcliWarning, match=GIVES_UP):
        flags = {"task": "multiclass", "refer_rate": 0.5, "input_checks": 0, **HALF}
        mcdcli.calibrate(path, x, output=tmp_path / "policy.toml", **flags)
    assert "float16" not in (tmp_path / "policy.toml").read_text()
    assert len(mcdcli.score(path, x, config=tmp_path / "policy.toml")) == len(x)


@pytest.mark.parametrize("top", [0, np.nan])
def test_blank_rows_at_the_top_hide_nothing(top, tmp_path):
    path, x = saved(signal, tmp_path)
    x[:10] = top
    with pytest.warns(mcdcli.McdcliWarning, match=GIVES_UP):
        mcdcli.Scorer(path, task="multilabel", missing="nan", **HALF).sample(x)


def test_one_item_among_sound_or_blank_ones_is_enough(tmp_path):
    path, bad = saved(signal, tmp_path)
    scorer = mcdcli.Scorer(path, task="multilabel", **HALF)
    scorer.sample((bad[:3] - 47.6) * 100)
    with pytest.warns(mcdcli.McdcliWarning, match=GIVES_UP):
        scorer.sample(np.concatenate([bad[:4] * 0, bad[:1]]))


@pytest.mark.filterwarnings("error::mcdcli.McdcliWarning")
def test_a_sound_run_tries_only_its_first_items_and_stays_in_float16(tmp_path, monkeypatch):
    tried, usual = [], precision_check._class_moves
    monkeypatch.setattr(
        precision_check, "_class_moves", lambda *both: tried.append(len(both[0].finite)) or usual(*both)
    )
    path, x = saved(
        lambda: (nn.Sequential(nn.Conv2d(1, 2, 3), nn.Dropout()), torch.randn(3, 1, 8, 8)), tmp_path
    )
    half, single = (mcdcli.Scorer(path, task="segmentation", **flags) for flags in (HALF, SINGLE))
    first, *_, last = (half.sample(x) for _ in range(4))
    assert tried == [3, 3, 2]
    np.testing.assert_array_equal(first, last)
    assert 0 < np.abs(last - single.sample(x)).max() < 0.01
