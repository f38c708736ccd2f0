"""Stand-ins for a GPU, on which its code really runs; and the real ones, where they are present."""

import pytest
import torch

from mcdcli.models.gpu import choosing, cuda
from mcdcli.models.onnx import runtime
from mcdcli.models.torch import devices


@pytest.fixture
def seeming_gpu(any_device, monkeypatch):
    """`--device auto` finds CUDA, in both engines."""
    monkeypatch.setattr(choosing, "may_have_nvidia_gpu", lambda: True)
    monkeypatch.setattr(runtime, "has_cuda", lambda: True)
    monkeypatch.setattr(devices, "available_device", lambda asked: "cuda")


@pytest.fixture
def stand_in(seeming_gpu, monkeypatch):
    """torch takes cpu:0 for a device like any other, and ONNX Runtime binds the CPU's memory as a GPU's."""
    monkeypatch.setattr(devices, "available_device", lambda asked: "cpu:0")
    monkeypatch.setattr(cuda, "open_on_cuda", lambda graph, device: runtime.open_session(graph))
    monkeypatch.setattr(cuda, "memory_of", lambda device: ("cpu", 0))
    return "cuda"


@pytest.fixture(params=["stand-in", "cuda", "mps"])
def gpu(any_device, request):
    """Gives the --device for a route of export."""

    def device_for(route):
        if request.param == "stand-in":
            return request.getfixturevalue("stand_in")
        if "onnx" in route:
            present = request.param == "cuda" and runtime.has_cuda() and choosing.may_have_nvidia_gpu()
        else:
            present = getattr(torch, request.param).is_available()
        if not present:
            pytest.skip(f"this machine has no {request.param} device for {route}")
        return request.param

    return device_for
