"""torch's program, with masks that stay on the device, and several passes of a small head in one call."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import torch

from mcdcli.models.calls import Batch, DeviceMask, ModelFailedError
from mcdcli.models.description import Description, Program
from mcdcli.models.gpu.sizes import passes_per_call
from mcdcli.models.probing import agree, trial_masks
from mcdcli.models.torch import jit
from mcdcli.models.torch.engine import TorchProgram, inference
from mcdcli.types import Array, Shape, Tensors


@dataclass(frozen=True)
class _Mask:
    """See `DeviceMask`."""

    tensor: Any

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    def __getitem__(self, passes: slice) -> Self:
        return type(self)(self.tensor[passes])

    def repeated(self, rows: int, times: int, shape: Shape) -> Self:
        return type(self)(self.tensor.reshape(rows, 1, -1).expand(-1, times, -1).reshape(shape))


class TorchGpuProgram(TorchProgram):
    """See `GpuProgram`."""

    def __init__(self, plain: Program, description: Description) -> None:
        assert isinstance(plain, TorchProgram)
        vars(self).update(vars(plain))
        self._stacked = False
        if self._may_stack():
            self._try_stacking(description)

    def tune(self) -> None:
        """Channels-last pays on a GPU only with TF32 or half precision."""

    def upload(self, mask: Array) -> _Mask:
        return _Mask(self._moved(mask))

    def trunk(self, x: Tensors) -> Any:
        inputs = list(map(self._moved, x.arrays))  # while another thread's call runs
        with inference(self._device):
            return self._trunk(*inputs)

    def head(self, state: Any, masks: Sequence[Array | DeviceMask], items: int, passes: int) -> Array:
        tensors = [mask.tensor if isinstance(mask, _Mask) else self._moved(mask) for mask in masks]
        step = passes_per_call(self._plan, items) if self._stacked else 1

        def scores(*of_pass: Any) -> Any:
            return self._pass(state, list(of_pass))[0].reshape(items, -1)

        with inference(self._device):
            outputs = [
                torch.vmap(scores)(*(each[start : start + step] for each in tensors))
                if min(step, passes - start) > 1
                else scores(*(each[start] for each in tensors))[None]
                for start in range(0, passes, step)
            ]
            whole = torch.cat(outputs)
        result: Array = whole.cpu().numpy()
        return result

    def _moved(self, array: Any) -> Any:
        """A copy on any device, so the model may write to it."""
        return torch.tensor(array, device=self._device)

    def _may_stack(self) -> bool:
        """Other items may take a branch that the trial's do not, and longer texts make a wider head."""
        return (
            bool(self._plan.sites)
            and not any(any(place.tensor_growth) for place in self._plan.places)
            and not any(node.kind() in ("prim::If", "prim::Loop") for node in jit.nodes(self._head.graph))
        )

    def _try_stacking(self, description: Description) -> None:
        batch, masks, works = Batch(self, self._plan, self._trial), trial_masks(self._plan), False
        slow = batch.run(masks, 2)
        self._stacked = True
        # vmap refuses some layers, and warns where it would only loop over the passes itself.
        with suppress(ModelFailedError), warnings.catch_warnings(record=True) as findings:
            warnings.simplefilter("always")
            works = agree(batch.run(masks, 2), slow, description, 1e-4) and not findings
        self._stacked = works
