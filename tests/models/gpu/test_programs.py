"""The GPU's programs give the CPU's figures, and move no more than they must."""

import numpy as np
import onnxruntime
import pytest
import torch
from mcdcli.models.gpu.torch_program import TorchGpuProgram
from torch import nn

import mcdcli
from mcdcli.models.gpu import masks, sizes
from mcdcli.sampling.loaded_model import LoadedModel
from mcdcli.sampling.sampler import Keep
from mcdcli.settings import Settings
from mcdcli.types import Tensors
from tests.inputs.encoding.census import scored
from tests.inputs.text.test_text import Attending, Averaging, Packed, exported, reviews
from tests.models import graphs, networks
from tests.models.networks import export, prepared, slow_passes

ROUTES = ["traced", "onnx-legacy"]


def bound(path, shapes, **settings):
    return LoadedModel(path, Settings(**{"task": "regression", **settings}), stages=True).bind(shapes)


def blocks():
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Dropout(0.2), nn.Conv2d(8, 4, 3), nn.Dropout(0.2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))


class Merged(nn.Module):
    """Dropout where the batch shares its axis with another."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(12, 2)
        self.one = nn.Dropout(0.3)

    def forward(self, x):
        x = self.one(self.first(x).reshape(-1, 4)).reshape(-1, 3, 4)
        return self.last(x.flatten(1))


class Interleaved(Merged):
    def forward(self, x):
        x = self.one(self.first(x).transpose(0, 1).reshape(-1, 4)).reshape(3, -1, 4)
        return self.last(x.transpose(0, 1).flatten(1))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("make", "shape"),
    [(networks.mlp, (6,)), (blocks, (3, 70, 70)), (Merged, (3, 4)), (Interleaved, (3, 4))],
)
def test_passes_equal_the_slow_reference_and_features_the_cpus(gpu, route, make, shape, tmp_path):
    device, (network, x) = gpu(route), prepared(make, shape)
    path, items = export(network, x, tmp_path, route), Tensors({"x": x.numpy()})
    there = bound(path, (shape,), device=device, batch_size=4)
    np.testing.assert_allclose(there.sample(items), slow_passes(network, x), atol=1e-4)
    assert not any("one at a time" in note for note in there.notes)
    keep = Keep(plain=True, features=True, stages=True)
    here = bound(path, (shape,), device="cpu", engine="auto" if "onnx" in route else "torch").run(items, keep)
    found = there.run(items, keep)
    np.testing.assert_allclose(found.features, here.features, atol=1e-4)
    np.testing.assert_allclose(found.stages, here.stages, atol=1e-4)
    np.testing.assert_allclose(found.plain.class_mean, here.plain.class_mean, atol=1e-4)


@pytest.fixture
def uploads(stand_in, monkeypatch):
    """The bytes of every array that is handed to either engine."""
    counted = []

    def counting(owner, name, at):
        usual = getattr(owner, name)

        def call(*given, **options):
            values = given[at].values() if isinstance(given[at], dict) else [given[at]]
            counted.extend(each.nbytes for each in values if isinstance(each, np.ndarray))
            return usual(*given, **options)

        monkeypatch.setattr(owner, name, call)

    counting(torch, "tensor", 0)
    counting(torch, "from_numpy", 0)
    counting(onnxruntime.OrtValue, "ortvalue_from_numpy", 0)
    counting(onnxruntime.IOBinding, "bind_cpu_input", 2)
    counting(onnxruntime.InferenceSession, "run", 2)
    return counted


@pytest.mark.parametrize("route", ROUTES)
def test_masks_go_up_once_and_then_only_the_items(uploads, route, tmp_path, monkeypatch):
    network, x = prepared(blocks, (3, 70, 70))
    path, items = export(network, x, tmp_path, route), Tensors({"x": x.numpy()})
    of_items, of_masks = x.numpy().nbytes, 20 * 4 * (8 * 68 * 68 + 4 * 66 * 66)

    def sent(sampler):
        uploads.clear()
        return sampler.sample(items), sum(uploads)

    sampler = bound(path, ((3, 70, 70),), device="cuda", batch_size=4)
    (expected, first), (_, second) = sent(sampler), sent(sampler)
    assert (first, second) == (of_items + of_masks, of_items)
    monkeypatch.setattr(masks, "KEPT_BYTES", of_masks - 1)
    found, beyond_the_budget = sent(bound(path, ((3, 70, 70),), device="cuda", batch_size=4))
    assert beyond_the_budget == of_items + 2 * of_masks
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("route", ROUTES)
def test_stopping_early_gives_the_cpus_figures(gpu, route, tmp_path):
    device, (network, x) = gpu(route), prepared(networks.mlp, (6,))
    path, items = export(network, x, tmp_path, route), Tensors({"x": x.numpy() * np.float32(20)})
    there, here = (
        bound(path, ((6,),), device=each, task="multiclass", stop_early=True).run(items, Keep()).figures
        for each in (device, "cpu")
    )
    np.testing.assert_array_equal(there.pass_count, here.pass_count)
    np.testing.assert_allclose(there.class_std, here.class_std, atol=1e-4)


def test_torch_runs_a_thousand_passes_of_a_small_head_in_one_call(stand_in, tmp_path, monkeypatch):
    network, x = prepared(networks.mlp, (6,))
    sampler = bound(export(network, x, tmp_path), ((6,),), device="cuda", passes=1000)
    calls, usual = [], TorchGpuProgram._pass
    monkeypatch.setattr(TorchGpuProgram, "_pass", lambda *given: calls.append(1) or usual(*given))
    found = sampler.sample(Tensors({"x": x[:1].numpy()}))
    assert len(calls) == 1
    np.testing.assert_allclose(found, slow_passes(network, x[:1], 1000), atol=1e-4)


def test_a_head_that_vmap_refuses_runs_pass_by_pass(gpu, tmp_path):
    device, (network, x) = gpu("scripted"), prepared(networks.Recurrent, (5, 8))
    path = export(network, x, tmp_path)
    there, here = (
        mcdcli.Scorer(path, task="regression", device=each, engine="torch").sample(x)
        for each in (device, "cpu")
    )
    np.testing.assert_allclose(there, here, atol=1e-4)


def test_calls_are_sized_for_a_gpu(stand_in, tmp_path, monkeypatch):
    path = export(*prepared(blocks, (3, 70, 70)), tmp_path, "onnx-legacy")
    assert [bound(path, ((3, 70, 70),), device=each).batch_size for each in ("cpu", "cuda")] == [28, 1024]
    monkeypatch.setattr(sizes, "_CALL_VALUES", 10)
    assert bound(path, ((3, 70, 70),), device="cuda").batch_size == 1


class LooksUp(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.first = nn.Embedding(5, 4), nn.Linear(3, 4)
        self.drop, self.last = nn.Dropout(0.3), nn.Linear(4, 2)

    def forward(self, x):
        return self.last(self.drop(self.table(x[:, 0].long()) + self.first(x)))


@pytest.mark.parametrize("route", ROUTES)
def test_an_index_beyond_its_table_fails_that_item_alone(gpu, route, tmp_path, monkeypatch):
    """As for an index that the model computes, which the sampler cannot check beforehand."""
    monkeypatch.setattr("mcdcli.sampling.sampler.stray_codes", lambda spec, values: {})
    device, x = gpu(route), torch.tensor([[4.0, 1, 2], [0, 2, 1], [5, 0, 0], [-6, 0, 0], [1, 1, 1]])
    network = LooksUp().eval()
    sampler = bound(export(network, x, tmp_path, route), ((3,),), device=device)
    cause = "beyond the model's table" if "onnx" in route else "index out of range"
    with pytest.warns(mcdcli.McdcliWarning, match=cause):
        found = sampler.sample(Tensors({"x": x.numpy()}))
    assert np.isnan(found[:, 2:4]).all()
    np.testing.assert_allclose(found[:, [0, 1, 4]], slow_passes(network, x[[0, 1, 4]]), atol=1e-4)


STRINGS = """
n = ai.onnx.ml.LabelEncoder<keys_strings=["a", "b"], values_floats=[1.0, 2.0], default_float=0.5>(s)
m = Mul(x, n)\n a = MatMul(m, w1)\n h = Tanh(a)
"""
SEQUENCE = """
q = SequenceConstruct(h, h)
e = SequenceInsert(q, d)
t = ConcatFromSequence<axis=0, new_axis=1>(e)
u = ReduceMean<axes=[0], keepdims=0>(t)
y = MatMul(u, w2)
"""


@pytest.mark.parametrize("kind", ["strings", "sequence"])
def test_what_cannot_be_bound_runs_all_the_same(gpu, kind, tmp_path):
    device, named = gpu("onnx"), {"x": graphs.X}
    if kind == "strings":
        signature = "(float[N,4] x, string[N,1] s) => (float[N,3] y)"
        path = graphs.write(tmp_path, STRINGS + graphs.DROPOUT + graphs.OUT, signature)
        named["s"] = np.array(list("abcab"))[:, None]
    else:
        path = graphs.write(tmp_path, graphs.HIDDEN + graphs.DROPOUT + SEQUENCE)
    there, here = (
        mcdcli.Scorer(path, task="regression", device=each).sample(named) for each in (device, "cpu")
    )
    np.testing.assert_allclose(there, here, atol=1e-5)


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
@pytest.mark.parametrize(
    ("make", "format"),
    [
        (Attending, "onnx"),
        (Attending, "traced"),
        (Averaging, "onnx"),
        (Averaging, "traced"),
        (Packed, "scripted"),
    ],
)
def test_texts_of_any_length_with_several_inputs(gpu, make, format, tmp_path):
    device, path, texts = gpu(format), exported(make, format, tmp_path)[1], reviews(30, longest=8)
    flags = {"text_column": "text", "engine": "auto" if format == "onnx" else "torch"}
    there, here = (scored(path, texts, device=each, **flags) for each in (device, "cpu"))
    assert here["std"].min() > 0
    np.testing.assert_allclose(there[["mean", "std"]], here[["mean", "std"]], atol=1e-4)
