"""--stop-early: passes come in rounds, and an item whose passes agree skips the rest.

The rule never looks at a threshold, so a policy is calibrated on the very figures that it will meet, and a new
threshold needs no new passes. Stored thresholds depend on it, as they do on the masks.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mcdcli.models.gpu.arrays import AnyArray
from mcdcli.sampling.figures import UncertaintyStats, figures_of
from mcdcli.sampling.referral import borderline
from mcdcli.settings import Settings
from mcdcli.tasks import Task
from mcdcli.types import FIRST_LOOK, Array

_LOOKS = (FIRST_LOOK, 8, 16)
_LIMIT_PER_PASS = 0.0025  # a later look knows more, and so allows more uncertainty


def can_stop(task: Task) -> bool:
    """Tell whether the task has a rule. A regression's spread has no scale, and every picture has uncertain pixels."""
    return task.predicts_classes and not task.per_pixel


def rounds(settings: Settings) -> list[int]:
    """Return how many passes each round holds."""
    looks = [look for look in _LOOKS if look < settings.passes] if settings.stop_early else []
    return [end - start for start, end in pairwise([0, *looks, settings.passes])]


def may_stop(passes: AnyArray, count: int, task: Task, settings: Settings) -> Array:
    """Return which items may stop, from their probabilities (C, B, K): `count` a member, before any temperature."""
    values = figures_of([passes], task, settings).values
    closeness = values["least_confidence"]
    if task.has_cutoff and settings.cutoff != 0.5:
        closeness = np.maximum(closeness, borderline(values["mean"], settings.cutoff))
    return np.asarray((np.maximum(values["std"], closeness / 2) < _LIMIT_PER_PASS * count).all(axis=1))


def counted(figures: UncertaintyStats, count: int, most: int) -> UncertaintyStats:
    """Record that all these items got `count` passes of the `most`."""
    passes = figures.passes
    if passes is not None:
        passes = np.pad(passes, [(0, 0), (0, 0), (0, most - count)], constant_values=np.nan)
    return replace(figures, passes=passes, pass_count=np.where(figures.finite, count, np.nan))


def repeated(chunks: Iterable[Array], most: int) -> Array:
    """Fill passes (C, B, K) up to (B, `most`, K), by going through them again."""
    passes = np.concatenate(list(chunks))
    return np.asarray(passes[np.arange(most) % len(passes)].swapaxes(0, 1))
