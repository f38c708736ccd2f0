"""Leaves out of a labelled sample what an adapted model learnt from, since it knows those answers already."""

import numpy as np

from mcdcli.cases.grouping import Cases
from mcdcli.errors import UsageError, warn
from mcdcli.labels.copies import FEW
from mcdcli.labels.resaved import codes_near
from mcdcli.labels.scored_run import ScoredRun
from mcdcli.labels.values import some_of
from mcdcli.scoring.learnt import NEW, REFERRAL
from mcdcli.types import Array


def learnt_in(run: ScoredRun, names: list[str] | None, in_sample: Array, for_promise: bool) -> Array:
    """Return each item's code (N,), which is not NEW where the model learnt from it or from its case.

    `names` are the items' cases. A sample that would be unfair without those items is refused `for_promise`.
    """
    figures = run.sampled.figures
    if run.learnt is None or figures.learnt is None:
        return np.full(len(run.ids), NEW)
    codes, unread = figures.learnt.copy(), list(run.faults)
    codes[unread] = run.learnt.of_names("id", [run.ids[at] for at in unread])
    for landmarks in run.learnt.landmarks:
        codes = np.maximum(codes, codes_near(landmarks, run.ids, run.cells))
    if names is not None:
        own = np.maximum(codes, run.learnt.of_names("case", names))
        codes = Cases.named(names).whole(own)
        # Larger cases are likelier to have lost an item, so mostly the small ones would be left.
        if for_promise and (in_sample & (codes != NEW) & (own == NEW)).sum() > FEW * in_sample.sum():
            raise UsageError(
                "adapt did not know these cases, and learnt from a part of many. Those that are left are no fair "
                "sample, so a promise from them would be void. Adapt the original model again, with this --case or "
                "--case-pattern; or calibrate on other cases."
            )
    elif run.learnt.has_cases:
        words = (
            "The model learnt from whole cases, and nothing here names them, so other items of those cases cannot "
            "be left out. Give --case or --case-pattern, as for adapt; or --case-pattern '(.+)', if each item here "
            "is a new case."
        )
        if for_promise:
            raise UsageError(words)
        warn(words)
    if not (in_sample & (codes == NEW)).any():
        raise UsageError(
            f"The model learnt from all {in_sample.sum():,} of these items, or from their cases, so they cannot "
            "test it. Label other items; or run adapt again, with a --set-aside above 0."
        )
    if referred := [run.ids[at] for at in np.flatnonzero(in_sample & (codes == REFERRAL))]:
        words = (
            f"The model learnt from {len(referred):,} of these items because they were referred or picked "
            f"({some_of(referred, 3)}), so the rest are easier than the items to come"
        )
        if for_promise:
            raise UsageError(
                f"{words}, and a promise from them would be void. Calibrate on items that came later; or adapt the "
                "original model with these labels too, and a fair part of them is set aside."
            )
        warn(f"{words}.")
    return np.asarray(codes)


def learnt_note(count: int) -> list[str]:
    if not count:
        return []
    return [f"Left out: {count:,} of the items, since the model learnt from them or from their cases."]
