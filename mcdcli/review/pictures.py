"""The pictures of a page: each one reduced, and as many as fit at their full size too."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from PIL import Image

from mcdcli.errors import UnreadableError, warn
from mcdcli.inputs.arrays.pictures import picture_in
from mcdcli.inputs.file_types import ARRAY_SUFFIXES, suffix_of
from mcdcli.inputs.images.decoder import open_picture
from mcdcli.inputs.images.levels import Remarks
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
_LARGEST = 8192  # pixels a side; a tablet cannot decode much more
_GREY = 70
_NO_ROOM = ""


@dataclass(frozen=True)
class Picture:
    embedded: str  # a data URI, or why there is none
    digest: str = ""
    full: str | None = None  # where `embedded` is reduced: a data URI of the full size, or _NO_ROOM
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
    if paths and spent < budget:
        pictures = _with_full_sizes(pictures, paths, settings, budget - spent)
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
        picture = _opened(path, side + 1, settings, remarks)
    except UnreadableError as error:
        return Picture(f"No picture: {without_folders(str(error))}", digest)
    if file_digest(path) != digest:
        return Picture("No picture: the file was being written. Run report again.", digest)
    full = _NO_ROOM if max(picture.size) > side else None
    return Picture(_embedded(picture, side), digest, full, remarks, overlays_for(picture.size))


def _opened(path: str, at_least: int, settings: Settings, remarks: Remarks) -> Image.Image:
    if suffix_of(path) in ARRAY_SUFFIXES:
        return picture_in(path, settings)
    return open_picture(path, at_least=at_least, settings=settings, remarks=remarks)


def _embedded(picture: Image.Image, side: int, optimize: bool = False) -> str:
    """Shrink a picture in place to the size that it is embedded at, and encode it."""
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    picture.info.clear()  # a camera's comments may name the patient
    return data_uri(picture, "png" if max(picture.size) <= _LOSSLESS_UP_TO else "jpeg", optimize)


def _with_full_sizes(
    pictures: list[Picture], paths: Sequence[str], settings: Settings, room: float
) -> list[Picture]:
    """Add the full size to reduced pictures, from the top of the queue, while they fit in `room` bytes."""
    places = [at for at, picture in enumerate(pictures) if picture.full == _NO_ROOM]
    made = map_in_order(
        lambda at: _full_size(paths[at], pictures[at].digest, settings), places, available_threads(settings)
    )
    pictures = list(pictures)
    with closing(made):
        for at, full in zip(places, made, strict=True):
            if (room := room - len(full)) < 0:
                break
            pictures[at] = replace(pictures[at], full=full)
    return pictures


def _full_size(path: str, digest: str, settings: Settings) -> str:
    """Encode a file at its full size, unless it is no longer the one with this digest."""
    try:
        picture = _opened(path, _LARGEST, settings, Remarks())
    except UnreadableError:
        return _NO_ROOM
    return _embedded(picture, _LARGEST, optimize=True) if file_digest(path) == digest else _NO_ROOM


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
    elif reduced := sum(picture.full == _NO_ROOM for picture in pictures):
        warn(
            f"{reduced:,} of {len(ids):,} pictures cannot be zoomed to their full size, to keep the page within "
            f"{options.picture_budget:g} MB. To have them all, raise --picture-budget."
        )
