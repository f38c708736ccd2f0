"""Where torch runs."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from mcdcli import process
from mcdcli.errors import McdcliError
from mcdcli.models.gpu import script_edits
from mcdcli.models.torch import jit
from mcdcli.models.torch.jit import Graph, Value

_HALVES = {torch.float16: 5, torch.bfloat16: 15}  # with the numbers that stand for them in a graph
_FLOAT32 = 6


def available_device(asked: str) -> str:
    if asked == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if asked == "mps" and not torch.backends.mps.is_available():
        raise McdcliError("--device mps was asked for, but torch finds no Apple GPU; use --device cpu.")
    if asked.startswith("cuda") and int(asked[5:] or 0) >= torch.cuda.device_count():
        raise McdcliError(
            f"--device {asked} was asked for, but torch finds {torch.cuda.device_count()} CUDA devices; "
            "check the driver and torch's build, or use --device cpu."
        )
    return asked


def memory_of(device: str) -> int:
    """Return the bytes that calls are sized by. A CPU is fastest with small ones."""
    if device.startswith("cuda"):
        return int(torch.cuda.get_device_properties(device).total_memory)
    return int(torch.mps.recommended_max_memory()) if device == "mps" else 1 << 28


@contextmanager
def limited_threads(threads: int) -> Iterator[None]:
    """Limit torch to so many threads. That is a setting of the whole process, so it is put back."""
    with ExitStack() as undo:
        if torch.get_num_threads() > threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        yield


@contextmanager
def without_tf32() -> Iterator[None]:
    """Switch off TF32, which moves probabilities by more than rounding. The process gets its own settings back.

    torch has old switches and new ones, and raises when it reads an old one that disagrees with the new.
    """
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    new = (matmul, cudnn.conv, cudnn.rnn)
    with ExitStack() as undo:
        for each in (*new, torch.backends.mkldnn.matmul):  # all that the old switches set
            undo.callback(setattr, each, "fp32_precision", each.fp32_precision)
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for each in new:
            each.fp32_precision = "ieee"
        yield


def tune_allocator(device: str) -> None:
    if process.owned and device == "cpu" and sys.platform == "linux":
        # glibc hands large blocks back to the kernel, and every pass would fault them in again.
        with suppress(AttributeError, OSError):
            trim_threshold, mmap_threshold = -1, -3
            ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
            ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def move_graph(graph: Graph, device: str) -> None:
    """Put weights on the device, in at least single precision, wherever the file was saved."""

    def moved(stored: Any) -> Any:
        if isinstance(stored, torch.device):
            return torch.device(device)
        # MPS has no float64; a lone number, unlike weights, loses nothing that a float32 model would keep.
        narrow = stored.dtype in _HALVES or (
            device == "mps" and stored.dtype == torch.float64 and not stored.dim()
        )
        return stored.detach().to(device, torch.float32 if narrow else stored.dtype)

    kinds = ("Tensor", "List[Tensor]", "Device")
    if device == "cpu":
        replace_constants(graph, moved, kinds)
    else:
        script_edits.refuse_quantised(graph, device)
        replace_constants(graph, moved, kinds, script_edits.is_plain_number)
        script_edits.adapt(graph, device)
    for node in list(jit.nodes(graph)):
        if not node.kind().startswith("aten::") or node.inputsSize() < 2 or node.schema() == "(no schema)":
            continue
        at = jit.position(node, "dtype")
        if at is not None and jit.constant(node.inputsAt(at)) in _HALVES.values():
            jit.set_input(graph, node, at, _FLOAT32)


def replace_constants(
    graph: Graph,
    change: Callable[[Any], Any],
    types: tuple[str, ...] = ("Tensor",),
    stays: Callable[[Value], bool] = lambda _: False,
) -> None:
    for node in jit.of_kind(graph, "prim::Constant"):
        old = node.output()
        stored = old.toIValue() if old.type().annotation_str in types and not stays(old) else None
        if stored is not None and not (isinstance(stored, list) and not stored):
            with graph.insert_point_guard(node):
                new = graph.insertConstant(
                    list(map(change, stored)) if isinstance(stored, list) else change(stored)
                )
            old.replaceAllUsesWith(new)
            node.destroy()
