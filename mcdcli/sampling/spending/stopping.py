"""--stop-early: passes come in rounds, and an item whose passes agree skips the rest.

The rule never looks at a threshold, so a policy is calibrated on the very figures that it will meet, and a new
threshold needs no new passes. Stored thresholds depend on it, as they do on the masks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mcdcli.records import FIRST_LOOK, Array
from mcdcli.sampling.figures import Figures, figures_of
from mcdcli.sampling.referral import borderline
from mcdcli.settings import Settings
from mcdcli.tasks import Task

_LOOKS = (FIRST_LOOK, 8, 16)
_DOUBT_A_PASS = 0.0025  # so that a later look, which knows more, lets more doubt through


def can_stop(readout: Task) -> bool:
    """A regression's spread has no scale of its own, and every picture has some doubtful pixels."""
    return readout.name not in ("regression", "segmentation")


def rounds(settings: Settings) -> list[int]:
    """How many passes each holds."""
    looks = [look for look in _LOOKS if look < settings.passes] if settings.stop_early else []
    return [end - start for start, end in pairwise([0, *looks, settings.passes])]


def agree(passes: Array, count: int, readout: Task, settings: Settings) -> Array:
    """(C, B, K) probabilities, of `count` passes a member and before any temperature -> (B,) which may stop."""
    values = figures_of([passes], readout, replace(settings, per_pass=False)).values
    doubt = values["least_confidence"]
    if readout.name != "multiclass" and settings.cutoff != 0.5:
        doubt = np.maximum(doubt, borderline(values["mean"], settings.cutoff))
    return np.asarray((np.maximum(values["std"], doubt / 2) < _DOUBT_A_PASS * count).all(axis=1))


def counted(figures: Figures, count: int, most: int) -> Figures:
    """Of items that all got `count` passes of the `most`."""
    passes = figures.passes
    if passes is not None:
        passes = np.pad(passes, [(0, 0), (0, 0), (0, most - count)], constant_values=np.nan)
    return replace(figures, passes=passes, pass_count=np.where(figures.finite, count, np.nan))


def repeated(chunks: Iterable[Array], most: int) -> Array:
    """Passes (C, B, K) -> (B, `most`, K), by going through them again."""
    passes = np.concatenate(list(chunks))
    return np.asarray(passes[np.arange(most) % len(passes)].swapaxes(0, 1))


def in_order(rows: Sequence[Array]) -> Array:
    """Where each item lies, once groups of these rows are joined."""
    return np.argsort(np.concatenate(rows))
