"""Messages and paragraphs for the terminal."""

import os
import shutil
import sys
import textwrap
from typing import TextIO

from mcdcli.outputs.terminal import printable

_COLOURS = {"error": "31", "warning": "33"}


def say(message: str, label: str | None = None) -> None:
    """Write a message to standard error, under a label such as "warning"."""
    prefix = f"{label}: " if label else ""
    if label in _COLOURS and uses_colour(sys.stderr):
        prefix = f"\x1b[1;{_COLOURS[label]}m{label}:\x1b[0m "
    print(prefix + "\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def uses_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def wrapped(text: str, most: int = 110) -> str:
    """Wrap a paragraph to the terminal's width."""
    width = min(shutil.get_terminal_size((110, 24)).columns, most)
    return textwrap.fill(printable(text), max(width, 40), break_long_words=False, break_on_hyphens=False)
