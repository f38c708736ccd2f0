"""A file of ids and labels, and which item each of its rows belongs to."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from mcdcli.arrow import text_array, to_texts
from mcdcli.errors import McdcliError, UsageError, warn
from mcdcli.inputs.ids import id_of
from mcdcli.inputs.source import InMemory
from mcdcli.inputs.tables.columns import Columns, is_unnamed, listed
from mcdcli.inputs.tables.numbers import NumberStyle
from mcdcli.inputs.tables.opening import read_text_table
from mcdcli.labels import numbered
from mcdcli.labels.named import NamedItems
from mcdcli.labels.numbers import SEPARATOR
from mcdcli.records import ROW_DIGEST, Array
from mcdcli.results.private_paths import is_shortened, shortened
from mcdcli.results.row_marks import RowMarks
from mcdcli.results.table import seconds_of
from mcdcli.results.versions import VERSION_COLUMN, Version, are_segmentations, graded_items, read_version

REVIEW_COLUMN = "review_queue"  # marks the file that the review page exports
_FLAGS = ("spot_check", "refer")
_MISSING = {"", "na", "n/a", "nan", "null", "?"}


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def composed(text: str) -> str:
    """macOS stores é in a file's name as e and an accent; a keyboard types one character."""
    return unicodedata.normalize("NFC", text)


def is_counter(cells: Sequence[str]) -> bool:
    """The numbers from 0 or 1 up, in order."""
    return any(all(cell == str(at) for at, cell in enumerate(cells, start)) for start in (0, 1))


class LabelFile:
    """A table of ids and labels. Rows whose label is empty count as absent."""

    def __init__(
        self,
        path: Path | InMemory,
        label_columns: Sequence[str] = (),
        id_column: str | None = None,
        items_id_column: str | None = None,
    ) -> None:
        self.path, self._table = path, read_text_table(path, ("id", "label", *label_columns))
        self.columns: list[str] = self._table.column_names
        self.is_download = self.has(REVIEW_COLUMN)
        self.label_columns = [self._spelled(name, "--label-column") for name in label_columns or ["label"]]
        self.id_is_given = bool(id_column)
        names = [id_column] if id_column else self._likely_ids(items_id_column)
        self._id_columns = [self._spelled(name, "--label-id-column") for name in names]
        if self._id_columns[0] in self.label_columns:
            raise UsageError(
                f"In {path}, {self._id_columns[0]} cannot be both the ids and the labels; name the ids with "
                "--label-id-column."
            )
        self._go_by(self._id_columns[0])
        self.texts = joined([self.column(name, "--label-column") for name in self.label_columns])
        self.delimiter: str = self._table.schema.metadata[b"delimiter"].decode()

    def _likely_ids(self, items_id_column: str | None) -> list[str]:
        """The columns to try, in order."""
        # The first column of a file that pandas wrote may be its row numbers.
        named = [name for name in self.columns if not is_unnamed(name)]
        first = named[0] if len(named) > len(self.label_columns) else self.columns[0]
        likely = [name for name in (items_id_column, "id") if name and self.has(name)]
        # A column called id may be a database's key, beside a first column of file names.
        if not likely or not (first in self.label_columns or is_counter(self.column(first, ""))):
            likely.append(first)
        return likely

    def _go_by(self, column: str) -> None:
        self.id_column, self.ids = column, self.column(column, "--label-id-column")
        if self.is_download:
            self.ids = list(map(_unescaped, self.ids))

    @property
    def counts_rows(self) -> bool:
        """Whether its only ids are the row numbers of some table, which nobody has said are the items' ids."""
        return not self.id_is_given and is_unnamed(self.id_column) and all(map(str.isdigit, self.ids))

    def has(self, name: str) -> bool:
        return Columns(self.columns, str(self.path)).find(name) is not None

    def _spelled(self, name: str, flag: str) -> str:
        place = Columns(self.columns, str(self.path)).find(name)
        if place is None:
            raise UsageError(
                f"{self.path} has no column {name!r}. Name one of {listed(self.columns, 12)} with {flag}."
            )
        return self.columns[place]

    def column(self, name: str, flag: str) -> list[str]:
        cells = [cell.strip() for cell in to_texts(self._table[self._spelled(name, flag)])]
        if name not in _FLAGS or name in self.label_columns:
            return cells
        # A spreadsheet saves these in its own language.
        truths = {cell: "true" for cell in set(cells) if NumberStyle().parse(cell) == 1}
        return [truths.get(cell, cell) for cell in cells]

    @property
    def holds_referred_only(self) -> bool:
        """True for the review page's export, and for results of `--only-referred` with labels added."""
        if self.is_download:
            return True
        if not (self.has("refer") and self.has("reason")):
            return False
        flags = zip(self.column("refer", ""), self.texts, strict=True)
        return all(flag.lower() == "true" for flag, text in flags if text)

    def versions(self) -> Sequence[Version | None]:
        """For each row, what the review page showed when it was graded, or which row of some results it is."""
        if not self.is_download and self.has(ROW_DIGEST):
            digests, figures = text_array(self.column(ROW_DIGEST, "")), np.zeros((len(self.ids), 2))
            marks = map(RowMarks(self.ids, digests, figures, is_whole=False).of, range(len(self.ids)))
            return [Version(mark=mark) if mark.cells else None for mark in marks]
        if not self.is_download or not self.has(VERSION_COLUMN):
            return [None] * len(self.ids)
        found = []
        for name, text in zip(self.ids, self.column(VERSION_COLUMN, ""), strict=True):
            try:
                found.append(read_version(text))
            except ValueError:
                raise McdcliError(
                    f"In {self.path}, the {VERSION_COLUMN} of {name} is not as the review page wrote it. "
                    "Download the labels again, or delete that line."
                ) from None
        return found

    def oldest_first(self, rows: Iterable[int]) -> list[int]:
        """Where two grades fit one item, the later one counts."""
        if not (self.is_download and self.has(VERSION_COLUMN) and self.has("reviewed_at")):
            return list(rows)
        times = [seconds_of(text, math.inf) for text in self.column("reviewed_at", "")]
        return sorted(rows, key=times.__getitem__)

    def rows_of(
        self,
        ids: Sequence[str],
        paths: Sequence[str] | None,
        must_agree: bool = True,
        figures: Array | None = None,
        marks: RowMarks | None = None,
    ) -> tuple[list[int | None], list[str], list[str]]:
        """Each item's row; the ids of rows that fit no item; and of those that fit several by file name.

        By the items' `marks` and `figures`, their `headline`, a row that is not the one graded is noticed.
        """
        named, unmatched, ambiguous = self.items_named(ids, paths)
        versions, rows = self.versions(), list[int | None]([None] * len(ids))
        graded = graded_items(named, versions, paths, figures, marks)
        if marks and not self.id_is_given and (self.is_download or any(versions)):
            unproven = numbered.unproven_rows(named, versions, marks, paths is not None)
            if must_agree and unproven and len(unproven) == len(named):
                raise numbered.refusal(self.path, self.id_column)
            graded |= {row: [] for row in unproven}
        for row in self.oldest_first(graded):
            for item in graded[row]:
                if must_agree and (earlier := rows[item]) is not None and versions[earlier] == versions[row]:
                    self.check_agree(earlier, row, ids[item])
                rows[item] = row
        others = [self.ids[row] for row, items in graded.items() if not items]
        if others and must_agree and are_segmentations(figures):
            warn(
                f"{len(others):,} of the verdicts in {self.path} are left out, such as that on {others[0]}: they "
                "were given to another outline than this run draws. Use the model, the settings and the pictures "
                "that were reviewed."
            )
        elif others and must_agree:
            warn(
                f"{len(others):,} of the labels in {self.path} are left out, such as that of {others[0]}: the "
                "item has changed since it was graded, or cannot be told from others with its id. Give the inputs "
                "that were reviewed, or grade those again."
            )
        return rows, unmatched + others, ambiguous

    def items_named(
        self, ids: Sequence[str], paths: Sequence[str] | None
    ) -> tuple[NamedItems, list[str], list[str]]:
        """As `rows_of`, but the items of each row, and by ids alone."""
        for column in self._id_columns:
            self._go_by(column)
            found = self._items_named(ids, paths)
            if found[0] or found[2]:
                break
        return found

    def _items_named(
        self, ids: Sequence[str], paths: Sequence[str] | None
    ) -> tuple[NamedItems, list[str], list[str]]:
        named = NamedItems(len(self.ids))
        left = [row for row, text in enumerate(self.texts) if text]
        ambiguous: set[int] = set()
        for by_name, keys, key_of in self._ways_to_match(ids, paths):
            wanted, spelled = [key_of(self.ids[row]) for row in left], keys() if left else ()
            items_of = _index(map(composed, wanted), map(composed, spelled))
            waiting = []
            for row, key in zip(left, wanted, strict=True):
                items = items_of(composed(key))
                if len(items) > 1 and not by_name:  # two forms of one name may be two items
                    items = [item for item in items if spelled[item] == key] or items
                if not items:
                    waiting.append(row)
                elif by_name and len(items) > 1:
                    ambiguous.add(row)
                else:
                    named.add(row, items)
            left = waiting
        return named, [self.ids[row] for row in left], [self.ids[row] for row in sorted(ambiguous)]

    def _ways_to_match(
        self, ids: Sequence[str], paths: Sequence[str] | None
    ) -> list[tuple[bool, Callable[[], Sequence[str]], Callable[[str], str]]]:
        """In order of rank: whether it goes by bare name, the items' keys, and the key of a label's id."""
        ways: list[tuple[bool, Callable[[], Sequence[str]], Callable[[str], str]]] = [
            (False, lambda: [each.strip() for each in ids], key_of) for key_of in (str, _unescaped)
        ]
        if has_shortened := any(map(is_shortened, self.ids)):
            ways.append((False, lambda: list(map(shortened, ids)), str))
        if paths is None:
            return ways
        folder, real = os.path.dirname(str(self.path)), cache(os.path.realpath)

        def located(path: str) -> str:
            """Links to folders are followed. Links to files are not: data sets link many names to one file."""
            parent, name = os.path.split(path)
            return os.path.join(real(parent), name)

        def beside_file(text: str) -> str:
            return located(os.path.join(folder, text.replace("\\", "/").replace("\0", "")))

        if has_shortened:  # these pictures may have been named in another way when they were scored
            ways.append((False, lambda: [shortened(id_of(os.path.abspath(each))) for each in paths], str))
            ways.append((False, lambda: [shortened(id_of(located(each))) for each in paths], str))

        # An id with a folder in it never matches by name alone: train/001.jpg is not test/001.jpg.
        return [
            *ways,
            (False, lambda: list(map(located, paths)), beside_file),
            (True, lambda: list(map(os.path.basename, paths)), str),
            (True, lambda: [os.path.splitext(os.path.basename(each))[0] for each in paths], str),
        ]

    def check_agree(self, earlier: int, row: int, item: str) -> None:
        if composed(self.texts[earlier]) != composed(self.texts[row]):
            raise McdcliError(
                f"{self.path} labels {item} both {self.texts[earlier]!r} and {self.texts[row]!r}; keep one "
                "row, or give ids that tell the items apart, such as paths."
            )


def _index(wanted: Iterable[str], keys: Iterable[str]) -> Callable[[str], list[int]]:
    """The places of a key among `keys`. Only the `wanted` are kept: a few labels may stand beside a million items."""
    first = dict.fromkeys(wanted, -1)
    several: dict[str, list[int]] = {}
    for place, key in enumerate(keys):
        if first.get(key) == -1:
            first[key] = place
        elif key in first:
            several.setdefault(key, [first[key]]).append(place)
    return lambda key: several.get(key) or ([] if first[key] == -1 else [first[key]])


def _unescaped(text: str) -> str:
    """Our own CSV files put an apostrophe before an id that a spreadsheet would run as a formula."""
    return text[1:].strip() if re.match(r"'+ *[-=+@\t\r\n＝＋－＠]", text) else text


def joined(columns: Sequence[Sequence[str]]) -> list[str]:
    """Several columns as one text an item. A gap in any of them leaves the item without a label."""
    if len(columns) == 1:
        return [cell.strip() for cell in columns[0]]
    return [
        "" if any(is_missing(c.strip()) for c in row) else SEPARATOR.join(row)
        for row in zip(*columns, strict=True)
    ]
