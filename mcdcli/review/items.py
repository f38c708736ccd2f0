"""The rows of a page, as the lists that its script reads."""

from typing import Any

import numpy as np

from mcdcli.records import AREA, Array
from mcdcli.results.private_paths import shortened, without_folders
from mcdcli.results.reader import figure_columns
from mcdcli.results.table import Results
from mcdcli.review.doubts import explained

MOST_PASSES = 40  # drawn for one item; more are thinned to evenly spaced ranks
_TEXTS = ("id", "prediction", "top_class", "target", "reason", "scored_at", "prediction_set")
_NOT_SHOWN = ("epistemic", "aleatoric", "total", "variation_ratio")  # unless they order the queue


def page_items(results: Results, rows: Array, measure: str) -> dict[str, Any]:
    """By column, which is far smaller and quicker to load than an object a row."""
    texts = [name for name in _TEXTS if name in results.own]
    items: dict[str, Any] = {name: results.texts(name, rows) for name in texts}
    items["id"] = list(map(shortened, items["id"]))
    if results.area_classes:
        spreads = np.stack([results.figures(f"{AREA}std_{name}") for name in results.area_classes], axis=1)
        items |= {"areas": _listed(results.areas[rows]), "area_stds": _listed(spreads[rows].round())}
    if results.cases is not None:
        items["case"] = [shortened(results.cases[row]) for row in rows.tolist()]
    items["doubt"], details = explained(results, rows)
    items["detail"] = list(map(without_folders, details))
    figures = figure_columns(results.own) + results.further_measures
    digits = 6 if results.task == "regression" else 4
    for name in (name for name in figures if name == measure or name not in _NOT_SHOWN):
        items[name] = _short(results.figures(name)[rows], digits)
    if results.pass_columns and results.task != "segmentation":
        passes = np.sort(np.stack([results.figures(name)[rows] for name in results.pass_columns], axis=1))
        shown = _listed(_thinned(passes).round(3)) if digits != 6 else _short(_thinned(passes), 6)
        items["passes"] = [[each for each in row if each is not None] for row in shown]
    return items | {"row": [[name, list(map(shortened, results.texts(name, rows)))] for name in results.kept]}


def _thinned(passes: Array) -> Array:
    """(N, T) sorted, with NaN after an item's last pass -> at most MOST_PASSES each, at evenly spaced ranks."""
    last = np.maximum(np.isfinite(passes).sum(axis=1, keepdims=True), MOST_PASSES) - 1
    ranks = (last * np.linspace(0, 1, MOST_PASSES)).round().astype(int)
    return passes if passes.shape[1] <= MOST_PASSES else np.take_along_axis(passes, ranks, axis=1)


def _short(values: Array, digits: int) -> Any:
    with np.errstate(all="ignore"):
        scale = 10 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), 0, 22)
        return _listed(np.round(values * scale) / scale)


def _listed(values: Array) -> Any:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
