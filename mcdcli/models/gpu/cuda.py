"""Start ONNX Runtime's sessions on CUDA. It prints its troubles to standard output, where the rows go."""

import io
import re
from contextlib import redirect_stdout
from functools import cache
from typing import Any

from mcdcli.models.calls import last_line, raise_if_out_of_memory
from mcdcli.models.gpu.faults import DeviceError
from mcdcli.models.onnx.runtime import CUDA, onnxruntime, open_session

_INSTALL = "Check the driver, and install CUDA's libraries with: pip install 'onnxruntime-gpu[cuda,cudnn]'"
_MISSING = re.compile(r"(?i)Failed to load.*")
_OF_INSTALLATION = re.compile(r"(?i)Failed to load|LoadLibrary|cannot open shared|driver|no CUDA-capable")


def memory_of(device: str) -> tuple[str, int]:
    """As ONNX Runtime names it."""
    return "cuda", int(device[5:] or 0)


def open_on_cuda(model: bytes, device: str) -> Any:
    options = {
        "device_id": str(memory_of(device)[1]),
        "use_tf32": "0",  # it would move probabilities by more than rounding
        "cudnn_conv_algo_search": "HEURISTIC",  # the default times every algorithm for each new batch size
    }
    missing = _preload()
    try:
        with redirect_stdout(io.StringIO()) as said:
            session = open_session(model, (CUDA, options))
    except Exception as error:  # ORT's errors share no base class
        raise_if_out_of_memory(error)
        if missing or _OF_INSTALLATION.search(str(error)):
            raise DeviceError(device, missing or last_line(error), _INSTALL) from error
        raise
    if CUDA not in session.get_providers():  # it has quietly gone to the CPU
        found = _MISSING.search(said.getvalue())
        cause = missing or (last_line(found[0]) if found else "ONNX Runtime could not start CUDA")
        raise DeviceError(device, cause, _INSTALL)
    session.disable_fallback()  # old versions ignore the option
    return session


@cache
def _preload() -> str:
    """Without this it does not find the libraries that pip installed. Gives the first that it lacks, if any."""
    with redirect_stdout(io.StringIO()) as said:
        onnxruntime.preload_dlls()
    found = _MISSING.search(said.getvalue())
    return last_line(found[0]) if found else ""
