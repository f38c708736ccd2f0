"""Getting onto a GPU: what is edited first, and what is said where it does not work."""

import pickle
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.models.calls import called
from mcdcli.models.gpu import transfers
from mcdcli.models.gpu.faults import DeviceError, as_device_error
from mcdcli.models.gpu.program import GraphProgram
from mcdcli.models.torch import devices, engine, jit
from mcdcli.models.torch.torchscript import load_torchscript
from mcdcli.models.torch.watching import Watcher
from mcdcli.types import Tensors
from tests.models import networks
from tests.models.networks import export, prepared
from tests.scenes import DIGITS, IMAGES, assert_same_rows, rows_of


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3)

    def forward(self, x):
        x = self.conv(x / 255.0)
        return x.view(x.size(0), x.size(1) * 4) + torch.arange(8)


@pytest.fixture
def meta_compares():
    """TorchScript compares a graph's constants, which the meta device cannot; nor, in torch 2.11, convolve."""
    library = torch.library.Library("aten", "IMPL")
    library.impl("equal", lambda one, other: one is other, "Meta")
    library.impl("_convolution", lambda *given: torch.convolution(*given[:9]), "Meta")
    yield
    library._destroy()


def on_meta(network, x, folder, route):
    graph = load_torchscript(export(network.eval(), x, folder, route)).graph
    devices.move_graph(graph, "meta")
    return graph


def test_a_traces_numbers_stay_on_the_cpu_and_its_tf32_goes_off(meta_compares, tmp_path):
    x = torch.ones(2, 1, 4, 4)
    graph = on_meta(Scaled(), x, tmp_path, "traced")
    stored = [jit.constant(node.output()) for node in jit.nodes(graph) if node.kind() == "prim::Constant"]
    places = {(each.device.type, each.dtype, each.dim() > 0) for each in stored if torch.is_tensor(each)}
    assert places >= {
        ("cpu", torch.float64, False),
        ("cpu", torch.int64, False),
        ("meta", torch.float32, True),
    }
    assert all((device == "meta") == is_array for device, _, is_array in places)
    (convolution,) = (node for node in jit.nodes(graph) if node.kind() == "aten::_convolution")
    assert jit.constant(jit.argument(convolution, "allow_tf32")) is False
    assert jit.as_function(graph)(x.to("meta")).shape == (2, 8)


def test_a_script_makes_its_new_tensors_on_the_device(meta_compares, tmp_path):
    x = torch.ones(2, 1, 4, 4)
    assert jit.as_function(on_meta(Scaled(), x, tmp_path, "scripted"))(x.to("meta")).is_meta


def switches():
    backends = torch.backends
    return [each.fp32_precision for each in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)]


@pytest.mark.parametrize("way", ["default", "old", "new"])
def test_tf32_is_off_in_the_load_checks_and_is_put_back(way, monkeypatch, tmp_path):
    watcher = Watcher(load_torchscript(export(*prepared(networks.mlp, (6,)), tmp_path)).graph, [], "cuda")
    monkeypatch.setattr(watcher, "_function", lambda: (switches(), []))
    with devices.without_tf32():  # which restores this test's own changes
        torch.backends.cudnn.allow_tf32 = True
        if way == "old":
            torch.set_float32_matmul_precision("medium")
        elif way == "new":
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        before = switches()
        assert "tf32" in before
        assert watcher.run(Tensors({}))[0] == ["ieee"] * 3
        assert switches() == before
        if way == "old":
            assert torch.get_float32_matmul_precision() == "medium"
        with engine.inference("cpu"):
            assert switches() == before


def test_a_whole_run_gives_the_cpus_rows(gpu, cli):
    there, here = (cli("score", DIGITS, IMAGES, "--device", each) for each in (gpu, "cpu"))
    assert "ran on torch (" in there.stderr
    assert_same_rows(rows_of(there.stdout), rows_of(here.stdout))


def _no_kernel(usual, *given):
    raise RuntimeError("CUDA error: no kernel image is available" + ADVICE)


def _wrong_in_a_full_batch(usual, program, state, masks, items, passes):
    scores = usual(program, state, masks, items, passes)
    return scores.roll(1, 1) if items > 3 else scores


FAULTS = {
    "scores": ("head", lambda usual, *given: usual(*given) * 1.01, "gives other outputs there"),
    "not numbers": ("head", lambda usual, *given: usual(*given) * np.nan, "gives other outputs there"),
    "full batch": ("head", _wrong_in_a_full_batch, "gives other outputs there"),
    "features": ("features", lambda usual, *given: usual(*given) * 1.01, "gives other outputs there"),
    "upload": ("upload", lambda usual, *given: usual(*given).flip(0), "gives other outputs there"),
    "kernel": ("trunk", _no_kernel, "no kernel image"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_device_is_refused_or_left(stand_in, any_work, fault, monkeypatch, cli):
    name, faulty, cause = FAULTS[fault]
    usual = getattr(GraphProgram, name)
    monkeypatch.setattr(GraphProgram, name, lambda *given: faulty(usual, *given))
    asked, auto, plain = (cli("score", DIGITS, IMAGES, "--device", each) for each in ("cuda", "auto", "cpu"))
    assert (asked.exit_code, asked.stdout) == (1, "")
    assert cause in asked.stderr and "export" not in asked.stderr
    assert (auto.exit_code, auto.stdout) == (0, plain.stdout)
    assert "The model ran on the CPU" in auto.stderr and cause in auto.stderr


def test_a_device_that_rounds_to_tf32_is_refused(stand_in, monkeypatch, cli):
    def in_tf32(x, *rest, usual=torch.conv2d):
        return usual((x.view(torch.int32) & ~0x1FFF).view(torch.float32), *rest)

    monkeypatch.setattr(torch, "conv2d", in_tf32)
    assert "rounds float32 to TF32" in cli("score", DIGITS, IMAGES, "--device", "cuda").stderr


def test_a_callers_autocast_changes_nothing(stand_in):
    scorer, x = (
        mcdcli.Scorer(DIGITS, device="cuda", threads=1),
        np.random.default_rng(0).random((2, 1, 28, 28)),
    )
    with torch.autocast("cpu"):
        found = scorer.sample(x)
    np.testing.assert_array_equal(found, scorer.sample(x))


def test_an_upload_is_pinned_and_over_before_it_is_used(monkeypatch):
    """CUDA's part is only mocked: this holds the order of the calls, and their names."""
    calls = mock.MagicMock()
    calls.side = mock.MagicMock(spec=torch.cuda.Stream, device="its card")
    calls.moved = mock.MagicMock(spec=torch.Tensor, device="its card")
    calls.pinned.to.return_value, calls.pinned.numpy.return_value = calls.moved, np.zeros(3)
    monkeypatch.setattr(transfers, "_upload_stream", lambda device: calls.side)
    monkeypatch.setattr(torch, "empty", lambda *given, pin_memory, dtype: pin_memory and calls.pinned)
    monkeypatch.setattr(torch.cuda, "device", calls.card)
    monkeypatch.setattr(torch.cuda, "stream", calls.stream)
    monkeypatch.setattr(torch.cuda, "Event", calls.event)
    monkeypatch.setattr(torch.cuda, "current_stream", {"its card": "computing"}.get)
    assert transfers.upload(np.arange(3.0), "cuda:1") is calls.moved
    assert calls.pinned.numpy.return_value.tolist() == [0, 1, 2]
    assert [name for name, *_ in calls.mock_calls] == [
        *("card", "card().__enter__", "stream", "stream().__enter__", "pinned.numpy", "pinned.to"),
        *("stream().__exit__", "card().__exit__"),
        *("event", "side.record_event", "side.record_event().synchronize", "moved.record_stream"),
    ]
    calls.card.assert_called_once_with("its card")
    calls.pinned.to.assert_called_once_with("cuda:1", non_blocking=True)
    calls.moved.record_stream.assert_called_once_with("computing")


def test_a_download_is_read_only_once_all_of_it_has_come(monkeypatch):
    """As above, CUDA's part is only mocked."""
    calls, pinned = mock.MagicMock(), np.arange(3.0)
    calls.computing = mock.MagicMock(spec=torch.cuda.Stream)
    calls.tensor = mock.MagicMock(spec=torch.Tensor, device="its card", is_cuda=True)
    calls.tensor.to.return_value.numpy.return_value = pinned
    monkeypatch.setattr(torch.cuda, "Event", calls.event)
    monkeypatch.setattr(torch.cuda, "current_stream", {"its card": calls.computing}.get)
    found = transfers.download([calls.tensor] * 2)
    assert all(each.tolist() == [0, 1, 2] and not np.shares_memory(each, pinned) for each in found)
    assert [name for name, *_ in calls.mock_calls] == [
        *("tensor.to", "tensor.to", "event", "computing.record_event"),
        *("computing.record_event().synchronize", "tensor.to().numpy", "tensor.to().numpy"),
    ]
    calls.event.assert_called_once_with(blocking=True)


class NeedsTheCpu(nn.Module):
    def __init__(self):
        super().__init__()
        self.rest = networks.mlp()

    def forward(self, x):
        return self.rest(x.cpu())


def quantised():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.ao.quantization.quantize_dynamic(networks.mlp().eval())


@pytest.mark.parametrize(("make", "cause"), [(NeedsTheCpu, "meta tensor"), (quantised, "quantised layers")])
def test_a_torch_model_that_cannot_leave_the_cpu(
    make, cause, seeming_gpu, any_work, monkeypatch, tmp_path, cli
):
    monkeypatch.setattr(devices, "available_device", lambda asked: "meta")
    monkeypatch.setattr("mcdcli.models.torch.export.through_onnx", _no_kernel)
    monkeypatch.setenv("MCDCLI_CACHE_DIR", str(tmp_path))
    path = export(make().eval(), torch.ones(2, 6), tmp_path)
    table = tmp_path / "t.csv"
    table.write_text("a,b,c,d,e,f\n1,2,3,4,5,6\n")
    flags = "score", path, table, "--task", "multiclass"
    auto, asked, plain = (cli(*flags, "--device", each) for each in ("auto", "cuda", "cpu"))
    assert (auto.exit_code, auto.stdout) == (0, plain.stdout)
    assert "The model ran on the CPU" in auto.stderr and cause in auto.stderr
    assert asked.exit_code == 1
    assert asked.stderr.startswith("error: The model cannot run on meta here") and cause in asked.stderr
    assert "--device cpu" in asked.stderr and "--size" not in asked.stderr


def test_the_models_own_fault_is_not_put_on_the_device(stand_in, tmp_path):
    path = export(*prepared(networks.Cnn, (3, 8, 8)), tmp_path)
    with pytest.raises(mcdcli.McdcliError, match="does not run on items of shape 3x9x20"):
        mcdcli.Scorer(path, task="regression", device="cuda").sample(np.ones((1, 3, 9, 20), np.float32))


ADVICE = "\nCUDA kernel errors might be asynchronously reported at some other API call"


@pytest.mark.parametrize(
    "words",
    [
        "RuntimeError: CUDA error: out of memory" + ADVICE,
        "CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED",
    ],
)
def test_a_full_device_is_no_fault_of_the_item(words):
    def fail():
        raise RuntimeError(words)

    with pytest.raises(MemoryError):
        called(fail)


def test_a_device_error_names_cudas_cause_and_travels_from_a_worker():
    error = as_device_error(RuntimeError("CUDA error: no kernel image is available" + ADVICE), "cuda")
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, DeviceError) and "(CUDA error: no kernel image is available)" in str(copy)


def test_a_fault_that_comes_later_ends_the_run_and_names_the_device(stand_in, monkeypatch):
    scorer, x = mcdcli.Scorer(DIGITS, device="cuda"), np.random.default_rng(0).random((4, 1, 28, 28))
    scorer.score(x)
    monkeypatch.setattr(transfers, "download", _no_kernel)
    with pytest.raises(DeviceError, match=r"cannot run on cpu:0 here \(CUDA error: no kernel image"):
        scorer.score(x)
