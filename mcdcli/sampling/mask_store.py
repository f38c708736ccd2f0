"""A member's T masks, kept within a byte budget and drawn again beyond it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mcdcli.models.calls import mask_inputs
from mcdcli.models.description import Plan
from mcdcli.sampling.masks import MaskKey, draw_masks, masks_differ
from mcdcli.types import Array

READY_BYTES = 16 << 20  # up to here masks are kept as the floats that the model takes,
PACKED_BYTES = 64 << 20  # and up to here as bits
_CHUNK_BYTES = 4 << 20


class MaskStore:
    def __init__(self, plan: Plan, of_run: MaskKey) -> None:
        """`of_run` is what the keys of all sites share."""
        self._passes = passes = of_run.passes
        self._keys = [
            replace(of_run, site=number, units=math.prod(place.shape), rate=site.rate)
            for number, (site, place) in enumerate(zip(plan.sites, plan.places, strict=True))
        ]
        self._units = max(sum(key.units for key in self._keys), 1)
        self._ready: list[Array] | None = None
        self._packed: list[Array] | None = None
        if self._units * passes * 4 <= READY_BYTES:
            self._ready = mask_inputs(plan, [np.stack(list(draw_masks(key))) for key in self._keys])
        elif self._units * passes // 8 <= PACKED_BYTES:
            self._packed = [packed_masks(key) for key in self._keys]

    @property
    def differ(self) -> bool:
        return any(map(masks_differ, self._keys))

    def chunks(self, plan: Plan, most: int) -> Iterator[tuple[list[Array], int]]:
        """The program's mask inputs for at most `most` passes at a time, with their count."""
        step = most if self._ready is not None else min(most, max(_CHUNK_BYTES // (4 * self._units), 1))
        streams = [draw_masks(key) for key in self._keys]
        for start in range(0, self._passes, step):
            count = min(step, self._passes - start)
            if self._ready is not None:
                yield [mask[start : start + count] for mask in self._ready], count
                continue
            if self._packed is not None:
                kept = [
                    np.unpackbits(bits[start : start + count], axis=1, count=key.units).view(bool)
                    for bits, key in zip(self._packed, self._keys, strict=True)
                ]
            else:
                kept = [np.stack(list(itertools.islice(stream, count))) for stream in streams]
            yield mask_inputs(plan, kept), count


def packed_masks(key: MaskKey) -> Array:
    """(T, units / 8) bytes."""
    packed = np.empty((key.passes, (key.units + 7) // 8), np.uint8)
    for row, kept in zip(packed, draw_masks(key), strict=True):
        row[:] = np.packbits(kept)
    return packed
