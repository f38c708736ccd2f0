"""Segmentation: each image's per-pixel arrays, and its uncertainty drawn over it."""

import hashlib
import os
import threading
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from mcdcli.errors import McdcliError, warn
from mcdcli.outputs.atomic import replacing
from mcdcli.outputs.permissions import restrict
from mcdcli.segmentation import drawing
from mcdcli.segmentation.grid import Grid
from mcdcli.tasks import Task
from mcdcli.types import HEAT_MAP_ENDING, Array, Items

MASK_ENDING = ".prediction.png"
_DIMMED = 0.75
_SMALLEST_SIDE = 256
_NAME_BYTES = 200
_CLAIMING = threading.Lock()  # two threads must not both find a name free
_DAMAGED = (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error)


def write_maps(
    folder: Path,
    items: Items,
    maps: dict[str, Array],
    task: Task,
    grids: Sequence[Grid] = (),
    source_of: Callable[[int], Image.Image | None] | None = None,
) -> None:
    """Write `<id>.npz` and `<id>.uncertainty.png` for each of the G items that were read; maps are (G, H, W).

    With `source_of`, which gives the picture at a place among the B items, they are drawn at its size.
    """
    ids, pictures = items.ids.to_pylist(), items.pictures
    for at, place in enumerate(np.flatnonzero(items.read).tolist()):
        id, stem = ids[place], _stem(folder, ids[place])
        try:
            _make_folder(stem.parent)
        except OSError as error:
            raise McdcliError(
                f"Cannot create {stem.parent}: {error.strerror}. Choose another --maps."
            ) from error
        arrays = {name: values[at] for name, values in maps.items()}
        if grids:
            arrays |= {"rows": grids[at].rows, "columns": grids[at].columns}
        with _CLAIMING:
            stem = _unshared(stem, id)
            with replacing(f"{stem}.npz", durable=False) as file:
                np.savez(file, id=np.array(id), classes=np.array(task.predictions), **arrays)
        std, prediction = arrays["std"], arrays["prediction"]
        if source_of:
            drawn = {HEAT_MAP_ENDING: _over_source(std, prediction, grids[at], source_of(place), task)}
            drawn[MASK_ENDING] = drawing.mask_of(prediction, grids[at], task)
        else:
            drawn = {
                HEAT_MAP_ENDING: _over_input(std, prediction, None if pictures is None else pictures[at])
            }
        for ending, picture in drawn.items():
            with replacing(f"{stem}{ending}", durable=False) as file:
                picture.save(file, "PNG", compress_level=1)


def _make_folder(folder: Path) -> None:
    """Create a folder that is no more readable than the inputs, since the names in it are their ids."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        restrict(folder)


def read_maps(folder: Path, id: str, names: Sequence[str]) -> dict[str, Array] | None:
    """Return those of these arrays that an item's file holds, or None if it has no file that can be read."""
    stem = _stem(folder, id)
    for each in (stem, _second_choice(stem, id)):
        with suppress(*_DAMAGED), np.load(f"{each}.npz") as arrays:
            if str(arrays["id"]) == str(np.array(id)):
                return {name: arrays[name] for name in names if name in arrays}
    return None


def _over_source(
    std: Array, prediction: Array, grid: Grid, source: Image.Image | None, task: Task
) -> Image.Image:
    size = grid.source[1], grid.source[0]
    grey = source.convert("L") if source and source.size == size else Image.new("L", size, 128)
    drawn = grey.point(lambda level: level * _DIMMED).convert("RGBA")
    for layer in (
        drawing.heat_layer(std, grid),
        drawing.outline_layer(prediction, grid, task.has_background),
    ):
        drawn.alpha_composite(layer.convert("RGBA"))
    return drawn.convert("RGB")


def _over_input(std: Array, prediction: Array, picture: Array | None) -> Image.Image:
    """Draw (H, W) maps over a dimmed grey (H', W', C) picture, with the predicted regions outlined."""
    if picture is None:
        picture = np.full((*std.shape, 1), 128, np.uint8)
    height, width = picture.shape[:2]
    zoom = -(-_SMALLEST_SIDE // max(height, width))
    size = (width * zoom, height * zoom)
    grey = picture[..., :3].mean(axis=-1) if picture.shape[-1] > 2 else picture[..., 0]
    ground = _resized(grey.astype(np.float32), size, Image.Resampling.BILINEAR)[..., None] * _DIMMED
    colours, cover = drawing.heat_colours(_resized(drawing.heat_of(std), size, Image.Resampling.NEAREST))
    drawn = np.rint(ground * (1 - cover) + colours * cover).astype(np.uint8)
    regions = _resized(prediction.astype(np.int32), size, Image.Resampling.NEAREST)
    drawn[1:][regions[1:] != regions[:-1]] = drawing.class_colour(1)
    drawn[:, 1:][regions[:, 1:] != regions[:, :-1]] = drawing.class_colour(1)
    return Image.fromarray(drawn)


def _resized(values: Array, size: tuple[int, int], how: Image.Resampling) -> Array:
    return np.asarray(Image.fromarray(values).resize(size, how))


def _unshared(stem: Path, id: str) -> Path:
    """Return another stem if this one's file is another item's: /a and a share a name, as do A and a on some disks."""
    try:
        with np.load(f"{stem}.npz") as arrays:
            owner = str(arrays["id"]) if "std" in arrays else "another program"
    except _DAMAGED:
        return stem
    if owner == str(np.array(id)):
        return stem
    other = _second_choice(stem, id)
    warn(f"{stem}.npz holds the maps of {owner}, so those of {id} are in {other}.npz.")
    return other


def _stem(folder: Path, id: str) -> Path:
    return Path(folder, *map(_file_name, id.removeprefix("./").strip("/").split("/")))


def _second_choice(stem: Path, id: str) -> Path:
    return stem.with_name(f"{stem.name}-{hashlib.sha256(id.encode()).hexdigest()[:16]}")


def _file_name(part: str) -> str:
    """Turn part of an id into a name that neither leaves the folder nor is too long."""
    if part in ("", ".", ".."):
        return "_" + part.replace(".", "_")
    name = part.encode().replace(b"\0", b"_")
    if os.name == "nt":
        name = name.translate(bytes.maketrans(b'\\:*?"<>|', b"________"))
    if len(name) > _NAME_BYTES:
        start = name[: _NAME_BYTES - 20].decode(errors="ignore")
        name = f"{start}-{hashlib.sha256(name).hexdigest()[:16]}".encode()
    return os.fsdecode(name)
