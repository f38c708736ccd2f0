"""Text for standard output. Names come from users' files, so nothing in them may act as a code."""

import errno
import sys
import unicodedata
from collections.abc import Collection, Sequence

from mcdcli.errors import McdcliError


def printable(text: str) -> str:
    """Escape control characters, line breaks among them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def aligned(
    rows: Sequence[Sequence[str]], widths: list[int] | None = None, right: Collection[int] = ()
) -> list[str]:
    """Pad cells into aligned lines. `widths` grow in place, so that a later call lines up with this one."""
    widths = widths or [0] * len(rows[0] if rows else ())
    for at, cells in enumerate(zip(*rows, strict=True)):
        widths[at] = max(widths[at], *map(_width, cells))

    def padded(at: int, cell: str) -> str:
        gap = " " * (widths[at] - _width(cell))
        return gap + cell if at in right else cell + gap

    return ["  ".join(padded(at, cell) for at, cell in enumerate(row)).rstrip() for row in rows]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


class StandardOutput:
    """Writes bytes, so that results are UTF-8 under any locale, cron's included."""

    closed = False

    def isatty(self) -> bool:
        return sys.stdout.isatty()

    def write(self, data: bytes) -> int:
        try:
            sys.stdout.flush()
            rest = memoryview(data)
            while rest:  # an unbuffered stream may take only a part
                rest = rest[sys.stdout.buffer.write(rest) :]
            sys.stdout.buffer.flush()
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EBADF):  # the command has words of its own for these
                raise
            raise McdcliError(
                f"Cannot write to standard output: {error.strerror}. Free some space, or use -o elsewhere."
            ) from error
        return len(data)


def print_lines(lines: Sequence[str]) -> None:
    StandardOutput().write("".join(line + "\n" for line in lines).encode(errors="backslashreplace"))
