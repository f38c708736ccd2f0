"""Text for the terminal. Names come from users' files, so nothing in them may act as markup or a code."""

import os
import sys

_COLOURS = {"error": "31", "warning": "33"}


def printable(text: str) -> str:
    """Control characters, line breaks among them, spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(message: str, label: str | None = None) -> None:
    """Write a message to standard error, under a label such as "warning"."""
    prefix = f"{label}: " if label else ""
    if label in _COLOURS and sys.stderr.isatty() and not os.environ.get("NO_COLOR"):
        prefix = f"\x1b[1;{_COLOURS[label]}m{label}:\x1b[0m "
    print(prefix + "\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)
