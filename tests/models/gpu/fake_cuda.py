"""Run a sampler on `cuda` with no GPU. Fake tensors have a device, a type and a shape, and no values.

So torch raises where devices are mixed, or where a value is read. The engine's own transfers are logged.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from mcdcli.models.gpu import graph, moving, program, transfers
from mcdcli.models.torch import devices
from mcdcli.sampling import precision_check, sampler


class _NoCrossing(TorchDispatchMode):
    """Fails on a tensor that leaves the device, or comes to it, other than through `transfers`."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        found = func(*args, **(kwargs or {}))
        tensors = [each for each in tree_leaves((args, kwargs, found)) if torch.is_tensor(each)]
        # A lone number on the host is an argument of a kernel, and no transfer.
        places = {each.device.type for each in tensors if each.dim() or each is found}
        assert len(places) <= 1, f"{func} crosses between {places}"
        return found


@contextmanager
def fake_cuda():
    """Give the log of transfers, and a context to run samplers in. They are to be built outside that."""
    log, mode, on_host, run = [], FakeTensorMode(), graph.on_host, graph.TorchGraph.run

    def upload(array, device):
        log.append("up")
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device=device)

    def download(tensors):
        assert all(each.is_cuda for each in tensors)
        log.append("down")
        return [np.zeros(each.shape, str(each.dtype).removeprefix("torch.")) for each in tensors]

    def really_on_host(step, given):
        with _disable_current_modes(), unset_fake_temporarily():
            return on_host(step, given)

    def without_reading(*given):
        before = log.count("down")
        found = run(*given)
        assert log.count("down") == before
        return found

    @contextmanager
    def running():
        with mode, _NoCrossing():
            yield

    with (
        mock.patch.object(devices, "available_device", lambda asked: "cuda"),
        mock.patch.object(program, "memory_of", lambda device: 80 << 30),
        mock.patch.object(moving, "_check", lambda *given: None),  # these two compare values
        mock.patch.object(sampler, "reduces_on_device", lambda *given: True),
        mock.patch.multiple(transfers, upload=upload, download=download),
        mock.patch.object(graph, "on_host", really_on_host),
        mock.patch.object(graph.TorchGraph, "run", without_reading),
    ):
        yield log, running


def transfers_of(make_sampler, x, keep):
    """Return the uploads and the downloads of a batch, once weights and masks are up, and float16 has been tried."""
    with fake_cuda() as (log, running):
        made = make_sampler()
        with running():
            while made.items_run < precision_check._ITEMS:
                made.run(x, keep)
            log.clear()
            made.run(x, keep)
    return log.count("up"), log.count("down")
