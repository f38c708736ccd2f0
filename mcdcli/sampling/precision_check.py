"""Hold --precision float16 against float32 on a run's first items.

The check at load has only noise to go by. Real items may carry an offset, or a faint part, that float16 loses
somewhere deep in a network, and no rule about the graph foresees every such place.
"""

import copy
import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcdcli.errors import McdcliError
from mcdcli.models.gpu.overflow import HalfProgram
from mcdcli.sampling.figures import UncertaintyStats, figures_of
from mcdcli.sampling.member import Member
from mcdcli.sampling.passes import Passes
from mcdcli.settings import Settings
from mcdcli.types import Array, Tensors

_ITEMS = 8
_LIMIT = 0.2  # in log-odds, or in a regression's std; sound models stay under a third of it
_SURE = 1e-4  # a probability nearer to 0 or 1 may move as it likes
_LEAST_STD = 1e-5  # of a regression's value; below that, float32 rounds too


class PrecisionCheck:
    """Goes by the median item, so that one odd item ends no run. Thread-safe."""

    def __init__(self, members: Sequence[Member], settings: Settings, on_device: bool) -> None:
        self._half, self._single = members, list(map(_in_float32, members))
        self._task, self._on_device = members[0].decoder.task, on_device
        self._settings = replace(settings, areas=False, maps=None, per_pass=False)
        self._shifts: list[Array] = []  # of each item so far, (K,)
        self._typical = 0.0
        self._lock = threading.Lock()

    def check(self, x: Tensors) -> None:
        """Try these items too, unless there have been enough. Raise if float16 moves the figures too far."""
        with self._lock:
            if (wanted := _ITEMS - len(self._shifts)) > 0:
                self._shifts += [each for each in self._shifts_of(x[:wanted]) if np.isfinite(each).all()]
                self._typical = np.median(self._shifts, axis=0).max() if self._shifts else 0
            if self._typical > _LIMIT:
                raise self._refusal()

    def _shifts_of(self, x: Tensors) -> Array:
        """Return how far float16 moves each item's classes or outputs, (B, K)."""
        half, single = self._figures(self._half, x), self._figures(self._single, x)
        if self._task.predicts_classes:
            shifts = np.abs(_log_odds(half) - _log_odds(single))
            return np.asarray(shifts.reshape(len(x), -1, shifts.shape[-1]).mean(axis=1))
        shifts = np.maximum(
            np.abs(half.class_mean - single.class_mean), np.abs(half.class_std - single.class_std)
        )
        spread = np.maximum(single.class_std, _LEAST_STD * np.abs(single.class_mean))
        return np.asarray(shifts / np.maximum(spread, np.finfo(np.float32).tiny))

    def _figures(self, members: Sequence[Member], x: Tensors) -> UncertaintyStats:
        # One item a call is a size that the device has prepared at load.
        passes = Passes(members, self._settings, x, 1, self._on_device)
        return figures_of(passes.chunks(), self._task, self._settings, keep_pixels=True)

    def _refusal(self) -> McdcliError:
        unit = "in log-odds" if self._task.predicts_classes else "of their std"
        remedy = "Calibrate again without" if self._settings.policy else "Remove"
        return McdcliError(
            f"float16 has too few digits for this model and these items: it moves the first items' scores by "
            f"{self._typical:.2g} {unit}, where {_LIMIT:g} is allowed. {remedy} --precision float16."
        )


def _in_float32(member: Member) -> Member:
    assert isinstance(member.program, HalfProgram)
    twin = copy.copy(member)
    twin.program = member.program.single
    return twin


def _log_odds(figures: UncertaintyStats) -> Array:
    means = figures.class_mean if figures.pixel_means is None else figures.pixel_means
    means = np.clip(means, _SURE, 1 - _SURE)
    return np.asarray(np.log(means / (1 - means)))
