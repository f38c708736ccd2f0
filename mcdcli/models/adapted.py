"""What a file that `adapt` wrote holds in its metadata: the items that it learnt from, and its tokenizer.

It imports nothing heavy, since a run with nothing new asks for the tokenizer.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from mcdcli.errors import McdcliError
from mcdcli.models.metadata.embedded import onnx_metadata

KEY = "mcdcli.adapted"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Landmarks:
    """A few values of each learnt item: see `labels/resaved.py`."""

    width: int  # how many cells an item has
    columns: tuple[int, ...]
    slack: tuple[float, ...]
    ids: bytes  # checksums, in order
    rows: bytes  # float32: for each id its code, and its values


@dataclass(frozen=True)
class Adapted:
    """Checksums are little-endian 64-bit numbers, end to end: see `scoring/learnt.py`."""

    format: int
    stage_widths: tuple[int, ...]
    sample: bytes  # of the items and cases that were drawn at random,
    referrals: bytes  # and of those that were graded because a rule referred them
    common: bytes = b""  # of the rows that others may equal by chance, which go by their id too
    landmarks: tuple[Landmarks, ...] = ()  # of this head, and of earlier ones
    has_cases: bool = False
    case_column: str | None = None  # of the labels, if the cases were named there alone
    tokenizer: str | None = None  # as in tokenizer.json,
    text_configuration: dict[str, Any] = field(default_factory=dict)  # and what the files beside that said

    def encoded(self) -> str:
        return msgspec.json.encode(self).decode()


def read_adapted(model: Path) -> Adapted | None:
    """Return what `adapt` noted in this file, or None if it wrote no such file."""
    try:
        status = model.stat()
    except OSError:  # loading says what is wrong with it
        return None
    return _read(
        model, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    )


@lru_cache(maxsize=1)
def _read(model: Path, state: tuple[int, ...]) -> Adapted | None:
    """Read it once for each `state` of the file, since a tokenizer may be megabytes."""
    text = None
    with suppress(OSError, ValueError):  # a folder or another format
        text = onnx_metadata(model).get(KEY)
    if text is None:
        return None
    try:
        found = msgspec.json.decode(text, type=Adapted)
    except msgspec.DecodeError as error:
        raise McdcliError(
            f"The metadata of {model} does not say what it learnt from ({error}); copy it again."
        ) from error
    if found.format > FORMAT_VERSION:
        raise McdcliError(f"{model} was adapted by a later mcdcli than this one; upgrade mcdcli.")
    return found
