"""A segmentation's outline and heat map, for the page to lay over its picture."""

import base64
import io
import math
import shlex
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mcdcli.errors import UsageError, warn
from mcdcli.outputs.maps import read_maps
from mcdcli.results.table import Results
from mcdcli.results.versions import Version
from mcdcli.sampling.figures import UNCERTAIN_PIXEL_SHARE
from mcdcli.segmentation import drawing
from mcdcli.segmentation.grid import UNSEEN, Grid
from mcdcli.types import Array

_ARRAYS = ("prediction", "std", "rows", "columns")
# A small picture's overlays are finer than it is, or the outline would hide what it is about.
_LEAST_SIDE = 640
_SHAPE_SLACK = 1.5  # pixels, which reducing a picture may round its sides by


class Overlays:
    """Draws the overlays of some rows from the folder of --maps.

    An item gets two data URIs, and words if a part was `cut`; or a `fault`; or nothing, if it was not scored.
    """

    def __init__(self, folder: Path, results: Results, rows: Array) -> None:
        self._folder, self._ids = folder, results.texts("id", rows)
        self._has_background = results.task.has_background
        self._std, self._area = results.figures("std")[rows], results.foreground[rows]

    def source_size(self, at: int) -> tuple[int, int] | None:
        maps = read_maps(self._folder, self._ids[at], ("rows", "columns"))
        return (len(maps["columns"]), len(maps["rows"])) if maps else None

    def over(self, at: int, size: tuple[int, int]) -> dict[str, str]:
        """Draw the overlays of the item at this place, whose picture is shown at this width and height."""
        if math.isnan(self._std[at]):
            return {}
        if (maps := read_maps(self._folder, self._ids[at], _ARRAYS)) is None:
            return {"fault": "its maps are missing"}
        if maps.keys() != set(_ARRAYS):
            return {"fault": "its maps are of an earlier mcdcli"}
        grid = Grid(maps["std"].shape, maps["rows"], maps["columns"])
        if not self._are_of_row(at, maps, grid):
            return {"fault": "its maps are of another run"}
        (height, width), longer = grid.source, max(grid.source)
        if abs(size[0] * height - size[1] * width) > _SHAPE_SLACK * longer:
            return {"fault": "the picture has another shape than the one that was scored"}
        zoom = math.ceil(_LEAST_SIDE / max(size)) if max(size) == longer else 1
        grid = grid.resampled((size[1] * zoom, size[0] * zoom))
        outline = drawing.outline_layer(maps["prediction"], grid, self._has_background)
        heat = drawing.heat_layer(maps["std"], grid)
        cut = {"cut": "grey: never seen by the model"} if UNSEEN in (*grid.rows, *grid.columns) else {}
        return {"outline": data_uri(outline), "heat": data_uri(heat), **cut}

    def _are_of_row(self, at: int, maps: dict[str, Array], grid: Grid) -> bool:
        """Tell whether the maps are this row's, since any later run with the same --maps replaces them."""
        spread = np.sort(maps["std"], axis=None).astype(np.float64)
        std = np.sqrt((spread[-max(1, round(len(spread) * UNCERTAIN_PIXEL_SHARE)) :] ** 2).mean())
        area = grid.weights()[maps["prediction"] > 0].sum()
        return Version(0, self._std[at], area=self._area[at]).has_figures(0, float(std), float(area))


def data_uri(picture: Image.Image, kind: str = "png", optimize: bool = False) -> str:
    data = io.BytesIO()
    picture.save(data, kind, quality=85, optimize=optimize)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def check_maps(results: Results, folder: Path | None) -> None:
    if folder is None:
        return
    if not folder.is_dir():
        raise UsageError(f"--maps {folder} is not a folder; name the one that score --maps was given.")
    if not results.task.per_pixel:
        raise UsageError(
            f"--maps is for segmentation, and these results are of a {results.task.name} task; remove it."
        )


def warn_of_faults(overlays: Sequence[dict[str, str]], ids: Sequence[str], folder: Path) -> None:
    if faults := [
        (name, each["fault"]) for name, each in zip(ids, overlays, strict=False) if "fault" in each
    ]:
        warn(
            f"{len(faults):,} of {len(overlays):,} items have no outline to judge, such as {faults[0][0]}: "
            f"{faults[0][1]}. Score again with --maps {shlex.quote(str(folder))} (and --rescore, if incremental)."
        )


def legend_of(results: Results) -> dict[str, Any]:
    counted = compress(enumerate(results.task.predictions), results.task.counted)
    return {
        "classes": [[name, _css(drawing.class_colour(at))] for at, name in counted],
        "ramp": ", ".join(map(_css, drawing.RAMP.tolist())),
    }


def _css(colour: Sequence[int]) -> str:
    return "#" + bytes(colour).hex()
