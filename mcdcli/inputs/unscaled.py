"""Refuses an array for `Scorer` that plainly lacks the scaling which the settings hold."""

import math
from collections.abc import Sequence

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.tables.scaler import Scaler, read_scaler
from mcdcli.records import Array, InputSpec, Tensors
from mcdcli.settings import Settings

_ROWS, _PICTURES = 64, 4  # are looked at
_LOG_ODDS = 7  # a thousand to one that the usual row is raw
_HIGHEST = {"unit": 1.0, "signed": 1.0, "imagenet": 2.64}  # of a scaled level
_OVERSHOOT = 8  # no noise or sharpening adds this much to a scaled level


class ScalingCheck:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._scaler = Scaler(settings.features, settings.input_mean, settings.input_std)
        if settings.scaler:
            self._scaler = read_scaler(settings.scaler)

    def check(self, x: Tensors, specs: Sequence[InputSpec]) -> None:
        for spec, values in zip(specs, x.arrays, strict=True):
            if not len(values) or values.dtype.kind not in "iuf" or "float" not in spec.dtype:
                continue
            name = "x" if len(specs) == 1 else f"x[{spec.name!r}]"
            if (figures := self._figures(spec, values, len(specs))) and _are_raw(values, *figures):
                raise _refusal(f"{name} lies near the scaler's raw figures", "a data frame")
            if values.ndim > 2 or len(specs) == 1:
                self._check_levels(name, values)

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
        some = _spread_over(values, _PICTURES)
        if (top := some.max()) <= highest + 1 or top > 255 or some.min() < 0:
            return
        if top > highest + _OVERSHOOT or np.array_equal(some, some.round()):
            raise _refusal(
                f"{name} holds levels up to {top:g}, and scaled ones end at {highest:.3g}", "pictures"
            )


def _are_raw(values: Array, mean: Array, scale: Array) -> bool:
    """Weigh two readings of each row, under Student's t, whose heavy tails let no single value decide."""
    rows = _spread_over(values, _ROWS).reshape(-1, len(mean)).astype(np.float64)
    with np.errstate(all="ignore"):
        odds = 2.5 * np.log((4 + rows**2) / (4 + ((rows - mean) / scale) ** 2)) - np.log(scale)
    # A zero is the scaled mean, however well it would suit as a raw value.
    odds = np.where(np.isfinite(odds) & (rows != 0), odds, 0).sum(axis=1)
    return bool(2 * (odds > _LOG_ODDS).sum() > len(rows))


def _spread_over(values: Array, count: int) -> Array:
    return values[:: max(1, len(values) // count)]


def _refusal(cause: str, remedy: str) -> UsageError:
    return UsageError(
        f"{cause}, but an array goes to the model as it is. Scale it first, or give {remedy} to score_inputs."
    )
