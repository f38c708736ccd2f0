"""Follows each retake, whether a reviewer or a check asked for it, until another picture has taken its place.

A picture is replaced by a new one of the same name, or of that name with a counter. Any other new picture of its case
may be the other eye, so it is shown, and the reviewer says whether the request is met.
"""

import math
import os
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mcdcli.errors import warn
from mcdcli.inputs.file_types import IMAGE_SUFFIXES, suffix_of
from mcdcli.results.contents import contents_of
from mcdcli.results.private_paths import shortened
from mcdcli.results.table import Results
from mcdcli.review.reviewed import TO_RETAKE, Request, Reviewed
from mcdcli.scoring.tally import counted
from mcdcli.types import Array

_COUNTER = re.compile(r"( ?\(\d+\)|[ _-]+(\d{1,2}|retake\d*))$", re.IGNORECASE)


@dataclass
class Retakes:
    """Rows of the results, by where their retake stands."""

    # When a reviewer asked for each, in seconds; NaN where only a check has.
    awaited: dict[int, float] = field(default_factory=dict)
    # The rows with no grade that took a picture's place, with its id; and the rows of such pictures.
    replacements: dict[int, str] = field(default_factory=dict)
    replaced: set[int] = field(default_factory=set)
    # The rows with no grade that have joined the case of an awaited row since, with that row.
    newcomers: dict[int, int] = field(default_factory=dict)

    def page_data(self, rows: Array) -> dict[str, Any]:
        """Return what `retakes.js` reads, by each row's place on the page."""
        place = {row: at for at, row in enumerate(rows.tolist())}
        asked = {row: when if math.isfinite(when) else None for row, when in self.awaited.items()}
        parts: dict[str, dict[int, Any]] = {
            "awaited": asked,
            "replacements": self.replacements,
            "newcomers": {row: place[other] for row, other in self.newcomers.items()},
        }
        return {"faults": TO_RETAKE} | {
            name: {place[row]: each for row, each in part.items() if row in place}
            for name, part in parts.items()
        }


def follow_retakes(results: Results, reviewed: Reviewed, recent: Array, paths: list[str] | None) -> Retakes:
    """Find what has become of each retake. What a reviewer asked for is followed however old it is."""
    follower = _Follower(results, reviewed, paths)
    follower.follow_checks(recent)
    lost = [each.id for each in reviewed.requests if not follower.follow_request(each)]
    if lost:
        warn(
            f"These results lack the pictures of {counted(len(lost), 'requested retake')}, such as {lost[0]}. "
            "Score with --incremental and give each picture an id of its own; or, once they are taken, delete "
            "their lines from the downloads."
        )
    return follower.found


class _Follower:
    def __init__(self, results: Results, reviewed: Reviewed, paths: list[str] | None) -> None:
        self._results, self._reviewed, self._paths = results, reviewed, paths
        self._done, self.found = reviewed.done, Retakes()

    def follow_checks(self, recent: Array) -> None:
        """Follow the pictures that a check found poor or unreadable, and that nobody has graded."""
        results, done = self._results, self._done
        is_poor = np.isin(results.reasons, TO_RETAKE) & ~done
        histories = [
            self._rows_of[name] for name in dict.fromkeys(map(self._id, np.flatnonzero(is_poor).tolist()))
        ]
        contents = contents_of(results, (row for rows in histories if len(rows) > 1 for row in rows))
        for rows in histories:
            for row in (each for each in rows if results.standing[each]):
                own = contents.get(row, row)
                earlier = [old for old in rows if not results.standing[old] and contents.get(old, old) != own]
                if earlier and is_poor[earlier[-1]] and not results.marks.are_numbered:
                    self._replace(self._id(row), [each for each in earlier if is_poor[each]], [row], recent)
                if not is_poor[row]:
                    continue
                if namesakes := self._renamed(self._id(row), self._arrival(row)):
                    self._replace(self._id(row), [row], namesakes, recent)
                elif not recent[row]:  # a recent one is on the page as a referral
                    self.found.awaited[row] = math.nan

    def follow_request(self, request: Request) -> bool:
        """Follow a reviewer's request. Return False if it is open and the results know nothing of it."""
        rows = self._rows_of.get(self._id(request.rows[0]) if request.rows else request.id, [])
        latest = [row for row in rows if self._results.standing[row]] or rows[-1:]
        is_same = self._reviewed.matcher.is_picture
        own = [row for row in latest if row in request.rows or is_same(row, request.version)]
        if any(self._reviewed.times[row] > request.time for row in own) or not (own or request.is_last):
            return True
        if not own and self._results.marks.are_numbered:  # the next with that number may be another patient
            return False
        since = max([request.time, *map(self._arrival, own)])
        if new := (self._renamed(request.id, since) if own or not latest else latest):
            self._replace(request.id, own, new)
            return True
        for row in own:
            self.found.awaited[row] = request.time
            mates = (each for each in self._case_of(row) if not self._done[each])
            self.found.newcomers |= {each: row for each in mates if self._arrival(each) > since}
        return bool(own)

    def _replace(self, name: str, old: list[int], new: list[int], wanted: Array | None = None) -> None:
        self.found.replaced.update(old)
        waiting = (row for row in new if not self._done[row] and (wanted is None or wanted[row]))
        self.found.replacements |= dict.fromkeys(waiting, name)

    def _renamed(self, name: str, since: float) -> list[int]:
        """Return the first row, if any, that came after `since` with this name and a counter or another suffix."""
        old, cases = self._rows_of.get(name), self._results.cases
        alike = self._by_stem.get(_stem(self._results.ids[old[-1]] if old else name), [])
        if old and cases:
            alike = [row for row in alike if cases[row] in (cases[old[-1]], "")]
        return sorted((row for row in alike if self._arrival(row) > since), key=self._arrival)[:1]

    def _arrival(self, row: int) -> float:
        """Return when this id was first scored, or else when its file was written. NaN if neither is known."""
        if self._results.has_times:
            return float(self._results.times[self._rows_of[self._id(row)]].min())
        return (
            os.path.getmtime(path) if self._paths and os.path.isfile(path := self._paths[row]) else math.nan
        )

    def _id(self, row: int) -> str:
        return self._ids[row]

    def _case_of(self, row: int) -> list[int]:
        return self._members.get(self._results.cases[row], []) if self._results.cases else []

    @cached_property
    def _ids(self) -> list[str]:
        """The ids as a download has them."""
        return list(map(shortened, self._results.ids))

    @cached_property
    def _rows_of(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for row, name in enumerate(self._ids):
            found[name].append(row)
        return found

    @cached_property
    def _members(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for row, name in enumerate(self._results.cases or ()):
            if name and self._results.current[row]:
                found[name].append(row)
        return found

    @cached_property
    def _by_stem(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for row in np.flatnonzero(self._results.current).tolist():
            stem = _stem(self._results.ids[row])
            for each in {stem, _COUNTER.sub("", stem)}:
                found[each].append(row)
        return found


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0] if suffix_of(name) in IMAGE_SUFFIXES else name
