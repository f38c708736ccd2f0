"""Whole networks on the torch engine: for real on the CPU, and on fake CUDA tensors."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.gpu_coverage import compared
from mcdcli.models.gpu.graph import TorchGraph
from mcdcli.models.gpu.operators import OPERATORS
from mcdcli.models.gpu.operators.layers import ATTENTION
from mcdcli.models.gpu.operators.operator import Operator
from mcdcli.models.hub import exporter
from mcdcli.models.hub.contents import contents_of
from mcdcli.models.probing import trial_of
from mcdcli.sampling.loaded_model import LoadedModel
from mcdcli.sampling.sampler import Keep
from mcdcli.settings import Settings
from mcdcli.types import ANY_LENGTH, Tensors
from tests.inputs.text.test_text import Attending, exported
from tests.models import networks, test_matrix
from tests.models.gpu.fake_cuda import transfers_of
from tests.models.hub import tiny


class Upsampling(networks.UNet):
    def __init__(self):
        super().__init__()
        self.up = nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(8, 6, 3, padding=1))
        self.down = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 6, 3), nn.GroupNorm(2, 6), nn.GELU())


ARCHITECTURES = {name: (make, shape) for name, (make, shape, _) in test_matrix.ARCHITECTURES.items()}
ARCHITECTURES["upsampling"] = Upsampling, (3, 8, 8)
ARCHITECTURES["gru"] = lambda: networks.Recurrent(nn.GRU, bidirectional=True), (5, 8)
# A script keeps every site. The newer exporter takes seconds, so it gets only one network.
CELLS = [(name, "scripted") for name in ARCHITECTURES if name != "upsampling"]
CELLS += [("vit", "onnx-legacy"), ("upsampling", "onnx-legacy")]
CELLS += [("encoder", "onnx-dynamo")]

pytestmark = pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")


def bound(path, shapes, **settings):
    return LoadedModel(path, Settings(**{"task": "regression", "passes": 4, **settings})).bind(shapes)


def ops_of(sampler):
    program = sampler.members[0].program
    return {step.op for graph in (program._trunk, program._head) for step in graph._steps}


@pytest.mark.parametrize(("name", "route"), CELLS)
def test_passes_are_onnx_runtimes_and_only_items_and_sums_cross(name, route, stand_in, tmp_path, monkeypatch):
    make, shape = ARCHITECTURES[name]
    network, x = networks.prepared(make, shape)
    path, items = networks.export(network, x, tmp_path, route), Tensors({"x": x.numpy()})
    plain = bound(path, (shape,), device="cpu")
    assert plain.members[0].program.engine == "onnxruntime"
    flags = {"device": "cpu", "engine": "torch"} if "onnx" in route else {"device": stand_in}
    expected, single = plain.sample(items), bound(path, (shape,), **flags)
    assert ops_of(single) and expected.std(axis=0).max() > 1e-3
    np.testing.assert_allclose(single.sample(items), expected, rtol=0, atol=1e-4)
    # These are a classifier's logits, read as values. Its last product runs in float16 too, whatever their spread.
    monkeypatch.setattr(TorchGraph, "keep_digits_of", lambda *given: set())
    monkeypatch.setattr("mcdcli.sampling.precision_check._value_moves", lambda *given: False)
    half = bound(path, (shape,), **flags, precision="float16").sample(items)
    assert 1e-6 < np.abs(half - expected).max() < 0.02 * np.abs(expected).max()

    def on_cuda(**settings):
        return bound(
            path,
            (shape,),
            device="cuda",
            task="multiclass" if plain.members[0].plan.output_shape[1:] == () else "segmentation",
            **settings,
        )

    is_map = len(plain.members[0].plan.output_shape) > 1  # each pass's outline comes down too
    assert transfers_of(on_cuda, items, Keep()) == (1, 1 + is_map)
    # In float16, one more flag says whether anything overflowed.
    assert transfers_of(lambda: on_cuda(precision="float16"), items, Keep()) == (1, 2 + is_map)


def test_a_text_model_on_fake_cuda(tmp_path):
    path = exported(Attending, "onnx", tmp_path)[1]
    settings = {"task": "multiclass", "text_column": "text"}
    model = LoadedModel(path, Settings(device="cpu", **settings))
    shapes = (ANY_LENGTH,) * len(model.specs)
    x = trial_of(model.bind(shapes).members[0].plan, model.networks[0].description, 7)
    x = x.map(lambda rows: np.fromiter(rows, object, len(rows)))
    # The ids go up with their mask. A flag for the lookups comes down, and the sums.
    assert transfers_of(lambda: bound(path, shapes, device="cuda", **settings), x, Keep()) == (len(shapes), 2)


@pytest.mark.parametrize(
    ("relu", "complaint"),
    [
        (lambda x: x.relu() + torch.zeros(x.shape), "device"),
        (lambda x: x.relu() if x.sum() > 0 else x, "_local_scalar_dense"),
        (lambda x: x.cpu().relu().to(x.device), "crosses between"),
    ],
)
def test_fake_cuda_notices_a_slip(relu, complaint, tmp_path, monkeypatch):
    network, x = networks.prepared(networks.mlp, (6,))
    path = networks.export(network, x, tmp_path, "onnx-legacy")
    monkeypatch.setitem(OPERATORS, "Relu", Operator(relu))
    with pytest.raises(Exception, match=complaint):
        transfers_of(lambda: bound(path, ((6,),), device="cuda"), Tensors({"x": x.numpy()}), Keep())


class Spelled(nn.Module):
    """Attention, GELU and SiLU as exporters spell them."""

    def __init__(self, rate):
        super().__init__()
        self.project, self.inner = nn.Linear(8, 24), nn.Dropout(rate)
        self.drop, self.out = nn.Dropout(0.2), nn.Linear(8, 3)

    def forward(self, x):
        query, key, value = (each.reshape(-1, 5, 2, 4) for each in self.project(x).chunk(3, -1))
        weights = self.inner((query.transpose(1, 2) @ key.permute(0, 2, 3, 1) / 2).softmax(-1))
        mixed = (weights @ value.transpose(1, 2)).transpose(1, 2).reshape(-1, 5, 8)
        return self.out(self.drop(nn.functional.silu(nn.functional.gelu(mixed)).mean(1)))


@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_attention_is_fused_unless_a_mask_lies_inside(rate, tmp_path):
    network, x = networks.prepared(lambda: Spelled(rate), (5, 8))
    sampler = bound(
        networks.export(network, x, tmp_path, "onnx-legacy"), ((5, 8),), device="cpu", engine="torch"
    )
    assert ops_of(sampler) & {ATTENTION, "Softmax", "Gelu", "Erf", "Swish", "Sigmoid"} == {
        "Softmax" if rate else ATTENTION,
        "Gelu",
        "Swish",
    }
    expected = networks.slow_passes(network, x, 4)
    np.testing.assert_allclose(sampler.sample(Tensors({"x": x.numpy()})), expected, atol=1e-5)


def test_a_value_is_freed_after_its_last_reader(tmp_path, monkeypatch):
    network, x = networks.prepared(networks.mobilenet, (3, 32, 32))
    sampler = bound(
        networks.export(network, x, tmp_path, "onnx-legacy"), ((3, 32, 32),), device="cpu", engine="torch"
    )
    alive, usual = [], TorchGraph._on_device

    def counting(graph, step, given, run):
        alive.append(sum(map(torch.is_tensor, run.values.values())))
        return usual(graph, step, given, run)

    monkeypatch.setattr(TorchGraph, "_on_device", counting)
    sampler.sample(Tensors({"x": x.numpy()}))
    assert len(alive) > 30 and max(alive) <= 4


@pytest.mark.parametrize(
    ("make", "expected"), [(tiny.bert, (3, 2)), (partial(tiny.vit, rate=0.1), (1, 1))], ids=["bert", "vit"]
)
def test_a_transformers_export(make, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make(tmp_path / "model")
    found = contents_of(tmp_path / "model")
    exporter.export(
        found.kind, found.config, None, list(map(str, found.weights)), list(map(str, found.tokenizer))
    )
    _, in_logarithms, transfers = compared(tmp_path / "model.onnx")
    assert in_logarithms < 1e-4
    assert transfers == expected
