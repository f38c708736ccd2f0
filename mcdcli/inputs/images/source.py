"""Image files as items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple, cast

import numpy as np
from PIL import Image

from mcdcli.arrow import text_array
from mcdcli.errors import McdcliError, UnreadableError
from mcdcli.inputs.encoders.pixels import ImageEncoder, make_image_encoder
from mcdcli.inputs.images.decoding import decoded
from mcdcli.inputs.images.fitting import framed, grey_copy, resized, scaled_size, without_captions
from mcdcli.inputs.images.levels import opaque
from mcdcli.inputs.source import FileKind, InMemory, Opening, Source
from mcdcli.records import Array, Fault, InputFile, Items, Tensors

__all__ = ["ImageShard", "ImageSource", "make_image_encoder"]

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class ImageShard:
    files: Sequence[InputFile]
    encoder: ImageEncoder
    kept_columns: tuple[str, ...] = ()  # names for each file's `kept`
    greys: bool = False

    def __len__(self) -> int:
        return len(self.files)

    def load(self) -> Items:
        levels = np.empty((len(self.files), *self.encoder.size, self.encoder.channels), np.uint8)
        faults: dict[int, Fault] = {}
        notes: dict[int, str] = {}
        looks: list[_Look] = []
        for at, file in enumerate(self.files):
            if file.fault:
                faults[at] = file.fault
                continue
            try:
                levels[at - len(faults)], look = _levels(file, self.encoder, self.greys)
            except UnreadableError as error:
                faults[at] = Fault("unreadable", str(error), error.transient)
                continue
            looks.append(look)
            if look.notes:
                notes[at] = "; ".join(look.notes)
        levels = levels[: len(self.files) - len(faults)]
        return Items(
            text_array(file.id for file in self.files),
            Tensors({self.encoder.input: self.encoder.encode(levels)}),
            faults,
            notes,
            {name: text_array(f.kept[at] for f in self.files) for at, name in enumerate(self.kept_columns)},
            [file for file in self.files if file.content is None],
            levels,
            np.array([look.extremes for look in looks], np.int16).reshape(-1, 2),
            [np.asarray(look.grey) for look in looks] if self.greys else None,
        )


class _Look(NamedTuple):
    notes: list[str]
    extremes: tuple[int, int]
    grey: Image.Image | None


def _levels(file: InputFile, encoder: ImageEncoder, grey: bool) -> tuple[Array, _Look]:
    """(H, W, C) uint8, or (H, W, 1) for a grey picture, which is quicker to resize before it is tripled."""
    needed_size = partial(scaled_size, encoder=encoder) if encoder.settings.fast_decode else None
    given = file.path if file.content is None else file.content
    with decoded(given, not encoder.settings.no_exif, needed_size) as found:
        picture, mode = found.picture, _MODES[encoder.channels]
        if mode[-1] != "A":
            picture = opaque(picture, found.notes)
        if picture.mode != mode and (picture.mode, mode) != ("L", "RGB"):
            picture = picture.convert(mode)
        smaller = resized(picture, found.stored_size, encoder)
        bands: Any = without_captions(smaller, picture).getextrema()
        extremes = max([bands] if smaller.mode == "L" else bands, key=lambda band: band[1] - band[0])
        look = _Look(found.notes, extremes, grey_copy(picture, smaller) if grey else None)
        data = framed(smaller, encoder).tobytes()
    return np.frombuffer(data, np.uint8).reshape(*encoder.size, -1), look


class ImageSource(Source):
    def __init__(self, kind: FileKind, opening: Opening) -> None:
        (spec,), settings = opening.specs, opening.settings
        self._encoder, self._opening = make_image_encoder(spec, settings), opening
        self.kind, self.shapes = kind, (self._encoder.item_shape,)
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
        self._files = chain(first, files)
        self._handed_out = 0

    def shards(self, size: int) -> Iterator[ImageShard]:
        while files := list(islice(self._files, size)):
            self._handed_out += len(files)
            yield ImageShard(files, self._encoder, self._opening.kept_columns, self._opening.greys)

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
