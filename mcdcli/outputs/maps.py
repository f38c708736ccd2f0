"""Segmentation: each image's per-pixel arrays, and its uncertainty drawn over it."""

import hashlib
import os
import threading
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from mcdcli.errors import McdcliError, warn
from mcdcli.outputs.atomic import replacing
from mcdcli.records import HEAT_MAP_ENDING, Array, Items

_LARGEST_STD = 0.25  # one scale for every image, so that maps can be compared
_RAMP = np.array([(120, 30, 160), (230, 60, 70), (255, 160, 20), (255, 255, 120)])
_OUTLINE = (0, 230, 255)
_SMALLEST_SIDE = 256
_NAME_BYTES = 200
_CLAIMING = threading.Lock()  # two threads must not both find a name free


def write_maps(folder: Path, items: Items, maps: dict[str, Array], classes: tuple[str, ...]) -> None:
    """`<id>.npz` and `<id>.uncertainty.png` for each of the G items that were read; maps are (G, H, W)."""
    ids = [id for at, id in enumerate(items.ids.to_pylist()) if at not in items.faults]
    pictures = items.pictures
    for at, id in enumerate(ids):
        stem = Path(folder, *map(_file_name, id.removeprefix("./").strip("/").split("/")))
        try:
            stem.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise McdcliError(
                f"Cannot create {stem.parent}: {error.strerror}. Choose another --maps."
            ) from error
        arrays = {name: values[at] for name, values in maps.items()}
        with _CLAIMING:
            stem = _unshared(stem, id)
            with replacing(f"{stem}.npz", durable=False) as file:
                np.savez(file, id=np.array(id), classes=np.array(classes), **arrays)
        drawn = heat_map(arrays["std"], arrays["prediction"], None if pictures is None else pictures[at])
        with replacing(f"{stem}{HEAT_MAP_ENDING}", durable=False) as file:
            drawn.save(file, "PNG", compress_level=1)


def heat_map(std: Array, prediction: Array, picture: Array | None) -> Image.Image:
    """(H, W) maps over a dimmed grey (H', W', C) picture, with the predicted regions outlined."""
    if picture is None:
        picture = np.full((*std.shape, 1), 128, np.uint8)
    height, width = picture.shape[:2]
    zoom = -(-_SMALLEST_SIDE // max(height, width))
    size = (width * zoom, height * zoom)
    grey = picture[..., :3].mean(axis=-1) if picture.shape[-1] > 2 else picture[..., 0]
    ground = _resized(grey.astype(np.float32), size, Image.Resampling.BILINEAR)[..., None] * 0.75
    # A pixel with no figure is as doubtful as can be.
    heat = np.nan_to_num(std / _LARGEST_STD, nan=1).clip(0, 1).astype(np.float32)
    heat = _resized(heat, size, Image.Resampling.NEAREST)
    colours = np.stack([np.interp(heat, np.linspace(0, 1, len(_RAMP)), part) for part in _RAMP.T], axis=-1)
    cover = np.minimum(heat * 2, 0.7)[..., None]
    drawn = np.rint(ground * (1 - cover) + colours * cover).astype(np.uint8)
    regions = _resized(prediction.astype(np.int32), size, Image.Resampling.NEAREST)
    drawn[1:][regions[1:] != regions[:-1]] = _OUTLINE
    drawn[:, 1:][regions[:, 1:] != regions[:, :-1]] = _OUTLINE
    return Image.fromarray(drawn)


def _resized(values: Array, size: tuple[int, int], how: Image.Resampling) -> Array:
    return np.asarray(Image.fromarray(values).resize(size, how))


def _unshared(stem: Path, id: str) -> Path:
    """Two ids can come to one name: /a and a, or A and a on some disks. So the file there is asked whose it is."""
    try:
        with np.load(f"{stem}.npz") as arrays:
            owner = str(arrays["id"]) if "std" in arrays else "another program"
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
        return stem
    if owner == str(np.array(id)):
        return stem
    other = stem.with_name(f"{stem.name}-{hashlib.sha256(id.encode()).hexdigest()[:16]}")
    warn(f"{stem}.npz holds the maps of {owner}, so those of {id} are in {other}.npz.")
    return other


def _file_name(part: str) -> str:
    """An id may come from a table, so it must neither leave the folder nor outgrow a file name."""
    if part in ("", ".", ".."):
        return "_" + part.replace(".", "_")
    name = part.encode().replace(b"\0", b"_")
    if os.name == "nt":
        name = name.translate(bytes.maketrans(b'\\:*?"<>|', b"________"))
    if len(name) > _NAME_BYTES:
        start = name[: _NAME_BYTES - 20].decode(errors="ignore")
        name = f"{start}-{hashlib.sha256(name).hexdigest()[:16]}".encode()
    return os.fsdecode(name)
