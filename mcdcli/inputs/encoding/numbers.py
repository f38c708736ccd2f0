"""The encoder of numbers, for the rows of tables and for arrays alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.encoding.codes import first_flags, refused_values
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.encoding.pixels import (
    ImageEncoder,
    encoder_for_pictures,
    input_dtype,
    one_each,
    refuse_scaler,
    spelled,
)
from mcdcli.inputs.encoding.shapes import (
    has_picture_sides,
    may_be_picture,
    picture_layout,
    raw_picture_encoder,
    row_may_be_picture,
)
from mcdcli.settings import Settings
from mcdcli.types import Array, InputSpec, Shape

NO_LEVEL = "is no level from 0 to 255 for --pixels to scale; --pixels raw takes values as they are"
_BRIGHT = 32  # no scaled picture holds whole numbers only, and one this high

Scaling = Sequence[Sequence[float]]  # each value's mean and its scale; or nothing


@dataclass(frozen=True)
class NumberEncoder:
    """Scales the numbers for one of the model's inputs, and finds those that it cannot take."""

    spec: InputSpec
    item_shape: Shape
    missing: str  # as --missing
    mean: Array | None = None  # each broadcasts over an item, and a value becomes (value - mean) / scale
    scale: Array | None = None
    levels: bool = False  # every value must be a whole level from 0 to 255
    picture: ImageEncoder | None = None  # for arrays of pictures: it orders the colours, and scales `levels`
    # An item has a picture's sides, and no setting says how levels are scaled.
    lacks_pixel_scale: bool = False

    @property
    def dtype(self) -> str:
        return input_dtype(self.spec)

    @property
    def requirement(self) -> str:
        """Say what is wrong with a value that does not fit, in words that follow it."""
        return NO_LEVEL if self.levels else f"does not fit the model's {self.dtype} input"

    def encode(self, values: Array, gaps: Array | None = None) -> tuple[Array, dict[int, tuple[int, str]]]:
        """Return the tensor, and for each invalid item the flat place of a bad value and what is wrong with it.

        `values` and `gaps` are (B, *item_shape). A gap is a NaN that --missing allows.
        """
        with np.errstate(all="ignore"):
            x, unfit = self._scaled(values)
        if gaps is not None and x.dtype.kind == "f":
            unfit &= ~gaps
            if self.missing == "mean":
                x = np.where(gaps, 0, x)
        misfits = {row: (at, self.requirement) for row, at in first_flags(unfit).items()}
        return x, refused_values(self.spec, x) | misfits

    def decode(self, x: Array) -> Array:
        """Undo the mean and the scale."""
        values = x * (1.0 if self.scale is None else self.scale)
        return np.asarray(values if self.mean is None else values + self.mean)

    def look_unscaled(self, values: Array) -> Array:
        """Return (B,) flags for the items that seem to be 8-bit pictures whose scaling nobody has named."""
        if not self.lacks_pixel_scale or values.dtype == np.uint8 or not len(values):
            return np.full(len(values), self.lacks_pixel_scale and self.mean is None)
        flat = values.reshape(len(values), -1)
        found = (flat.max(axis=1) >= _BRIGHT) & (flat.max(axis=1) <= 255) & (flat.min(axis=1) >= 0)
        found[found] = (flat[found] % 1 == 0).all(axis=1)
        return np.asarray(found)

    def as_pictures(self, values: Array) -> Array:
        """View (B, *item_shape) as (B, H, W, C)."""
        assert self.picture is not None
        size, channels = self.picture.size, self.picture.channels
        if self.picture.channels_first:
            return values.reshape(len(values), channels, *size).transpose(0, 2, 3, 1)
        return values.reshape(len(values), *size, channels)

    def _scaled(self, values: Array) -> tuple[Array, Array]:
        """Return the tensor, and flags for the values that the model cannot take."""
        if self.levels and self.picture:
            return self.picture.encode(self.as_pictures(values)), values.astype(np.uint8) != values
        scaled = values
        if self.lacks_pixel_scale and self.mean is not None and values.dtype == np.uint8:
            scaled = values / 255  # as for image files, --input-mean alone is on the scale 0..1
        if self.picture and self.picture.bgr:
            scaled = self.picture.encode(self.as_pictures(scaled))
        if self.mean is not None:
            scaled = scaled - self.mean
        if self.scale is not None:
            scaled = np.divide(scaled, self.scale, out=None if self.mean is None else scaled)
        x = scaled.astype(self.dtype, order="C")
        unfit = ~np.isfinite(x) if x.dtype.kind == "f" else x != scaled
        if self.levels:
            unfit |= values.astype(np.uint8) != values
        return x, unfit


def encoder_for_rows(
    spec: InputSpec, shape: Shape, options: InputOptions, scaling: Scaling, settings: Settings
) -> NumberEncoder:
    """Make the encoder of a table's cells. A picture's levels are scaled in float64, as any other cells are."""
    if scaling or not options.scales_levels:
        return _with_mean_and_scale(spec, shape, options, scaling, settings.missing, "feature")
    if row_may_be_picture(shape, options):  # one picture a row, as MNIST is often passed round
        refuse_scaler(settings)
        picture = encoder_for_pictures(replace(spec, shape=shape), options, settings)
        mean, scale = (
            np.broadcast_to(picture.per_value(figures), picture.picture_shape).reshape(shape)
            * picture.divisor
            for figures in (picture.mean, picture.std)
        )
        return NumberEncoder(spec, shape, settings.missing, mean, scale, levels=True)
    if settings.policy:  # which was calibrated on the cells as they are
        return _with_mean_and_scale(spec, shape, options, scaling, settings.missing, "feature")
    raise UsageError(
        f"--pixels {options.pixels} scales pictures, and these {math.prod(shape)} features seem to be none. Use "
        "--pixels raw to take them as they are; or, if a row is a picture, add its --size."
    )


def encoder_for_arrays(
    spec: InputSpec, shape: Shape, options: InputOptions, scaling: Scaling, settings: Settings
) -> NumberEncoder:
    """Make the encoder of stored arrays. A picture's levels are scaled exactly as an image file's are."""
    spec = replace(spec, shape=shape)
    if options.scales_levels:
        if not may_be_picture(shape):
            raise UsageError(
                f"--pixels {options.pixels} scales pictures, and the model takes items shaped {spelled(shape)}. "
                "Use --pixels raw, and scale with --input-mean and --input-std."
            )
        refuse_scaler(settings)
        picture = encoder_for_pictures(spec, replace(options, layout=picture_layout(spec, options)), settings)
        return NumberEncoder(spec, shape, settings.missing, levels=True, picture=picture)
    encoder = _with_mean_and_scale(spec, shape, options, scaling, settings.missing, "value of an item")
    if scaling:
        return encoder
    is_picture = options.bgr or (len(shape) > 1 and may_be_picture(shape) and has_picture_sides(shape))
    is_unscaled = options.pixels is None and max((*options.input_mean, *options.input_std, 0)) <= 1
    return replace(
        encoder,
        picture=raw_picture_encoder(spec, options, settings) if is_picture else None,
        lacks_pixel_scale=is_unscaled and np.dtype(encoder.dtype).kind == "f" and has_picture_sides(shape),
    )


def _with_mean_and_scale(
    spec: InputSpec, shape: Shape, options: InputOptions, scaling: Scaling, missing: str, what: str
) -> NumberEncoder:
    """Make an encoder from a scaler's figures, or else from --input-mean and --input-std."""
    mean, scale = scaling or (options.input_mean, options.input_std)
    return NumberEncoder(
        spec,
        shape,
        missing,
        _broadcastable(mean, shape, "--input-mean", what),
        _broadcastable(scale, shape, "--input-std", what),
    )


def _broadcastable(figures: Sequence[float], shape: Shape, flag: str, what: str) -> Array | None:
    """Shape one figure for all, one for each value, or one for each step of the only axis of that length."""
    if not figures:
        return None
    axes = [at for at, side in enumerate(shape) if side == len(figures)]
    if len(figures) == 1 or len(axes) == 1:
        return np.array(figures, float).reshape([-1 if [at] == axes else 1 for at in range(len(shape))])
    return np.array(one_each(tuple(figures), math.prod(shape), flag, what), float).reshape(shape)
