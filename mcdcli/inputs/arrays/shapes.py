"""Whether a stored item has the model's shape. That its size is right is never enough."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.inputs.encoders.arrays import picture_encoder
from mcdcli.inputs.encoders.pixels import spelled
from mcdcli.records import Array, InputSpec, Shape
from mcdcli.settings import Settings

Sides = tuple[int | None, ...]

_MOVES = {"nhwc": (-1, 1), "nchw": (1, -1)}  # of the channels' axis in a batch, by how the array is stored


@dataclass(frozen=True)
class Fit:
    shape: Shape  # of an item, as the model gets it
    move: tuple[int, int] | None = None

    def applied(self, values: Array) -> Array:
        """(B, ...) as stored -> (B, *shape)."""
        if self.move:
            values = np.moveaxis(values.reshape(len(values), *_unbatched(values.shape[1:])), *self.move)
        return values.reshape(len(values), *self.shape)


def narrowed(spec: InputSpec, settings: Settings) -> InputSpec:
    """With the sizes that --size and --channels give, where the model leaves them open."""
    if settings.size is None or (spec.shape is not None and None not in spec.shape):
        return spec
    return replace(spec, shape=picture_encoder(spec, settings).item_shape)


def fit_of(stored: Shape, spec: InputSpec, settings: Settings) -> Fit | None:
    """Axes of length 1 come and go freely, since they change no value's place."""
    if 0 in stored:
        return None
    plain, moved = _as_it_is(stored, spec), _moved(stored, spec, settings.layout)
    if moved and (not plain or (settings.layout == "nhwc" and spec.channels_first)):
        return moved
    return plain or _flat_picture(stored, spec, settings.size)


def demand(spec: InputSpec) -> str:
    if spec.shape is None:
        return f"items of {spec.width:,} values" if spec.width else "items of some size"
    return f"items shaped {spelled(spec.shape)}"


def remedy(stored: Shape, spec: InputSpec) -> str:
    """For an item that does not fit."""
    for layout, end in (("nhwc", "last"), ("nchw", "first")):
        if _moved(stored, spec, layout):
            return f"if its channels come {end}, add --layout {layout}"
    for sides in (_without_ones(stored), _without_ones(spec.shape or ())):
        if len(sides) == 2 and _flat_picture(stored, spec, sides):
            return f"if it is a grey picture, row by row, add --size {spelled(sides)}"
    return "arrays are not resized or reshaped, so save it in the model's shape"


def _as_it_is(stored: Shape, spec: InputSpec) -> Fit | None:
    if spec.shape is None:
        stored = _unbatched(stored) or (1,)
        return Fit(stored) if spec.width in (None, stored[-1], math.prod(stored)) else None
    if _agree(stored, spec.shape):
        return Fit(stored)
    for sides in (_unbatched(stored), _without_ones(stored)):
        if _agree(sides, _without_ones(spec.shape)):
            found = iter(sides)
            return Fit(tuple(1 if side == 1 else next(found) or 1 for side in spec.shape))
    return Fit(_unbatched(stored)) if _agree(_unbatched(stored), spec.shape) else None


def _moved(stored: Shape, spec: InputSpec, layout: str | None) -> Fit | None:
    stored = _unbatched(stored)
    if layout is None or len(stored) < 2 or (spec.shape is None and not spec.channels_first):
        return None
    turned = (stored[-1], *stored[:-1]) if layout == "nhwc" else (*stored[1:], stored[0])
    found = _as_it_is(turned, spec)
    return found and Fit(found.shape, _MOVES[layout])


def _flat_picture(stored: Shape, spec: InputSpec, size: Sides | None) -> Fit | None:
    if size is None or spec.shape is None or None in spec.shape:
        return None
    flat = (math.prod(filter(None, size)),)
    both = {_without_ones(stored), _without_ones(spec.shape)}
    return Fit(tuple(filter(None, spec.shape))) if both == {size, flat} else None


def _agree(stored: Sides, wanted: Sides) -> bool:
    return len(stored) == len(wanted) and all(b in (None, a) for a, b in zip(stored, wanted, strict=True))


def _without_ones(shape: Sides) -> Sides:
    return tuple(side for side in shape if side != 1)


def _unbatched(shape: Shape) -> Shape:
    """An item is often saved as a batch of one. A grey picture's channel is kept."""
    return shape[1:] if len(shape) in (2, 4, 5) and shape[0] == 1 else shape
