"""Find the items that the ids in a labels file name: by id, by path, or by file name."""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from mcdcli.inputs.folders import id_of
from mcdcli.labels.file import LabelFile, unescaped
from mcdcli.labels.values import composed
from mcdcli.results.private_paths import is_shortened, shortened

_NONE = -1


class NamedItems(Mapping[int, list[int]]):
    """The items that each row names. Nearly always that is one, and a million lists would take 200 MB."""

    def __init__(self, rows: int) -> None:
        self._rows, self._first = array("q"), array("q", [_NONE]) * rows
        self._several: dict[int, list[int]] = {}

    def add(self, row: int, items: list[int]) -> None:
        self._rows.append(row)
        self._first[row] = items[0]
        if len(items) > 1:
            self._several[row] = items

    def __getitem__(self, row: int) -> list[int]:
        if self._first[row] == _NONE:
            raise KeyError(row)
        return self._several.get(row) or [self._first[row]]

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


class IdMatch(NamedTuple):
    named: NamedItems
    unmatched: list[str]  # the ids of the rows that name no item
    ambiguous: list[str]  # and of those that name several by file name


class _Key(NamedTuple):
    """One way to compare a label's id with the items."""

    of_items: Callable[[], Sequence[str]]
    of_label: Callable[[str], str] = str
    is_file_name: bool = False  # files in different folders may share it


def match_ids(file: LabelFile, ids: Sequence[str], paths: Sequence[str] | None) -> IdMatch:
    """Return the items that each labelled row names. `file` is left on the first column of ids that fits."""
    for column in file.id_candidates:
        file.use_id_column(column)
        found = _match_column(file, _keys(file, ids, paths))
        if found.named or found.ambiguous:
            break
    return found


def _match_column(file: LabelFile, keys: Sequence[_Key]) -> IdMatch:
    named, ambiguous = NamedItems(len(file.ids)), list[int]()
    left = [row for row, text in enumerate(file.texts) if text]
    for key in keys:
        if not left:
            break
        wanted, spelled = [key.of_label(file.ids[row]) for row in left], key.of_items()
        items_of = _index(map(composed, wanted), map(composed, spelled))
        waiting = []
        for row, text in zip(left, wanted, strict=True):
            items = items_of(composed(text))
            if len(items) > 1 and not key.is_file_name:  # two Unicode forms of one name may be two items
                items = [item for item in items if spelled[item] == text] or items
            if not items:
                waiting.append(row)
            elif key.is_file_name and len(items) > 1:
                ambiguous.append(row)
            else:
                named.add(row, items)
        left = waiting
    return IdMatch(named, [file.ids[row] for row in left], [file.ids[row] for row in sorted(ambiguous)])


def _keys(file: LabelFile, ids: Sequence[str], paths: Sequence[str] | None) -> list[_Key]:
    """List the ways to compare, the most exact first."""
    keys = [_Key(lambda: [each.strip() for each in ids], of_label) for of_label in (str, unescaped)]
    if has_shortened := any(map(is_shortened, file.ids)):
        keys.append(_Key(lambda: list(map(shortened, ids))))
    if paths is None:
        return keys
    folder, real = os.path.dirname(str(file.path)), cache(os.path.realpath)

    def located(path: str) -> str:
        """Follow links to folders, but not to files: data sets link many names to one file."""
        parent, name = os.path.split(path)
        return os.path.join(real(parent), name)

    def beside_file(text: str) -> str:
        return located(os.path.join(folder, text.replace("\\", "/").replace("\0", "")))

    if has_shortened:  # these pictures may have been named in another way when they were scored
        keys.append(_Key(lambda: [shortened(id_of(os.path.abspath(each))) for each in paths]))
        keys.append(_Key(lambda: [shortened(id_of(located(each))) for each in paths]))
    # An id with a folder in it never matches by name alone: train/001.jpg is not test/001.jpg.
    return [
        *keys,
        _Key(lambda: list(map(located, paths)), beside_file),
        _Key(lambda: list(map(os.path.basename, paths)), is_file_name=True),
        _Key(lambda: [os.path.splitext(os.path.basename(each))[0] for each in paths], is_file_name=True),
    ]


def _index(wanted: Iterable[str], keys: Iterable[str]) -> Callable[[str], list[int]]:
    """Return a function that gives a key's places among `keys`.

    Only the `wanted` are indexed, since a few labels may stand beside a million items.
    """
    first = dict.fromkeys(wanted, -1)
    several: dict[str, list[int]] = {}
    for place, key in enumerate(keys):
        if first.get(key) == -1:
            first[key] = place
        elif key in first:
            several.setdefault(key, [first[key]]).append(place)
    return lambda key: several.get(key) or ([] if first[key] == -1 else [first[key]])
