"""TorchScript on a GPU, for a torch file that does not export. Several passes of a small head share a call."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from mcdcli.models.calls import Batch, ModelFailedError
from mcdcli.models.description import Description, Program
from mcdcli.models.gpu import transfers
from mcdcli.models.gpu.arrays import AnyArray
from mcdcli.models.gpu.sizes import passes_per_call
from mcdcli.models.probing import agree, trial_masks
from mcdcli.models.torch import jit
from mcdcli.models.torch.devices import memory_of
from mcdcli.models.torch.engine import TorchProgram, inference
from mcdcli.types import Array, Tensors


class ScriptProgram(TorchProgram):
    """See `GpuProgram`."""

    def __init__(self, plain: Program, description: Description) -> None:
        assert isinstance(plain, TorchProgram)
        vars(self).update(vars(plain))
        self.device, self.memory = self._device, memory_of(self._device)
        self._stacked = False
        if self._may_stack():
            self._try_stacking(description)

    def tune(self) -> None:
        """Do nothing: channels-last pays on a GPU only with TF32 or half precision."""

    def upload(self, array: Array) -> Tensor:
        """Return a copy on any device, so the model may write to it."""
        return transfers.upload(array, self.device)

    def trunk(self, x: Tensors) -> Any:
        inputs = list(map(self.upload, x.arrays))  # while another thread's call runs
        with inference(self.device):
            return self._trunk(*inputs)

    def head(self, state: Any, masks: Sequence[AnyArray], items: int, passes: int) -> Tensor:
        tensors = [mask if torch.is_tensor(mask) else self.upload(mask) for mask in masks]
        step = passes_per_call(self._plan, items, self.memory) if self._stacked else 1

        def scores(*of_pass: Any) -> Any:
            return self._pass(state, list(of_pass))[0].reshape(items, -1)

        with inference(self.device):
            outputs = [
                torch.vmap(scores)(*(each[start : start + step] for each in tensors))
                if min(step, passes - start) > 1
                else scores(*(each[start] for each in tensors))[None]
                for start in range(0, passes, step)
            ]
            return torch.cat(outputs)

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
