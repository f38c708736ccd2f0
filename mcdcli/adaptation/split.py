"""Divides the labelled items into those to learn from and those to set aside for `calibrate`.

Items that tell of each other form a bundle: those of a case, copies, and those with one id. A bundle is never divided.
Only bundles that were drawn at random are set aside, and by their checksums alone, so they stay a random sample.
"""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mcdcli.adaptation.examples import Examples
from mcdcli.adaptation.options import MOST_SET_ASIDE
from mcdcli.calibration.adapting import USUAL_SET_ASIDE
from mcdcli.calibration.independence import refuse_near_copies
from mcdcli.cases.grouping import Cases, shuffled
from mcdcli.errors import UsageError, warn
from mcdcli.labels.copies import beyond_chance, originals
from mcdcli.labels.resaved import landmarks_of
from mcdcli.models.adapted import Landmarks
from mcdcli.scoring.learnt import NEW, REFERRAL, SAMPLE, Learnt, name_checksums, with_ids
from mcdcli.types import Array

# Of the distinct rows. With more repeated, even a row that stands alone may come again, and so goes by its id too.
# A row's number is a poor id, since an edit moves it, so there the limit is higher.
_FEW_REPEATED, _FEW_WITHOUT_IDS = 0.01, 0.1


@dataclass(frozen=True)
class Split:
    """Of N examples."""

    lesson: Array  # the places of those to train on, in an order that the input's has no part in
    bundles: Cases  # of those
    codes: Array  # (N,) NEW for those that are set aside, or else why they are learnt from
    was_learnt: Array  # (N,) bool: by the model that was given
    set_aside: int
    checksums: Array  # (N, 4): see `checksums_of`; then of the case, and of an unread item's id
    common: Array  # checksums of the rows that go by their id too
    landmarks: Landmarks | None

    def stored(self, earlier: Learnt | None) -> dict[str, Any]:
        """Return the checksums for the new file. What an earlier head learnt from has been looked at, too."""
        found = {
            name: self.checksums[self.codes == code]
            for name, code in (("sample", SAMPLE), ("referrals", REFERRAL))
        }
        found["common"] = self.common
        every = {
            name: np.union1d(each, getattr(earlier, name) if earlier else each)
            for name, each in found.items()
        }
        stored = {name: each[each != 0].astype("<u8").tobytes() for name, each in every.items()}
        landmarks = filter(None, (self.landmarks, *(earlier.landmarks if earlier else ())))
        return {**stored, "landmarks": tuple(landmarks)}


def split_examples(
    examples: Examples, drawn: Array, share: float | None, earlier: Learnt | None, seed: int
) -> Split:
    """Set a share of the `drawn` (N,) examples aside. Those that an `earlier` head learnt from cannot be."""
    ids, plain, count = examples.ids, examples.readings.checksums, len(examples.rows)
    is_read, is_common = plain[:, 0] != 0, _common_rows(examples)
    own = np.where(is_common[:, None], with_ids(plain, ids), plain)
    of_cases, of_ids = name_checksums("case", examples.cases or [""] * count), name_checksums("id", ids)
    checksums = np.column_stack([own, of_cases, np.where(is_read, 0, of_ids)])
    bundles = _bundles([own[:, 0], of_cases, of_ids if examples.listed.has_ids else of_cases])
    is_first = originals(own[:, 0].view(np.int64), is_read) == np.arange(count)
    _warn_of_copies(examples, is_first)
    refuse_near_copies(ids, examples.readings.cells, is_read & is_first, bundles, examples.cases is not None)

    before = np.full(count, NEW)
    if earlier:
        before = earlier.of_checksums(plain, lambda places: [ids[at] for at in places])
        before = bundles.whole(np.maximum(before, earlier.of_names("case", examples.cases or [""] * count)))
    counted = bundles.whole(drawn) & is_first
    wanted = round((USUAL_SET_ASIDE if share is None else share) * counted.sum())
    wanted = min(wanted, MOST_SET_ASIDE) if share is None else wanted

    # Sorted first, so that the order of the input does not matter.
    identity = np.where(is_read, own[:, 0], of_ids)
    order = np.argsort(bundles.highest(identity), kind="stable")[shuffled(len(bundles), seed)]
    sizes = np.bincount(bundles.of_item, counted & (before == NEW))[order]
    aside = np.zeros(len(bundles), bool)
    aside[order[(sizes > 0) & (np.cumsum(sizes) - sizes < wanted)]] = True
    aside = aside[bundles.of_item]

    codes = np.where(aside, NEW, np.maximum(before, np.where(bundles.whole(drawn), SAMPLE, REFERRAL)))
    codes = np.where(before == SAMPLE, SAMPLE, codes)
    lesson = np.lexsort((identity, np.argsort(order)[bundles.of_item]))
    lesson = lesson[(~aside & is_first & examples.usable)[lesson]]
    common = plain[is_common & ~aside].ravel()
    noted = is_read & ~aside & ~is_common
    landmarks = landmarks_of(list(compress(ids, noted)), examples.readings.cells[noted], codes[noted])
    set_aside = int((aside & is_first).sum())
    if set_aside and is_common[is_read].all() and not examples.listed.has_ids:
        raise UsageError(
            "Many of these rows are equal, and they have no ids, so calibrate could not tell those that were learnt "
            "from. Give the table a column called id; or --set-aside 0, to calibrate on other rows."
        )
    return Split(lesson, bundles.among(lesson), codes, before != NEW, set_aside, checksums, common, landmarks)


def _common_rows(examples: Examples) -> Array:
    """Mark (N,) the rows that another patient may equal by chance. Those are no copies, now or later."""
    content = examples.readings.checksums[:, 0]
    is_read = content != 0
    if examples.listed.paths is not None or not is_read.any():
        return np.zeros(len(content), bool)
    _, first, which, times = np.unique(
        content[is_read], return_index=True, return_inverse=True, return_counts=True
    )
    found, few = np.zeros(len(content), bool), _FEW_REPEATED if examples.listed.has_ids else _FEW_WITHOUT_IDS
    if not beyond_chance(times, examples.readings.cells[is_read][first]):
        found[is_read] = (times > 1)[which] | ((times > 1).mean() > few)
    return found


def _bundles(keys: list[Array]) -> Cases:
    """Join the items that share any of these keys, (N,) each. The key 0 joins none."""
    count = len(keys[0])
    firsts = np.concatenate([originals(each.view(np.int64), np.ones(count, bool)) for each in keys])
    links = coo_array((np.ones(len(firsts)), (np.tile(np.arange(count), len(keys)), firsts)), (count, count))
    return Cases(connected_components(links, directed=False)[1])


def _warn_of_copies(examples: Examples, is_first: Array) -> None:
    if copies := list(compress(examples.ids, ~is_first)):
        warn(f"Identical items count once, so {len(copies):,} are left out as copies, such as {copies[0]}.")
