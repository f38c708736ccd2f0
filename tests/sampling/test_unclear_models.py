"""Outputs that may be a regression's, and dropout that stays off."""

import numpy as np
import pytest
import torch
from torch import nn

import mcdcli
from tests.inputs.encoding.census import saved, seeded
from tests.models import graphs
from tests.scenes import IMAGES, put


def test_a_table_model_with_bare_outputs_needs_its_task(tmp_path):
    model, table = graphs.write(tmp_path), put(tmp_path / "t.csv", "a,b,c,d\n1,2,3,4\n")
    for call in (lambda: mcdcli.score(model, table), lambda: mcdcli.Scorer(model).score(graphs.X)):
        with pytest.raises(mcdcli.UsageError, match="--task multiclass or --task regression"):
            call()
    assert mcdcli.inspect(model)["command"].endswith("--task TASK")
    named = graphs.HIDDEN + graphs.DROPOUT + "logits = MatMul(d, w2)", "(float[N,4] x) => (float[N,3] logits)"
    wanted = mcdcli.score(model, table, task="multiclass")
    assert mcdcli.score(graphs.write(tmp_path, *named, name="named.onnx"), table) == wanted


@pytest.mark.parametrize(("bias", "is_refused"), [([0.2, -0.1], False), ([-9, 9], False), ([55, 130], True)])
def test_a_picture_model_far_from_zero_needs_its_task(tmp_path, bias, is_refused):
    net = seeded(
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 8), nn.Tanh(), nn.Dropout(0.3), nn.Linear(8, 2))
    )
    net[-1].bias.data = torch.tensor(bias, dtype=torch.float32)
    model = saved(net, (torch.zeros(2, 1, 28, 28),), "onnx", tmp_path, ["x"])
    assert ("--task TASK" in mcdcli.inspect(model, pixels="unit")["command"]) == is_refused
    if is_refused:
        with pytest.raises(mcdcli.UsageError, match="regression's values"):
            mcdcli.score(model, IMAGES, pixels="unit", classes="age,pressure")
    else:
        assert np.isfinite(mcdcli.score(model, IMAGES, pixels="unit")["entropy"]).all()


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.last = nn.Linear(4, 8), nn.Linear(8, 2)
        self.usual, self.rare = nn.Dropout(0.3), nn.Dropout(0.5)

    def forward(self, x):
        h = self.usual(self.hidden(x))
        if x.size(1) > 100:
            h = self.rare(h)
        return self.last(h).softmax(1)


def test_dropout_that_stays_off_rules_out_the_default_threshold(cli, tmp_path):
    torch.jit.script(seeded(Branching).eval()).save(model := tmp_path / "m.pt")
    table = put(tmp_path / "t.csv", "id,a,b,c,d\n" + "".join(f"r{at},{at},2,3,4\n" for at in range(60)))
    for flags in ((), ("-o", tmp_path / "r.csv", "--incremental")):
        done = cli("score", model, table, *flags)
        assert done.exit_code == 2 and "stays off" in done.stderr and "--threshold" in done.stderr
    with pytest.raises(mcdcli.UsageError, match="default threshold"):
        mcdcli.Scorer(model).score(graphs.X)
    assert mcdcli.Scorer(model).sample(graphs.X).shape == (20, 5, 1)
    done = cli("score", model, table, "--threshold", 0.05)
    assert done.exit_code == 0 and "stays off" in done.stderr
    assert cli("calibrate", model, table, "--refer-rate", 0.5, "-o", tmp_path / "p.toml").exit_code == 0
    assert cli("score", model, table, "--config", tmp_path / "p.toml").exit_code == 0
