"""What a graph can do with each of an item's numbers: some are codes or categories, and some may be gaps."""

import math
from functools import lru_cache

import numpy as np

from mcdcli.records import Array, InputSpec, Part, Shape
from mcdcli.settings.values import float_or_nan

_TO_THE_END = 2**31 - 1  # as the stop of a slice

NO_CATEGORY = "is no category of the model's"
STRANGE = "a category that the model does not know"
UNFILLED = "nothing in the model fills the gap in"


def refused_values(spec: InputSpec, x: Array) -> dict[int, tuple[int, str]]:
    """As `stray_codes`, and also the categories that the graph would fail on."""
    strange = _strange_categories(spec, x) if spec.refuses_unknown else {}
    return {row: (at, NO_CATEGORY) for row, at in strange.items()} | stray_codes(spec, x)


def doubted_values(spec: InputSpec, x: Array, missing: str) -> dict[int, int]:
    """(B, ...) -> for each item that the model would answer for blindly, the flat place of the cause.

    An encoder may pass over a category, and a ReLU may turn NaN into 0. The answer then looks as sure as any.
    """
    found = _strange_categories(spec, x)
    if missing == "nan":
        filled = _filled_places(spec, x.shape[1:])
        found |= _firsts(np.isnan(x).reshape(len(x), len(filled)) & ~filled)
    return found


def doubt_words(name: str, value: float) -> str:
    return f"{UNFILLED} {name}" if math.isnan(value) else f"{name} is {value:.10g}, {STRANGE}"


def stray_codes(spec: InputSpec, x: Array) -> dict[int, tuple[int, str]]:
    """(B, ...) -> for each item with a code that its table lacks: the flat place, and words that follow the value.

    ONNX would count a negative code from the table's end, and answer for another category.
    """
    found: dict[int, tuple[int, str]] = {}
    for places, count in _tables(spec, x.shape[1:]) if spec.lookups else ():
        codes = x.reshape(len(x), math.prod(x.shape[1:]))[:, places]
        for row, at in _firsts(~((codes > -1) & (codes < count))).items():  # a cast cuts off the fraction
            found.setdefault(row, (int(places[at]), f"is none of the model's codes, 0 to {count - 1:,}"))
    return found


def _strange_categories(spec: InputSpec, x: Array) -> dict[int, int]:
    """(B, ...) numbers -> for each item with one that the graph's encoder does not know, its flat place."""
    if len(spec.categories) != math.prod(x.shape[1:]):
        return {}
    flat = x.reshape(len(x), len(spec.categories))
    strange = np.zeros(flat.shape, bool)
    for at, known in enumerate(spec.categories):
        if known:
            strange[:, at] = ~np.isin(flat[:, at], list(map(float_or_nan, known))) & ~np.isnan(flat[:, at])
    return _firsts(strange)


def _filled_places(spec: InputSpec, shape: Shape) -> Array:
    """(values,) bool: where the graph looks for gaps."""
    filled = np.full(math.prod(shape), spec.imputes and not spec.imputed)
    for part in spec.imputed:
        filled[_places(part, shape)] = True
    return filled


@lru_cache(maxsize=64)
def _tables(spec: InputSpec, shape: Shape) -> list[tuple[Array, int]]:
    return [(_places(part, shape), count) for part, count in spec.lookups]


def _places(part: Part, shape: Shape) -> Array:
    """Flat, in one item. Empty if the cuts part a batch, or do not fit the shape."""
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


def _firsts(flags: Array) -> dict[int, int]:
    """(B, N) -> for each row that has a flag, its first."""
    return {row: int(flags[row].argmax()) for row in np.flatnonzero(flags.any(axis=1)).tolist()}
