"""A live torch module as the model."""

import gc
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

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


class Frozen(Unscriptable):
    def train(self, mode=True):
        super().train(mode)


class Called(nn.Sequential):
    def __call__(self, x):
        return 3 * super().__call__(x)


class AttentionNet(Unscriptable):
    """Has a temperature in eval mode only."""

    def forward(self, x, **_):
        return super().forward(x) * (1 if self.training else 0.5)


class DropsInTraining(Unscriptable):
    def forward(self, x, **_):
        hidden = self.layers[:3](x)
        return self.layers[4](nn.functional.dropout(hidden, 0.3) if self.training else hidden)


class WithoutGradients(Unscriptable):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x, **_):
        scores = super().forward(x)
        with torch.no_grad():
            return scores * self.factor


def pruned():
    model = mlp()
    prune.identity(model[0], "weight")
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
        (Frozen, 1),
        (pruned, 1),
        (lambda: Called(*mlp()), 3),
        (AttentionNet, 0.5),
        (DropsInTraining, 1),
        (lambda: WithoutGradients(2.0), 2),
        (lambda: WithoutGradients(3.0), 3),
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


def test_the_keys_of_an_output_are_part_of_the_model(passes):
    class Named(Unscriptable):
        def forward(self, x, **_):
            scores = super().forward(x)
            return dict(zip(self.keys, (scores, 2 * scores), strict=True))

    model = Named()
    for model.keys, factor in (("ab", 1), ("ba", 2)):
        np.testing.assert_allclose(sampled(model, output_name="a"), factor * passes, atol=1e-5)


def test_fused_attention_keeps_its_dropout_in_a_class_of_any_name():
    class Mixer(Unscriptable):
        def forward(self, x, **_):
            x, rate = x.view(-1, 1, 2, 2), 0.2 if self.training else 0.0
            return self.layers(nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=rate).flatten(1))

    assert len(mcdcli.inspect(Mixer())["dropout_sites"]) == 2


def test_a_script_of_code_that_has_since_changed_is_refused(passes):
    class Edited(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = mlp()

        def forward(self, x):
            return self.layers(x)

    def forward(self, x):
        return 2 * self.layers(x)

    np.testing.assert_allclose(sampled(Edited()), passes, atol=1e-5)
    Edited.forward = forward  # as a notebook's autoreload does
    with pytest.raises(mcdcli.McdcliError, match="other outputs than the module"):
        sampled(Edited())


def test_a_copy_never_runs_the_users_own_layers():
    model = mlp()
    own = model.forward
    model.forward = lambda x: 2 * own(x)
    with pytest.raises(mcdcli.McdcliError, match="would run yours"):
        sampled(model)
    assert model[1].num_batches_tracked == 0


def test_a_transformer_that_differs_from_its_config_is_not_rebuilt_from_it(tmp_path):
    import transformers

    from mcdcli.models.torch.saving import save_module
    from mcdcli.settings import Settings

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    pictures = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, **sizes))
    pictures.classifier = nn.Sequential(nn.Dropout(0.4), nn.Linear(8, 5))
    x = torch.rand(2, 3, 16, 16)
    found = mcdcli.Scorer(pictures, size=16, task="regression").sample(x).mean(axis=0)
    np.testing.assert_allclose(found, pictures.eval()(x).logits.detach(), atol=1e-4)

    texts = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=9, **sizes))
    texts(torch.ones(1, 3, dtype=torch.int64), output_hidden_states=True)  # leaves hooks behind
    assert save_module(texts, tmp_path, Settings(), None)[0].is_dir()
    texts.dropout.p = 0.5
    with pytest.raises(mcdcli.McdcliError, match="its config does not describe"):
        mcdcli.inspect(texts)


def test_messages_name_no_scratch_file():
    with pytest.raises(mcdcli.McdcliError, match=r"^Sequential: The model does not run"):
        mcdcli.Scorer(mlp(), task="multiclass").score(X[:, :3])
    assert mcdcli.inspect(mlp())["command"].startswith("mcdcli score MODEL ")


def test_a_forked_worker_leaves_the_copy_to_its_parent(monkeypatch):
    scorer = mcdcli.Scorer(mlp(), task="multiclass")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    scorer._module.remove()
    assert scorer._path.exists()
    shutil.rmtree(scorer._path.parent)


def test_a_handwritten_mask_is_not_lost_in_an_export():
    class Masks(Unscriptable):
        rate = 0.5

        def forward(self, x, **_):
            if self.training:
                x = x * (torch.rand_like(x) >= self.rate) / (1 - self.rate)
            return self.layers(x)

    model = Masks()
    with pytest.raises(mcdcli.McdcliError, match="Masks draws masks of its own"):
        sampled(model)
    model.rate = 0.0
    np.testing.assert_allclose(sampled(model), sampled(mlp()), atol=1e-5)
