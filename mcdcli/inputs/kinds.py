"""From a command's INPUT arguments to a source of items."""

import os
import re
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from mcdcli.errors import McdcliError, UsageError
from mcdcli.inputs.signatures import IMAGE_SUFFIXES, image_format, is_parquet, read_head, suffix_of
from mcdcli.records import InputSpec, Source
from mcdcli.settings import Settings

Kind = Literal["images", "table"]

_TABLE_START = re.compile(rb"(?!\s*[<{])[^\x00-\x08\n\r]*[,;\t|][^\x00-\x08]*\Z")


def open_source(
    inputs: Sequence[str],
    spec: InputSpec,
    settings: Settings,
    *,
    extra_columns: Sequence[str] = (),
    not_features: Sequence[str] = (),
    skip_paths: Iterable[Path | str] = (),
    allow_empty: bool = False,
) -> Source:
    """Open the inputs and check them against the model.

    `extra_columns` join those of --keep in `Items.kept`. `not_features` are never features by default.
    `skip_paths` are the run's outputs: never read back from a folder, and refused as inputs.
    """
    inputs, skip_paths = list(dict.fromkeys(map(str, inputs))), list(skip_paths)
    kind = input_kind(inputs, settings)
    refuse_overwriting(skip_paths, [*inputs, *filter(None, [settings.scaler])])
    kept = tuple(dict.fromkeys((*settings.keep, *extra_columns)))
    if kind == "table":
        from mcdcli.inputs.tables.source import TableSource

        return TableSource(inputs, spec, settings, kept, tuple(not_features), allow_empty)
    from mcdcli.inputs.images.source import ImageSource

    return ImageSource(inputs, spec, settings, kept, skip_paths, allow_empty)


def input_kind(inputs: Sequence[str], settings: Settings) -> Kind:
    examples = {_kind_of(name): name for name in map(str, inputs)}
    if not examples:
        raise UsageError("Name an input: a folder, an image, a table, or - for standard input.")
    if settings.image_column and "images" in examples:
        raise UsageError(f"--image-column reads paths from a table, but {examples['images']} is not one.")
    if len(examples) > 1:
        raise UsageError(
            f"One run takes images or tables, not both: {examples['images']} is read as images and "
            f"{examples['table']} as a table. Score them apart, or name the folder to skip what is no image."
        )
    return "images" if settings.image_column else next(iter(examples))


def refuse_overwriting(outputs: Iterable[Path | str], inputs: Iterable[Path | str]) -> None:
    """Compares files, not names, so links and a redirected standard input count too."""
    written = {identity: path for path in outputs if str(path) != "-" and (identity := _identity(path))}
    for name in inputs if written else ():
        if (identity := _identity(name)) and identity in written:
            raise UsageError(f"{written[identity]} is both an input and an output; write to another path.")


def _identity(path: Path | str) -> tuple[int, int] | None:
    with suppress(OSError, ValueError, AttributeError):
        status = os.fstat(sys.stdin.fileno()) if str(path) == "-" else os.stat(path)
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _kind_of(name: str) -> Kind:
    if name == "-":
        return "table"
    named_as_image = suffix_of(name) in IMAGE_SUFFIXES
    try:
        mode = os.stat(name).st_mode
        if not stat.S_ISREG(mode):
            return "images" if stat.S_ISDIR(mode) else "table"  # a pipe can be read only once
        head = read_head(name)
    except OSError as error:
        if named_as_image and os.path.lexists(name):
            return "images"
        raise McdcliError(f"Cannot read {name}: {error.strerror}. Check the path.") from error
    if image_format(head):
        return "images"
    # An empty or damaged picture must become a row, not be mistaken for a table.
    return "images" if named_as_image and not (is_parquet(head) or _TABLE_START.match(head)) else "table"
