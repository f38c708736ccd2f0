"""What Python hands over as inputs: paths, pictures, or a data frame."""

import io
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

from mcdcli.errors import UsageError
from mcdcli.inputs.kinds import IMAGES, TABLES
from mcdcli.inputs.source import InMemory, Input


def as_inputs(given: Any) -> tuple[Input, ...]:
    """Turn what Python hands over into inputs."""
    return (as_frame(given, "the data frame"),) if is_frame(given) else _listed(given)


def _listed(given: Any) -> tuple[Input, ...]:
    alone = (
        isinstance(given, str | Mapping | io.IOBase) or _is_picture(given) or not isinstance(given, Iterable)
    )
    listed = [
        each.read() if isinstance(each, io.BufferedIOBase) else each for each in ([given] if alone else given)
    ]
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
    """Convert a pandas, Polars or Arrow table to an input."""
    import pyarrow as pa

    if hasattr(frame, "iloc"):  # pandas: a named index, as ids often are, is a column too
        levels = [
            at for at, level in enumerate(frame.index.names) if level is not None and level not in frame
        ]
        columns = [*map(frame.index.get_level_values, levels), *(column for _, column in frame.items())]
    elif hasattr(frame, "get_columns"):  # Polars
        columns = frame.get_columns()
    else:
        return InMemory(TABLES.name, pa.table(frame), name)
    table = pa.table(list(map(as_column, columns)), names=[str(each.name) for each in columns])
    return InMemory(TABLES.name, table, name, frame.index if hasattr(frame, "iloc") else None)


def as_column(values: Any) -> Any:
    """Convert a series to an Arrow array. Where no one type fits, numbers stay beside the other cells' text."""
    import pyarrow as pa

    from mcdcli.arrow import text_array

    # Arrow would hold Polars' objects as addresses, and pandas' periods as counts.
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        if str(getattr(values, "dtype", "")) not in ("Object", "Int128", "UInt128"):
            column = values.to_arrow() if hasattr(values, "to_arrow") else pa.array(values, from_pandas=True)
            if not isinstance(column.type, pa.BaseExtensionType):
                return column
    if any(getattr(each, "ndim", 0) > 1 for each in values):  # Arrow takes only flat arrays as cells
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(
                [each.tolist() if hasattr(each, "tolist") else each for each in values], from_pandas=True
            )
    cells = [None if type(each).__name__ in ("NAType", "NaTType") else each for each in values]
    numbers = pa.array(
        [float(each) if isinstance(each, Real) and abs(float(each)) < 2**53 else None for each in cells],
        pa.float64(),
    )
    texts = text_array("" if each is None or each != each else str(each) for each in cells)
    return pa.StructArray.from_arrays([numbers, texts], ["number", "text"])


def _is_picture(given: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")  # whoever has a picture has imported it
    return isinstance(given, bytes | bytearray | memoryview) or bool(
        pillow and isinstance(given, pillow.Image)
    )
