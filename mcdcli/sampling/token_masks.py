"""Masks for texts, keyed by position: a token meets the same ones however long its text is, or is padded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from mcdcli.models.calls import mask_inputs
from mcdcli.models.description import Plan
from mcdcli.sampling.mask_store import PACKED_BYTES, packed_masks
from mcdcli.sampling.masks import MaskKey, draw_masks, masks_differ
from mcdcli.types import Array, Shape

_TILE = 32  # positions along each axis of tokens that are drawn together; the masks depend on it


class TokenMasks:
    """As `MaskStore`. `axes` are each site's axes of tokens."""

    def __init__(self, plan: Plan, axes: Sequence[Sequence[int]], of_run: MaskKey) -> None:
        self._axes = axes
        self._tiles = [
            tuple(_TILE if axis in own else size for axis, size in enumerate(place.shape))
            for place, own in zip(plan.places, axes, strict=True)
        ]
        self._keys = [
            replace(of_run, site=number, units=math.prod(tile), rate=site.rate)
            for number, (site, tile) in enumerate(zip(plan.sites, self._tiles, strict=True))
        ]
        self._room = PACKED_BYTES * 8 // (of_run.passes * max(key.units for key in self._keys))
        self._packed = lru_cache(self._room)(packed_masks)

    @property
    def differ(self) -> bool:
        return any(map(masks_differ, self._keys))

    def chunks(self, plan: Plan, most: int) -> Iterator[tuple[list[Array], int]]:
        """`plan` is for the length at hand. One pass at a time, since such masks are large."""
        corners = [
            list(itertools.product(*(range(0, place.shape[axis], _TILE) for axis in own)))
            for place, own in zip(plan.places, self._axes, strict=True)
        ]
        fits = sum(map(len, corners)) <= self._room
        streams = [
            self._site(number, place.shape, corners[number], fits) for number, place in enumerate(plan.places)
        ]
        for kept in zip(*streams, strict=True):
            yield mask_inputs(plan, kept), 1

    def _site(self, number: int, shape: Shape, corners: list[Shape], cached: bool) -> Iterator[Array]:
        """(1, units) for each pass."""
        axes, tile = self._axes[number], self._tiles[number]
        site = self._keys[number]
        keys = [replace(site, part=(*site.part, *(at // _TILE + 1 for at in each))) for each in corners]
        streams = [self._unpacked(key) if cached else draw_masks(key) for key in keys]
        whole = np.empty(
            [-(-size // _TILE) * _TILE if at in axes else size for at, size in enumerate(shape)], bool
        )
        for parts in zip(*streams, strict=True):
            for corner, part in zip(corners, parts, strict=True):
                starts = dict(zip(axes, corner, strict=True))
                place = tuple(
                    slice(starts.get(at, 0), starts.get(at, 0) + size) for at, size in enumerate(tile)
                )
                whole[place] = part.reshape(tile)
            yield whole[tuple(map(slice, shape))].reshape(1, -1)

    def _unpacked(self, key: MaskKey) -> Iterator[Array]:
        return (np.unpackbits(row, count=key.units).view(bool) for row in self._packed(key))
