"""`--maps`: a scored shard's maps on their way to the disk."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from mcdcli.errors import UnreadableError, warn
from mcdcli.inputs.images.decoding import open_picture
from mcdcli.outputs.maps import write_maps
from mcdcli.records import Array, InputFile, Items
from mcdcli.segmentation.grid import grids_of
from mcdcli.settings import Settings


def write_shard_maps(
    folder: Path,
    items: Items,
    files: Sequence[InputFile],
    maps: dict[str, Array],
    classes: tuple[str, ...],
    settings: Settings,
) -> None:
    """The sources are read again, one at a time: a shard of them would not fit in memory."""

    def source_of(place: int) -> Image.Image | None:
        if items.placements is None:
            return None
        file = files[place]
        try:
            given = file.path if file.content is None else file.content
            return open_picture(given, exif=not settings.no_exif, settings=settings)
        except UnreadableError as error:
            warn(f"The heat map of {file.id} is drawn on grey, as it could not be read again ({error}).")
            return None

    count, *shape = maps["std"].shape
    grids = grids_of(tuple(shape), count, items.placements, settings.output_frame)
    write_maps(folder, items, maps, classes, grids, source_of if settings.maps_size == "source" else None)
