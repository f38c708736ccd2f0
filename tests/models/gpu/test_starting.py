"""Getting onto a GPU: what is edited first, and what is said where it does not work."""

import pickle
import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import mcdcli
from mcdcli.models.calls import called
from mcdcli.models.gpu import cuda, ort_program
from mcdcli.models.gpu.faults import DeviceError, as_device_error
from mcdcli.models.torch import devices, engine, jit
from mcdcli.models.torch.torchscript import load_torchscript
from mcdcli.models.torch.watching import Watcher
from mcdcli.types import Tensors
from tests.models import networks
from tests.models.networks import export, prepared
from tests.scenes import DIGITS, IMAGES, assert_same_rows, rows_of

LACKING = "Failed to load libcublasLt.so.13: cannot open shared object file"


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3)

    def forward(self, x):
        x = self.conv(x / 255.0)
        return x.view(x.size(0), x.size(1) * 4) + torch.arange(8)


@pytest.fixture
def meta_compares():
    """TorchScript compares a graph's constants, which the meta device cannot."""
    library = torch.library.Library("aten", "IMPL")
    library.impl("equal", lambda one, other: one is other, "Meta")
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


@pytest.fixture(params=["raises", "falls back"])
def no_libraries(seeming_gpu, monkeypatch, request):
    """ONNX Runtime as it behaves without CUDA's libraries. Gives what it was asked, in order."""
    asked, session = [], onnxruntime.InferenceSession

    def start(model, options, providers, **rest):
        if len(providers) > 1:
            asked.append(providers[0][1])
            if request.param == "raises":
                raise RuntimeError("CUDA_PATH is set but CUDA wasnt able to be loaded")
            print("*************** EP Error ***************")
        return session(model, options, providers=providers[-1:], **rest)

    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: (asked.append("preload"), print(LACKING)))
    monkeypatch.setattr(onnxruntime, "InferenceSession", start)
    cuda._preload.cache_clear()
    yield asked
    cuda._preload.cache_clear()


def test_missing_libraries_are_blamed_and_not_the_export(no_libraries, cli):
    result = cli("score", DIGITS, IMAGES, "--device", "cuda:1")
    assert (result.exit_code, result.stdout) == (1, "")
    assert LACKING in result.stderr and "onnxruntime-gpu[cuda,cudnn]" in result.stderr
    assert "export" not in result.stderr
    assert no_libraries == [
        "preload",
        {"device_id": "1", "use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"},
    ]


def test_auto_goes_on_without_them_and_says_so(no_libraries, cli):
    auto, plain = cli("score", DIGITS, IMAGES), cli("score", DIGITS, IMAGES, "--device", "cpu")
    assert (auto.exit_code, auto.stdout) == (0, plain.stdout)
    assert "The model ran on the CPU" in auto.stderr and "libcublasLt" in auto.stderr
    assert "ran on the CPU" not in plain.stderr


def test_a_whole_run_gives_the_cpus_rows(gpu, cli):
    there, here = (cli("score", DIGITS, IMAGES, "--device", each) for each in (gpu("onnx"), "cpu"))
    assert "ran on ONNX Runtime (cuda)" in there.stderr
    assert_same_rows(rows_of(there.stdout), rows_of(here.stdout))


def test_a_device_that_gives_other_outputs_is_not_used(stand_in, monkeypatch, cli):
    head = ort_program.OrtGpuProgram.head
    monkeypatch.setattr(ort_program.OrtGpuProgram, "head", lambda *given: head(*given) * 1.01)
    assert "gives other outputs there" in cli("score", DIGITS, IMAGES, "--device", "cuda").stderr
    assert cli("score", DIGITS, IMAGES).stdout == cli("score", DIGITS, IMAGES, "--device", "cpu").stdout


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
def test_a_torch_model_that_cannot_leave_the_cpu(make, cause, seeming_gpu, monkeypatch, tmp_path, cli):
    monkeypatch.setattr(devices, "available_device", lambda asked: "meta")
    path = export(make().eval(), torch.ones(2, 6), tmp_path)
    table = tmp_path / "t.csv"
    table.write_text("a,b,c,d,e,f\n1,2,3,4,5,6\n")
    flags = "score", path, table, "--task", "multiclass", "--engine", "torch"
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
        "CUDA failure 2: out of memory ; GPU=0",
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
