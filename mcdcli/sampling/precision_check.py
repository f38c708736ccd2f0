"""Hold --precision float16 against float32 on a run's first items, and give it up if it moves any too far.

The check at load has only noise to go by. Real items may carry an offset, or a faint part, that float16 loses
somewhere deep in a network, and no rule about the graph foresees every such place.
"""

import copy
import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mcdcli.errors import warn
from mcdcli.models.gpu.overflow import HalfProgram
from mcdcli.sampling.figures import UncertaintyStats, figures_of
from mcdcli.sampling.member import Member
from mcdcli.sampling.passes import Passes
from mcdcli.settings import Settings
from mcdcli.types import Array, Tensors

_ITEMS = 8
_LIMIT = 0.25  # in log-odds, or in a regression's std
_SURE = 1e-4  # a probability nearer to 0 or 1 may move as it likes


class PrecisionCheck:
    """Thread-safe."""

    def __init__(self, members: Sequence[Member], settings: Settings, on_device: bool) -> None:
        self._members, self._task, self._on_device = members, members[0].decoder.task, on_device
        self._settings = replace(settings, areas=False, maps=None, per_pass=False)
        self._wanted, self._lock = _ITEMS, threading.Lock()

    def check(self, x: Tensors) -> None:
        """Try some of these items, unless there have been enough. If one fails, switch the members to float32."""
        with self._lock:
            if not self._wanted:
                return
            # From the whole batch, since a table may begin with blank rows.
            x = x[np.linspace(0, len(x) - 1, min(self._wanted, len(x)), dtype=int)]
            _use_float32(twins := list(map(copy.copy, self._members)))
            half, single = self._figures(self._members, x), self._figures(twins, x)
            self._wanted -= int(single.finite.sum())
            if (_class_moves if self._task.predicts_classes else _value_moves)(half, single):
                _use_float32(self._members)
                self._wanted = 0
                warn(
                    "float16 moves this model's figures too far on these items, so the run goes on in float32. "
                    "Leave out --precision float16."
                )

    def _figures(self, members: Sequence[Member], x: Tensors) -> UncertaintyStats:
        # One item a call is a size that the device has prepared at load.
        passes = Passes(members, self._settings, x, 1, self._on_device)
        return figures_of(passes.chunks(), self._task, self._settings, keep_pixels=True)


def _use_float32(members: Sequence[Member]) -> None:
    for member in members:
        assert isinstance(member.program, HalfProgram)
        member.program, member.precision = member.program.single, "float32"


def _class_moves(half: UncertaintyStats, single: UncertaintyStats) -> bool:
    """Tell whether any class moves too far, of any item or pixel."""
    return bool((np.abs(_log_odds(half) - _log_odds(single)) > _LIMIT).any())


def _log_odds(figures: UncertaintyStats) -> Array:
    means = figures.class_mean if figures.pixel_means is None else figures.pixel_means
    means = np.clip(means, _SURE, 1 - _SURE)
    return np.asarray(np.log(means / (1 - means)))


def _value_moves(half: UncertaintyStats, single: UncertaintyStats) -> bool:
    """Tell whether any output's mean, std or noise moves too far. One that has no spread may not move at all."""
    ours, theirs = (
        np.stack([each.class_mean, each.class_std, np.sqrt(each.values["aleatoric"])])
        for each in (half, single)
    )
    _, std, noise = theirs
    return bool((np.abs(ours - theirs) > _LIMIT * np.stack([std, std, noise])).any())
