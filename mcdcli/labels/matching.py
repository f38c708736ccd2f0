"""Where labels come from: a column, folders or files."""

import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.inputs.source import InMemory
from mcdcli.labels.file import LabelFile, joined
from mcdcli.labels.merging import merged_column, merged_labels
from mcdcli.labels.options import TABLE_SUFFIXES, Files
from mcdcli.labels.picks import PICKED, picks_in
from mcdcli.labels.segmentation.masks import Masks
from mcdcli.labels.values import some_of
from mcdcli.records import Array
from mcdcli.results.row_marks import RowMarks
from mcdcli.results.versions import are_segmentations
from mcdcli.settings.declarations import FOLDERS
from mcdcli.tasks import Task


@dataclass(frozen=True)
class Matched:
    texts: list[str]  # for each item, its label as written; empty where it has none
    groups: list[str] | None = None
    unmatched: list[str] = field(default_factory=list)  # ids of labels that fit no item
    ambiguous: list[str] = field(default_factory=list)  # and of those that fit several by file name
    cases: list[str] | None = None  # as written, if the files name them
    picked: list[bool] | None = None  # for a spot check, if only those count
    reviewed_until: float = math.nan  # the time of the latest review, in seconds


class Labels:
    """`--labels` with its companions: columns of the input table, the parent folders' names, or files."""

    def __init__(
        self,
        given: str | Files | InMemory | list[str],
        label_column: str | None = None,
        id_column: str | None = None,
        group: str | None = None,
        has_columns: bool = True,
        items_id_column: str | None = None,
        masks: Masks | None = None,
    ) -> None:
        """Beside `masks`, any files only name cases and groups."""
        self.masks = masks
        self.by_position = given if isinstance(given, list) else None
        self.given = "labels" if isinstance(given, list) else str(given)
        self.given = some_of(given, 3) if isinstance(given, Files) else self.given
        self.files = label_files(given, label_column, id_column, items_id_column)
        self.columns: tuple[str, ...] = ()  # of the input table
        self.case: str | None = None  # the files' column that names the cases
        self.marks: RowMarks | None = None  # of the items,
        self.readout: Task | None = None  # and of their model, once `gather` has scored them
        self._group, self.exports = group, list[LabelFile]()
        if not self.files and (label_column or id_column):
            raise UsageError(
                f"--label-column and --label-id-column describe a labels file, and {self.given} is none."
            )
        if not self.files and isinstance(given, str) and given != FOLDERS:
            if not has_columns:
                raise UsageError(
                    f"--labels {given} is no file, and images have no columns. Name a CSV of ids and labels, or "
                    "write --labels folders to take each image's label from the name of its folder. For "
                    "segmentation, name the folder of masks."
                )
            self.columns = _split(given)
        self.not_features = self.columns + _split(label_column or "")
        self._group_in_file = bool(group and self.have(group))
        self.group_column = None if self._group_in_file or group == FOLDERS else group
        if self.group_column and not has_columns:
            known = (
                f" of {self.given} ({', '.join(self.files[0].columns[:12])})"
                if self.files
                else " of a labels file"
            )
            raise UsageError(f"--group {shlex.quote(str(group))} must be a column{known}, or folders.")

    def have(self, column: str) -> bool:
        return any(file.has(column) for file in self.files)

    def keep_spot_checks(self) -> None:
        """Of a reviewer's export, only the rows picked at random are a fair sample."""
        exports, has_picks = (
            [file for file in self.files if file.holds_referred_only and not self.masks],
            False,
        )
        self.exports = list(map(copy, exports))  # with all their labels
        for file in exports:
            cells = file.column(PICKED, "") if file.has(PICKED) else [""] * len(file.texts)
            picked = [cell.lower() == "true" for cell in cells]
            file.texts = [text if is_pick else "" for text, is_pick in zip(file.texts, picked, strict=True)]
            has_picks |= any(picked)
        if self.exports and not has_picks:
            raise UsageError(
                f"{self.exports[0].path} is a reviewer's export: it holds referred items only, and says nothing "
                "of those that were let through. Calibrate on a random sample of all items, referred or not; "
                "score --spot-check puts one into the review."
            )

    def match(
        self,
        ids: Sequence[str],
        paths: Sequence[str] | None,
        kept: Mapping[str, list[str]],
        check: Callable[[LabelFile, Matched], None] = lambda *_: None,
        figures: Array | None = None,
    ) -> Matched:
        """`kept` holds the input's `columns` and `group_column`. `check` may refuse what one file gives.

        For `figures`, see `LabelFile.rows_of`.
        """
        groups = kept[self.group_column] if self.group_column else None
        if self._group == FOLDERS and not self._group_in_file:
            groups = folder_names(paths, "--group")
        if self.masks and not self.files:
            return Matched([], groups)
        if self.by_position is not None:
            if len(self.by_position) != len(ids):
                raise UsageError(
                    f"There are {len(self.by_position):,} labels for {len(ids):,} items; give one each."
                )
            return Matched(self.by_position, groups)
        if not self.files:
            columns = [kept[name] for name in self.columns]
            return Matched(joined(columns) if columns else folder_names(paths, "--labels"), groups)
        rows, unmatched, ambiguous = [], list[str](), list[str]()
        for file in () if self.masks else self.files:
            found, strays, unsure = file.rows_of(ids, paths, figures=figures, marks=self.marks)
            check(file, Matched(["" if at is None else file.texts[at] for at in found], None, strays, unsure))
            rows.append(_as_array(found))
            unmatched, ambiguous = unmatched + strays, ambiguous + unsure
        texts, times = merged_labels(() if self.masks else self.files, rows, ids, self.readout)
        if not any(texts) and not are_segmentations(figures) and not set(unmatched).isdisjoint(ids):
            raise UsageError(
                f"The labels in {self.given} were given to other items than these, which only have the same ids. "
                "Give the inputs that were reviewed."
            )

        def cells(name: str) -> list[str]:
            return merged_column(self.files, name, lambda file: self._any_rows(file, ids, paths))

        return Matched(
            texts,
            cells(self._group) if self._group and self._group_in_file else groups,
            unmatched,
            ambiguous,
            cells(self.case) if self.case else None,
            reviewed_until=float(np.fmax.reduce(times)),
        )

    def with_picks(
        self, matched: Matched, ids: Sequence[str], paths: Sequence[str] | None, figures: Array, draws: Array
    ) -> Matched:
        """Also gives the picks that no export marks their labels back; see `picks_in`."""
        marked, lost = picks_in(self.exports, lambda file: self._any_rows(file, ids, paths), draws)
        matched = replace(matched, picked=(marked | lost).tolist())
        if not lost.any():
            return matched
        rows = [
            _as_array(file.rows_of(ids, paths, figures=figures, marks=self.marks)[0]) for file in self.exports
        ]
        texts, times = merged_labels(
            self.exports, [np.where(lost, each, -1) for each in rows], ids, self.readout
        )
        return replace(
            matched,
            texts=[own or found for own, found in zip(matched.texts, texts, strict=True)],
            reviewed_until=float(np.fmax.reduce(times, initial=matched.reviewed_until)),
        )

    def _any_rows(self, file: LabelFile, ids: Sequence[str], paths: Sequence[str] | None) -> Array:
        return _as_array(file.rows_of(ids, paths, must_agree=False, marks=self.marks)[0])


def label_files(
    given: object, label_column: str | None, id_column: str | None, items_id_column: str | None = None
) -> list[LabelFile]:
    """None where `given` names columns or folders, or holds the labels themselves."""
    tables: list[Path | InMemory] = [given] if isinstance(given, InMemory) else []
    for name in given if isinstance(given, Files) else [given] if isinstance(given, str) else ():
        if (path := Path(name).expanduser()).exists() and not path.is_dir() and given != FOLDERS:
            tables.append(path)
        elif path.suffix.lower() in TABLE_SUFFIXES or isinstance(given, Files):
            raise UsageError(f"--labels {name}: there is no such file.")
    return [LabelFile(each, _split(label_column or ""), id_column, items_id_column) for each in tables]


def _as_array(rows: Sequence[int | None]) -> Array:
    return np.array([-1 if row is None else row for row in rows], np.intp)


def _split(names: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in names.split(",") if name.strip())


def folder_names(paths: Sequence[str] | None, flag: str) -> list[str]:
    if paths is None:
        raise UsageError(f"{flag} folders is for images; for a table, name a column.")
    return [os.path.basename(os.path.dirname(os.path.abspath(each))) for each in paths]
