"""The arrays in a .npy or .npz file, read a block at a time. Nothing is ever unpickled."""

import io
import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from mcdcli.errors import UnreadableError, is_our_bug
from mcdcli.inputs.file_types import MAX_ITEM_VALUES, is_npy, is_zip
from mcdcli.inputs.source import InMemory, Input
from mcdcli.types import Array, Shape

_GATHERED_BYTES = 8 << 20  # in Fortran order, where each block costs one read for every value of an item
_MOST_ITEM_BYTES = 8 * MAX_ITEM_VALUES  # a text is one value, however long


@dataclass(frozen=True)
class ArrayHeader:
    """What an array's header says, and where its values lie."""

    name: str  # empty in a .npy file
    shape: Shape
    dtype: np.dtype[Any]
    fortran: bool
    start: int  # of its values, in the file or the archive's member
    end: int

    def __str__(self) -> str:
        return f"the array {self.name}" if self.name else "the array"

    @property
    def holds_numbers(self) -> bool:
        return self.dtype.kind in "biuf"

    @property
    def holds_texts(self) -> bool:
        return self.dtype.kind in "US"

    def check(self) -> None:
        """Raise UnreadableError if the values cannot be read. Only an array that is used need be sound."""
        if self.dtype.hasobject:
            raise UnreadableError(
                f"{self} holds pickled objects, which could run code; save it with astype(float) or astype(str)"
            )
        if self.dtype.kind not in "biufUSM":
            what = "named fields" if self.dtype.names else f"values of type {self.dtype}"
            raise UnreadableError(f"{self} holds {what}; save plain arrays of numbers, or a table")
        wanted, found = math.prod(self.shape) * self.dtype.itemsize, self.end - self.start
        if found < wanted:
            raise UnreadableError(f"truncated: {self} has {found:,} of its {wanted:,} bytes; copy it again")
        if found > wanted:
            raise UnreadableError(
                f"{found - wanted:,} bytes follow {self}, as when several are saved to one file; "
                "join them with numpy.concatenate"
            )


class ArrayFile:
    """An open .npy or .npz file. Every fault of the file is an `UnreadableError`.

    It is read and not memory-mapped: mapped pages count as the run's memory, and a file that shrinks would
    end the process with SIGBUS.
    """

    def __init__(self, source: Input) -> None:
        self._open, self._archive = ExitStack(), None
        try:
            with _as_unreadable():
                file = io.BytesIO(source.content.file) if isinstance(source, InMemory) else open(source, "rb")  # noqa: SIM115
                self._file: IO[bytes] = self._open.enter_context(file)
                head, size = file.read(8), file.seek(0, os.SEEK_END)
                file.seek(0)
                if is_npy(head):
                    self.arrays = [_header("", self._file, size)]
                elif is_zip(head):
                    self._archive = self._open.enter_context(zipfile.ZipFile(self._file))
                    self.arrays = list(_members(self._archive))
                else:
                    raise UnreadableError("not a NumPy file" if head else "empty file")
            if not self.arrays:
                raise UnreadableError("the archive holds no array")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._open.close()

    def whole(self, array: ArrayHeader) -> Array:
        """Read all of an array."""
        array.check()
        _refuse_too_large(array, array.shape)
        with _as_unreadable(), self._values_of(array) as stream:
            values = _read(stream, array, math.prod(array.shape))
        return values.reshape(array.shape, order="F" if array.fortran else "C")

    def blocks(self, array: ArrayHeader, size: int) -> Generator[Array, None, None]:
        """Yield (size, ...) blocks along the first axis; the last may be shorter."""
        array.check()
        total, shape = array.shape[0], array.shape[1:]
        _refuse_too_large(array, shape)
        with _as_unreadable(), self._values_of(array) as stream:
            if array.fortran and math.prod(shape) > 1:
                yield from self._fortran_blocks(stream, array, size)
                return
            for done in range(0, total, size):
                count = min(size, total - done)
                yield _read(stream, array, count * math.prod(shape)).reshape(count, *shape)

    def _fortran_blocks(self, stream: IO[bytes], array: ArrayHeader, size: int) -> Iterator[Array]:
        """Yield the blocks of an array in Fortran order, where an item's values lie all over the file."""
        total, shape, width = array.shape[0], array.shape[1:], array.dtype.itemsize
        step = size * max(1, _GATHERED_BYTES // (size * width * math.prod(shape)))
        with ExitStack() as stack:
            start = array.start
            if self._archive:  # a compressed member cannot be read out of order
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                stream, start = copy, 0
            for done in range(0, total, step):
                block = np.empty((math.prod(shape), min(step, total - done)), array.dtype)
                for place, values in enumerate(block):
                    stream.seek(start + (place * total + done) * width)
                    values[:] = _read(stream, array, len(values))
                items = block.reshape(*shape[::-1], -1).T
                yield from (items[at : at + size].copy() for at in range(0, len(items), size))

    @contextmanager
    def _values_of(self, array: ArrayHeader) -> Iterator[IO[bytes]]:
        if self._archive is None:
            self._file.seek(array.start)
            yield self._file
            return
        with self._archive.open(array.name + ".npy") as member:
            member.read(array.start)  # seeking would turn the checksum off
            yield member


def decoded(values: Array) -> Array:
    """Turn bytes into text, and leave other values as they are."""
    return np.strings.decode(values, "utf-8", "backslashreplace") if values.dtype.kind == "S" else values


def _members(archive: zipfile.ZipFile) -> Iterator[ArrayHeader]:
    for info in archive.infolist():
        if info.filename.endswith(".npy"):
            with archive.open(info) as member:
                yield _header(info.filename.removesuffix(".npy"), member, info.file_size)


def _header(name: str, stream: IO[bytes], size: int) -> ArrayHeader:
    # Version 3 differs from 2 only in the encoding of field names.
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    if min(shape, default=0) < 0:
        raise ValueError("a negative size")
    return ArrayHeader(name, shape, dtype, fortran, stream.tell(), size)


def _read(stream: IO[bytes], array: ArrayHeader, count: int) -> Array:
    return np.frombuffer(stream.read(count * array.dtype.itemsize), array.dtype, count)


def _refuse_too_large(array: ArrayHeader, shape: Shape) -> None:
    count = math.prod(shape)
    if count > MAX_ITEM_VALUES or count * array.dtype.itemsize > _MOST_ITEM_BYTES:
        raise UnreadableError(f"an item of {array} is past the limit of {MAX_ITEM_VALUES:,} values; split it")


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and NumPy's parser each have their own
        if is_our_bug(error):
            raise
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableError(f"cannot read it: {error.strerror}", transient=True) from error
        cause = str(error).partition("\n")[0][:80].rstrip(". ")
        raise UnreadableError(f"truncated or damaged ({cause}); copy it again") from error
