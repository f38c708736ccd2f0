"""Refuses an array for `Scorer` that plainly lacks the settings' scaling, and a frame that already has it."""

import math
from collections.abc import Sequence

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.tables.scaler import Scaler, read_scaler
from mcdcli.settings import Settings
from mcdcli.types import Array, InputSpec, Items, Tensors

_ROWS = 64  # are looked at
_MOST_LEVELS = 2**16
_LOG_ODDS = 7  # a thousand to one that the usual row is raw
_HIGHEST = {"unit": 1.0, "signed": 1.0, "imagenet": 2.64}  # of a scaled level
_OVERSHOOT = 8  # no noise or sharpening adds this much to a scaled level


class ScalingCheck:
    """Compares what Python hands over with the scaling in the settings."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._scaler = Scaler(settings.features, settings.input_mean, settings.input_std)
        if settings.scaler:
            self._scaler = read_scaler(settings.scaler)

    def check(self, x: Tensors, specs: Sequence[InputSpec]) -> None:
        """Refuse tensors that plainly lack the scaling."""
        for spec, values in zip(specs, x.arrays, strict=True):
            if not len(values) or values.dtype.kind not in "iuf" or "float" not in spec.dtype:
                continue
            name = "x" if len(specs) == 1 else f"x[{spec.name!r}]"
            if (figures := self._figures(spec, values, len(specs))) and _are_raw(values, *figures):
                raise _refusal(f"{name} lies near the scaler's raw figures", "a data frame")
            if values.ndim > 2 or len(specs) == 1:
                self._check_levels(name, values)

    def check_frame(self, items: Items, specs: Sequence[InputSpec]) -> Items:
        """Return the items that were read from a data frame, unless that had been scaled before."""
        for spec, values in zip(specs, items.x.arrays, strict=True):
            figures = self._figures(spec, values, len(specs)) if values.dtype.kind == "f" else None
            if figures and _were_scaled(values, *figures):
                raise UsageError(
                    "The data frame seems to be scaled already, and would be scaled again. Give the raw figures, "
                    "or pass frame.to_numpy(), which goes to the model as it is."
                )
        return items

    def _figures(self, spec: InputSpec, values: Array, inputs: int) -> tuple[Array, Array] | None:
        """Give the mean and the scale of each of an item's values, where the settings tell them."""
        scaler, count = self._scaler, math.prod(values.shape[1:])
        if self._settings.pixels not in (None, "raw") or not (scaler.mean or scaler.scale):
            return None
        mean, scale = np.broadcast_arrays(np.array(scaler.mean or 0.0), np.array(scaler.scale or 1.0))
        names = dict(self._settings.input).get(spec.name) or (
            self._settings.features if inputs == 1 else (spec.name,)
        )
        if len(names) == count and len(scaler.features) == mean.size and set(names) <= set(scaler.features):
            places = {name: at for at, name in enumerate(scaler.features)}
            order = [places[name] for name in names]
            return mean[order], scale[order]
        if mean.size == count or (inputs == 1 and mean.size in (1, values.shape[-1]) and values.ndim < 4):
            return np.resize(mean, count), np.resize(scale, count)
        return None

    def _check_levels(self, name: str, values: Array) -> None:
        settings = self._settings
        if settings.input_mean and values.ndim == 4 and settings.pixels in (None, "unit"):
            highest = (1 - min(settings.input_mean)) / min(settings.input_std or (1,))
        elif settings.pixels in _HIGHEST and math.prod(values.shape[1:]) >= 64:
            highest = _HIGHEST[settings.pixels] / min(settings.input_std or (1,))
        else:
            return
        tops = np.nan_to_num(values.max(axis=tuple(range(1, values.ndim))), nan=0, posinf=0)
        top, brightest = tops.max(), values[tops.argmax()]
        if not highest + 1 < top < _MOST_LEVELS:
            return
        is_far_above = top > highest + _OVERSHOOT and brightest.min() >= 0
        if is_far_above or np.array_equal(brightest, brightest.round()):
            raise _refusal(
                f"{name} holds levels up to {top:g}, and scaled ones end at {highest:.3g}", "pictures"
            )


def _are_raw(values: Array, mean: Array, scale: Array) -> bool:
    """Weigh two readings of each row, under Student's t, whose heavy tails let no single value decide."""
    rows = _some_rows(values, len(mean))
    with np.errstate(all="ignore"):
        odds = 2.5 * np.log((4 + rows**2) / (4 + ((rows - mean) / scale) ** 2)) - np.log(scale)
    # A zero is the scaled mean, however well it would suit as a raw value.
    return _mostly_sure(np.where(rows != 0, odds, 0))


def _were_scaled(values: Array, mean: Array, scale: Array) -> bool:
    """Weigh the same two readings of the cells that the scaler has made these values from."""
    rows = _some_rows(values, len(mean))
    with np.errstate(all="ignore"):
        cells = rows * scale + mean
        # A small cell of a wide column, such as a low count, is no evidence by itself.
        odds = 2.5 * np.log((4 + rows**2) / (4 + cells**2)) + np.minimum(np.log(scale), 0)
    is_zero = np.abs(cells) <= 1e-6 * np.abs(mean)  # which often stands for a missing value
    return _mostly_sure(np.where(is_zero, 0, odds))


def _some_rows(values: Array, width: int) -> Array:
    return values[:: max(1, len(values) // _ROWS)].reshape(-1, width).astype(np.float64)


def _mostly_sure(odds: Array) -> bool:
    """Tell whether the (rows, values) log odds are decisive for most rows."""
    sums = np.where(np.isfinite(odds), odds, 0).sum(axis=1)
    return bool(2 * (sums > _LOG_ODDS).sum() > len(odds))


def _refusal(cause: str, remedy: str) -> UsageError:
    return UsageError(
        f"{cause}, but an array goes to the model as it is. Scale it first, or give {remedy} to score_inputs."
    )
