"""ONNX Runtime sessions for seven-bit weights, which need none of the usual guards against overflow."""

import tempfile
from pathlib import Path
from typing import Any

from mcdcli.models.onnx.runtime import onnxruntime

_FATAL_ONLY = 4


def plain_session(model: bytes, pooled_memory: bool = True) -> Any:
    options = _options()
    options.enable_cpu_mem_arena = pooled_memory
    return _started(model, options)


def simplified(model: bytes) -> bytes:
    """With constants folded and batch norms merged into their convolutions, in standard operators."""
    with tempfile.TemporaryDirectory(prefix="mcdcli-") as folder:
        options, file = _options(), Path(folder, "trunk.onnx")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(file)
        _started(model, options)
        return file.read_bytes()


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return options


def _started(model: bytes, options: Any) -> Any:
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=0)
