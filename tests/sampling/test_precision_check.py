"""float16 is held against float32 on the first items."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.sampling import precision_check
from tests.models.networks import export

HALF = {"device": "cpu", "engine": "torch", "precision": "float16"}
REFUSAL = "float16 has too few digits .* Remove --precision float16"


def places(count=24):
    return torch.tensor([47.6, 122.3, 12, 30]) + 0.003 * torch.randn(count, 4)


def late_centring():
    """The offset outlasts three products."""
    layers = [nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)]
    return nn.Sequential(*layers, nn.BatchNorm1d(3, 1e-9, momentum=1), nn.Dropout(0.2)), places()


def signal():
    layers = [nn.Conv1d(1, 4, 2), nn.Conv1d(4, 2, 2), nn.InstanceNorm1d(2, 1e-9)]
    return nn.Sequential(*layers, nn.Dropout(0.2), nn.Flatten()), 47.6 + 0.01 * torch.randn(24, 1, 8)


def outlines():
    """Only one of the channels has an offset, so the picture as a whole is not flat."""
    x = 0.1 * torch.randn(24, 2, 12, 12) + torch.tensor([310, 0])[:, None, None]
    return nn.Sequential(nn.Conv2d(2, 3, 3), nn.InstanceNorm2d(3), nn.Dropout(0.2)), x


def saved(make, folder):
    torch.manual_seed(0)
    network, x = make()
    with torch.no_grad():
        network(x)  # batch normalisation learns the offset
    return export(network.eval(), x, folder, "onnx-legacy"), x.numpy()


@pytest.mark.parametrize(
    ("make", "task"),
    [
        (late_centring, "multiclass"),
        (late_centring, "regression"),
        (signal, "multilabel"),
        (outlines, "segmentation"),
    ],
)
def test_digits_that_are_lost_deep_inside_are_refused(make, task, tmp_path, monkeypatch):
    path, x = saved(make, tmp_path)
    scorer = mcdcli.Scorer(path, task=task, **HALF)
    for _ in ("the first call", "and every later one"):
        with pytest.raises(mcdcli.McdcliError, match=REFUSAL):
            scorer.sample(x)
    monkeypatch.setattr(precision_check, "_ITEMS", 0)
    half, single = (mcdcli.Scorer(path, task=task, **flags).sample(x) for flags in (HALF, {}))
    assert np.abs(half - single).max() > 0.1


def test_the_command_keeps_an_earlier_output(cli, tmp_path):
    path, x = saved(late_centring, tmp_path)
    pd.DataFrame(x, columns=list("abcd")).to_csv(table := tmp_path / "places.csv", index=False)
    (output := tmp_path / "r.csv").write_text("earlier\n")
    flags = "score", path, table, "--task", "multiclass", "--device", "cpu", "--engine", "torch", "-o", output
    result = cli(*flags, "--precision", "float16")
    assert (result.exit_code, output.read_text()) == (1, "earlier\n")
    assert "Remove --precision float16" in " ".join(result.stderr.split())
    assert cli(*flags).exit_code == 0


def test_items_that_come_one_by_one_add_up(tmp_path):
    path, bad = saved(signal, tmp_path)
    scorer, good = mcdcli.Scorer(path, task="multilabel", **HALF), (bad - 47.6) * 100
    scorer.sample(good[:2])
    scorer.sample(bad[:1])  # one odd item ends no run
    with pytest.raises(mcdcli.McdcliError, match=REFUSAL):
        for at in range(1, 6):
            scorer.sample(bad[at : at + 1])


def test_only_the_first_items_are_tried_and_no_pass_changes(tmp_path, monkeypatch):
    tried, usual = [], precision_check.PrecisionCheck._shifts_of

    def counted(check, x):
        tried.append(len(x))
        return usual(check, x)

    monkeypatch.setattr(precision_check.PrecisionCheck, "_shifts_of", counted)
    path, x = saved(
        lambda: (nn.Sequential(nn.Conv2d(1, 2, 3), nn.Dropout()), torch.randn(3, 1, 8, 8)), tmp_path
    )
    scorer = mcdcli.Scorer(path, task="segmentation", **HALF)
    first, *_, last = (scorer.sample(x) for _ in range(4))
    assert tried == [3, 3, 2]
    np.testing.assert_array_equal(first, last)
