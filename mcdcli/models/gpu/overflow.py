"""--precision float16, with whatever overflows done again in float32."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mcdcli.models.gpu.arrays import AnyArray, to_host
from mcdcli.models.gpu.program import GraphProgram
from mcdcli.types import Array, Tensors


class _Trunks:
    """A batch's trunk in float16; and in float32, once that is needed."""

    def __init__(self, half: GraphProgram, single: GraphProgram, x: Tensors) -> None:
        self.half, self._program, self._x = half.trunk(x), single, x

    @cached_property
    def single(self) -> Any:
        return self._program.trunk(self._x)


class HalfProgram:
    """See `GpuProgram`. Only what overflowed is replaced, so no item's figures depend on its neighbours."""

    engine = "torch"

    def __init__(self, single: GraphProgram, is_regression: bool) -> None:
        self.single, self._half = single, single.in_float16(is_regression)
        self.device, self.memory = single.device, single.memory

    def compile(self, full_batch: int) -> None:
        self._half.compile(full_batch)

    def upload(self, array: Array) -> Tensor:
        return self.single.upload(array)

    def tune(self) -> None:
        """Do nothing, as `GraphProgram`."""

    def trunk(self, x: Tensors) -> _Trunks:
        return _Trunks(self._half, self.single, x)

    def head(self, state: _Trunks, masks: Sequence[AnyArray], items: int, passes: int) -> Tensor:
        scores = self._half.head(state.half, masks, items, passes)
        overflowed = ~scores.isfinite().all(-1, keepdim=True)
        if not to_host(overflowed.any())[0]:
            return scores
        return torch.where(overflowed, self.single.head(state.single, masks, items, passes), scores)

    def features(self, state: _Trunks, ones: Sequence[Array], items: int) -> Array:
        found = self._half.features(state.half, ones, items)
        return (
            found
            if np.isfinite(found).all()
            else _mended(found, self.single.features(state.single, ones, items))
        )

    def stages(self, state: _Trunks, ones: Sequence[Array]) -> list[Array]:
        found = self._half.stages(state.half, ones)
        if all(np.isfinite(each).all() for each in found):
            return found
        return list(map(_mended, found, self.single.stages(state.single, ones)))


def _mended(rough: Array, exact: Array) -> Array:
    return np.where(np.isfinite(rough), rough, exact)
