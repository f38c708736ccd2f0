"""How a row, or a stored array, takes the shape of one of the model's inputs."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.encoding.pixels import ImageEncoder, Sides, encoder_for_pictures, spelled
from mcdcli.settings import Settings
from mcdcli.types import Array, InputSpec, Shape

_LEAST_SIDE, _LEAST_FLAT_SIDE = 8, 16  # smaller items are far likelier rows and windows than pictures
_MOVES = {"nhwc": (-1, 1), "nchw": (1, -1)}  # of the channels' axis in a batch, by how the array is stored


def row_shape(count: int, spec: InputSpec, options: InputOptions) -> Shape | None:
    """Return the shape that a row of `count` values fills in row-major order; None if it does not fit."""
    shape = spec.shape
    if shape is None:
        if spec.width == count or (spec.width is None and options.size is None):
            return (count,)
        if options.size is None:
            return None
        shape = options.size if spec.width else (None, None, None)
    free = [at for at, side in enumerate(shape) if side is None]
    if len(free) > 1:
        if options.size is None or len(shape) < 2:
            raise UsageError(
                f"The model takes items shaped {spelled(shape)}, and a row does not say how to fill that; "
                "give all of the sizes with --shape AxBxC."
            )
        last = (options.layout == "nhwc" and not spec.channels_first) or (
            len(shape) == 3 and shape[2] is not None and shape[0] is None
        )
        shape = (*shape[:-3], *options.size, shape[-1]) if last else (*shape[:-2], *options.size)
    known = math.prod(side for side in shape if side is not None)
    filled = tuple(count // known if side is None else side for side in shape)
    return filled if math.prod(filled) == count else None


def row_requirement(spec: InputSpec) -> str:
    """Say how many features the model takes."""
    if spec.shape is None:
        return f"The model takes {spec.width:,} features" if spec.width else "--size does not fit the row"
    known = math.prod(side for side in spec.shape if side is not None)
    shaped = f" (shaped {spelled(spec.shape)})" if len(spec.shape) > 1 else ""
    count = f"a multiple of {known:,}" if None in spec.shape else f"{known:,}"
    return f"The model takes {count} features{shaped}"


def channels_move(spec: InputSpec, item_shape: Shape, options: InputOptions) -> bool:
    """Tell whether a row has its channels last, and the model takes them first."""
    return options.layout == "nhwc" and spec.channels_first and len(item_shape) > 1


@dataclass(frozen=True)
class Reshape:
    """How a stored item becomes the model's input."""

    shape: Shape  # of an item, as the model gets it
    move: tuple[int, int] | None = None

    def apply(self, values: Array) -> Array:
        """Turn (B, ...) as stored into (B, *shape)."""
        if self.move:
            values = np.moveaxis(values.reshape(len(values), *_unbatched(values.shape[1:])), *self.move)
        return values.reshape(len(values), *self.shape)


def reshape_for(stored: Shape, spec: InputSpec, options: InputOptions) -> Reshape | None:
    """Find how a stored item takes the model's shape; None if it does not.

    The right number of values is never enough. Axes of length 1 come and go freely, since they move no value.
    """
    if 0 in stored:
        return None
    plain, moved = _as_it_is(stored, spec), _moved(stored, spec, options.layout)
    if moved and (not plain or (options.layout == "nhwc" and spec.channels_first)):
        return moved
    return plain or _flat_picture(stored, spec, options.size)


def array_requirement(spec: InputSpec) -> str:
    """Say what items the model takes."""
    if spec.shape is None:
        return f"items of {spec.width:,} values" if spec.width else "items of some size"
    return f"items shaped {spelled(spec.shape)}"


def shape_remedy(stored: Shape, spec: InputSpec) -> str:
    """Say what to do about an item that does not fit."""
    for layout, end in (("nhwc", "last"), ("nchw", "first")):
        if _moved(stored, spec, layout):
            return f"if its channels come {end}, add --layout {layout}"
    for sides in (_without_ones(stored), _without_ones(spec.shape or ())):
        if len(sides) == 2 and _flat_picture(stored, spec, sides):
            return f"if it is a grey picture, row by row, add --size {spelled(sides)}"
    return "arrays are not resized or reshaped, so save it in the model's shape"


def _as_it_is(stored: Shape, spec: InputSpec) -> Reshape | None:
    if spec.shape is None:
        stored = _unbatched(stored) or (1,)
        return Reshape(stored) if spec.width in (None, stored[-1], math.prod(stored)) else None
    if _agree(stored, spec.shape):
        return Reshape(stored)
    for sides in (_unbatched(stored), _without_ones(stored)):
        if _agree(sides, _without_ones(spec.shape)):
            found = iter(sides)
            return Reshape(tuple(1 if side == 1 else next(found) or 1 for side in spec.shape))
    return Reshape(_unbatched(stored)) if _agree(_unbatched(stored), spec.shape) else None


def _moved(stored: Shape, spec: InputSpec, layout: str | None) -> Reshape | None:
    stored = _unbatched(stored)
    if layout is None or len(stored) < 2 or (spec.shape is None and not spec.channels_first):
        return None
    turned = (stored[-1], *stored[:-1]) if layout == "nhwc" else (*stored[1:], stored[0])
    found = _as_it_is(turned, spec)
    return found and Reshape(found.shape, _MOVES[layout])


def _flat_picture(stored: Shape, spec: InputSpec, size: Sides | None) -> Reshape | None:
    if size is None or spec.shape is None or None in spec.shape:
        return None
    flat = (math.prod(filter(None, size)),)
    both = {_without_ones(stored), _without_ones(spec.shape)}
    return Reshape(tuple(filter(None, spec.shape))) if both == {size, flat} else None


def _agree(stored: Sides, wanted: Sides) -> bool:
    return len(stored) == len(wanted) and all(b in (None, a) for a, b in zip(stored, wanted, strict=True))


def _without_ones(shape: Sides) -> Sides:
    return tuple(side for side in shape if side != 1)


def _unbatched(shape: Shape) -> Shape:
    """Drop the axis of an item that was saved as a batch of one. A grey picture's channel is kept."""
    return shape[1:] if len(shape) in (2, 4, 5) and shape[0] == 1 else shape


def row_may_be_picture(item_shape: Shape, options: InputOptions) -> bool:
    """Tell whether --pixels can be meant for a row that fills this shape."""
    count = math.prod(item_shape)
    if len(item_shape) > 1 or count >= _LEAST_SIDE**2:
        return True
    return options.size is not None and count % math.prod(options.size) == 0


def may_be_picture(shape: Shape) -> bool:
    """Tell whether --pixels can be meant for an array of this shape."""
    if len(shape) < 3:
        return len(shape) == 2 or math.prod(shape) >= _LEAST_SIDE**2
    return math.prod(shape[:-3]) == 1 and min(shape[-3], shape[-1]) <= 4


def has_picture_sides(shape: Shape) -> bool:
    """Tell whether an item is as large as a picture, or as a flattened square one."""
    if len(shape) == 1:
        planes = (shape[0] // channels for channels in (1, 3) if shape[0] % channels == 0)
        return any(math.isqrt(each) ** 2 == each >= _LEAST_FLAT_SIDE**2 for each in planes)
    return sum(side >= _LEAST_SIDE for side in shape) >= 2


def raw_picture_encoder(spec: InputSpec, options: InputOptions, settings: Settings) -> ImageEncoder:
    """Make an encoder of stored pictures that scales nothing."""
    raw = replace(options.unscaled("raw"), layout=picture_layout(spec, options))
    return encoder_for_pictures(replace(spec, dtype="float32"), raw, settings)


def picture_layout(spec: InputSpec, options: InputOptions) -> str | None:
    """Return the model's layout, where its shape leaves that open. For arrays, --layout says how they are stored."""
    if spec.channels_first:
        return "nchw"
    shape = spec.shape or ()
    is_plain = len(shape) >= 3 and (shape[-3] in range(1, 5)) != (shape[-1] in range(1, 5))
    return None if is_plain else options.layout
