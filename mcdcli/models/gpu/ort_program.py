"""A trunk and a head on ONNX Runtime's CUDA, bound so that only items go up and only scores come down."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mcdcli.models.calls import DeviceMask, ModelFailedError
from mcdcli.models.description import Plan, Program
from mcdcli.models.gpu import cuda
from mcdcli.models.gpu.sizes import passes_per_call
from mcdcli.models.onnx.runtime import (
    CUT,
    FEATURES,
    ITEMS,
    LOOKUP,
    MASK,
    SCORES,
    STAGE,
    OrtProgram,
    feeds,
    onnxruntime,
)
from mcdcli.types import Array, Shape, Tensors

_one_call_at_a_time = threading.RLock()  # calls share a stream, so more at once would only take more memory


@dataclass(frozen=True)
class _Mask:
    """See `DeviceMask`: float32 values within an OrtValue, which has no slices of its own."""

    whole: Any
    start: int
    shape: Shape
    repeat: Callable[["_Mask", int], Any]

    def __getitem__(self, passes: slice) -> Self:
        first, last, _ = passes.indices(self.shape[0])
        start = self.start + first * math.prod(self.shape[1:])
        return replace(self, start=start, shape=(last - first, *self.shape[1:]))

    def repeated(self, rows: int, times: int, shape: Shape) -> Self:
        in_rows = replace(self, shape=(rows, 1, math.prod(self.shape) // rows))
        return replace(self, whole=self.repeat(in_rows, times), start=0, shape=shape)


class OrtGpuProgram:
    """See `GpuProgram`."""

    engine = "onnxruntime"

    def __init__(self, on_cpu: Program, plan: Plan, device: str) -> None:
        assert isinstance(on_cpu, OrtProgram)
        self._plan, self._device, self._memory = plan, device, cuda.memory_of(device)
        self._trunk, self._head = (self._opened(on_cpu.files[part]) for part in ("trunk", "head"))
        inputs = {each.name: each for each in self._head.get_inputs()}
        self._cuts = [name for name in inputs if name.startswith(CUT)]
        self._masks = [name for name in inputs if name.startswith(MASK)]
        self._stacked = ITEMS in inputs
        self._outputs = [each.name for each in self._trunk.get_outputs()]
        self._staying = {name for name in self._cuts if _suits_a_gpu(inputs[name])}
        # Strings and sequences cannot be bound.
        self._bindable = {
            session: all(_is_numbers(each) for each in (*session.get_inputs(), *session.get_outputs()))
            for session in (self._trunk, self._head)
        }
        if not self._bindable[self._head]:
            self._staying = set()

    def tune(self) -> None:
        """Nothing is left to do."""

    def upload(self, mask: Array) -> _Mask:
        return _Mask(self._uploaded(mask), 0, mask.shape, self._repeat)

    def trunk(self, x: Tensors) -> dict[str, Any]:
        stays = {name: name in self._staying for name in self._outputs}
        return dict(zip(stays, self._run(self._trunk, feeds(self._trunk, x), stays), strict=True))

    def head(
        self, state: dict[str, Any], masks: Sequence[Array | DeviceMask], items: int, passes: int
    ) -> Array:
        step = passes_per_call(self._plan, items) if self._stacked else 1
        outputs = [
            self._pass(SCORES, state, [mask[start : start + step] for mask in masks], items).ravel()
            for start in range(0, passes, step)
        ]
        return np.concatenate(outputs).reshape(passes, items, -1)

    def features(self, state: dict[str, Any], ones: Sequence[Array], items: int) -> Array:
        if any(output.name == FEATURES for output in self._head.get_outputs()):
            return self._pass(FEATURES, state, ones, items)
        first = self._outputs[0]
        return np.array(state[first].numpy() if first in self._staying else state[first])

    def stages(self, state: dict[str, Any], ones: Sequence[Array]) -> list[Array]:
        return [state[name] for name in self._outputs if name.startswith(STAGE)]

    def _opened(self, graph: bytes) -> Any:
        if b"Gather" in graph:
            from mcdcli.models.gpu.ort_graphs import with_checked_lookups

            graph = with_checked_lookups(graph)
        return cuda.open_on_cuda(graph, self._device)

    def _pass(self, output: str, state: dict[str, Any], masks: Sequence[Any], items: int) -> Array:
        given = {name: state[name] for name in self._cuts}
        if self._stacked:
            given[ITEMS] = np.array([items], np.int64)
        else:
            masks = [
                replace(mask, shape=mask.shape[1:]) if isinstance(mask, _Mask) else mask[0, ...]
                for mask in masks
            ]
        given.update(zip(self._masks, masks, strict=True))
        result: Array = self._run(self._head, given, {output: False})[0]
        return result

    def _run(self, session: Any, given: dict[str, Any], outputs: dict[str, bool]) -> list[Any]:
        """An OrtValue for each output that stays on the device, and an array for each other."""
        stays = outputs.values()
        try:
            with _one_call_at_a_time:
                if not self._bindable.get(session, True):
                    found = session.run(list(outputs), {name: _on_host(each) for name, each in given.items()})
                    return [
                        self._uploaded(each) if up else each for each, up in zip(found, stays, strict=True)
                    ]
                binding = self._bound(session, given, outputs)
                session.run_with_iobinding(binding)
                binding.clear_binding_inputs()  # the outputs keep their binding alive
                found = binding.get_outputs()
                return [each if up else np.array(each.numpy()) for each, up in zip(found, stays, strict=True)]
        except Exception as error:  # ORT's errors share no base class
            if f"Name:'{LOOKUP}" in str(error):
                raise ModelFailedError("an index lies beyond the model's table") from error
            raise

    def _bound(self, session: Any, given: dict[str, Any], outputs: dict[str, bool]) -> Any:
        binding = session.io_binding()
        for name, value in given.items():
            if isinstance(value, _Mask):
                address = value.whole.data_ptr() + 4 * value.start
                binding.bind_input(name, *self._memory, np.float32, list(value.shape), address)
            elif isinstance(value, np.ndarray):
                binding.bind_cpu_input(name, np.asarray(value, order="C"))
            else:
                binding.bind_ortvalue_input(name, value)
        for name, stays in outputs.items():
            binding.bind_output(name, *(self._memory if stays else ("cpu", 0)))
        binding.synchronize_inputs()
        return binding

    def _uploaded(self, array: Array) -> Any:
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"), *self._memory)

    def _repeat(self, mask: _Mask, times: int) -> Any:
        given = {"mask": mask, "sizes": np.array([1, times, 1], np.int64)}
        return self._run(self._repeating, given, {"repeated": True})[0]

    @cached_property
    def _repeating(self) -> Any:
        from mcdcli.models.gpu.ort_graphs import repeating_graph

        return cuda.open_on_cuda(repeating_graph(), self._device)


def _is_numbers(argument: Any) -> bool:
    return bool(argument.type.startswith("tensor(") and argument.type != "tensor(string)")


def _suits_a_gpu(argument: Any) -> bool:
    """Sizes, which are short lists of integers, are read by the CPU."""
    return _is_numbers(argument) and not (argument.type == "tensor(int64)" and len(argument.shape) < 2)


def _on_host(value: Any) -> Any:
    if not isinstance(value, _Mask):
        return value
    flat = value.whole.numpy().ravel()
    return flat[value.start : value.start + math.prod(value.shape)].reshape(value.shape)
