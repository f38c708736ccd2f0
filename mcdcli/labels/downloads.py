"""Which grades in the review page's downloads are evidence: those given on something, and without the answer."""

from collections.abc import Sequence

import numpy as np

from mcdcli.errors import warn
from mcdcli.labels.file import LabelFile
from mcdcli.labels.values import is_answer
from mcdcli.results.versions import VERSION_COLUMN
from mcdcli.tasks import Task
from mcdcli.types import Array
from mcdcli.upgrade.grades import blind_labels, was_on_nothing

_PICKED = "spot_check"
_BLIND = "blind_label"


def graded_on_nothing(file: LabelFile, task: Task | None) -> list[int]:
    """Return the rows whose label was given although the page could not show the item."""
    # Other programs write downloads too, but not with all of the page's columns.
    if not (file.is_download and all(map(file.has, ("reason", VERSION_COLUMN, "retake")))):
        return []
    lines = zip(file.texts, file.column("reason"), file.column(VERSION_COLUMN), strict=True)
    return [
        row
        for row, (text, reason, version) in enumerate(lines)
        if is_answer(text, task) and was_on_nothing(reason, version, bool(task and task.per_pixel))
    ]


def counting_labels(
    files: Sequence[LabelFile], rows: Sequence[Array], task: Task | None
) -> list[tuple[list[str], Array]]:
    """Return each file's labels, and the row (N,) that counts for each item, or -1.

    A spot check's first blind grade overrides all other downloads, since a later one may know the model's answer.
    """
    rows = [_without_unseen(file, found, task) for file, found in zip(files, rows, strict=True)]
    blind = [_blind_labels(file, task) for file in files]
    is_blind = [np.array([*map(bool, each), False])[found] for each, found in zip(blind, rows, strict=True)]
    times = [
        np.array([*file.review_times(np.nan), np.nan])[found] for file, found in zip(files, rows, strict=True)
    ]
    has_blind = np.any(is_blind, axis=0)
    first = np.fmin.reduce(np.where(is_blind, times, np.nan), initial=np.nan)
    counting = []
    for at, file in enumerate(files):
        is_overridden = has_blind & (~is_blind[at] | (times[at] > first)) & file.is_download
        texts = [own or text for own, text in zip(blind[at], file.texts, strict=True)]
        counting.append((texts, np.where(is_overridden, -1, rows[at])))
    return counting


def _without_unseen(file: LabelFile, found: Array, task: Task | None) -> Array:
    is_unseen = np.isin(found, graded_on_nothing(file, task))
    if count := int(is_unseen.sum()):
        warn(
            f"{count:,} of the labels in {file.path} {'are' if count > 1 else 'is'} left out, such as that of "
            f"{file.ids[found[is_unseen][0]]}: the page had no picture to show. Grade such items on one that has."
        )
    return np.where(is_unseen, -1, found)


def _blind_labels(file: LabelFile, task: Task | None) -> list[str]:
    """Return the label that each row had when the model's answer showed. Empty where it never was hidden."""
    if not (file.is_download and file.has(_PICKED)) or file.label_columns[0].lower() != "label":
        return [""] * len(file.texts)
    labels = file.column(_BLIND) if file.has(_BLIND) else blind_labels(file.texts, file.column(_PICKED))
    return [each if is_answer(each, task) else "" for each in labels]
