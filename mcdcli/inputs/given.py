"""What Python hands over as inputs: paths, pictures, or a data frame."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import IMAGES, TABLES
from mcdcli.inputs.source import InMemory, Input


def as_inputs(given: Any) -> tuple[Input, ...]:
    if is_frame(given):
        return (as_frame(given, "the data frame"),)
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping) and not _is_picture(given)
    listed = list(given) if several else [given]
    if all(isinstance(each, str | os.PathLike) for each in listed):
        return tuple(dict.fromkeys(map(os.fsdecode, listed)))
    if all(map(_is_picture, listed)):
        pictures = [bytes(each) if isinstance(each, bytearray | memoryview) else each for each in listed]
        return (InMemory(IMAGES.name, pictures, "the list of pictures"),)
    held = " and ".join(sorted({type(each).__name__ for each in listed}))
    raise UsageError(
        "Inputs are paths; or PIL images or encoded bytes; or one pandas, Polars or Arrow table. These are "
        f"{held}. An array that is ready for the model goes to Scorer.score."
    )


def is_frame(given: Any) -> bool:
    return hasattr(given, "__arrow_c_stream__") and hasattr(type(given), "columns")


def as_frame(frame: Any, name: str) -> InMemory:
    import pyarrow as pa

    if not hasattr(frame, "iloc"):
        return InMemory(TABLES.name, pa.table(frame), name)
    # pandas: a named index, as ids often are, is a column too.
    levels = [at for at, level in enumerate(frame.index.names) if level is not None and level not in frame]
    columns = [frame.index.get_level_values(at) for at in levels]
    columns += [frame.iloc[:, at] for at in range(frame.shape[1])]
    arrays = []
    for column in columns:
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # such as numbers with an "n/a" among them
            arrays.append(pa.array(column.astype("string"), from_pandas=True))
    return InMemory(
        TABLES.name, pa.table(arrays, names=[str(each.name) for each in columns]), name, frame.index
    )


def _is_picture(given: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")  # whoever has a picture has imported it
    return isinstance(given, bytes | bytearray | memoryview) or bool(
        pillow and isinstance(given, pillow.Image)
    )
