"""Images as a kind of input."""

import math
import os
import re
import stat
from collections.abc import Sequence

from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.file_types import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    image_format,
    is_parquet,
    read_head,
    suffix_of,
)
from mcdcli.inputs.folders import UNFINISHED, FolderListing
from mcdcli.inputs.source import FileKind, Listing, Opening, Source
from mcdcli.settings import Settings
from mcdcli.types import InputFile, Shapes, Shard

_MOST_IMAGES = 64  # to a shard: decoding dominates, so longer ones only delay results
_REMOTE_VALUES = 16 << 20  # 64 MB of decoded images; each shard costs a scheduler milliseconds
_TABLE_START = re.compile(rb"(?!\s*[<{])[^\x00-\x08\n\r]*[,;\t|][^\x00-\x08]*\Z")


class ImageListing(FolderListing):
    """Lists image files. One with an image's suffix is listed without being opened."""

    others = "non-image"

    def _is_item(self, entry: os.DirEntry[str], is_file: bool) -> bool:
        suffix = suffix_of(entry.name)
        if suffix in IMAGE_SUFFIXES and (is_file or not os.path.exists(entry.path)):
            return True  # a broken link stands for a picture that someone expects to be scored
        try:
            may_be = is_file and suffix not in UNFINISHED and suffix not in ARRAY_SUFFIXES
            if may_be and image_format(read_head(entry.path), suffix):
                return True
        except OSError:
            if not suffix:
                return True  # DICOM files often have no suffix
        self._pass_over(entry, is_file)
        return False


class Images(FileKind):
    name = "images"

    def claims(self, path: str) -> bool:
        if path == "-":
            return False
        named_as_image = suffix_of(path) in IMAGE_SUFFIXES
        try:
            mode = os.stat(path).st_mode
            if not stat.S_ISREG(mode):
                return stat.S_ISDIR(mode)  # a pipe can be read only once
            head = read_head(path)
        except OSError as error:
            if named_as_image and os.path.lexists(path):
                return True
            raise McdcliError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        # An empty or damaged picture must become a row, not be mistaken for a table.
        is_table = is_parquet(head) or _TABLE_START.match(head)
        return bool(image_format(head, suffix_of(path)) or (named_as_image and not is_table))

    def has_columns(self, settings: Settings) -> bool:
        return bool(settings.image_column)

    def open(self, opening: Opening) -> Source:
        if opening.settings.image_column:
            from mcdcli.inputs.images.listed import ListedImageSource

            return ListedImageSource(self, opening)
        from mcdcli.inputs.images.source import ImageSource

        return ImageSource(self, opening)

    def shard_size(self, by_model: int, shapes: Shapes, remote: bool) -> int:
        least = _REMOTE_VALUES // max(map(math.prod, shapes)) if remote else 0
        return min(max(by_model, least), _MOST_IMAGES)

    def listing(self, opening: Opening, quiet: bool = False) -> Listing:
        if opening.settings.image_column:
            from mcdcli.inputs.images.listed import ListedImages

            return ListedImages(opening)
        if opening.kept_columns:
            message = (
                f"Image files have no column {opening.kept_columns[0]}; list them in a table that has it, "
                "and name the column of paths with --image-column."
            )
            if opening.settings.has_cases:
                message += " For cases, --case folders and --case-pattern need no table."
            raise UsageError(message)
        return ImageListing(opening.inputs, opening.settings, opening.skip_paths, quiet)

    def shard(self, files: Sequence[InputFile], opening: Opening) -> Shard:
        from mcdcli.inputs.images.source import image_shard

        return image_shard(files, opening)
