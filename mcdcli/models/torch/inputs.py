"""A flat graph's inputs, and what the first layers say about each."""

from dataclasses import replace

import torch

from mcdcli.models.graph.view import Value
from mcdcli.models.torch import jit
from mcdcli.models.torch.flat import FlatModel
from mcdcli.models.torch.layers import CONVOLUTIONS, WeightNode
from mcdcli.models.torch.view import EMBEDDINGS, TorchView
from mcdcli.types import InputSpec

_LOOKUPS = {f"aten::{name}" for name in EMBEDDINGS}
_CHANGES_WIDTH = {*_LOOKUPS, "aten::cat", "aten::slice", "aten::index"}
_CHANGES_AXES = _LOOKUPS | {
    f"aten::{name}"
    for name in ("permute", "transpose", "view", "reshape", "unsqueeze", "cat", "repeat", "expand", "slice")
}


def describe_inputs(flat: FlatModel, layers: list[WeightNode]) -> tuple[InputSpec, ...]:
    view = TorchView(flat.graph)
    weights = layers[0].tensor if layers else None
    dtype = "float64" if weights is not None and weights.dtype == torch.float64 else "float32"
    specs = []
    for at, (name, source) in enumerate(zip(flat.input_names, view.inputs, strict=True)):
        reached = view.descendants([source])
        first = next((each for each in layers if view[each.data] in reached), None)
        spec = flat.specs[at] if flat.specs else _guess_spec(view, source, first, layers, dtype)
        spec = replace(
            spec,
            name=name,
            dtype="float32" if spec.dtype.endswith("float16") else spec.dtype,
            channels_first=first is not None and _is_plain_convolution(view, first),
        )
        specs.append(view.with_traced_parts(spec, source))
    return tuple(specs)


def _guess_spec(
    view: TorchView, source: Value, first: WeightNode | None, layers: list[WeightNode], dtype: str
) -> InputSpec:
    """Guess an input's channels or width from the first layer that it meets, since a script records neither."""
    if first is None or (weights := first.tensor) is None:
        return InputSpec(None, dtype)
    is_only_input = len(view.ancestors([view[first.data]]).intersection(view.inputs)) == 1
    if first.kind == "linear" and is_only_input and not _steps_before(view, first) & _CHANGES_WIDTH:
        return InputSpec(None, dtype, width=first.fan_in)
    if _is_plain_convolution(view, first):
        return InputSpec((weights.shape[1], *[None] * (weights.dim() - 2)), dtype)
    as_numbers = view.descendants([source], stop=lambda value: value.op in EMBEDDINGS)
    only_looked_up = not any(view[each.data] in as_numbers for each in layers)
    return InputSpec(None, "int64" if only_looked_up or _is_index(view, source) else dtype)


def _steps_before(view: TorchView, layer: WeightNode) -> set[str]:
    """Return the kinds of the operators that a layer's data has passed."""
    return {value.native.node().kind() for value in view.ancestors([view[layer.data]])}


def _is_plain_convolution(view: TorchView, first: WeightNode) -> bool:
    return (
        first.node.kind() in CONVOLUTIONS
        and not _steps_before(view, first) & _CHANGES_AXES
        and jit.number(jit.argument(first.node, "groups")) == 1
    )


def _is_index(view: TorchView, source: Value) -> bool:
    """Return whether an input is looked up with no change of type, as only whole numbers can be."""
    unchanged = view.descendants(
        [source], stop=lambda value: value.op in (*EMBEDDINGS, "to", "bucketize", "argmax")
    )
    return any(value.operand(1) in unchanged for value in view.values if value.op in EMBEDDINGS)
