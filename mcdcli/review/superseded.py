"""The referrals and positives that leave the page unseen, since their item was scored anew."""

from collections import defaultdict

import numpy as np

from mcdcli.errors import warn
from mcdcli.results.contents import contents_of
from mcdcli.results.table import Results
from mcdcli.types import Array


def count_superseded(results: Results, old: Array, done: Array, listed: Array) -> tuple[int, int]:
    """Warn of the `old` rows (N,) that nobody will see, and count the referrals and the other positives.

    A picture or row counts once, however often it was scored. It is not lost if it is still `listed` (N,) under
    a later score, or if it or a later version is `done` (N,).
    """
    names, histories = set(results.texts("id", np.flatnonzero(old))), defaultdict(list)
    for row, name in enumerate(results.ids if names else ()):
        if name in names:
            histories[name].append(row)
    contents = contents_of(results, (row for rows in histories.values() for row in rows))
    referred, referrals, positives = results.referrals, list[str](), list[str]()
    for name, rows in histories.items():
        graded = [row for row in rows if done[row]]
        # The next row with the same number may be another patient's.
        settled = -1 if results.marks.are_numbered else max(graded, default=-1)
        seen = {contents.get(row, row) for row in rows if done[row] or listed[row]}
        unseen = [row for row in rows if old[row] and row > settled]
        were_referred = {contents.get(row, row) for row in unseen if referred[row]}
        for content in {contents.get(row, row) for row in unseen} - seen:
            (referrals if content in were_referred else positives).append(name)
    for kind, lost in (("referral", referrals), ("positive", positives)):
        if lost:
            warn(
                f"{len(lost):,} older {kind}{'s are' if len(lost) > 1 else ' is'} left out, such as {lost[0]}, as "
                f"the item was scored anew before its review. See the rows of {results.file} where current is false."
            )
    return len(referrals), len(positives)
