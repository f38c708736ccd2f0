"""An image file as an upright picture, or the reason why it cannot be one."""

import importlib
import io
import math
import os
import struct
import threading
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from types import ModuleType
from typing import BinaryIO, TypeVar

from PIL import Image, ImageFile, UnidentifiedImageError

from mcdcli.errors import UnreadableError, is_our_bug
from mcdcli.inputs.file_types import (
    DICOM_SUFFIXES,
    HEAD_BYTES,
    MAX_PIXELS,
    RAW_SUFFIXES,
    image_format,
    suffix_of,
)
from mcdcli.inputs.images.bands import planes_of, shown
from mcdcli.inputs.images.completeness import damage
from mcdcli.inputs.images.deep_formats import read_deep
from mcdcli.inputs.images.frames import frames_in
from mcdcli.inputs.images.jpeg import checked, has_plain_colours, load_jpeg
from mcdcli.inputs.images.jpeg_parts import START, read_jpeg
from mcdcli.inputs.images.levels import Remarks, eight_bit, opaque
from mcdcli.inputs.images.png import without_profile
from mcdcli.inputs.images.pnm import frames_in_pnm, with_plain_header
from mcdcli.inputs.images.raster import Admit, Raster, Size, is_deep, raster_of
from mcdcli.settings import Settings

Picture = TypeVar("Picture", Image.Image, Raster, Image.Image | Raster)

# Only these are ever tried: some of Pillow's other plugins start programs.
_PLUGINS = {name.upper(): name for name in ("Jpeg", "Png", "Tiff", "WebP", "Gif", "Bmp", "Avif", "Ppm")}
_PLUGINS["JPEG2000"] = "Jpeg2K"
_ORIENTATION = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OPPOSITE = {6: 8, 8: 6}
_SMALL_BYTES = 1 << 16
_HUGE_PIXELS = 40_000_000
_MOST_VALUES = 4 * MAX_PIXELS
_one_huge_picture = threading.RLock()  # however many threads decode
_callers_pictures = threading.Lock()  # one may stand in a list twice


@dataclass
class Decoded:
    picture: Image.Image | Raster  # L, LA, RGB or RGBA, if that holds all that is needed
    stored_size: Size  # upright, before any reduced decode
    frames: int = 1  # in its file; 1 also where the others add nothing
    orientation: int = 1  # of EXIF, by which it was made upright


@dataclass(frozen=True)
class PlainJpeg:
    """A whole JPEG of one frame and a usual kind, which another decoder may read."""

    data: bytearray
    mode: str  # L or RGB
    size: Size  # once upright
    orientation: int


def plain_jpeg(
    given: str | bytes | Image.Image, settings: Settings, modes: Container[str]
) -> PlainJpeg | None:
    """Read a file for another decoder, if it is such a JPEG in one of these modes, and `decoded` would take it."""
    with suppress(Exception):  # `decoded` will say what is wrong with it
        source = _unread_bytes(given) or b"" if isinstance(given, Image.Image) else given
        with _opened(source) if isinstance(source, str) else io.BytesIO(source) as file:
            if file.read(2) != START:
                return None
            jpeg = read_jpeg(file)
        if jpeg.has_plain_codes and jpeg.has_plain_sampling and math.prod(jpeg.size) <= _HUGE_PIXELS:
            mode, orientation = _plain_header(jpeg.data[: jpeg.start], not settings.no_exif)
            if mode and mode in modes:
                size = jpeg.size[::-1] if orientation >= 5 else jpeg.size
                return PlainJpeg(checked(jpeg).bare, mode, size, orientation)
    return None


@lru_cache(maxsize=4)  # photographs that were reduced together mostly have one header
def _plain_header(header: bytes, exif: bool) -> tuple[str | None, int]:
    """Return a JPEG's mode, if it has one frame and plain colours; and its orientation."""
    stored = _opener("JPEG")(io.BytesIO(header))
    is_plain = stored.format == "JPEG" and has_plain_colours(stored)
    return stored.mode if is_plain else None, _orientation(stored) if exif else 1


def open_picture(
    given: str | os.PathLike[str] | bytes | Image.Image,
    *,
    at_least: int = 0,
    settings: Settings | None = None,
    remarks: Remarks | None = None,
) -> Image.Image:
    """Open a picture for a person, in mode L or RGB, with the bands, alpha and levels of `settings`.

    With `at_least`, a large JPEG may come reduced, down to that many pixels a side.
    """
    settings = settings or Settings()
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    with decoded(given, settings, (lambda _: (at_least, at_least)) if at_least else None) as found:
        if isinstance(found.picture, Raster):
            return shown(planes_of(found.picture, None, False, settings, remarks or Remarks()))
        return opaque(found.picture, [], settings.alpha)


@contextmanager
def decoded(
    given: str | bytes | Image.Image, settings: Settings, needed_size: Callable[[Size], Size] | None = None
) -> Iterator[Decoded]:
    """Decode the first frame of a path, of encoded bytes or of a picture.

    Any failure, within the block too, is raised as UnreadableError.
    """
    try:
        with ExitStack() as held:
            if isinstance(given, Image.Image):
                given = _unread_bytes(given) or given
            if isinstance(given, Image.Image):
                found = _copied(given, not settings.no_exif)
            elif isinstance(given, bytes):
                found = _decode(io.BytesIO(given), "", settings, needed_size, held)
            else:
                file = held.enter_context(_opened(given))
                found = _decode(file, suffix_of(given), settings, needed_size, held)
            if (settings.bands or settings.levels) and not isinstance(found.picture, Raster):
                found.picture = raster_of(found.picture)
            yield found
    except UnreadableError:
        raise
    except MemoryError as error:
        raise UnreadableError("not enough memory to decode it", transient=True) from error
    except Image.DecompressionBombError as error:
        raise UnreadableError(f"more than the limit of {MAX_PIXELS:,} pixels; reduce it") from error
    except Exception as error:  # decoders raise many kinds, and one file must not end a run
        if isinstance(error, OSError) and error.errno and error.errno != 22:  # 22: a seek led astray
            raise UnreadableError(f"cannot read the file: {error.strerror}", transient=True) from error
        if is_our_bug(error):
            raise UnreadableError(f"a bug in mcdcli; please report it: {error!r}", transient=True) from error
        words = "truncated or damaged header" if isinstance(error, UnidentifiedImageError) else str(error)
        raise UnreadableError(f"cannot decode: {' '.join(words.split()) or type(error).__name__}") from error


def _unread_bytes(picture: Image.Image) -> bytes | None:
    """Return the file's bytes if a picture was only opened. Loading would leave its pixels with the caller."""
    with _callers_pictures:
        if not isinstance(picture, ImageFile.ImageFile) or picture.format not in (*_PLUGINS, "MPO"):
            return None
        if not (picture.tile and picture.fp) or picture.tell() or picture.decoderconfig:
            return None
        picture.fp.seek(0)
        return picture.fp.read()


def _copied(picture: Image.Image, exif: bool) -> Decoded:
    with _callers_pictures:
        if isinstance(picture, ImageFile.ImageFile) and picture.tile and not picture.fp:
            raise UnreadableError("its file was closed before its pixels were read; call load() first")
        if 0 in picture.size:
            raise UnreadableError("it has no pixels")
        if picture.format == "TIFF":
            from mcdcli.inputs.images.tiff import refuse_if_misread

            refuse_if_misread(picture)
        picture.load()
        orientation = _orientation(picture) if exif else 1
        stored = raster_of(picture) if is_deep(picture) else eight_bit(picture)
        frames = _frames_behind(picture)
    turned = upright(stored, orientation)
    return Decoded(turned, turned.size, frames, orientation)


def _frames_behind(picture: Image.Image) -> int:
    """Count the frames of a loaded picture's file. A caller who has moved on to another frame means that one."""
    with suppress(Exception):  # the file may be closed
        if picture.tell() or not getattr(picture, "is_animated", False):
            return 1
    with suppress(Exception), ExitStack() as held:
        file = picture._fp  # type: ignore[attr-defined]  # Pillow keeps it open for the other frames
        file.seek(0)
        return _decode(io.BytesIO(file.read()), "", Settings(), None, held).frames
    with suppress(Exception):
        return int(picture.n_frames)  # type: ignore[attr-defined]
    return 1


def upright(picture: Picture, orientation: int) -> Picture:
    if isinstance(picture, Raster):
        picture.turn(orientation)
        return picture
    return picture.transpose(_TURNS[orientation]) if orientation in _TURNS else picture


def _opened(path: str) -> BinaryIO:
    """Open a file. A small one is read at one go, since system calls would take longer than its pixels."""
    if 0 < (size := os.stat(path).st_size) <= _SMALL_BYTES:
        handle = _without_waiting(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            if len(data := os.read(handle, size + 1)) == size:
                return io.BytesIO(data)
        finally:
            os.close(handle)
    return open(path, "rb", opener=_without_waiting)


def _without_waiting(path: str, flags: int) -> int:
    """Open without blocking, since a named pipe would wait for ever."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _decode(
    file: BinaryIO,
    suffix: str,
    settings: Settings,
    needed_size: Callable[[Size], Size] | None,
    held: ExitStack,
) -> Decoded:
    def admit(size: Size, bands: int = 0) -> None:
        if size[0] * size[1] > MAX_PIXELS:
            raise UnreadableError(
                f"{size[0]:,} x {size[1]:,} is more than the limit of {MAX_PIXELS:,} pixels; reduce it"
            )
        if size[0] * size[1] * bands > _MOST_VALUES:
            raise UnreadableError(f"its {bands:,} bands hold more than {_MOST_VALUES:,} values; reduce it")
        if size[0] * size[1] * max(1, 2 * bands) > _HUGE_PIXELS:  # a raster's planes are floats
            held.enter_context(_one_huge_picture)

    kind, exif, frames = _format_of(file, suffix), not settings.no_exif, 1
    if kind == "DICOM":
        _import_extra("pydicom", "DICOM", "dicom")
        from mcdcli.inputs.images.dicom import read_dicom

        picture, frames = read_dicom(file, admit, as_stored=bool(settings.levels))
        return Decoded(picture, picture.size, frames)
    if kind == "TIFF":
        from mcdcli.inputs.images.tiff import read_tiff

        tiff, frames = read_tiff(file, admit, exif, max(settings.bands, default=0))
        if tiff:
            return Decoded(tiff, tiff.size, frames, tiff.orientation)
        file.seek(0)
    return _decode_by_pillow(file, kind, frames, exif, needed_size, admit)


def _decode_by_pillow(
    file: BinaryIO,
    kind: str,
    frames: int,
    exif: bool,
    needed_size: Callable[[Size], Size] | None,
    admit: Admit,
) -> Decoded:
    """Decode an ordinary picture. `frames` counts those of a TIFF, and is otherwise 1."""
    if kind == "PPM":
        file = with_plain_header(file)
        frames = frames_in_pnm(file)
    elif kind == "PNG":
        file = without_profile(file)
    opener = _opener(kind)
    if words := damage(file, kind):
        raise UnreadableError(words)
    stored = opener(file)
    admit(stored.size)
    size = stored.size
    if kind != "TIFF" and getattr(stored, "n_frames", 1) > 1:
        frames = frames_in(stored)
        file.seek(0)
        stored = opener(file)
    if raster := read_deep(file, stored, admit):
        raster.turn(_orientation(stored) if exif else 1)
        return Decoded(raster, raster.size, frames, raster.orientation)
    if kind not in ("JPEG", "TIFF"):
        stored.load()  # a PNG's metadata may follow its pixels
    orientation = _orientation(stored)
    # HEIF's decoder has turned the picture, and reset its tag.
    applied = (stored.info.get("original_orientation") or orientation) if exif else 1
    if kind == "TIFF":  # Pillow turns these itself
        orientation = 1 if exif else _OPPOSITE.get(orientation, orientation)
    elif not exif:
        orientation = 1

    def turned(size: Size) -> Size:
        return (size[1], size[0]) if orientation >= 5 else size

    if kind == "JPEG":
        at_least = turned(needed_size(turned(size))) if needed_size else None
        stored = load_jpeg(stored, read_jpeg(file, math.prod(size)), at_least)
    else:
        stored.load()
    picture = upright(raster_of(stored) if is_deep(stored) else eight_bit(stored), orientation)
    return Decoded(picture, turned(size) if kind == "JPEG" else picture.size, frames, applied)


def _format_of(file: BinaryIO, suffix: str) -> str:
    head = file.read(HEAD_BYTES)
    if not head:
        raise UnreadableError("empty file")
    file.seek(0)
    kind = image_format(head, suffix)
    if suffix in RAW_SUFFIXES and kind in (None, "TIFF"):  # as a TIFF it would yield only its thumbnail
        raise UnreadableError("a camera's raw file; export it as JPEG, PNG or TIFF")
    if kind is None and suffix in DICOM_SUFFIXES and head[:2] in (b"\x02\x00", b"\x08\x00"):
        return "DICOM"  # old files lack the preamble
    if kind is None:
        raise UnreadableError("not an image, or in a format that is not read; save it as JPEG, PNG or TIFF")
    return kind


def _orientation(picture: Image.Image) -> int:
    if picture.format != "TIFF" and not picture.info:
        return 1
    try:
        orientation = picture.getexif().get(_ORIENTATION)
    except (SyntaxError, ValueError, TypeError, OSError):  # viewers too show such a picture as it is stored
        return 1
    return int(orientation) if orientation in _TURNS else 1


@cache
def _opener(kind: str) -> Callable[[BinaryIO], Image.Image]:
    if kind == "HEIF":  # registering its plugin would change what Image.open does for the caller
        extra = _import_extra("pillow_heif", "HEIC", "heic")
        return partial(extra.HeifImageFile)
    importlib.import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    if kind in ("JPEG", "PNG"):
        return partial(_open_as, kind)
    return partial(Image.open, formats=(kind,))


def _open_as(kind: str, file: BinaryIO) -> Image.Image:
    """Do what Image.open does, without its search for a plugin, which shows in the time of a small picture."""
    try:
        return Image.OPEN[kind][0](file, "")
    except (SyntaxError, IndexError, TypeError, struct.error) as error:
        raise UnidentifiedImageError from error


def _import_extra(module: str, format: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnreadableError(f"{format} needs an extra: pip install 'mcdcli[{extra}]'", True) from error
