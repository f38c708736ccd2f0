"""Which device `--device` comes to."""

import os
import sys
from dataclasses import replace

from mcdcli.errors import UsageError
from mcdcli.settings import Settings


def first_device(settings: Settings) -> str:
    """Return the device that a run begins on. Under auto that is the CPU, unless a setting needs a GPU."""
    device, engine = settings.device, settings.engine
    if device not in ("auto", "cpu") and engine == "onnxruntime":
        raise UsageError(f"On --device {device} models run on torch; remove --engine onnxruntime.")
    if device == "auto" and not (needs_gpu(settings) and may_start_gpu(settings)):
        device = "cpu"
    if device != "cpu":
        from mcdcli.models.torch.devices import available_device

        device = available_device(device)
    if settings.decodes_on_cuda and device in ("cpu", "mps"):
        raise _refusal("These figures come from JPEGs that --fast-decode decoded on CUDA", device, settings)
    if device == "cpu" and engine != "torch" and (settings.compile or settings.precision != "float32"):
        flag = "--compile" if settings.precision == "float32" else f"--precision {settings.precision}"
        if settings.policy and settings.precision != "float32":
            raise _refusal(f"The policy was calibrated with {flag}, which needs a GPU", device, settings)
        raise UsageError(
            f"{flag} is for a GPU, and this run is on the CPU; remove it, or give --device cuda."
        )
    return device


def _refusal(cause: str, device: str, settings: Settings) -> UsageError:
    remedy = "run `mcdcli calibrate` again here" if settings.policy else "add --rescore"
    return UsageError(f"{cause}, and this run is on {device}. Give --device cuda, or {remedy}.")


def needs_gpu(settings: Settings) -> bool:
    """Tell whether the settings ask for something that ONNX Runtime on the CPU cannot give."""
    return settings.compile or settings.precision != "float32" or settings.decodes_on_cuda


def may_start_gpu(settings: Settings) -> bool:
    return settings.device == "auto" and settings.engine != "onnxruntime" and may_have_nvidia_gpu()


def for_looking(settings: Settings) -> Settings:
    """Return settings that open a model on the CPU, to learn what it takes and gives."""
    return replace(settings, device="cpu", precision="float32", compile=False, fast_decode=False)


def may_have_nvidia_gpu() -> bool:
    """Look for the driver, since asking torch would cost seconds on every run without one."""
    if sys.platform == "win32":
        return os.path.exists(os.path.expandvars(r"%SystemRoot%\System32\nvcuda.dll"))
    return any(map(os.path.exists, ("/dev/nvidiactl", "/dev/dxg")))
