"""How a row of numbers becomes the model's input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.encoders.pixels import input_dtype, make_image_encoder, one_each, spelled
from mcdcli.records import Array, InputSpec, Shape
from mcdcli.settings import Settings


@dataclass(frozen=True)
class RowEncoder:
    input: str  # the model's, by name
    item_shape: Shape
    dtype: str
    mean: Array | None  # (F,); a value is (cell - mean) / scale
    scale: Array | None
    levels: bool = False  # the cells are a picture's levels
    channels_last: bool = False  # in the row, though the model takes them first

    def encode(self, values: Array, gaps: Array | None = None) -> tuple[Array, dict[int, int]]:
        """(N, F) float64 -> (N, *item_shape), and a column at fault for each row that does not fit.

        `gaps` (N, F) are where NaN is meant for the model.
        """
        with np.errstate(all="ignore"):
            scaled = values if self.mean is None else values - self.mean
            if self.scale is not None:
                scaled = np.divide(scaled, self.scale, out=None if scaled is values else scaled)
            x = scaled.astype(self.dtype)
            checked = x if x.dtype.kind == "f" else np.where(x == scaled, 0, np.nan)
            if self.levels:
                checked = np.where(values.astype(np.uint8) == values, checked, np.nan)
        if gaps is not None and x.dtype.kind == "f":
            checked = np.where(gaps, 0, checked)
        if self.channels_last:
            x = x.reshape(len(x), math.prod(self.item_shape[1:]), self.item_shape[0]).swapaxes(1, 2)
        return x.reshape(len(x), *self.item_shape), first_gaps(checked)

    def decode(self, x: Array) -> Array:
        """The inverse: (N, *item_shape) -> (N, F)."""
        x = np.moveaxis(x, 1, -1) if self.channels_last else x
        values = x.reshape(len(x), math.prod(self.item_shape)) * (1.0 if self.scale is None else self.scale)
        return np.asarray(values if self.mean is None else values + self.mean)

    @property
    def columns(self) -> Array:
        """(F,): for each of an item's values, its place in the row."""
        places = np.arange(math.prod(self.item_shape))
        return places.reshape(-1, self.item_shape[0]).T.ravel() if self.channels_last else places

    @property
    def demand(self) -> str:
        """Continues the words for a value that the model cannot take."""
        if self.levels:
            return (
                "is no level from 0 to 255, which --pixels would scale; --pixels raw takes cells as they are"
            )
        return f"does not fit the model's {self.dtype} input"


def first_gaps(values: Array) -> dict[int, int]:
    """(N, F) -> for each row with a value that is not finite, the first such column."""
    finite = np.isfinite(values)
    if finite.all():
        return {}
    rows = np.flatnonzero(~finite.all(axis=1))
    return dict(zip(rows.tolist(), finite[rows].argmin(axis=1).tolist(), strict=True))


def row_shape(count: int, spec: InputSpec, settings: Settings) -> Shape | None:
    """The shape that a row of `count` values takes, filled in row-major order; None if it does not fit."""
    shape = spec.shape
    if shape is None:
        if spec.width == count or (spec.width is None and settings.size is None):
            return (count,)
        if settings.size is None:
            return None
        shape = settings.size if spec.width else (None, None, None)
    free = [at for at, side in enumerate(shape) if side is None]
    if len(free) > 1:
        if settings.size is None or len(shape) < 2:
            raise UsageError(
                f"The model takes items shaped {spelled(shape)}, and a row does not say how to fill that; "
                "give all of the sizes with --shape AxBxC."
            )
        last = (settings.layout == "nhwc" and not spec.channels_first) or (
            len(shape) == 3 and shape[2] is not None and shape[0] is None
        )
        shape = (*shape[:-3], *settings.size, shape[-1]) if last else (*shape[:-2], *settings.size)
    known = math.prod(side for side in shape if side is not None)
    filled = tuple(count // known if side is None else side for side in shape)
    return filled if math.prod(filled) == count else None


def row_demand(spec: InputSpec) -> str:
    if spec.shape is None:
        return f"The model takes {spec.width:,} features" if spec.width else "--size does not fit the row"
    known = math.prod(side for side in spec.shape if side is not None)
    shaped = f" (shaped {spelled(spec.shape)})" if len(spec.shape) > 1 else ""
    return f"The model takes {'a multiple of ' * (None in spec.shape)}{known:,} features{shaped}"


def make_row_encoder(
    item_shape: Shape, spec: InputSpec, settings: Settings, scaler: Sequence[Sequence[float]]
) -> RowEncoder:
    """`scaler` holds each feature's mean and its scale, or nothing."""
    if not channels_move(spec, item_shape, settings):
        return _in_rows_order(item_shape, spec, settings, scaler)
    encoder = _in_rows_order((*item_shape[1:], item_shape[0]), spec, settings, scaler)
    return replace(encoder, item_shape=item_shape, channels_last=True)


def channels_move(spec: InputSpec, item_shape: Shape, settings: Settings) -> bool:
    """Whether a row has its channels last, and the model first."""
    return settings.layout == "nhwc" and spec.channels_first and len(item_shape) > 1


def _in_rows_order(
    item_shape: Shape, spec: InputSpec, settings: Settings, scaler: Sequence[Sequence[float]]
) -> RowEncoder:
    count, dtype = math.prod(item_shape), input_dtype(spec)
    if scaler:
        return RowEncoder(spec.name, item_shape, dtype, np.array(scaler[0]), np.array(scaler[1]))
    if settings.pixels not in (None, "raw"):
        if may_hold_picture(item_shape, settings):
            return _for_pictures(replace(spec, shape=item_shape, dtype=dtype), item_shape, settings)
        if not settings.policy:  # which was calibrated on the cells as they are
            raise UsageError(
                f"--pixels {settings.pixels} scales pictures, and these {count} features seem to be none. Use "
                "--pixels raw to take them as they are; or, if a row is a picture, add its --size."
            )
    mean, scale = (
        _per_feature(figures, item_shape, flag) if figures else None
        for flag, figures in (("--input-mean", settings.input_mean), ("--input-std", settings.input_std))
    )
    return RowEncoder(spec.name, item_shape, dtype, mean, scale)


def may_hold_picture(item_shape: Shape, settings: Settings) -> bool:
    count = math.prod(item_shape)
    if len(item_shape) > 1 or count >= 64:
        return True
    return settings.size is not None and count % math.prod(settings.size) == 0


def _for_pictures(spec: InputSpec, item_shape: Shape, settings: Settings) -> RowEncoder:
    """One picture a row, as MNIST is often passed round."""
    encoder = make_image_encoder(spec, settings)
    shape = (encoder.channels, *encoder.size) if encoder.channels_first else (*encoder.size, encoder.channels)
    mean, scale = (
        np.broadcast_to(encoder.per_value(figures), shape).ravel() * encoder.divisor
        for figures in (encoder.mean, encoder.std)
    )
    return RowEncoder(spec.name, item_shape, spec.dtype, mean, scale, levels=True)


def _per_feature(figures: tuple[float, ...], item_shape: Shape, flag: str) -> Array:
    """A sequence model may also have one figure per channel, where only one axis is of that length."""
    axes = [at for at, side in enumerate(item_shape) if side == len(figures)]
    if len(axes) == 1:
        shaped = np.reshape(figures, [-1 if at == axes[0] else 1 for at in range(len(item_shape))])
        return np.broadcast_to(shaped, item_shape).ravel()
    return np.array(one_each(figures, math.prod(item_shape), flag, "feature"))
