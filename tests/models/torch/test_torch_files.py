"""TorchScript and .pt2 files, on both engines, against the slow reference under the same masks."""

import io
import os
import signal
import sys
import warnings
import zipfile

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

import mcdcli
from tests.models import networks
from tests.models.networks import described, export, prepared, slow_passes
from tests.models.test_matrix import PASSES, assert_same_distribution

ENGINES = ["onnxruntime", "torch"]


def raw(path, x, **settings):
    return mcdcli.Scorer(path, task="regression", **settings).sample(x)


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.last = nn.Linear(6, 8), nn.Dropout(0.25), nn.Linear(8, 3)

    def forward(self, x):
        return self.last(self.drop(self.first(x).tanh()))


@pytest.mark.parametrize("route", [route for route in networks.ROUTES if route != "onnx-legacy"])
def test_every_export_and_engine_equals_the_slow_reference(route, tmp_path):
    network, x = prepared(networks.Cnn, (3, 8, 8))
    path, wanted = export(network, x, tmp_path, route), slow_passes(network, x)
    for engine in ENGINES[: 1 if route.startswith("onnx") else 2]:
        np.testing.assert_allclose(raw(path, x, engine=engine), wanted, atol=1e-4)


class Optionals(Base):
    def forward(self, x, scale: float = 1.0, extra: Tensor | None = None):
        return self.last(self.drop(self.first(x if extra is None else x + extra).tanh())) * scale


class Pair(Base):
    def forward(self, x):
        hidden = self.first(x).tanh()
        return hidden, self.last(self.drop(hidden))


class Labelled(Base):
    def forward(self, x):
        logits = self.last(self.drop(self.first(x).tanh()))
        return logits.argmax(1), logits


class Keyed(Base):
    def forward(self, x):
        hidden = self.drop(self.first(x).tanh())
        found = {"aux": hidden[:, :2] * 2}
        found["out"] = self.last(hidden)
        return found


class WritesToTheTrunk(Base):
    def forward(self, x):
        x *= 2
        hidden = self.first(x / 2).tanh()
        total, parts = hidden * 1, [hidden]
        parts.append(self.drop(hidden))
        total += parts[-1] * (len(parts) - 1)
        return self.last(total - hidden)


class Remembers(Base):
    def __init__(self):
        super().__init__()
        self.seen = torch.zeros(1)

    def forward(self, x):
        self.seen = self.first(x).tanh()
        return self.last(self.drop(self.seen))


class Branches(Base):
    def forward(self, x):
        hidden = self.first(x).tanh()
        if x.dim() == 2:
            return self.last(self.drop(hidden))
        return self.last(hidden)


class Squeezes(Base):
    def forward(self, x):
        return self.last(self.drop(self.first(x).tanh().squeeze()))


@pytest.mark.parametrize("engine", ["auto", "torch"])
@pytest.mark.parametrize(
    "make", [Optionals, Pair, Labelled, Keyed, WritesToTheTrunk, Remembers, Branches, Squeezes]
)
def test_ways_of_writing_one_scripted_network(make, engine, tmp_path):
    network, x = prepared(make, (6,))
    wanted = slow_passes(prepared(Base, (6,))[0], x)
    path, before = export(network, x, tmp_path), x.clone()
    np.testing.assert_allclose(raw(path, x, engine=engine), wanted, atol=1e-4)
    np.testing.assert_allclose(raw(path, x[:1], engine=engine), wanted[:, :1], atol=1e-4)
    assert torch.equal(x, before)


@pytest.mark.parametrize("make", [Pair, Labelled, Keyed])
def test_tuples_and_dicts_from_pt2(make, tmp_path):
    network, x = prepared(make, (6,))
    wanted = slow_passes(prepared(Base, (6,))[0], x)
    np.testing.assert_allclose(raw(export(network, x, tmp_path, "pt2-fixed"), x), wanted, atol=1e-4)


def test_a_decomposed_pt2(tmp_path):
    network, x = prepared(
        lambda: nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(0.25), nn.Linear(8, 3)), (6,)
    )
    program = torch.export.export(networks.with_dropout_active(network), (x,)).run_decompositions()
    torch.export.save(program, tmp_path / "model.pt2")
    np.testing.assert_allclose(raw(tmp_path / "model.pt2", x), slow_passes(network, x), atol=1e-4)


class Guarded(Base):
    def forward(self, x):
        hidden = self.first(x).tanh()
        if self.training:
            hidden = functional.dropout(hidden, 0.25)
        return self.last(hidden)


class NoisyInTraining(Base):
    def forward(self, x):
        if self.training:
            x = x + 1
        return self.last(self.drop(self.first(x).tanh()))


class ByHand(Base):
    def forward(self, x):
        hidden = self.first(x).tanh()
        return self.last(hidden * (torch.rand_like(hidden) > 0.25).float() / 0.75)


class ByBernoulli(Base):
    def forward(self, x):
        hidden = self.first(x).tanh()
        return self.last(hidden * torch.empty_like(hidden).bernoulli_(0.75).div_(0.75))


@pytest.mark.parametrize(
    ("make", "route"),
    [
        (Guarded, "scripted"),
        (NoisyInTraining, "scripted"),
        (ByHand, "scripted"),
        (ByHand, "traced"),
        (ByHand, "pt2-fixed"),
        (ByBernoulli, "traced"),
    ],
)
def test_dropout_is_live_and_nothing_else_is(make, route, tmp_path):
    network, x = prepared(make, (6,))
    wanted = slow_passes(prepared(Base, (6,))[0], x)
    np.testing.assert_allclose(raw(export(network, x, tmp_path, route), x), wanted, atol=1e-4)


def alpha():
    layers = [nn.Conv1d(5, 6, 3), nn.FeatureAlphaDropout(0.2), nn.Flatten(), nn.AlphaDropout(0.3)]
    return nn.Sequential(*layers, nn.Linear(36, 3))


@pytest.mark.parametrize(
    ("make", "route"),
    [
        (alpha, "scripted"),
        (alpha, "onnx-dynamo"),
        (lambda: networks.Recurrent(nn.GRU, bidirectional=True), "scripted"),
        (lambda: networks.Encoder(batch_first=False), "scripted"),
    ],
)
def test_further_kinds_are_distributed_as_torchs_own(make, route, tmp_path):
    network, x = prepared(make, (5, 8))
    with torch.no_grad():
        theirs = networks.with_dropout_active(network)(x[:2].repeat(PASSES, 1, 1)).reshape(PASSES, 2, 3)
    assert_same_distribution(raw(export(network, x, tmp_path, route), x[:2], passes=PASSES), theirs.numpy())


def test_a_frozen_file_has_lost_its_dropout_and_takes_inserted(tmp_path):
    network, x = prepared(Base, (6,))
    torch.jit.freeze(torch.jit.script(network)).save(tmp_path / "frozen.pt")
    with pytest.raises(mcdcli.McdcliError, match="no dropout"):
        mcdcli.Scorer(tmp_path / "frozen.pt")
    np.testing.assert_allclose(
        raw(tmp_path / "frozen.pt", x, dropout=0.25), slow_passes(network, x), atol=1e-4
    )


class NamesItsDevice(Base):
    def forward(self, x):
        return self.last(self.drop(self.first(x).tanh())) + torch.zeros(3, device="cuda:0")


def test_a_file_saved_on_a_gpu(tmp_path):
    network, x = prepared(Base, (6,))
    twin = NamesItsDevice()
    twin.load_state_dict(network.state_dict())
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.script(twin), buffer)
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(tmp_path / "gpu.pt", "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith("/data.pkl"):
                assert b"\x03\x00\x00\x00cpu" in data
                data = data.replace(b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0")
            target.writestr(name, data)
    np.testing.assert_allclose(raw(tmp_path / "gpu.pt", x, device="cpu"), slow_passes(network, x), atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-2), (torch.float64, 1e-4)])
def test_other_precisions(dtype, tolerance, tmp_path):
    network, x = prepared(Base, (6,))
    wanted = slow_passes(network, x)
    np.testing.assert_allclose(raw(export(network.to(dtype), x, tmp_path), x), wanted, atol=tolerance)


class Unexportable(Base):
    def forward(self, x):
        return self.last(self.drop(torch.special.bessel_j0(self.first(x))))


def test_torch_takes_what_does_not_export(tmp_path, capfd):
    network, x = prepared(Unexportable, (6,))
    path = export(network, x, tmp_path)
    np.testing.assert_allclose(raw(path, x), slow_passes(network, x), atol=1e-4)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(mcdcli.McdcliError, match=r"bessel_j0.*--engine torch"):
        raw(path, x, engine="onnxruntime")


class Residual(Base):
    def forward(self, x):
        hidden = self.first(x)
        return self.last(hidden + self.drop(hidden).tanh())


@pytest.mark.parametrize("route", ["traced", "pt2-fixed"])
def test_an_eval_mode_recording_warns_of_a_skip_connection(route, tmp_path):
    network, x = prepared(Residual, (6,))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = raw(export(network, x, tmp_path, route), x)
    warned = any("output of drop has several users" in str(each.message) for each in caught)
    # torch 2.9's export still keeps the skip connection, and then there is nothing to warn of.
    assert warned != np.allclose(found, slow_passes(network, x), atol=1e-4)


@pytest.mark.filterwarnings("error::mcdcli.McdcliWarning")
@pytest.mark.parametrize("route", ["scripted", "traced-training", "pt2-active"])
def test_other_routes_keep_a_skip_connection_exactly(route, tmp_path):
    network, x = prepared(Residual, (6,))
    np.testing.assert_allclose(
        raw(export(network, x, tmp_path, route), x), slow_passes(network, x), atol=1e-4
    )


def test_a_fused_transformer_layer_is_named(tmp_path):
    network, x = prepared(networks.Encoder, (5, 8))
    with torch.no_grad():
        path = export(network, x, tmp_path, "traced")
    assert described(path).inactive_dropout[0].startswith("layer: the trace kept a fused kernel")
    assert raw(path, x, dropout=0.2).std(axis=0).min() > 0


class Variational(Base):
    def forward(self, x):
        hidden = self.first(x)
        return self.last(self.drop(hidden + torch.randn_like(hidden)))


def test_noise_of_the_models_own_is_refused(tmp_path):
    with pytest.raises(mcdcli.McdcliError, match=r"random numbers.*randn_like"):
        mcdcli.Scorer(export(Variational().eval(), torch.zeros(2, 6), tmp_path))


def test_a_recorded_lstm_refuses_other_sizes_before_its_kernel_sees_them(tmp_path):
    network, x = prepared(networks.Recurrent, (5, 8))
    with pytest.raises(mcdcli.McdcliError, match="recurrent layer"):
        raw(export(network, x, tmp_path, "traced"), np.zeros((2, 5, 9)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.parametrize("route", ["scripted", "onnx-legacy"])
def test_an_absent_device_is_an_error(route, tmp_path):
    with pytest.raises(mcdcli.McdcliError, match="--device cuda"):
        mcdcli.Scorer(export(*prepared(Base, (6,)), tmp_path, route), device="cuda")


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_gpu_equals_the_slow_reference(device, tmp_path):
    if not getattr(torch, device).is_available():
        pytest.skip(f"this machine has no {device} device")
    network, x = prepared(networks.Cnn, (3, 8, 8))
    np.testing.assert_allclose(
        raw(export(network, x, tmp_path), x, device=device), slow_passes(network, x), atol=1e-4
    )


class LooksAtTheData(Base):
    def forward(self, x):
        hidden = self.drop(self.first(x).tanh())
        flip = 1.0
        if x.max() > 100:
            flip = -1.0
        if flip < 0:
            hidden = -hidden
        return self.last(hidden)


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_a_branch_on_the_data_is_taken_for_each_item_alone(engine, tmp_path):
    network, x = prepared(LooksAtTheData, (6,))
    x[3] = 500
    np.testing.assert_allclose(
        raw(export(network, x, tmp_path), x, engine=engine), slow_passes(network, x), atol=1e-4
    )


@pytest.mark.skipif(
    sys.platform != "linux", reason="only on Linux does the exporter get a process of its own"
)
def test_a_crash_of_the_exporter_is_survived(tmp_path, monkeypatch):
    network, x = prepared(Base, (6,), seed=5)
    path = export(network, x, tmp_path)
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
    np.testing.assert_allclose(raw(path, x), slow_passes(network, x), atol=1e-4)


class GuardedTwice(Base):
    def forward(self, x):
        hidden = self.first(x).tanh()
        if self.training and x.dim() == 2:
            hidden = self.drop(hidden.contiguous())
        return self.last(hidden)


def test_dropout_behind_a_longer_guard(tmp_path):
    network, x = prepared(GuardedTwice, (6,))
    np.testing.assert_allclose(
        raw(export(network, x, tmp_path), x), slow_passes(prepared(Base, (6,))[0], x), atol=1e-4
    )


class GuardedWithMore(Base):
    def forward(self, x):
        if self.training:
            x = functional.dropout(x + 1, 0.5)
        return self.last(self.drop(self.first(x)))


def test_dropout_that_is_tied_to_other_training_steps_is_named(tmp_path):
    (words,) = described(export(*prepared(GuardedWithMore, (6,)), tmp_path)).inactive_dropout
    assert words.startswith("dropout: it runs only in training")


class DropsWeights(Base):
    def forward(self, x):
        return functional.linear(self.first(x), self.drop(self.last.weight))


class DropsThrice(Base):
    def forward(self, x):
        hidden = self.first(x)
        return self.last(self.drop(hidden)) + self.last(self.drop(hidden)) + self.last(self.drop(hidden))


@pytest.mark.parametrize(
    ("make", "route"), [(DropsWeights, "scripted"), (DropsWeights, "pt2-fixed"), (DropsThrice, "scripted")]
)
def test_sites_that_an_optimiser_would_fold_or_merge(make, route, tmp_path):
    network, x = prepared(make, (6,))
    np.testing.assert_allclose(
        raw(export(network, x, tmp_path, route), x), slow_passes(network, x), atol=1e-4
    )


def test_a_wrong_size_is_an_error_and_no_crash(samples, shell):
    result = shell("score", samples / "digits/digits.pt", samples / "digits/images", "--size", 40)
    assert result.returncode == 1
    assert "does not run on items of shape 1x40x40" in result.stderr


def test_a_traces_example_gives_the_default_size(cli, tmp_path):
    path = export(*prepared(networks.efficientnet, (3, 16, 24)), tmp_path, "traced")
    assert "shape per item 3x16x24\n" in cli("inspect", path).stdout
    assert "shape per item 3x?x?\n" in cli("inspect", path, "--size", 32).stdout


def test_a_fixed_batch_as_long_as_the_sequence(tmp_path):
    network, x = prepared(lambda: networks.Encoder(batch_first=False), (2, 8))
    fixed, free = (raw(export(network, x, tmp_path, route), x) for route in ("pt2-fixed", "traced"))
    np.testing.assert_allclose(fixed, free, atol=1e-4)


def test_a_statically_quantised_script_takes_inserted_dropout(tmp_path):
    from torch.ao import quantization

    network, x = prepared(
        lambda: nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3)), (6,)
    )
    wanted = slow_passes(network, x)
    small = nn.Sequential(quantization.QuantStub(), *network[:2], network[3], quantization.DeQuantStub())
    small.qconfig = quantization.default_qconfig
    small = quantization.prepare(small.eval())
    small(x * 2)
    found = raw(export(quantization.convert(small), x, tmp_path), x, dropout=0.2)
    assert np.abs(found - wanted).mean() < np.abs(found - wanted.mean(axis=0)).mean() / 2


class Auxiliary(Base):
    def forward(self, x):
        hidden = self.first(x).tanh()
        extra: Tensor | None = None
        if self.training:
            extra = self.last(functional.dropout(hidden, 0.7))
        return self.last(self.drop(hidden)), extra


@pytest.mark.filterwarnings("error::mcdcli.McdcliWarning")
def test_an_auxiliary_heads_dropout_is_no_cause_for_a_warning(tmp_path):
    network, x = prepared(Auxiliary, (6,))
    wanted = slow_passes(prepared(Base, (6,))[0], x)
    np.testing.assert_allclose(raw(export(network, x, tmp_path), x), wanted, atol=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_torchs_deprecations_do_not_reach_the_caller(engine, tmp_path):
    network, x = prepared(Base, (6,))
    torch.jit.script(network).save(tmp_path / "model.pt")
    with warnings.catch_warnings(record=True, action="always") as shown:
        raw(tmp_path / "model.pt", x, engine=engine)
    assert [str(each.message) for each in shown] == []
