"""Where torch runs."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from mcdcli import process
from mcdcli.errors import McdcliError
from mcdcli.models.torch import jit
from mcdcli.models.torch.jit import Graph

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


@contextmanager
def restrained(device: str, threads: int) -> Iterator[None]:
    """No more threads than were given, and no TF32, which moves probabilities by more than rounding.

    Both are settings of the whole process, so they are put back.
    """
    with ExitStack() as undo:
        if torch.get_num_threads() > threads:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        for backend in (torch.backends.cudnn, torch.backends.cuda.matmul) if "cuda" in device else ():
            undo.callback(setattr, backend, "allow_tf32", backend.allow_tf32)
            backend.allow_tf32 = False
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
        return stored.detach().to(device, torch.float32 if stored.dtype in _HALVES else stored.dtype)

    replace_constants(graph, moved, ("Tensor", "List[Tensor]", "Device"))
    for node in [
        node for node in jit.nodes(graph) if node.kind().startswith("aten::") and node.inputsSize() > 1
    ]:
        at = jit.position(node, "dtype") if node.schema() != "(no schema)" else None
        if at is not None and jit.constant(node.inputsAt(at)) in _HALVES.values():
            with graph.insert_point_guard(node):
                node.replaceInput(at, graph.insertConstant(_FLOAT32))


def replace_constants(
    graph: Graph, change: Callable[[Any], Any], types: tuple[str, ...] = ("Tensor",)
) -> None:
    for node in [node for node in jit.nodes(graph) if node.kind() == "prim::Constant"]:
        old = node.output()
        stored = old.toIValue() if old.type().annotation_str in types else None
        if stored is not None and not (isinstance(stored, list) and not stored):
            with graph.insert_point_guard(node):
                new = graph.insertConstant(
                    list(map(change, stored)) if isinstance(stored, list) else change(stored)
                )
            old.replaceAllUsesWith(new)
            node.destroy()
