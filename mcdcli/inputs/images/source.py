"""Image files as items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mcdcli.arrow import text_array
from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.encoders.pixels import Recipe, make_recipe
from mcdcli.inputs.images.decoding import UnreadableError, decoded, open_picture
from mcdcli.inputs.images.fitting import fitted, scaled_size
from mcdcli.inputs.images.folders import ImageFile, ImageListing
from mcdcli.inputs.images.levels import opaque
from mcdcli.records import Array, Fault, InputSpec, Items
from mcdcli.settings import Settings

if TYPE_CHECKING:
    from mcdcli.inputs.images.listed import ListedImages

__all__ = ["ImageShard", "ImageSource", "Recipe", "make_recipe", "open_picture"]

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class ImageShard:
    files: Sequence[ImageFile]
    recipe: Recipe
    kept_columns: tuple[str, ...] = ()  # names for each file's `kept`

    def __len__(self) -> int:
        return len(self.files)

    def load(self) -> Items:
        levels = np.empty((len(self.files), *self.recipe.size, self.recipe.channels), np.uint8)
        faults: dict[int, Fault] = {}
        notes: dict[int, str] = {}
        for at, file in enumerate(self.files):
            if file.fault:
                faults[at] = file.fault
                continue
            try:
                levels[at - len(faults)], said = _levels(file.path, self.recipe)
            except UnreadableError as error:
                faults[at] = Fault("unreadable", str(error), error.transient)
                continue
            if said:
                notes[at] = "; ".join(said)
        return Items(
            text_array(file.id for file in self.files),
            self.recipe.model_input(levels[: len(self.files) - len(faults)]),
            faults,
            notes,
            {name: text_array(f.kept[at] for f in self.files) for at, name in enumerate(self.kept_columns)},
            [file.path for file in self.files],
        )


def _levels(path: str, recipe: Recipe) -> tuple[Array, list[str]]:
    """(H, W, C) uint8, or (H, W, 1) for a grey picture, which is quicker to resize before it is tripled."""
    with decoded(
        path, recipe.exif, partial(scaled_size, recipe=recipe) if recipe.fast_decode else None
    ) as found:
        picture, mode = found.picture, _MODES[recipe.channels]
        if mode[-1] != "A":
            picture = opaque(picture, found.notes)
        if picture.mode != mode and (picture.mode, mode) != ("L", "RGB"):
            picture = picture.convert(mode)
        data = fitted(picture, found.stored_size, recipe).tobytes()
    return np.frombuffer(data, np.uint8).reshape(*recipe.size, -1), found.notes


class ImageSource:
    kind: Literal["images", "table"] = "images"

    def __init__(
        self,
        inputs: Sequence[str],
        spec: InputSpec,
        settings: Settings,
        kept_columns: tuple[str, ...],
        skip_paths: Sequence[Path | str],
        allow_empty: bool,
    ) -> None:
        self.recipe = make_recipe(spec, settings)
        self.item_shape, self.kept_columns = self.recipe.item_shape, kept_columns
        self.resolved: dict[str, Any] = {}
        self._listing: ImageListing | ListedImages
        self._new_listing = partial(ImageListing, inputs, settings, skip_paths, folder_faults=True)
        if settings.image_column:
            from mcdcli.inputs.images import listed as image_column

            self._listing = image_column.ListedImages(inputs, settings, kept_columns)
        elif kept_columns:
            raise UsageError(
                f"Image files have no column {kept_columns[0]}; list them in a table that has it, "
                "and name the column of paths with --image-column."
            )
        else:
            self._listing = self._new_listing()
        files = iter(self._listing)
        first = list(islice(files, 1))
        if not first and not allow_empty:
            remedy = "Check --include and --exclude." if settings.include or settings.exclude else ""
            found = [f"Found no images in {', '.join(inputs)}.", *self.remarks()]
            raise McdcliError(
                " ".join([*found, remedy or "Check the path; to score a table, name its file."])
            )
        self._files = chain(first, files)
        self._handed_out = 0

    def shards(self, size: int) -> Iterator[ImageShard]:
        while files := list(islice(self._files, size)):
            self._handed_out += len(files)
            yield ImageShard(files, self.recipe, self.kept_columns)

    def progress(self) -> float | None:
        if not isinstance(self._listing, ImageListing):
            return self._listing.progress()
        return min(1.0, self._handed_out / self._total) if self._total else None

    def remarks(self) -> list[str]:
        return self._listing.remarks()

    @cached_property
    def _total(self) -> int:
        """A second walk, made only if someone watches, since the first keeps no list."""
        return sum(1 for _ in self._new_listing(quiet=True))
