"""Settings in a model file's own metadata, as Windows ML, Custom Vision and Ultralytics write them."""

import ast
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from mcdcli.errors import McdcliError
from mcdcli.models.files import identify
from mcdcli.models.metadata import statement as s
from mcdcli.models.metadata.statement import Statement, UnsupportedError, Values
from mcdcli.settings.class_lists import names_in

_METADATA_PROPS = 14  # the field's number in a ModelProto
_MOST_BYTES = 64 << 20
_RANGES = {
    "nominalrange_0_255": (0, 1, 1),
    "normalized_0_1": (0, 1, 1 / 255),
    "normalized_1_1": (0.5, 0.5, 1 / 255),
}
_UNIT_SCALING_SINCE = (8, 0, 53)  # of Ultralytics, in March 2023
_CUSTOM_VISION = "customvision.preprocess."


def statements_in(model: Path) -> Iterator[Statement]:
    source, entries = f"the metadata of {model.name}", {}
    # Loading the model says what is wrong with it.
    with suppress(McdcliError, OSError, ValueError, zipfile.BadZipFile):
        if (format := identify(model)) != "folder":
            entries = onnx_metadata(model) if format == "onnx" else _of_archive(model)
    entries = {key.lower(): value for key, value in entries.items()}
    yield s.stated(source, s.PICTURES, _windows_ml(entries))
    if "imgsz" in entries and "task" in entries:
        yield s.stated(source, s.PICTURES, _ultralytics(entries))
    yield s.stated(source, s.OUTPUTS, _outputs(entries))


def onnx_metadata(model: Path) -> dict[str, Any]:
    """Read `metadata_props`, and step over the graph. Importing onnx would slow every run with nothing new."""
    entries = {}
    with model.open("rb") as file:
        for number, length in _fields(file, model.stat().st_size):
            if number == _METADATA_PROPS and length < _MOST_BYTES:
                pair = {
                    at: file.read(size).decode(errors="replace")
                    for at, size in _fields(file, file.tell() + length)
                }
                entries[pair.get(1, "")] = pair.get(2, "")
    return entries


def _fields(file: IO[bytes], end: int) -> Iterator[tuple[int, int]]:
    """Yield the number and length of each protobuf field that has a length, with the file at its start."""
    while file.tell() < end:
        (number, kind), value = divmod(_varint(file), 8), _varint(file)
        if kind not in (0, 2) or not number or (kind == 2 and file.tell() + value > end):
            raise ValueError("no ONNX model")
        if kind == 2:
            start = file.tell()
            yield number, value
            file.seek(start + value)


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _of_archive(model: Path) -> dict[str, Any]:
    with zipfile.ZipFile(model) as archive:
        for entry in archive.infolist():
            if entry.filename.endswith("/extra/config.txt") and entry.file_size < _MOST_BYTES:
                found = json.loads(archive.read(entry))
                return found if isinstance(found, dict) else {}
    return {}


def _literal(value: Any) -> Any:
    """Parse a Python literal, as Ultralytics writes them into ONNX's text fields."""
    try:
        return ast.literal_eval(value.strip()) if isinstance(value, str) else value
    except (SyntaxError, ValueError, MemoryError):
        raise ValueError(f"{value[:40]!r} is no list or number") from None


def _windows_ml(entries: dict[str, Any]) -> Values:
    order, span, gamma = (
        entries.get(f"image.{key}", "").strip()
        for key in ("bitmappixelformat", "nominalpixelrange", "colorspacegamma")
    )
    if order.lower() not in ("", "gray8", "rgb8", "rgba8", "bgr8", "bgra8"):
        raise UnsupportedError(f"the pixel format {order}")
    if order:
        yield "bgr", order.lower().startswith("bgr")
    if span and span.lower() not in _RANGES:
        raise UnsupportedError(f"the pixel range {span}")
    if span:
        yield from s.scaling(*_RANGES[span.lower()])
    if gamma.lower() not in ("", "srgb"):
        raise UnsupportedError(f"the gamma {gamma}")
    for key, plain in (("resizemethod", "Stretch"), ("cropmethod", "NoCrop")):
        if (method := entries.get(_CUSTOM_VISION + key, plain)) != plain:
            raise UnsupportedError(f"Custom Vision's {method}")
    for key, plain_figure in (("normalizemean", 0), ("normalizestd", 1)):
        if set(_literal(entries.get(_CUSTOM_VISION + key, "[]"))) - {plain_figure}:
            raise UnsupportedError("a mean or std on top of its pixel range")


def _ultralytics(entries: dict[str, Any]) -> Values:
    if entries["task"] != "classify":
        raise UnsupportedError(f"the Ultralytics task {entries['task']}, where mcdcli scores only classify")
    size = _literal(entries["imgsz"])
    height, width = (size, size) if isinstance(size, int) else size
    version = tuple(map(int, re.findall(r"\d+", str(entries.get("version", "")))))
    yield from s.scaling(*s.PRESETS["imagenet"]) if () < version < _UNIT_SCALING_SINCE else s.scaling()
    yield from s.sizing((height, width), "crop" if height == width else "stretch")
    yield from {"interpolation": "bilinear", "bgr": False}.items()


def _outputs(entries: dict[str, Any]) -> Values:
    names = entries.get("names", "")
    if isinstance(names, dict | list) or str(names).lstrip().startswith(("{", "[")):
        yield from s.classes(names_in(_literal(names), "names"))
    if entries.get("task") == "classify":
        yield "task", "multiclass"
