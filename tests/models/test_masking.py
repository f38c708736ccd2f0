"""Masks in awkward places, and what happens when the machine fails and not the model."""

import os
import signal
import sys

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import mcdcli
from mcdcli.models.calls import ModelFailedError, called
from tests.models import graphs, networks
from tests.models.graphs import DROPOUT, HIDDEN, OUT, X
from tests.models.networks import export, mlp, prepared, slow_passes


def raw(path, x, **settings):
    return mcdcli.Scorer(path, task="regression", **settings).sample(x)


@pytest.mark.parametrize(("outer", "inner", "code"), [("double", np.float32, 1), ("float", np.float64, 11)])
@pytest.mark.parametrize("inserted", [False, True])
def test_a_mask_has_the_type_of_its_tensor(outer, inner, code, inserted, tmp_path):
    dropout = "d = Identity(h)\n" if inserted else DROPOUT
    body = f"c = Cast<to={code}>(x)\n" + HIDDEN.replace("(x,", "(c,") + dropout + OUT
    signature = f"({outer}[N,4] x) => ({'float' if code == 1 else 'double'}[N,3] y)"
    path = graphs.write(tmp_path, body, signature, dtype=inner)
    np.testing.assert_allclose(raw(path, X, dropout=0.25), graphs.expected(), atol=1e-5)


class Widens(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.rest = nn.Linear(6, 6), mlp().double()

    def forward(self, x):
        return self.rest(self.first(x).double())


@pytest.mark.parametrize("route", ["scripted", "pt2-fixed", "onnx-legacy"])
def test_a_torch_model_that_changes_type(route, tmp_path):
    network, x = prepared(Widens, (6,))
    np.testing.assert_allclose(
        raw(export(network, x, tmp_path, route), x), slow_passes(network, x), atol=1e-5
    )


@pytest.mark.parametrize("rate", [1e-7, 1 - 1e-7])
def test_a_rate_that_rounds_away_is_refused(rate, tmp_path):
    with pytest.raises(mcdcli.UsageError, match="six decimals"):
        mcdcli.Scorer(graphs.write(tmp_path), dropout=rate)


class MaskedRow(nn.Module):
    def __init__(self, additive):
        super().__init__()
        allowed = torch.ones(4, 4, dtype=torch.bool).tril(-1)
        self.register_buffer(
            "mask", torch.zeros(4, 4).masked_fill(~allowed, -torch.inf) if additive else allowed
        )

    def forward(self, x):
        return functional.scaled_dot_product_attention(x, x, x, self.mask, 0.25).flatten(1)


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("route", ["scripted", "pt2-active"])
def test_attention_with_a_fully_masked_row(route, additive, tmp_path):
    network, x = prepared(lambda: MaskedRow(additive), (4, 2))
    wanted = functional.scaled_dot_product_attention(x, x, x, network.mask).flatten(1)
    for engine in ("onnxruntime", "torch"):
        passes = raw(export(network, x, tmp_path, route), x, engine=engine)
        np.testing.assert_allclose(passes.mean(axis=0), wanted, atol=1e-5)


class Skips(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch, self.out = nn.Linear(6, 6), nn.Linear(6, 3)

    def forward(self, x):
        return self.out(x + torchvision.ops.stochastic_depth(self.branch(x), 0.25, "row"))


@pytest.mark.parametrize("route", ["pt2-fixed", "pt2-active", "traced"])
def test_stochastic_depth_with_a_fixed_batch(route, tmp_path):
    network, x = prepared(Skips, (6,))
    with torch.no_grad():
        wanted = network.out(x + network.branch(x) * torch.from_numpy(graphs.kept(units=1)) / 0.75)
    np.testing.assert_allclose(raw(export(network, x, tmp_path, route), x), wanted, atol=1e-5)


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.rest = nn.MultiheadAttention(6, 2, 0.25, batch_first=True), mlp()

    def forward(self, x):
        return self.rest(self.attention(x, x, x)[0].mean(1))


@pytest.mark.parametrize(("make", "width"), [(networks.Encoder, 8), (Attends, 6)])
@pytest.mark.parametrize("route", ["traced", "pt2-fixed", "scripted", "pt2-active", "onnx-legacy"])
def test_attention_that_lost_its_dropout_is_named(route, make, width, tmp_path):
    path = export(*prepared(make, (5, width)), tmp_path, route)
    found, lost = networks.described(path), route in ("traced", "pt2-fixed")
    # Only a transformer layer shows, by its other sites, that its attention had dropout.
    assert any("1 attention layer has no dropout" in each for each in found.warnings) == (
        lost and make is Attends
    )
    assert any(each.startswith("layer.self_attn") for each in found.inactive_dropout) == (
        lost and make is not Attends
    )


@pytest.mark.parametrize("route", ["traced", "pt2-fixed"])
def test_attention_left_in_eval_mode_beside_live_dropout_gets_a_warning(route, tmp_path):
    network, x = prepared(Attends, (5, 6))
    network.rest.train()
    with pytest.warns(mcdcli.McdcliWarning, match="1 attention layer"):
        mcdcli.Scorer(export(network, x, tmp_path, route), task="regression")


class DropsPaths(nn.Module):
    def __init__(self, filled):
        super().__init__()
        self.block, self.out, self.filled = nn.Linear(6, 6), nn.Linear(6, 3), filled

    def forward(self, x):
        shape = (x.shape[0], 1)
        kept = (
            torch.bernoulli(torch.full(shape, 0.75)) if self.filled else x.new_empty(shape).bernoulli_(0.75)
        )
        return self.out(x + self.block(x) * kept / 0.75)


@pytest.mark.parametrize("filled", [False, True])
@pytest.mark.parametrize("decomposed", [False, True])
def test_stochastic_depth_however_it_is_spelled(decomposed, filled, tmp_path):
    network, x = prepared(lambda: DropsPaths(filled), (6,))
    program = torch.export.export(network, (x[:2],))
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "m.pt2")
    kept = torch.from_numpy(graphs.kept(units=1))
    wanted = network.out(x + network.block(x) * kept / 0.75).detach()
    passes = mcdcli.Scorer(tmp_path / "m.pt2", task="regression").sample(x)
    np.testing.assert_allclose(passes, wanted, atol=1e-5)


def test_an_onnx_export_that_lost_its_attention_dropout_gets_a_warning(tmp_path):
    path = export(*prepared(networks.Encoder, (5, 8)), tmp_path, "onnx-dynamo")
    with pytest.warns(mcdcli.McdcliWarning, match="1 attention layer"):
        mcdcli.Scorer(path, task="regression")


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (torch.OutOfMemoryError("no room"), MemoryError),
        (RuntimeError("Traceback of TorchScript\nRuntimeError: CUDA out of memory. Tried"), MemoryError),
        (RuntimeError("Status Message: Failed to allocate memory for requested buffer"), MemoryError),
        (
            RuntimeError("x = self.memory(x)  # or CUDA out of memory\nRuntimeError: bad shape"),
            ModelFailedError,
        ),
        (RuntimeError("node /memory/MatMul: unsupported memory format"), ModelFailedError),
    ],
)
def test_out_of_memory_is_not_told_by_a_word(error, told):
    with pytest.raises(told):
        called(raising(error))


def test_torchs_own_allocator_is_understood():
    with pytest.raises(MemoryError):
        called(torch.empty, 1 << 60)


def engine_of(path):
    return mcdcli.inspect(path)["engine"]


@pytest.mark.skipif(
    sys.platform != "linux", reason="only on Linux does the exporter get a process of its own"
)
@pytest.mark.parametrize(
    ("failure", "afterwards"),
    [
        (lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL), "onnxruntime"),
        (raising(MemoryError()), "onnxruntime"),
        (raising(OSError("No space left on device")), "onnxruntime"),
        (raising(RuntimeError("unsupported memory format")), "torch"),
    ],
)
def test_a_failed_export_is_cached_only_if_it_would_fail_again(failure, afterwards, tmp_path, monkeypatch):
    monkeypatch.setenv("MCDCLI_CACHE_DIR", str(tmp_path / "cache"))
    path = export(*prepared(mlp, (6,)), tmp_path, "traced")
    with monkeypatch.context() as patch:
        patch.setattr(torch.onnx, "export", failure)
        assert engine_of(path) == "torch"
    assert engine_of(path) == afterwards
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.99.0"))
    assert engine_of(path) == "onnxruntime"
