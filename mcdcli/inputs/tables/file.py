"""A table's file, before its format is known."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property

from mcdcli.inputs.file_types import read_head, suffix_of
from mcdcli.inputs.tables.columns import folded
from mcdcli.inputs.tables.dialect import without_usual
from mcdcli.inputs.tables.text_stream import TextStream, shown_name
from mcdcli.settings import Settings


class TableFile:
    """What a reader is given: a path or - for standard input, and hints on how to read it."""

    def __init__(
        self, path: str, settings: Settings, known: Sequence[str], one_column: bool, spreads: bool
    ) -> None:
        self.path, self.name, self.suffix = path, shown_name(path), suffix_of(path)
        self.settings, self.usual = without_usual(settings)
        self.known = set(
            map(folded, known)
        )  # names that the caller expects, which tell the header from titles
        self.one_column = one_column  # the model takes one number, so 1,5 under a lone name is one cell
        self.spreads = spreads  # a list of numbers is to be a column for each
        self.opened = ExitStack()  # closed if the table cannot be opened

    @cached_property
    def head(self) -> bytes:
        """The first bytes. Empty for a pipe, and for a file that cannot be opened, which `text` explains."""
        with suppress(OSError):
            if self.path != "-" and os.path.isfile(self.path):
                return read_head(self.path)
        return b""

    @cached_property
    def text(self) -> TextStream:
        return self.opened.enter_context(
            closing(TextStream(self.path, self.settings.encoding, self.usual.encoding))
        )
