"""A stand-in for a GPU, on which its code really runs; and the real ones, where they are present."""

import pytest
import torch

from mcdcli.models.gpu import choosing
from mcdcli.models.torch import devices


@pytest.fixture
def seeming_gpu(any_device, monkeypatch):
    """`--device auto` finds a driver."""
    monkeypatch.setattr(choosing, "may_have_nvidia_gpu", lambda: True)


@pytest.fixture
def stand_in(seeming_gpu, monkeypatch):
    """torch takes cpu:0 for a device like any other."""
    monkeypatch.setattr(devices, "available_device", lambda asked: "cpu:0")
    return "cuda"


@pytest.fixture
def any_work(monkeypatch):
    """One item repays the start of a GPU."""
    monkeypatch.setattr("mcdcli.sampling.loaded_model.GPU_START_WORK", 0)


@pytest.fixture(params=["stand-in", "cuda", "mps"])
def gpu(any_device, request):
    """Gives the --device."""
    if request.param == "stand-in":
        return request.getfixturevalue("stand_in")
    if not getattr(torch, request.param).is_available():
        pytest.skip(f"this machine has no {request.param} device")
    return request.param
