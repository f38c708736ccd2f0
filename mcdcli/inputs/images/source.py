"""Image files as items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from mcdcli.arrow import text_array
from mcdcli.errors import McdcliError, UnreadableError
from mcdcli.inputs.encoding.options import InputOptions
from mcdcli.inputs.encoding.pixels import ImageEncoder, encoder_for_pictures, refuse_scaler
from mcdcli.inputs.findings import FRAMES, partly_seen
from mcdcli.inputs.images.bands import planes_of, shown
from mcdcli.inputs.images.decoder import decoded
from mcdcli.inputs.images.filters import FILTERS
from mcdcli.inputs.images.levels import Remarks, opaque
from mcdcli.inputs.images.measures import (
    caption_rows,
    grey_copy,
    level_extremes,
    picture_extremes,
)
from mcdcli.inputs.images.raster import Raster
from mcdcli.inputs.images.resize import framed, placement_of, resized, scaled_size
from mcdcli.inputs.images.with_columns import picture_input, with_rows
from mcdcli.inputs.source import FileKind, FileSource, InMemory, Opening
from mcdcli.types import Array, Fault, InputFile, Items, Tensors

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class ImageShard:
    files: Sequence[InputFile]
    encoder: ImageEncoder
    kept_columns: tuple[str, ...] = ()  # names for each file's `kept`
    greys: bool = False
    inputs: tuple[str, ...] = ()  # the model's, where the files' rows feed some

    def __len__(self) -> int:
        return len(self.files)

    def load(self) -> Items:
        levels: Array = np.zeros((len(self.files), *self.encoder.size, self.encoder.channels), np.uint8)
        faults: dict[int, Fault] = {}
        notes: dict[int, str] = {}
        details: list[_Details] = []
        on_cuda = _read_on_cuda(self.files, self.encoder, self.greys, levels)
        for at, file in enumerate(self.files):
            if file.fault:
                faults[at] = file.fault
                continue
            if at in on_cuda:
                details.append(on_cuda[at])
                continue
            try:
                one, detail = _read_picture(file, self.encoder, self.greys)
            except UnreadableError as error:
                faults[at] = Fault("unreadable", str(error), error.transient)
                continue
            if one.dtype != np.uint8:
                levels = levels.astype(np.float32, copy=False)
            levels[at] = one
            details.append(detail)
            if detail.remarks.notes:
                notes[at] = "; ".join(detail.remarks.notes)
        if faults:
            levels = np.delete(levels, list(faults), axis=0)
        pictures = Items(
            text_array(file.id for file in self.files),
            Tensors({self.encoder.input: self.encoder.encode(levels)}),
            faults,
            notes,
            {name: text_array(f.kept[at] for f in self.files) for at, name in enumerate(self.kept_columns)},
            [file for file in self.files if file.content is None],
            _viewable(levels),
            _extremes(levels, details),
            [np.asarray(detail.grey) for detail in details] if self.greys else None,
            findings={
                at: detail.remarks.finding for at, detail in enumerate(details) if detail.remarks.finding
            },
            placements=_placements(details, self.encoder),
            orientations=np.array([detail.orientation for detail in details], np.uint8),
        )
        return with_rows(pictures, self.files, self.inputs)


def image_shard(files: Sequence[InputFile], opening: Opening) -> ImageShard:
    """Make a shard of image files, or refuse settings that do not suit the model."""
    settings, inputs = opening.settings, tuple(spec.name for spec in opening.specs)
    spec = picture_input(opening.specs, settings)
    if len(inputs) == 1:
        refuse_scaler(settings)
    encoder = encoder_for_pictures(spec, InputOptions.of(settings), settings)
    return ImageShard(files, encoder, opening.kept_columns, opening.greys, inputs)


def _viewable(levels: Array) -> Array:
    levels = levels[..., :3] if levels.shape[-1] > 4 else levels
    return levels if levels.dtype == np.uint8 else np.rint(levels).astype(np.uint8)


class _Details(NamedTuple):
    """What reading one picture showed, beside its levels."""

    size: tuple[int, int]  # upright, in the file
    remarks: Remarks
    margin: int  # its `caption_rows`
    extremes: Array | None  # None if its levels hold all of it and no padding, so that they will tell
    grey: Image.Image | Array | None
    orientation: int = 1


def _placements(details: Sequence[_Details], encoder: ImageEncoder) -> Array:
    of_size = {size: np.array(placement_of(size, encoder)) for size in {detail.size for detail in details}}
    return np.array([of_size[detail.size] for detail in details], np.int64).reshape(-1, 2, 4)


def _extremes(levels: Array, details: Sequence[_Details]) -> Array:
    """Return the (G, 2) extremes. Those still unknown are found for many pictures at once, which is far quicker."""
    found = np.zeros((len(details), 2), np.int16)
    start = 0
    for margin, run in groupby(each.margin if each.extremes is None else None for each in details):
        rows = slice(start, start := start + len(list(run)))
        if margin is None:
            found[rows] = np.array([each.extremes for each in details[rows]])
        else:
            found[rows] = level_extremes(levels[rows], margin)
    return found


def _read_on_cuda(
    files: Sequence[InputFile], encoder: ImageEncoder, grey: bool, levels: Array
) -> dict[int, _Details]:
    """Fill in the levels of the files that --fast-decode reads on CUDA, and return their details by place."""
    if not encoder.settings.decodes_on_cuda:
        return {}
    from mcdcli.inputs.images.cuda_jpegs import read_jpegs

    found = {}
    for group in read_jpegs(files, encoder, grey):
        levels[group.places] = group.levels
        for row, at in enumerate(group.places):
            small_grey = None if group.greys is None else group.greys[row]
            found[at] = _Details(
                group.stored_size, Remarks(), 0, group.extremes[row], small_grey, group.orientation
            )
    return found


def _read_picture(file: InputFile, encoder: ImageEncoder, grey: bool) -> tuple[Array, _Details]:
    """Return a file's (H, W, C) levels on the scale 0..255. A grey one stays (H, W, 1), which is quicker."""
    settings = encoder.settings
    needed_size = partial(scaled_size, encoder=encoder) if settings.fast_decode else None
    with decoded(file.path if file.content is None else file.content, settings, needed_size) as found:
        picture, size, remarks = found.picture, found.stored_size, Remarks()
        if found.frames > 1:
            remarks.notes.append(f"first of {found.frames} frames")
            remarks.finding = partly_seen(FRAMES)
        if isinstance(picture, Raster):
            planes = planes_of(picture, encoder.channels, encoder.takes_fractions, settings, remarks)
            levels, detail = _resize_planes(planes, size, encoder, remarks, grey)
        else:
            picture = _in_models_mode(picture, encoder, remarks)
            if settings.interpolation in FILTERS or picture.mode[-1] == "A":
                levels, detail = _resize_planes(picture.split(), size, encoder, remarks, grey)
            else:
                levels, detail = _resize_whole(picture, size, encoder, remarks, grey)
        return levels, detail._replace(orientation=found.orientation)


def _resize_whole(
    picture: Image.Image, size: tuple[int, int], encoder: ImageEncoder, remarks: Remarks, grey: bool
) -> tuple[Array, _Details]:
    """Resize all channels at once.

    The small copies are freed here, before `picture`: Pillow gives the next photograph the block freed last.
    """
    smaller = resized(picture, size, encoder)
    fitted = framed(smaller, encoder)
    margin = caption_rows(smaller.height, picture.height)
    extremes = None if fitted is smaller else picture_extremes(smaller, margin)
    detail = _Details(size, remarks, margin, extremes, grey_copy(picture, smaller) if grey else None)
    return np.frombuffer(fitted.tobytes(), np.uint8).reshape(*encoder.size, -1), detail


def _in_models_mode(picture: Image.Image, encoder: ImageEncoder, remarks: Remarks) -> Image.Image:
    mode = _MODES[encoder.channels]
    if mode[-1] != "A":
        picture = opaque(picture, remarks.notes, encoder.settings.alpha)
    elif picture.mode[-1] != "A":
        words = f"the model takes {len(mode)}, and the last was filled with 255; export it with all of them"
        remarks.refer("short of a channel", f"missing channel: {words}")
    return picture if picture.mode == mode or (picture.mode, mode) == ("L", "RGB") else picture.convert(mode)


def _resize_planes(
    planes: Sequence[Image.Image], size: tuple[int, int], encoder: ImageEncoder, remarks: Remarks, grey: bool
) -> tuple[Array, _Details]:
    """Resize each channel alone: Pillow would weight the others by a second or fourth, as if it were transparency."""
    smaller = [resized(plane, size, encoder) for plane in planes]
    margin = caption_rows(smaller[0].height, planes[0].height)
    extremes = level_extremes(np.dstack([np.asarray(each) for each in smaller]).clip(0, 255)[None], margin)[0]
    small_grey = grey_copy(shown(planes), shown(smaller)) if grey else None
    detail = _Details(size, remarks, margin, np.rint(extremes), small_grey)
    return np.dstack([np.asarray(framed(each, encoder)) for each in smaller]).clip(0, 255), detail


class ImageSource(FileSource):
    def __init__(self, kind: FileKind, opening: Opening) -> None:
        self._empty, settings = image_shard([], opening), opening.settings
        super().__init__(kind, opening)
        self.shapes = (self._empty.encoder.item_shape,)
        self.has_ids = kind.has_columns(settings) or not isinstance(opening.inputs[0], InMemory)
        if not self.peek(1) and not opening.allow_empty:
            remedy = "Check the path; to score a table, name its file."
            if settings.include or settings.exclude:
                remedy = "Check --include and --exclude."
            found = f"Found no images in {', '.join(map(str, opening.inputs))}."
            raise McdcliError(" ".join([found, *self.remarks(), remedy]))

    def shard(self, files: Sequence[InputFile]) -> ImageShard:
        self.has_jpegs |= any(file.path.lower().endswith((".jpg", ".jpeg")) for file in files[:1])
        return replace(self._empty, files=files)
