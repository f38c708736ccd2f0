"""What a graph can do with each of an item's numbers: some are codes or categories, and some may be gaps."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from mcdcli.settings.values import float_or_nan
from mcdcli.types import Array, Finding, InputSpec, Shape

_TO_THE_END = 2**31 - 1  # as the stop of a slice

NO_CATEGORY = "is no category of the model's"


def refused_values(spec: InputSpec, x: Array) -> dict[int, tuple[int, str]]:
    """Return the `stray_codes`, and likewise the categories that the graph would fail on."""
    unknown = _unknown_categories(spec, x) if spec.refuses_unknown else {}
    return {row: (at, NO_CATEGORY) for row, at in unknown.items()} | stray_codes(spec, x)


def ignored_values(spec: InputSpec, x: Array, missing: str) -> dict[int, int]:
    """Return, for each item with a value that the model would silently ignore, that value's flat place.

    An encoder may pass over a category, and a ReLU may turn NaN into 0. The answer then looks as sure as any.
    """
    found = _unknown_categories(spec, x)
    if missing == "nan":
        filled = _filled_places(spec, x.shape[1:])
        found |= first_flags(np.isnan(x).reshape(len(x), len(filled)) & ~filled)
    return found


def ignored_value(name: str, value: float | str) -> Finding:
    """Return the finding against an item with one of the `ignored_values`. NaN is a gap."""
    if not isinstance(value, str) and math.isnan(value):
        return Finding("range", f"nothing in the model fills the gap in {name}", [name])
    shown = value if isinstance(value, str) else f"{value:.10g}"
    return Finding("range", f"{name} is {shown}, a category that the model does not know", [name])


def stray_codes(spec: InputSpec, x: Array) -> dict[int, tuple[int, str]]:
    """Return, for each item with a code that its embedding lacks, the flat place and what is wrong with it.

    ONNX would count a negative code from the table's end, and answer for another category.
    """
    found: dict[int, tuple[int, str]] = {}
    if not spec.lookups:
        return found
    for places, count in _tables(spec, x.shape[1:]):
        codes = x.reshape(len(x), math.prod(x.shape[1:]))[:, places]
        for row, at in first_flags(~((codes > -1) & (codes < count))).items():  # a cast cuts off the fraction
            found.setdefault(row, (int(places[at]), f"is none of the model's codes, 0 to {count - 1:,}"))
    return found


def _unknown_categories(spec: InputSpec, x: Array) -> dict[int, int]:
    """Return, for each item with a number that the graph's encoder does not know, its flat place."""
    if len(spec.categories) != math.prod(x.shape[1:]):
        return {}
    flat = x.reshape(len(x), len(spec.categories))
    unknown = np.zeros(flat.shape, bool)
    for at, known in enumerate(spec.categories):
        if known:
            unknown[:, at] = ~np.isin(flat[:, at], list(map(float_or_nan, known))) & ~np.isnan(flat[:, at])
    return first_flags(unknown)


def _filled_places(spec: InputSpec, shape: Shape) -> Array:
    """Flag the values of an item in which the graph looks for gaps."""
    filled = np.full(math.prod(shape), spec.imputes and not spec.imputed)
    for part in spec.imputed:
        filled[_places(part, shape)] = True
    return filled


@lru_cache(maxsize=64)
def _tables(spec: InputSpec, shape: Shape) -> list[tuple[Array, int]]:
    return [(_places(part, shape), count) for part, count in spec.lookups]


def _places(part: tuple[Any, ...], shape: Shape) -> Array:
    """Return a part's flat places in one item; none if its cuts split a batch, or do not fit the shape."""
    places = np.arange(math.prod(shape)).reshape(1, *shape)
    try:
        for cut in part:
            if cut[0] in (0, -places.ndim) and not (len(cut) == 3 and cut[1] == 0 and cut[2] >= _TO_THE_END):
                return np.empty(0, int)
            picks = cut[1] if len(cut) == 2 else np.arange(places.shape[cut[0]])[cut[1] : cut[2]]
            places = np.take(places, picks, cut[0])
    except IndexError:
        return np.empty(0, int)
    return places.ravel()


def first_flags(flags: Array) -> dict[int, int]:
    """Return, for each item of (B, ...) that has a flag, the flat place of its first."""
    if not flags.any():
        return {}
    flat = flags.reshape(len(flags), -1)
    rows = np.flatnonzero(flat.any(axis=1))
    return dict(zip(rows.tolist(), flat[rows].argmax(axis=1).tolist(), strict=True))
