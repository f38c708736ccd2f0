"""A scaler as JSON: a StandardScaler's attributes, or the same figures by feature."""

import json
from pathlib import Path
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.settings import values as v

_KEYS = {
    "names": ("features", "feature_names", "feature_names_in", "columns", "feature", "name", "column"),
    "mean": ("mean", "means"),
    "scale": ("scale", "scales", "std", "stds"),
}
_FORM = '{"features": ["age", "bmi"], "mean": [48.5, 26.4], "scale": [13.1, 4.4]}'

Figures = tuple[float, ...]


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_json_scaler(path: Path) -> tuple[tuple[str, ...], Figures, Figures]:
    """The features' names, which may be absent, their means and their scales."""
    try:
        return _figures(json.loads(v.read_text(path), object_pairs_hook=_each_once))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UsageError(f"--scaler: {path} is not valid JSON ({error}). Write it as {_FORM}.") from error
    except ValueError as error:
        raise UsageError(f"--scaler: {path}: {error}. Write it as {_FORM}.") from error


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        v.names([key for key, _ in pairs])  # says which
    return found


def _part(document: dict[str, Any], what: str) -> Any:
    """scikit-learn's attributes end in an underscore."""
    plain = {key.lower().rstrip("_"): each for key, each in document.items()}
    return next((plain[key] for key in _KEYS[what] if plain.get(key) is not None), None)


def _by_figure(document: Any) -> dict[str, Any]:
    """From a list of records, or a record for each name."""
    records = list(document.values()) if isinstance(document, dict) else document
    if not isinstance(records, list) or not records:
        raise ValueError("it holds no mean and scale")
    if all(
        isinstance(each, dict) and None not in (_part(each, "mean"), _part(each, "scale")) for each in records
    ):
        found = {what: [_part(each, what) for each in records] for what in _KEYS}
        names = list(document) if isinstance(document, dict) else found["names"]
        return {"features": names if any(names) else None, "mean": found["mean"], "scale": found["scale"]}
    return document if isinstance(document, dict) else {}


def _figures(document: Any) -> tuple[tuple[str, ...], Figures, Figures]:
    document = _by_figure(document)
    names, mean, scale = (_part(document, what) for what in _KEYS)
    if isinstance(mean, dict):
        names = names or list(mean)
    mean, scale = (_in_order(each, names) for each in (mean, scale))
    # A StandardScaler keeps figures that it does not apply.
    mean = [0] * len(scale) if document.get("with_mean") is False else mean
    scale = [1] * len(mean) if document.get("with_std") is False else scale
    if not mean or not scale:
        raise ValueError(f"it holds no list called {'scale' if mean else 'mean'}")
    try:
        names = tuple(" ".join(each.split()) for each in v.names(names or ()))
    except ValueError as error:
        raise ValueError(f"its list of features {error}") from None
    if len({len(names or mean), len(mean), len(scale)}) > 1:
        raise ValueError(
            f"it has {len(mean)} means and {len(scale)} scales for {len(names or mean)} features"
        )
    for name, centre, spread in zip(
        names or [f"feature {at + 1}" for at in range(len(mean))], mean, scale, strict=True
    ):
        for what, parse, figure in (("mean", v.number, centre), ("scale", v.above_zero, spread)):
            try:
                parse(figure)
            except ValueError as error:
                raise ValueError(f"the {what} of {name} {error}") from None
    return names, tuple(map(float, mean)), tuple(map(float, scale))


def _in_order(figures: Any, names: Any) -> list[Any]:
    if not isinstance(figures, dict):
        return figures if isinstance(figures, list) else []
    if not isinstance(names, list) or set(map(str, names)) != figures.keys():
        raise ValueError("its means and scales are not for the same features")
    return [figures[str(name)] for name in names]
