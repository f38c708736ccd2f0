"""--compile: trace a graph's steps for one size of call, and fuse them with torch.compile."""

import threading
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from mcdcli.errors import warn
from mcdcli.models.calls import last_line, raise_if_out_of_memory
from mcdcli.models.gpu.arrays import to_host
from mcdcli.models.gpu.graph import TorchGraph, sizes_of

_TRIAL_ITEMS = 3  # the most in a batch of made-up items

_Found: TypeAlias = tuple[dict[str, Any], list[Tensor]]  # as `TorchGraph.run` gives it
_Compiled: TypeAlias = Callable[[Mapping[str, Any]], _Found]


class Compiler:
    """Each compiled call is first held against the plain one, on the very items that it was traced with."""

    def __init__(self, full_batch: int) -> None:
        self._sizes = range(min(_TRIAL_ITEMS + 1, full_batch), full_batch + 1)
        self._compiled: dict[tuple[Any, ...], _Compiled] = {}
        self._largest, self._failed = 0, False

    def is_usual(self, items: int) -> bool:
        """Tell whether a batch repeats the largest so far. Each size takes seconds, so no other is compiled."""
        if items not in self._sizes:
            return False
        usual, self._largest = items == self._largest, max(items, self._largest)
        return usual

    def run(self, graph: TorchGraph, inputs: Mapping[str, Any], half: bool) -> _Found:
        key = (graph, sizes_of(inputs), *(each.stride() for each in _tensors(inputs).values()))
        if key in self._compiled:
            return self._compiled[key](inputs)
        plain = graph.run(inputs, half)
        if self._failed:
            return plain
        try:
            compiled = _compiled(graph, inputs, half, plain[0])
            with warnings.catch_warnings():
                warnings.filterwarnings(
                    "ignore", "TensorFloat32"
                )  # torch advises it, and it is off on purpose
                _check(compiled(inputs), plain, 0.05 if half else 1e-3)
            self._compiled[key] = compiled
        except Exception as error:  # a compiler may be missing, and each part has errors of its own
            raise_if_out_of_memory(error)
            self._failed = True
            cause = last_line(str(error).strip().partition("\n")[0] or error)
            warn(f"--compile failed ({cause}), so the run goes on without it.")
        return plain


def _tensors(values: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: each for name, each in values.items() if torch.is_tensor(each)}


def _compiled(graph: TorchGraph, inputs: Mapping[str, Any], half: bool, outputs: dict[str, Any]) -> _Compiled:
    """Compile a call that has just run, so that its values on the host are known and uploaded."""
    from torch.fx.experimental.proxy_tensor import make_fx

    _keep_device_guard()
    # Only names and the host's values are kept, so that this batch's tensors can be freed.
    given, returned = list(_tensors(inputs)), list(_tensors(outputs))
    fixed = {name: None if name in returned else each for name, each in outputs.items()}

    def flat(*tensors: Tensor) -> list[Tensor]:
        found, strays = graph.run({**inputs, **dict(zip(given, tensors, strict=True))}, half)
        return [*(found[name] for name in returned), *strays]

    # Two inputs may be one tensor, and a trace would then take them for one input.
    traced = make_fx(flat)(*(inputs[name].detach() for name in given))
    fused = torch.compile(traced.forward, dynamic=False, fullgraph=True)

    def run(values: Mapping[str, Any]) -> _Found:
        found = fused(*(values[name] for name in given))
        return fixed | dict(zip(returned, found, strict=False)), list(found[len(returned) :])

    return run


@cache
def _keep_device_guard() -> None:
    """Trace once on a thread that never ends, where there is no CUDA.

    torch 2.11 then makes up a guard for CUDA that dies with the first thread to trace, and the next trace crashes.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    def trace_and_stay() -> None:
        try:
            make_fx(lambda x: -x)(torch.zeros(1))
        finally:
            traced.set()
        threading.Event().wait()

    if not torch.cuda.is_available():
        traced = threading.Event()
        threading.Thread(target=trace_and_stay, daemon=True).start()
        traced.wait()


def _check(found: _Found, plain: _Found, tolerance: float) -> None:
    """Raise unless the outputs agree wherever the plain ones are numbers, relative to the largest of those."""
    pairs = zip(*([*_tensors(outputs).values(), *strays] for outputs, strays in (found, plain)), strict=True)
    for pair in pairs:
        ours, theirs = (each.astype(np.float32) for each in to_host(*pair))
        numbers = np.isfinite(theirs)
        slack = tolerance * np.abs(theirs[numbers]).max(initial=0.1)
        if ours.shape != theirs.shape or not np.allclose(ours[numbers], theirs[numbers], 0, slack):
            raise ValueError("the compiled graph gives other outputs")
