"""Image files as items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, groupby, islice
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from mcdcli.arrow import text_array
from mcdcli.errors import McdcliError, UnreadableError
from mcdcli.inputs.encoders.pixels import ImageEncoder, make_image_encoder
from mcdcli.inputs.findings import FRAMES, partly_seen
from mcdcli.inputs.images.bands import planes_of, shown
from mcdcli.inputs.images.beside_columns import picture_input, with_rows
from mcdcli.inputs.images.decoding import decoded
from mcdcli.inputs.images.filters import FILTERS
from mcdcli.inputs.images.fitting import (
    caption_rows,
    extremes_of,
    extremes_of_each,
    far_apart,
    framed,
    grey_copy,
    placement_of,
    resized,
    scaled_size,
)
from mcdcli.inputs.images.levels import Remarks, opaque
from mcdcli.inputs.images.raster import Raster
from mcdcli.inputs.source import FileKind, InMemory, Opening, Source
from mcdcli.records import Array, Fault, InputFile, Items, Tensors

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
        looks: list[_Look] = []
        for at, file in enumerate(self.files):
            if file.fault:
                faults[at] = file.fault
                continue
            try:
                one, look = _levels(file, self.encoder, self.greys)
            except UnreadableError as error:
                faults[at] = Fault("unreadable", str(error), error.transient)
                continue
            if one.dtype != np.uint8:
                levels = levels.astype(np.float32, copy=False)
            levels[len(looks)] = one
            looks.append(look)
            if look.remarks.notes:
                notes[at] = "; ".join(look.remarks.notes)
        levels = levels[: len(self.files) - len(faults)]
        pictures = Items(
            text_array(file.id for file in self.files),
            Tensors({self.encoder.input: self.encoder.encode(levels)}),
            faults,
            notes,
            {name: text_array(f.kept[at] for f in self.files) for at, name in enumerate(self.kept_columns)},
            [file for file in self.files if file.content is None],
            _viewable(levels),
            _extremes(levels, looks),
            [np.asarray(look.grey) for look in looks] if self.greys else None,
            doubts={at: look.remarks.doubt for at, look in enumerate(looks) if look.remarks.doubt},
            placements=_placements(looks, self.encoder),
            orientations=np.array([look.orientation for look in looks], np.uint8),
        )
        return with_rows(pictures, self.files, self.inputs)


def image_shard(files: Sequence[InputFile], opening: Opening) -> ImageShard:
    settings, inputs = opening.settings, tuple(spec.name for spec in opening.specs)
    spec = picture_input(opening.specs, settings)
    encoder = make_image_encoder(spec, settings if len(inputs) == 1 else replace(settings, scaler=None))
    return ImageShard(files, encoder, opening.kept_columns, opening.greys, inputs)


def _viewable(levels: Array) -> Array:
    levels = levels[..., :3] if levels.shape[-1] > 4 else levels
    return levels if levels.dtype == np.uint8 else np.rint(levels).astype(np.uint8)


class _Look(NamedTuple):
    size: tuple[int, int]  # upright, in the file
    remarks: Remarks
    extremes: tuple[int, int] | None  # None if its levels hold all of it, and nothing else
    grey: Image.Image | None
    caption_rows: int = 0
    orientation: int = 1


def _placements(looks: Sequence[_Look], encoder: ImageEncoder) -> Array:
    of_size = {size: np.array(placement_of(size, encoder)) for size in {look.size for look in looks}}
    return np.array([of_size[look.size] for look in looks], np.int64).reshape(-1, 2, 4)


def _extremes(levels: Array, looks: Sequence[_Look]) -> Array:
    """(G, 2). Those that are still unknown are found for many pictures at once, which is far quicker."""
    found = np.array([look.extremes or (0, 0) for look in looks], np.int16).reshape(-1, 2)
    start = 0
    for margin, run in groupby(None if look.extremes else look.caption_rows for look in looks):
        end = start + len(list(run))
        if margin is not None:
            found[start:end] = extremes_of_each(levels[start:end], margin)
        start = end
    return found


def _levels(file: InputFile, encoder: ImageEncoder, grey: bool) -> tuple[Array, _Look]:
    """(H, W, C) on the scale 0..255, or (H, W, 1) for a grey picture, which is quicker to resize untripled."""
    settings = encoder.settings
    needed_size = partial(scaled_size, encoder=encoder) if settings.fast_decode else None
    with decoded(file.path if file.content is None else file.content, settings, needed_size) as found:
        picture, size, remarks = found.picture, found.stored_size, Remarks()
        if found.frames > 1:
            remarks.notes.append(f"first of {found.frames} frames")
            remarks.doubt = partly_seen(FRAMES)
        if isinstance(picture, Raster):
            planes = planes_of(picture, encoder.channels, encoder.takes_fractions, settings, remarks)
            levels, look = _by_plane(planes, size, encoder, remarks, grey)
        else:
            picture = _in_models_mode(picture, encoder, remarks)
            if settings.interpolation in FILTERS or picture.mode[-1] == "A":
                levels, look = _by_plane(picture.split(), size, encoder, remarks, grey)
            else:
                levels, look = _at_once(picture, size, encoder, remarks, grey)
        return levels, look._replace(orientation=found.orientation)


def _at_once(
    picture: Image.Image, size: tuple[int, int], encoder: ImageEncoder, remarks: Remarks, grey: bool
) -> tuple[Array, _Look]:
    """The small copies end here, before `picture`: Pillow gives the next photograph the block freed last."""
    smaller = resized(picture, size, encoder)
    fitted = framed(smaller, encoder)
    extremes = far_apart(smaller, picture) or (None if fitted is smaller else extremes_of([smaller], picture))
    small_grey = grey_copy(picture, smaller) if grey else None
    look = _Look(size, remarks, extremes, small_grey, caption_rows(encoder.size[0], picture))
    return np.frombuffer(fitted.tobytes(), np.uint8).reshape(*encoder.size, -1), look


def _in_models_mode(picture: Image.Image, encoder: ImageEncoder, remarks: Remarks) -> Image.Image:
    mode = _MODES[encoder.channels]
    if mode[-1] != "A":
        picture = opaque(picture, remarks.notes, encoder.settings.alpha)
    elif picture.mode[-1] != "A":
        words = f"the model takes {len(mode)}, and the last was filled with 255; export it with all of them"
        remarks.refer("short of a channel", f"missing channel: {words}")
    return picture if picture.mode == mode or (picture.mode, mode) == ("L", "RGB") else picture.convert(mode)


def _by_plane(
    planes: Sequence[Image.Image], size: tuple[int, int], encoder: ImageEncoder, remarks: Remarks, grey: bool
) -> tuple[Array, _Look]:
    """Resize each channel alone: Pillow would weight the others by a second or fourth, as if it were transparency."""
    smaller = [resized(plane, size, encoder) for plane in planes]
    extremes = extremes_of(smaller, planes[0])
    look = _Look(size, remarks, extremes, grey_copy(shown(planes), shown(smaller)) if grey else None)
    return np.dstack([np.asarray(framed(each, encoder)) for each in smaller]).clip(0, 255), look


class ImageSource(Source):
    def __init__(self, kind: FileKind, opening: Opening) -> None:
        self.kind, self._empty, settings = kind, image_shard([], opening), opening.settings
        self.shapes = (self._empty.encoder.item_shape,)
        self.has_ids = kind.has_columns(settings) or not isinstance(opening.inputs[0], InMemory)
        self._listing, self._list_again = kind.listing(opening), partial(kind.listing, opening, quiet=True)
        files = iter(self._listing)
        first = list(islice(files, 1))
        if not first and not opening.allow_empty:
            remedy = "Check --include and --exclude." if settings.include or settings.exclude else ""
            found = [f"Found no images in {', '.join(map(str, opening.inputs))}.", *self.remarks()]
            raise McdcliError(
                " ".join([*found, remedy or "Check the path; to score a table, name its file."])
            )
        if binder := getattr(self._listing, "binder", None):
            shapes = binder.shapes | {self._empty.encoder.input: self.shapes[0]}
            self.shapes, self.resolved = tuple(shapes[spec.name] for spec in opening.specs), binder.resolved
        self._files = chain(first, files)
        self._handed_out = 0

    def shards(self, size: int) -> Iterator[ImageShard]:
        while files := list(islice(self._files, size)):
            self._handed_out += len(files)
            yield replace(self._empty, files=files)

    def progress(self) -> float | None:
        if hasattr(self._listing, "share"):  # a table may be a pipe, which cannot be read twice
            return cast(float | None, self._listing.share)
        return min(1.0, self._handed_out / self._total) if self._total else None

    def remarks(self) -> list[str]:
        return self._listing.remarks()

    @cached_property
    def _total(self) -> int:
        """A second walk, made only if someone watches, since the first keeps no list."""
        return sum(1 for _ in self._list_again())
