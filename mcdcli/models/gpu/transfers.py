"""Every copy between the machine's memory and a device. No other module of the engine makes one."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcdcli.types import Array


def upload(array: Array, device: str) -> Tensor:
    """Copy an array to a device. On CUDA it goes through pinned memory, beside the work of other threads."""
    if not device.startswith("cuda"):
        return torch.tensor(array, device=device)
    stream = _upload_stream(device)
    # Pinning, and leaving a stream, would start CUDA on the thread's own card: the first, which may be full.
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        pinned = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
        np.copyto(pinned.numpy(), array)
        tensor = pinned.to(device, non_blocking=True)
    # Only this thread waits. Were the computing stream to wait, the other threads' work would stop with it.
    _wait_for(stream)
    # Or its memory could be reused too soon. A bare "cuda" may mean another card in this thread.
    tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return tensor


def download(tensors: Sequence[Tensor]) -> list[Array]:
    """Copy tensors of one device to arrays, and wait once for all of them."""
    if not tensors[0].is_cuda:
        return [each.cpu().numpy().copy() for each in tensors]
    pinned = [each.to("cpu", non_blocking=True) for each in tensors]
    _wait_for(torch.cuda.current_stream(tensors[0].device))
    return [each.numpy().copy() for each in pinned]  # results are kept for long, and pinned memory is scarce


def _wait_for(stream: Any) -> None:
    """Sleep until a stream has done what it holds now. A plain event would keep this thread's core spinning."""
    stream.record_event(torch.cuda.Event(blocking=True)).synchronize()


@cache
def _upload_stream(device: str) -> Any:
    return torch.cuda.Stream(device)
