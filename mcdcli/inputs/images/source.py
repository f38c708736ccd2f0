"""Image files as items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import cast

import numpy as np

from mcdcli.arrow import text_array
from mcdcli.errors import McdcliError, UnreadableError
from mcdcli.inputs.encoders.pixels import ImageEncoder, make_image_encoder
from mcdcli.inputs.images.decoding import decoded
from mcdcli.inputs.images.fitting import fitted, scaled_size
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

    def __len__(self) -> int:
        return len(self.files)

    def load(self) -> Items:
        levels = np.empty((len(self.files), *self.encoder.size, self.encoder.channels), np.uint8)
        faults: dict[int, Fault] = {}
        notes: dict[int, str] = {}
        for at, file in enumerate(self.files):
            if file.fault:
                faults[at] = file.fault
                continue
            try:
                levels[at - len(faults)], said = _levels(file, self.encoder)
            except UnreadableError as error:
                faults[at] = Fault("unreadable", str(error), error.transient)
                continue
            if said:
                notes[at] = "; ".join(said)
        levels = levels[: len(self.files) - len(faults)]
        return Items(
            text_array(file.id for file in self.files),
            Tensors({self.encoder.input: self.encoder.encode(levels)}),
            faults,
            notes,
            {name: text_array(f.kept[at] for f in self.files) for at, name in enumerate(self.kept_columns)},
            [file for file in self.files if file.content is None],
            levels,
        )


def _levels(file: InputFile, encoder: ImageEncoder) -> tuple[Array, list[str]]:
    """(H, W, C) uint8, or (H, W, 1) for a grey picture, which is quicker to resize before it is tripled."""
    needed_size = partial(scaled_size, encoder=encoder) if encoder.settings.fast_decode else None
    given = file.path if file.content is None else file.content
    with decoded(given, not encoder.settings.no_exif, needed_size) as found:
        picture, mode = found.picture, _MODES[encoder.channels]
        if mode[-1] != "A":
            picture = opaque(picture, found.notes)
        if picture.mode != mode and (picture.mode, mode) != ("L", "RGB"):
            picture = picture.convert(mode)
        data = fitted(picture, found.stored_size, encoder).tobytes()
    return np.frombuffer(data, np.uint8).reshape(*encoder.size, -1), found.notes


class ImageSource(Source):
    def __init__(self, kind: FileKind, opening: Opening) -> None:
        (spec,), settings = opening.specs, opening.settings
        self._encoder, self._kept = make_image_encoder(spec, settings), opening.kept_columns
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
            yield ImageShard(files, self._encoder, self._kept)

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
