"""The T dropout masks of a site, stratified: each unit is dropped in ⌊pT⌋ or ⌈pT⌉ of the passes.

Stored thresholds depend on these exact bits. Changing them needs a new MASK_VERSION, and a way to draw the old.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mcdcli.types import Array

MASK_VERSION = 1


@dataclass(frozen=True)
class MaskKey:
    """All that a site's masks depend on."""

    seed: int
    passes: int
    member: int
    site: int = 0
    units: int = 0  # per item; a count and not a shape, as exporters differ on axes of length 1
    rate: float = 0
    part: tuple[int, ...] = ()  # where a site's masks are drawn in parts, which one


def draw_masks(key: MaskKey) -> Iterator[Array]:
    """T boolean arrays (units,), true where the unit is kept.

    Selection sampling: a unit is dropped with probability drops left / passes left, so each pass is an
    exact dropout draw and one counter a unit is all the state.
    """
    bits = _bit_stream(key)
    left = _quotas(key, bits)
    for passes_left in range(key.passes, 0, -1):
        dropped = (_uniform(bits, key.units) * np.uint64(passes_left)) >> np.uint64(32) < left
        left -= dropped
        yield ~dropped


def masks_differ(key: MaskKey) -> bool:
    """Whether any two of the T masks differ."""
    quotas = _quotas(key, _bit_stream(key))
    return bool(((quotas > 0) & (quotas < key.passes)).any())


def _bit_stream(key: MaskKey) -> np.random.PCG64:
    # Only raw output is read: NumPy keeps that stable, unlike the methods of Generator.
    return np.random.PCG64([MASK_VERSION, key.passes, key.member, key.site, key.units, key.seed, *key.part])


def _uniform(bits: np.random.PCG64, count: int) -> Array:
    """(count,) whole numbers below 2³², as uint64."""
    raw = bits.random_raw((count + 1) // 2).astype("<u8", copy=False)
    return np.asarray(raw.view("<u4")[:count].astype(np.uint64))


def _quotas(key: MaskKey, bits: np.random.PCG64) -> Array:
    whole, fraction = divmod(round(key.rate * key.passes, 6), 1)
    return np.asarray(np.uint64(whole) + (_uniform(bits, key.units) < round(fraction * 2**32)))
