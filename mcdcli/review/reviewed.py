"""What the files of `report --reviewed` say: which rows have a grade, and which pictures are to be taken again."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcdcli.labels.downloads import graded_on_nothing
from mcdcli.labels.file import LabelFile
from mcdcli.labels.matcher import ResultsMatcher
from mcdcli.labels.values import is_answer
from mcdcli.results.table import Results
from mcdcli.results.versions import Version
from mcdcli.review.options import ReportOptions
from mcdcli.types import Array

CANNOT_TELL = "?"  # the page's label for an item that was looked at and could not be judged
TO_RETAKE = ("unreadable", "quality")
_WITHDRAWN = "withdrawn"


class Request(NamedTuple):
    """A line of a download that asks for a retake."""

    id: str
    time: float
    version: Version
    rows: list[int]  # those of the results that it was given to
    is_last: bool = True  # no other picture with this id was graded later


@dataclass(frozen=True)
class Reviewed:
    times: Array  # (N,) of each row's last grade; inf if its file does not say, and -inf without one
    requests: list[Request]  # that no later line about the same picture overrides
    matcher: ResultsMatcher

    @property
    def done(self) -> Array:
        """(N,) bool: the rows with a grade. One that has changed since, as a retaken photo has, has none."""
        return self.times > -math.inf


def read_reviewed(results: Results, options: ReportOptions, paths: list[str] | None) -> Reviewed:
    """Read the files. `paths` are the pictures that the page is to show."""
    matcher, times = ResultsMatcher(results, paths), np.full(len(results), -math.inf)
    requests: dict[tuple[str, int, str], Request] = {}
    last: dict[tuple[str, int], dict[str, float]] = defaultdict(
        dict
    )  # each picture's last grade, by its place
    for path in options.reviewed:
        file = LabelFile(path, id_column=options.label_id_column)
        lines, when = matcher.match(file).rows, file.review_times(math.inf)
        judged = np.array(
            [
                bool(text) if file.is_download else text == CANNOT_TELL or is_answer(text, results.task)
                for text in file.texts
            ],
            bool,
        )
        if results.task.per_pixel:  # audit leaves these verdicts out
            judged[graded_on_nothing(file, results.task)] = False
        times = np.maximum(times, np.append(np.where(judged, when, -math.inf), -math.inf)[lines])
        for line, version, asks in _retake_lines(file):
            name, pictures = file.ids[line], last[file.ids[line], version.row]
            if when[line] >= pictures.get(version.file, -math.inf):
                pictures[version.file] = when[line]
                if asks:
                    rows = np.flatnonzero(lines == line).tolist()
                    requests[name, version.row, version.file] = Request(name, when[line], version, rows)
    standing = [
        each._replace(is_last=each.time == max(last[name, place].values()))
        for (name, place, picture), each in requests.items()
        if each.time == last[name, place][picture]
    ]
    return Reviewed(times, standing, matcher)


def _retake_lines(file: LabelFile) -> Iterator[tuple[int, Version, bool]]:
    """Yield each graded line of a download, with its version and whether it asks for a retake."""
    if not (file.is_download and file.has("retake")):
        return
    reasons = file.column("reason") if file.has("reason") else [""] * len(file.ids)
    cells = zip(file.texts, file.column("retake"), reasons, file.versions(), strict=True)
    for line, (label, retake, reason, version) in enumerate(cells):
        # Neither the model nor the reviewer could use such a picture.
        is_useless = label == CANNOT_TELL and reason in TO_RETAKE and retake != _WITHDRAWN
        if label:
            yield line, version or Version(), retake.lower() == "true" or is_useless
