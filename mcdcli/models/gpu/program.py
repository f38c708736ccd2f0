"""A network's ONNX trunk and head, run on torch. Items go up, and the passes stay on the device."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import onnx
import onnx_ir as ir
import torch
from torch import Tensor

from mcdcli.models.description import Plan
from mcdcli.models.gpu import transfers
from mcdcli.models.gpu.arrays import AnyArray, to_host
from mcdcli.models.gpu.compiling import Compiler
from mcdcli.models.gpu.fusing import fuse
from mcdcli.models.gpu.graph import STRAY_INDEX, TorchGraph
from mcdcli.models.gpu.sizes import passes_per_call
from mcdcli.models.gpu.steps import refuse_unknown
from mcdcli.models.onnx.runtime import CUT, FEATURES, ITEMS, MASK, SCORES, STAGE, simplified
from mcdcli.models.torch.devices import limited_threads, memory_of
from mcdcli.models.torch.engine import inference
from mcdcli.types import Array, Tensors


@dataclass(frozen=True)
class _State:
    cuts: dict[str, Any]  # the trunk's outputs
    compiles: bool


class GraphProgram:
    """See `GpuProgram`. `files` are those of an `OrtProgram`."""

    engine = "torch"

    def __init__(self, files: dict[str, bytes], plan: Plan, device: str, threads: int) -> None:
        self.device, self.memory = device, memory_of(device)
        self._plan, self._threads = plan, threads
        trunk, head = (
            ir.from_proto(onnx.load_model_from_string(simplified(files[part]))) for part in ("trunk", "head")
        )
        refuse_unknown(trunk, head)
        self._head = _prepared(head, device)
        self._trunk = _prepared(trunk, device, self._head.single_inputs)
        self._trunk.lead_into(self._head)
        self._masks = [name for name in self._head.inputs if name.startswith(MASK)]
        self._half = False
        self._compiler: Compiler | None = None

    def in_float16(self, is_regression: bool) -> Self:
        """Return a program with the same graphs that computes in float16, and leaves an overflow as it is."""
        self._trunk.keep_digits_of(self._head.keep_digits_of([SCORES] if is_regression else []))
        self._head.narrow_masks()
        other = copy.copy(self)
        other._half = True
        return other

    def compile(self, full_batch: int) -> None:
        """From now on, fuse the calls of full batches."""
        self._compiler = Compiler(full_batch)

    def tune(self) -> None:
        """Do nothing: weights go up as they are first used."""

    def upload(self, array: Array) -> Tensor:
        return transfers.upload(array, self.device)

    def trunk(self, x: Tensors) -> _State:
        inputs = dict(zip(self._trunk.inputs, map(self.upload, x.arrays), strict=True))
        compiles = self._compiler is not None and self._compiler.is_usual(len(x))
        (cuts,) = self._run(self._trunk, [inputs], compiles)
        return _State(cuts, compiles)

    def head(self, state: _State, masks: Sequence[AnyArray], items: int, passes: int) -> Tensor:
        calls = self._run(self._head, self._calls(state, masks, items, passes), state.compiles)
        scores = [each[SCORES].reshape(-1) for each in calls]
        return _widened((scores[0] if len(scores) == 1 else torch.cat(scores)).reshape(passes, items, -1))

    def features(self, state: _State, ones: Sequence[Array], items: int) -> Array:
        if FEATURES not in self._head.outputs:  # then they are the trunk's first output
            return to_host(_widened(state.cuts[self._trunk.outputs[0]]))[0]
        (found,) = self._run(self._head, self._calls(state, ones, items, 1), False)
        return to_host(_widened(found[FEATURES]))[0]

    def stages(self, state: _State, ones: Sequence[Array]) -> list[Array]:
        return to_host(*(_widened(each) for name, each in state.cuts.items() if name.startswith(STAGE)))

    def _calls(
        self, state: _State, masks: Sequence[AnyArray], items: int, passes: int
    ) -> list[dict[str, Any]]:
        """Return the head's inputs for each of its calls. A stacked head takes several passes in one."""
        tensors = [self.upload(mask) if isinstance(mask, np.ndarray) else mask for mask in masks]
        named = dict(zip(self._masks, tensors, strict=True))
        shared = {name: state.cuts[name] for name in self._head.inputs if name.startswith(CUT)}
        picks: Sequence[int | slice] = range(passes)
        if ITEMS in self._head.inputs:
            shared[ITEMS], step = np.array([items], np.int64), passes_per_call(self._plan, items, self.memory)
            picks = [slice(start, start + step) for start in range(0, passes, step)]
        return [shared | {name: mask[pick] for name, mask in named.items()} for pick in picks]

    def _run(self, graph: TorchGraph, calls: list[dict[str, Any]], compiles: bool) -> list[dict[str, Any]]:
        with inference(self.device), limited_threads(self._threads):
            if compiles and self._compiler:
                results = [self._compiler.run(graph, inputs, self._half) for inputs in calls]
            else:
                results = [graph.run(inputs, self._half) for inputs in calls]
        strays = [flag for _, flags in results for flag in flags]
        if strays and to_host(torch.stack(strays).any())[0]:
            raise ValueError(STRAY_INDEX)
        return [outputs for outputs, _ in results]


def _prepared(model: ir.Model, device: str, singles: Collection[str] = ()) -> TorchGraph:
    fuse(model)
    masks = {name for value in model.graph.inputs if (name := value.name or "").startswith(MASK)}
    return TorchGraph(model, device, masks, singles)


def _widened(values: AnyArray) -> AnyArray:
    return values.float() if values.dtype == torch.float16 else values
