"""A live torch module as the model."""

import gc
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import torch
from torch import nn

import mcdcli

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)


def mlp(rate=0.3):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(rate), nn.Linear(16, 3))


class Unscriptable(nn.Module):
    def __init__(self, scale=1.0):
        super().__init__()
        self.layers, self.scale = mlp(), torch.tensor(scale)

    def forward(self, x, **_):
        hidden = nn.functional.dropout(self.layers[:3](x), 0.3, self.training)
        return self.layers[4](hidden) * self.scale


def hooked(factor=1.0):
    model = mlp()
    model.register_forward_hook(lambda module, inputs, output: output * factor)
    return model


def sampled(model, **flags):
    return mcdcli.Scorer(model, task="regression", **flags).sample(X)


@pytest.fixture(scope="module")
def passes(tmp_path_factory):
    torch.jit.script(mlp()).save(file := tmp_path_factory.mktemp("script") / "m.pt")
    return sampled(file)


@pytest.mark.parametrize(
    ("make", "factor"),
    [
        (mlp, 1),
        (lambda: mlp().double().eval(), 1),
        (lambda: nn.DataParallel(mlp()), 1),
        (lambda: torch.compile(mlp()), 1),
        (lambda: torch.jit.script(mlp()), 1),
        (Unscriptable, 1),
        (lambda: Unscriptable(2.0), 2),
        (lambda: hooked(3.0), 3),
        (lambda: hooked(4.0), 4),
    ],
)
def test_a_module_gives_the_passes_of_its_script_and_is_left_as_it_was(make, factor, passes):
    model = make()
    before = (
        [each.training for each in model.modules()],
        {k: v.clone() for k, v in model.state_dict().items()},
    )
    random = torch.get_rng_state()
    np.testing.assert_allclose(sampled(model), factor * passes, atol=1e-5)
    assert [each.training for each in model.modules()] == before[0]
    assert all(torch.equal(each, before[1][key]) for key, each in model.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random)


def test_any_change_to_a_module_is_another_model():
    def changed():
        model = mlp()
        model[1].running_mean[0] = 1
        return model

    other_activation = mlp()
    other_activation[2] = nn.Tanh()
    models = [mlp(), mlp(0.4), changed(), other_activation]
    assert len({mcdcli.inspect(each)["sha256"] for each in models}) == len(models)


def test_a_policy_knows_its_module_in_another_process(tmp_path):
    torch.jit.script(nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.1)))  # changes the names in later scripts
    policy = tmp_path / "policy.toml"
    mcdcli.calibrate(mlp(), X, refer_rate=0.25, task="multiclass", output=policy)
    program = (
        "import mcdcli; from tests.models.test_modules import X, mlp\n"
        f"print(sum(mcdcli.score(mlp(), X, config={str(policy)!r})['refer'].to_pylist()))"
    )
    referred = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert int(referred) == sum(mcdcli.score(mlp(), X, config=policy)["refer"].to_pylist()) > 0
    with pytest.raises(mcdcli.UsageError, match="another model than Sequential"):
        mcdcli.score(mlp(0.4), X, config=policy)


def test_a_branch_on_the_input_is_not_frozen_into_the_copy():
    class Branches(Unscriptable):
        def forward(self, x, **_):
            return self.layers(x if x.sum() > 0 else -x)

    with pytest.raises(mcdcli.McdcliError, match="neither be scripted, nor be exported"):
        sampled(Branches())


def test_no_copy_of_the_weights_stays_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = mcdcli.inspect(mlp())
    assert found["model"] == "Sequential"
    assert not list(tmp_path.glob("mcdcli-*"))
    scorer = mcdcli.Scorer(mlp(), task="multiclass")
    assert len(scorer.score_inputs(X)) == len(X)
    del scorer
    gc.collect()
    assert not list(tmp_path.glob("mcdcli-*"))


def test_what_is_no_model_gets_advice():
    from sklearn.linear_model import LogisticRegression

    for given, words in ((mlp().state_dict(), "arch="), (LogisticRegression(), "skl2onnx"), (3, "not a int")):
        with pytest.raises(mcdcli.UsageError, match=words):
            mcdcli.score(given, X)
