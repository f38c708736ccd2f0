"""Which device `--device` comes to."""

import os
import sys
from pathlib import Path

from mcdcli.errors import McdcliError, UsageError
from mcdcli.settings import Settings


def onnx_device(path: Path, settings: Settings) -> str:
    from mcdcli.models.onnx.runtime import has_cuda

    device = settings.device
    if settings.engine == "torch":
        raise UsageError(f"--engine torch runs TorchScript and .pt2 files, but {path} runs as ONNX.")
    if device == "mps" or (device.startswith("cuda") and not has_cuda()):
        raise McdcliError(
            f"ONNX Runtime cannot use --device {device} here. For CUDA, replace the package onnxruntime "
            "with onnxruntime-gpu; or give a TorchScript or .pt2 file; or use --device cpu."
        )
    return device if device != "auto" else "cuda" if has_cuda() and may_have_nvidia_gpu() else "cpu"


def torch_device(settings: Settings) -> str:
    device, engine = settings.device, settings.engine
    if device == "cpu" or (device == "auto" and (engine == "onnxruntime" or not may_have_nvidia_gpu())):
        return "cpu"
    if engine == "onnxruntime":
        raise UsageError(f"On --device {device} torch files run on torch; remove --engine onnxruntime.")
    from mcdcli.models.torch.devices import available_device

    return available_device(device)


def may_have_nvidia_gpu() -> bool:
    """Asking torch would cost seconds on every run without one."""
    if sys.platform == "win32":
        return os.path.exists(os.path.expandvars(r"%SystemRoot%\System32\nvcuda.dll"))
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))
