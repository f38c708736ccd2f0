"""Where labels come from: a column, folders or files."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcdcli.errors import UsageError
from mcdcli.inputs.source import InMemory
from mcdcli.labels.file import LabelFile, joined

FOLDERS = "folders"
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx"}


@dataclass(frozen=True)
class Matched:
    texts: list[str]  # for each item, its label as written; empty where it has none
    groups: list[str] | None
    unmatched: list[str] = field(default_factory=list)  # ids of labels that fit no item
    ambiguous: list[str] = field(default_factory=list)  # and of those that fit several by file name


class Labels:
    """`--labels` with its companions: columns of the input table, the parent folders' names, or a file."""

    def __init__(
        self,
        given: str | InMemory | list[str],
        label_column: str | None = None,
        id_column: str | None = None,
        group: str | None = None,
        has_columns: bool = True,
        items_id_column: str | None = None,
    ) -> None:
        self.by_position = given if isinstance(given, list) else None
        self.given, self._group = "labels" if isinstance(given, list) else str(given), group
        self.file: LabelFile | None = None
        self.columns: tuple[str, ...] = ()  # of the input table
        path, named = Path(self.given).expanduser(), isinstance(given, str) and given != FOLDERS
        if isinstance(given, InMemory) or (named and path.exists() and not path.is_dir()):
            table = given if isinstance(given, InMemory) else path
            self.file = LabelFile(table, _split(label_column or ""), id_column, items_id_column)
        elif named and path.suffix.lower() in _TABLE_SUFFIXES:
            raise UsageError(f"--labels {given}: there is no such file.")
        elif label_column or id_column:
            raise UsageError(
                f"--label-column and --label-id-column describe a labels file, and {self.given} is none."
            )
        elif named and not has_columns:
            raise UsageError(
                f"--labels {given} is no file, and images have no columns. Name a CSV of ids and labels, or "
                "write --labels folders to take each image's label from the name of its folder."
            )
        elif named:
            self.columns = _split(self.given)
        self.not_features = self.columns + _split(label_column or "")
        self._group_in_file = bool(self.file and group and self.file.has(group))
        self.group_column = None if self._group_in_file or group == FOLDERS else group
        if self.group_column and not has_columns:
            known = f" of {given} ({', '.join(self.file.columns[:12])})" if self.file else " of a labels file"
            raise UsageError(f"--group {group} must be a column{known}, or folders.")

    def match(
        self, ids: Sequence[str], paths: Sequence[str] | None, kept: Mapping[str, list[str]]
    ) -> Matched:
        """`kept` holds the input's `columns` and `group_column`."""
        groups = kept[self.group_column] if self.group_column else None
        if self._group == FOLDERS and not self._group_in_file:
            groups = _folder_names(paths, "--group")
        if self.by_position is not None:
            return Matched(self.by_position, groups)
        if self.file is None:
            texts = (
                joined([kept[name] for name in self.columns])
                if self.columns
                else _folder_names(paths, "--labels")
            )
            return Matched(texts, groups)
        rows, unmatched, ambiguous = self.file.rows_of(ids, paths)
        if self._group and self._group_in_file:
            column = self.file.column(self._group, "--group")
            groups = ["" if row is None else column[row] for row in rows]
        return Matched(
            ["" if row is None else self.file.texts[row] for row in rows], groups, unmatched, ambiguous
        )


def _split(names: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in names.split(",") if name.strip())


def _folder_names(paths: Sequence[str] | None, flag: str) -> list[str]:
    if paths is None:
        raise UsageError(f"{flag} folders is for images; for a table, name a column.")
    return [os.path.basename(os.path.dirname(os.path.abspath(each))) for each in paths]
