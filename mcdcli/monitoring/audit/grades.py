"""What the labels say of each row of the results."""

import os
from collections.abc import Sequence

import numpy as np

from mcdcli.errors import UsageError, warn
from mcdcli.inputs.ids import look_like_pictures, path_of
from mcdcli.inputs.source import InMemory
from mcdcli.inputs.tables.opening import float_columns
from mcdcli.labels.file import LabelFile, joined
from mcdcli.labels.given import labels_in_memory
from mcdcli.labels.graded import label_rows
from mcdcli.labels.matching import label_files
from mcdcli.labels.merging import merged_column, merged_labels
from mcdcli.labels.numbers import Notation
from mcdcli.labels.options import Files, LabelOptions
from mcdcli.labels.values import is_answer
from mcdcli.records import Array
from mcdcli.results.table import Results


class Grades:
    """`texts` are the rows' labels as written, and `times` (N,) when they were reviewed, or NaN."""

    def __init__(self, results: Results, options: LabelOptions) -> None:
        self._results, given = results, options.labels
        if given is not None and not isinstance(given, str | Files):
            given = labels_in_memory(given, [""])
        self._files = label_files(given, options.label_column, options.label_id_column)
        self.texts, self.times = [""] * len(results), np.full(len(results), np.nan)
        self.notation = Notation()
        self._paths: list[str] | None = None
        if self._files:
            self._from_files()
        elif options.label_column or options.label_id_column:
            raise UsageError(
                "--label-column and --label-id-column describe a labels file; name one with --labels."
            )
        elif isinstance(given, str):
            columns = [self._results.cells(name.strip()) for name in given.split(",")]
            if None in columns and results.task == "segmentation" and os.path.isdir(given):
                raise UsageError(
                    f"--labels {given} is a folder, and audit takes a reviewer's verdicts: the review page's "
                    "download. To hold the policy against masks, use evaluate."
                )
            if None in columns:
                raise UsageError(
                    f"--labels {given} is no file, and no column of the results. Name a CSV of labels."
                )
            self.texts = joined([each or [] for each in columns])

    def answered(self, classes: Sequence[str]) -> Array:
        """(N,) the rows that have a label."""
        answers = {text for text in set(self.texts) if is_answer(text, classes)}
        return np.fromiter((text in answers for text in self.texts), bool, len(self.texts))

    def column(self, name: str) -> list[str] | None:
        """Of the results, or else of the labels. None if neither has it."""
        return self._results.cells(name) or merged_column(self._files, name, self._rows_in) or None

    def _from_files(self) -> None:
        ids, first = self._results.ids, min(self._files, key=lambda each: each.is_download)
        self._paths = list(map(path_of, ids)) if look_like_pictures(ids) else None
        for file in self._files:  # as in evaluate, a table of truths may go by a column of ids that counts
            file.id_is_given |= self._results.record.has_ids and not (file.is_download or file.counts_rows)
        rows = list(map(self._rows_in, self._files))
        self.texts, self.times = merged_labels(self._files, rows, ids, self._results.record.readout)
        if not float_columns(first.path if isinstance(first.path, InMemory) else str(first.path)):
            self.notation = Notation(delimiter=first.delimiter)
        if not any(self.texts) and any(any(file.texts) for file in self._files):
            warn("No label belongs to a row of these results. Check the files, and --label-id-column.")

    def _rows_in(self, file: LabelFile) -> Array:
        return label_rows(self._results, file, self._paths, must_agree=True)
