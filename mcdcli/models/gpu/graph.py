"""An ONNX graph that runs on torch, prepared once for inputs of every size.

A value is either a NumPy array on the host, or a tensor on the device. Whatever depends on constants and shapes
alone is computed on the host, so no step waits for the device to learn a size.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor

from mcdcli.models.gpu import transfers
from mcdcli.models.gpu.operators.operator import require
from mcdcli.models.gpu.operators.windows import laid_out
from mcdcli.models.gpu.precision import (
    Sources,
    converted,
    fits_half,
    is_bias,
    mark_before_decisions,
    mark_first_products,
    mark_last_products,
    mark_masks_before_products,
    type_for,
    without_faint_items,
)
from mcdcli.models.gpu.steps import Step, read_steps
from mcdcli.models.onnx.editing import SHAPE_ONLY
from mcdcli.models.onnx.runtime import CUT, ITEMS
from mcdcli.types import Array

STRAY_INDEX = "an index lies beyond the model's table"
_SIZES_KEPT = 16
_MOST_VALUES = 2**31 - 1  # some of CUDA's kernels count in 32 bits, and are silently wrong beyond that


@dataclass
class _OnHost:
    """Values on the host, and their copies on the device."""

    values: dict[str, Array] = field(default_factory=dict)
    fits_half: dict[tuple[str, bool], bool] = field(default_factory=dict)
    uploaded: dict[tuple[str, Any], Tensor] = field(default_factory=dict)


@dataclass
class _Run:
    values: dict[str, Any]
    of_sizes: _OnHost  # what follows from the inputs' sizes, which later runs of those sizes reuse
    half: bool
    strays: list[Tensor] = field(default_factory=list)


class TorchGraph:
    """Not thread-safe.

    `masks` names the inputs that take the precision of whatever they meet, and `singles` the outputs that must
    never pass through float16.
    """

    def __init__(
        self, model: ir.Model, device: str, masks: Collection[str] = (), singles: Collection[str] = ()
    ) -> None:
        self.inputs = [value.name or "" for value in model.graph.inputs]
        self.outputs = [value.name or "" for value in model.graph.outputs]
        self._device, self._masks = device, masks
        self._steps, constants = read_steps(model)
        mark_before_decisions(self._steps, needed := set(singles))
        self.single_inputs = needed.intersection(self.inputs)
        self._constants = _OnHost(constants)
        self._of_sizes = lru_cache(_SIZES_KEPT)(lambda sizes: _OnHost())
        items = {name for name in self.inputs if name not in masks and not name.startswith((CUT, ITEMS))}
        floats = {each.name for each in model.graph.inputs if each.dtype == ir.DataType.FLOAT}
        self._may_be_faint = (items & floats) - self.single_inputs
        self._raw: Sources = {name: {name} for name in items}
        self._pictures = mark_first_products(self._steps, self._raw, self._constants.values)

    def lead_into(self, head: "TorchGraph") -> None:
        """Follow the inputs to those of their first products that lie in the head."""
        raw = {name: self._raw[name] for name in self.outputs if name in self._raw}
        self._pictures |= mark_first_products(head._steps, raw, head._constants.values)

    def keep_digits_of(self, outputs: Collection[str]) -> set[str]:
        """Keep these outputs in float32, as `mark_last_products` does. Return the inputs on the way to them."""
        mark_last_products(self._steps, values := set(outputs), self._constants.values)
        return values.intersection(self.inputs)

    def narrow_masks(self) -> None:
        """Apply masks in float16 where that loses nothing. Call this once all that keeps its digits is known."""
        mark_masks_before_products(self._steps, self._masks, set(self.outputs), self._constants.values)

    def run(self, inputs: Mapping[str, Any], half: bool = False) -> tuple[dict[str, Any], list[Tensor]]:
        """Return the outputs by name, and for each lookup a flag that an index was out of range.

        Nothing is read back from the device. An output that follows from sizes alone stays on the host.
        """
        of_sizes = self._of_sizes(sizes_of(inputs))
        run = _Run({"": None, **self._constants.values, **of_sizes.values, **inputs}, of_sizes, half)
        if half:
            for name in self._may_be_faint:
                run.values[name] = without_faint_items(inputs[name], name in self._pictures)
        self._follow(self._steps, run)
        return {name: run.values[name] for name in self.outputs}, run.strays

    def _follow(self, steps: Sequence[Step], run: _Run) -> None:
        values = run.values
        for step in steps:
            if step.branches:
                self._branch(step, run)
            elif step.outputs[0] not in run.of_sizes.values:
                given = [values[name] for name in step.inputs]
                if step.op in SHAPE_ONLY or not any(map(torch.is_tensor, given)):
                    found = _named(step.outputs, on_host(step, given))
                    run.of_sizes.values |= found
                else:
                    found = _named(step.outputs, self._on_device(step, given, run))
                    if any(each.numel() > _MOST_VALUES for each in found.values()):
                        raise MemoryError  # so the batch is halved
                values |= found
            for name in step.spent:
                values.pop(name, None)

    def _branch(self, step: Step, run: _Run) -> None:
        condition = run.values[step.inputs[0]]
        require(not torch.is_tensor(condition), "If that depends on the items' values")
        branch = step.branches[bool(condition.item())]
        self._follow(branch.steps, run)
        run.values |= _named(step.outputs, tuple(run.values[name] for name in branch.outputs))

    def _on_device(self, step: Step, given: list[Any], run: _Run) -> Any:
        plain = step.operator.plain
        if step.operator.strays:
            strays = step.operator.strays(given[0].shape, given[1], **step.attributes)
            if torch.is_tensor(strays):
                run.strays.append(strays)
            elif strays:
                raise ValueError(STRAY_INDEX)
        _refuse_integers(step, given)
        dtype = self._type_for(step, given, run) if run.half else None
        arguments: list[Any] = []
        for at, (name, value) in enumerate(zip(step.inputs, given, strict=True)):
            if value is None:
                arguments.append(None)
            elif at in plain:
                require(not torch.is_tensor(value), f"{step.op} whose sizes depend on the items' values")
                arguments.append(value.tolist())
            elif torch.is_tensor(value):
                arguments.append(converted(value, dtype))
            else:
                arguments.append(self._uploaded(step, name, dtype, run))
        return step.run(*arguments)

    def _type_for(self, step: Step, given: list[Any], run: _Run) -> Any:
        computed, stored_fit = [], True
        for at, (name, value) in enumerate(zip(step.inputs, given, strict=True)):
            if isinstance(value, np.ndarray):
                # A bias near 0 is as good as none, and must not keep a whole layer in float32.
                known, may_vanish = self._holder(name, run).fits_half, is_bias(step, at)
                if (name, may_vanish) not in known:
                    known[name, may_vanish] = fits_half(value, may_vanish)
                stored_fit &= known[name, may_vanish]
            elif torch.is_tensor(value) and name not in self._masks:
                computed.append(value)
        return type_for(step, computed, stored_fit)

    def _uploaded(self, step: Step, name: str, dtype: Any, run: _Run) -> Tensor:
        value = run.values[name]
        is_half = dtype == torch.float16 and value.dtype == np.float32
        kept, key = self._holder(name, run).uploaded, (name, is_half)
        if key not in kept:
            tensor = converted(transfers.upload(value, self._device), dtype)
            kept[key] = laid_out(tensor) if step.op.startswith("Conv") else tensor
        return kept[key]

    def _holder(self, name: str, run: _Run) -> _OnHost:
        return self._constants if name in self._constants.values else run.of_sizes


def _refuse_integers(step: Step, given: Sequence[Any]) -> None:
    """Refuse what CUDA cannot do with integers: it has no matrix products, and divides by 0 without failing."""
    is_product = step.operator.precision == "half"
    for value in given if is_product else given[1:] if step.operator.divides else ():
        is_whole = torch.is_tensor(value) and not value.is_floating_point()
        require(not is_whole, f"{step.op} by integers that depend on the items' values")


def sizes_of(inputs: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return all that the host's values depend on: each tensor's shape, and each array's contents."""
    return tuple(
        (tuple(each.shape), None if torch.is_tensor(each) else each.tobytes()) for each in inputs.values()
    )


def on_host(step: Step, given: Sequence[Any]) -> tuple[Array, ...]:
    """Run a step that needs no value from the device."""
    if step.operator.strays and step.operator.strays(given[0].shape, given[1], **step.attributes):
        raise ValueError(STRAY_INDEX)
    arguments = [
        each
        if not isinstance(each, np.ndarray)
        else each.tolist()
        if at in step.operator.plain
        else torch.tensor(each)
        for at, each in enumerate(given)
    ]
    found = step.run(*arguments)
    return tuple(each.numpy() for each in (found if isinstance(found, tuple) else (found,)))


def _named(names: Sequence[str], found: Any) -> dict[str, Any]:
    parts = found if isinstance(found, tuple) else (found,)
    return {name: each for name, each in zip(names, parts, strict=False) if name}
