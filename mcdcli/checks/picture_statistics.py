"""What is measured of a picture's quality. No figure depends on the model's scaling."""

from dataclasses import dataclass

import numpy as np

from mcdcli.types import Array


@dataclass(frozen=True)
class Statistic:
    name: str
    fault: str  # opens `detail`
    too_high: bool  # the side on which it is a fault
    least_unit: float  # a change in its logarithm that no one would notice


STATISTICS = (
    Statistic("highlights", "dark", False, 0.06),
    Statistic("brightness", "dark", False, 0.06),  # a white caption keeps the highlights of a dark picture up
    Statistic("brightness", "bright", True, 0.02),
    Statistic("contrast", "low contrast", False, 0.03),
    Statistic("grain", "noisy", True, 0.06),
    Statistic("grain in calm parts", "noisy", True, 0.1),
    *(
        Statistic(f"sharpness {way}", "blurred", False, 0.015)
        for way in ("across", "down", "up a diagonal", "down a diagonal")
    ),
)
_LEVELS = np.arange(256)


def statistics_of(grey: Array) -> list[float]:
    """Measure an (H, W) uint8 picture: a positive figure for each of STATISTICS."""
    counts = np.bincount(grey.ravel(), minlength=256)
    low, high = np.searchsorted(counts.cumsum(), [0.002 * grey.size, 0.998 * grey.size]).tolist()
    brightness = float(counts @ _LEVELS) / grey.size
    levels = grey.astype(np.int16)
    across, down = np.diff(levels, axis=1), np.diff(levels, axis=0)
    rising, falling = levels[:-1, 1:] - levels[1:, :-1], levels[1:, 1:] - levels[:-1, :-1]
    bends = (
        np.diff(across, axis=1),
        np.diff(down, axis=0),
        rising[:-1, 1:] - rising[1:, :-1],
        falling[1:, 1:] - falling[:-1, :-1],
    )
    # Second differences over first: blur takes more of the second, and exposure cancels.
    sharpness = [
        (_size(bend) + 1) / (_size(step) + 1)
        for bend, step in zip(bends, (across, down, rising, falling), strict=True)
    ]
    return [
        high + 1,
        brightness + 1,
        brightness + 1,
        (high - low + 1) / (high + 1),
        *_grain(np.diff(bends[0], 2, axis=0)),
        *sharpness,
    ]


def _size(differences: Array) -> float:
    return float(np.abs(differences).sum(dtype=np.int64))


def _grain(ripples: Array) -> list[float]:
    """Return the mean of the smaller two thirds, and of the smallest fifth: edges are rare, noise is everywhere."""
    below = np.bincount(np.abs(ripples).ravel(), minlength=1).cumsum()
    calm = [np.diff(np.minimum(below, ripples.size * share), prepend=0) for share in (2 / 3, 1 / 5)]
    return [float(counts @ np.arange(len(below))) / max(counts.sum(), 1) + 1 for counts in calm]
