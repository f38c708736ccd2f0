"""The GPU's programs give the CPU's figures, and move no more than they must."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.models.gpu import masks, sizes, transfers
from mcdcli.models.gpu.graph import TorchGraph
from mcdcli.models.gpu.program import GraphProgram
from mcdcli.models.gpu.script_program import ScriptProgram
from mcdcli.sampling.loaded_model import LoadedModel
from mcdcli.sampling.sampler import Keep
from mcdcli.settings import Settings
from mcdcli.types import Tensors
from tests.inputs.encoding.census import scored
from tests.inputs.text.test_text import Attending, Averaging, Packed, exported, reviews
from tests.models import graphs, networks
from tests.models.networks import export, prepared, slow_passes

ROUTES = ["traced", "onnx-legacy", "unexported"]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Export a network. By the route "unexported" it is a trace that stays on TorchScript."""

    def refuse(*given):
        raise ValueError("it does not export")

    def save(network, x, route):
        if route == "unexported":
            monkeypatch.setenv("MCDCLI_CACHE_DIR", str(tmp_path / "cache"))
            monkeypatch.setattr("mcdcli.models.torch.export.through_onnx", refuse)
        return export(network, x, tmp_path, route.replace("unexported", "traced"))

    return save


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
def test_passes_equal_the_slow_reference_and_features_the_cpus(gpu, route, make, shape, saved):
    device, (network, x) = gpu, prepared(make, shape)
    path, items = saved(network, x, route), Tensors({"x": x.numpy()})
    there = bound(path, (shape,), device=device, batch_size=4)
    assert type(there.members[0].program) is (ScriptProgram if route == "unexported" else GraphProgram)
    np.testing.assert_allclose(there.sample(items), slow_passes(network, x), atol=1e-4)
    assert not any("one at a time" in note for note in there.notes)
    keep = Keep(plain=True, features=True, stages=True)
    here = bound(path, (shape,), device="cpu").run(items, keep)
    found = there.run(items, keep)
    np.testing.assert_allclose(found.features, here.features, atol=1e-4)
    np.testing.assert_allclose(found.stages, here.stages, atol=1e-4)
    np.testing.assert_allclose(found.plain.class_mean, here.plain.class_mean, atol=1e-4)


@pytest.fixture
def uploads(stand_in, monkeypatch):
    """The bytes of every array that goes to the device."""
    counted, usual = [], transfers.upload
    monkeypatch.setattr(
        transfers, "upload", lambda array, device: counted.append(array.nbytes) or usual(array, device)
    )
    return counted


@pytest.mark.parametrize("route", ROUTES)
def test_masks_go_up_once_and_then_only_the_items(uploads, route, saved, monkeypatch):
    network, x = prepared(blocks, (3, 70, 70))
    path, items = saved(network, x, route), Tensors({"x": x.numpy()})
    of_items, of_masks = x.numpy().nbytes, 20 * 4 * (8 * 68 * 68 + 4 * 66 * 66)

    def sent(sampler):
        uploads.clear()
        return sampler.sample(items), sum(size for size in uploads if size > 8)  # but for --target-std

    sampler = bound(path, ((3, 70, 70),), device="cuda", batch_size=4)
    (expected, first), (_, second) = sent(sampler), sent(sampler)
    assert (first, second) == (of_items + of_masks, of_items)
    monkeypatch.setattr(masks, "mask_bytes", lambda memory: of_masks - 1)
    found, beyond_the_budget = sent(bound(path, ((3, 70, 70),), device="cuda", batch_size=4))
    assert beyond_the_budget == of_items + 2 * of_masks
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("route", ROUTES)
def test_stopping_early_gives_the_cpus_figures(gpu, route, saved):
    device, (network, x) = gpu, prepared(networks.mlp, (6,))
    path, items = saved(network, x, route), Tensors({"x": x.numpy() * np.float32(20)})
    there, here = (
        bound(path, ((6,),), device=each, task="multiclass", stop_early=True).run(items, Keep()).figures
        for each in (device, "cpu")
    )
    np.testing.assert_array_equal(there.pass_count, here.pass_count)
    np.testing.assert_allclose(there.class_std, here.class_std, atol=1e-4)


@pytest.mark.parametrize(
    ("route", "owner", "name", "count"),
    [("traced", TorchGraph, "run", 2), ("unexported", ScriptProgram, "_pass", 1)],
)
def test_a_thousand_passes_of_a_small_head_take_one_call(
    stand_in, route, owner, name, count, saved, monkeypatch
):
    network, x = prepared(networks.mlp, (6,))
    sampler = bound(saved(network, x, route), ((6,),), device="cuda", passes=1000)
    calls, usual = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or usual(*given))
    found = sampler.sample(Tensors({"x": x[:1].numpy()}))
    assert len(calls) == count  # a graph's trunk is one more
    np.testing.assert_allclose(found, slow_passes(network, x[:1], 1000), atol=1e-4)


def test_a_head_that_vmap_refuses_runs_pass_by_pass(gpu, saved):
    network, x = prepared(networks.Recurrent, (5, 8))
    path = saved(network, x, "unexported")
    there, here = (mcdcli.Scorer(path, task="regression", device=each).sample(x) for each in (gpu, "cpu"))
    np.testing.assert_allclose(there, here, atol=1e-4)


def test_calls_are_sized_by_the_gpus_memory(tmp_path):
    path = export(*prepared(blocks, (3, 70, 70)), tmp_path, "onnx-legacy")
    on_cpu = bound(path, ((3, 70, 70),), device="cpu")
    assert on_cpu.batch_size == 28
    assert [sizes.gpu_sized_batch(on_cpu.members[0].plan, each) for each in (80 << 30, 4 << 30, 1)] == [
        2048,
        256,
        1,
    ]


class Unusual(nn.Module):
    """torch exports `atan`, which the engine lacks."""

    def __init__(self):
        super().__init__()
        self.rest = networks.mlp()

    def forward(self, x):
        return self.rest(x.atan())


def test_a_torch_file_with_another_operator_stays_on_torchscript(gpu, tmp_path):
    network, x = prepared(Unusual, (6,))
    sampler = bound(export(network, x, tmp_path), ((6,),), device=gpu)
    assert isinstance(sampler.members[0].program, ScriptProgram)
    assert "the operator Atan" in sampler.notes[-1]
    np.testing.assert_allclose(sampler.sample(Tensors({"x": x.numpy()})), slow_passes(network, x), atol=1e-4)


class LooksUp(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.first = nn.Embedding(5, 4), nn.Linear(3, 4)
        self.drop, self.last = nn.Dropout(0.3), nn.Linear(4, 2)

    def forward(self, x):
        return self.last(self.drop(self.table(x[:, 0].long()) + self.first(x)))


@pytest.mark.parametrize("route", ROUTES)
def test_an_index_beyond_its_table_fails_that_item_alone(gpu, route, saved, monkeypatch):
    """As for an index that the model computes, which the sampler cannot check beforehand."""
    monkeypatch.setattr("mcdcli.sampling.sampler.stray_codes", lambda spec, values: {})
    device, x = gpu, torch.tensor([[4.0, 1, 2], [0, 2, 1], [5, 0, 0], [-6, 0, 0], [1, 1, 1]])
    network = LooksUp().eval()
    sampler = bound(saved(network, x, route), ((3,),), device=device)
    cause = "index out of range" if route == "unexported" else "beyond the model's table"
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


@pytest.mark.parametrize(
    ("kind", "named"), [("strings", "ai.onnx.ml.LabelEncoder"), ("sequence", "SequenceConstruct")]
)
def test_another_operator_goes_to_the_cpu_under_auto_and_is_named(stand_in, any_work, kind, named, tmp_path):
    x = {"x": graphs.X}
    if kind == "strings":
        signature = "(float[N,4] x, string[N,1] s) => (float[N,3] y)"
        path = graphs.write(tmp_path, STRINGS + graphs.DROPOUT + graphs.OUT, signature)
        x["s"] = np.array(list("abcab"))[:, None]
    else:
        path = graphs.write(tmp_path, graphs.HIDDEN + graphs.DROPOUT + SEQUENCE)
    auto, plain = (mcdcli.Scorer(path, task="regression", device=each) for each in ("auto", "cpu"))
    np.testing.assert_array_equal(auto.sample(x), plain.sample(x))
    note = auto._pipeline.model.networks[0].cpu_fallback_reason.note
    assert note.startswith("The model ran on the CPU") and named in note
    for flags, remedy in (
        ({"device": "cuda"}, "--device cpu"),
        ({"device": "cpu", "engine": "torch"}, "--engine auto"),
    ):
        with pytest.raises(mcdcli.McdcliError, match=f"{named}.*Use {remedy}"):
            mcdcli.Scorer(path, task="regression", **flags).sample(x)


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
    device, path, texts = gpu, exported(make, format, tmp_path)[1], reviews(30, longest=8)
    flags = {"text_column": "text"}
    there, here = (scored(path, texts, device=each, **flags) for each in (device, "cpu"))
    assert here["std"].min() > 0
    np.testing.assert_allclose(there[["mean", "std"]], here[["mean", "std"]], atol=1e-4)


@pytest.mark.filterwarnings("ignore::mcdcli.McdcliWarning")
def test_texts_of_many_lengths_share_one_graph_and_one_upload_of_the_weights(stand_in, tmp_path, monkeypatch):
    path, prepared_graphs, usual = exported(Attending, "onnx", tmp_path)[1], [], TorchGraph.__init__
    monkeypatch.setattr(
        TorchGraph, "__init__", lambda self, *given: prepared_graphs.append(self) or usual(self, *given)
    )
    scorer = mcdcli.Scorer(path, text_column="text", task="multiclass", device="cuda", passes=4)
    scorer.score_inputs(reviews(2, longest=3))
    weights = [dict(each._constants.uploaded) for each in prepared_graphs]
    texts = reviews(40, longest=12)
    assert texts["text"].str.split().map(len).nunique() > 8
    scorer.score_inputs(texts)
    assert len(prepared_graphs) == 2  # a trunk and a head
    for each, before in zip(prepared_graphs, weights, strict=True):
        assert before and list(map(id, each._constants.uploaded.values())) == list(map(id, before.values()))


def test_only_one_thread_at_a_time_copies_to_mps(stand_in, saved, monkeypatch):
    network, x = prepared(networks.mlp, (6,))
    sampler = bound(saved(network, x, "onnx-legacy"), ((6,),), device="cuda")
    sampler.members[0].device, copying, usual = "mps", threading.Lock(), transfers.upload

    def alone(array, device):
        if not copying.acquire(blocking=False):
            pytest.fail("two threads at once")
        time.sleep(0.01)
        copying.release()
        return usual(array, device)

    monkeypatch.setattr(transfers, "upload", alone)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(sampler.sample, [Tensors({"x": x.numpy()})] * 3))
    np.testing.assert_allclose(found[2], slow_passes(network, x), atol=1e-4)
