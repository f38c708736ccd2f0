"""Pictures small enough to embed in a page, and links to their originals."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from PIL import Image

from mcdcli.errors import UnreadableError, warn
from mcdcli.inputs.arrays.pictures import picture_in
from mcdcli.inputs.file_types import ARRAY_SUFFIXES, suffix_of
from mcdcli.inputs.images.decoder import open_picture
from mcdcli.inputs.images.levels import Remarks
from mcdcli.inputs.images.raster import is_deep
from mcdcli.outputs.permissions import note_read
from mcdcli.results.private_paths import without_folders
from mcdcli.results.versions import file_digest
from mcdcli.review.options import ReportOptions
from mcdcli.review.overlays import Overlays, data_uri
from mcdcli.scoring.shards import map_in_order
from mcdcli.settings import Settings
from mcdcli.settings.cores import available_threads
from mcdcli.types import OnProgress

_LOSSLESS_UP_TO = 96  # pixels a side; such pictures are shown enlarged, where JPEG's blocks would show
_IN_BROWSERS = ("JPEG", "PNG", "BMP", "WEBP")
_GREY = 70
_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Picture:
    embedded: str  # a data URI, or why there is none
    digest: str = ""
    full_size: tuple[int, int] | None = None  # where a browser can show more of it from the file
    remarks: Remarks = field(default_factory=Remarks)
    overlays: dict[str, str] = field(default_factory=dict)  # see `Overlays`


def embed(
    ids: Sequence[str],
    paths: Sequence[str] | None,
    settings: Settings,
    options: ReportOptions,
    progress: OnProgress | None,
    overlays: Overlays | None = None,
) -> list[Picture]:
    """Make the pictures of as many items as the budget allows. Without `paths`, the overlays lie on grey."""

    def picture_of(at: int) -> Picture:
        def over(size: tuple[int, int]) -> dict[str, str]:
            return overlays.over(at, size) if overlays else {}

        if paths is not None:
            return _picture(paths[at], settings, options.picture_size, over)
        grey = Image.new("L", (overlays and overlays.source_size(at)) or (1, 1), _GREY)
        return Picture(_embedded(grey, options.picture_size), overlays=over(grey.size))

    pictures: list[Picture] = []
    spent, budget = 0, options.picture_budget * 1e6
    made = map_in_order(picture_of, range(len(ids)), available_threads(settings))
    with closing(made):
        for picture in made:
            if (spent := spent + len(picture.embedded) + sum(map(len, picture.overlays.values()))) > budget:
                break
            pictures.append(picture)
            if progress:
                progress(len(pictures), max(len(pictures) / len(ids), spent / budget))
    for path in (paths or ())[: len(pictures)]:
        note_read(path)
    if options.maps:
        for file in options.maps.rglob("*.npz"):
            note_read(file)
    _warn_of(pictures, ids, paths or (), options)
    return pictures


def _picture(
    path: str, settings: Settings, side: int, overlays_for: Callable[[tuple[int, int]], dict[str, str]]
) -> Picture:
    if not path:
        return Picture("No picture: the table names no file for this item, or several.")
    digest, remarks = file_digest(path), Remarks()
    try:
        if suffix_of(path) in ARRAY_SUFFIXES:
            picture = picture_in(path, settings)
        else:
            picture = open_picture(path, at_least=side, settings=settings, remarks=remarks)
    except UnreadableError as error:
        return Picture(f"No picture: {without_folders(str(error))}", digest)
    size = None if remarks.finding else _size_in_browser(path, settings)
    if file_digest(path) != digest:
        return Picture("No picture: the file was being written. Run report again.", digest)
    embedded, full_size = _embedded(picture, side), size if size and max(size) > side else None
    return Picture(embedded, digest, full_size, remarks, overlays_for(picture.size))


def _embedded(picture: Image.Image, side: int) -> str:
    """Shrink a picture in place to the size that it is embedded at, and encode it."""
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    picture.info.clear()  # a camera's comments may name the patient
    return data_uri(picture, "png" if max(picture.size) <= _LOSSLESS_UP_TO else "jpeg")


def _size_in_browser(path: str, settings: Settings) -> tuple[int, int] | None:
    """Return a file's upright size. None where a browser would not show it as it was read for the model."""
    if settings.bands or settings.levels:
        return None
    with (
        suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError),
        Image.open(path, formats=_IN_BROWSERS) as found,
    ):
        is_jpeg = found.format in ("JPEG", "MPO")
        moves = not is_jpeg and getattr(found, "is_animated", False)
        clear = found.has_transparency_data and settings.alpha not in (None, "white")
        if found.mode not in ("1", "L", "LA", "P", "RGB", "RGBA") or is_deep(found) or moves or clear:
            return None
        turn = found.getexif().get(_ORIENTATION, 1) if "exif" in found.info else 1
        if turn in range(2, 9) and (settings.no_exif or not is_jpeg):
            return None
        return (found.height, found.width) if turn in range(5, 9) else found.size
    return None


def original_of(picture: Picture, path: str, page: Path) -> dict[str, Any] | None:
    """Link to the file from the page, unless the way leads through the root and so spells its absolute path."""
    if picture.full_size is None:
        return None
    file, folder = os.path.abspath(path), os.path.dirname(os.path.abspath(page))
    with suppress(ValueError):  # on another drive
        if Path(os.path.commonpath([file, folder])).name:
            way = os.path.relpath(file, folder).replace(os.sep, "/")
            return {"link": "./" + quote(os.fsencode(way)), "size": picture.full_size}
    return {"link": None, "size": picture.full_size}


def _warn_of(
    pictures: list[Picture], ids: Sequence[str], paths: Sequence[str], options: ReportOptions
) -> None:
    tried = list(zip(pictures, ids, paths, strict=False))
    if absent := [name for picture, name, path in tried if not picture.digest and not os.path.lexists(path)]:
        listed = options.images and options.images.is_file()
        warn(
            f"{len(absent):,} of {len(tried):,} pictures are not "
            + (f"where {options.images} says" if listed else f"in {options.images or 'their folder'}")
            + f", such as {absent[0]}."
            + ("" if listed else " --images is the folder that the ids or paths are relative to.")
        )
    if unsure := [(name, finding) for picture, name, _ in tried if (finding := picture.remarks.finding)]:
        warn(
            f"{len(unsure):,} of {len(tried):,} pictures may not be shown as the model saw them, such as "
            f"{unsure[0][0]}, which is {unsure[0][1].subjects[0]}. Give score --levels or --bands, or put "
            "them in a settings file and name it with --config."
        )
    if len(pictures) < len(ids):
        warn(
            f"Only the first {len(pictures):,} of {len(ids):,} items have a picture, to keep the page within "
            f"{options.picture_budget:g} MB. Review those and run report again with --reviewed, or raise "
            "--picture-budget."
        )
