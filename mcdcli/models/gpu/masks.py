"""Masks that are uploaded once, and stay on the device for every later batch."""

import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from mcdcli.models.calls import called, input_places, merges_batch
from mcdcli.models.description import Plan, Program
from mcdcli.models.gpu.arrays import AnyArray, joined
from mcdcli.models.gpu.sizes import mask_bytes
from mcdcli.types import Array, Shapes

_Chunk: TypeAlias = tuple[list[AnyArray], int]


@runtime_checkable
class GpuProgram(Program, Protocol):
    """A program whose head also takes masks that it has uploaded, and gives a tensor on the device."""

    device: str
    memory: int  # the device's, in bytes

    def upload(self, array: Array) -> AnyArray: ...


class HostMasks(Protocol):
    @property
    def differ(self) -> bool: ...

    def chunks(self, plan: Plan, most: int) -> Iterator[tuple[Sequence[Any], int]]:
        """The program's mask inputs for at most `most` passes at a time, with their count."""


class KeptMasks:
    """As `HostMasks`, which hold `passes` of the network's `all_passes`. Thread-safe."""

    def __init__(self, host: HostMasks, program: GpuProgram, passes: int, all_passes: int) -> None:
        self._host, self._program, self._passes = host, program, passes
        self._room = mask_bytes(program.memory) * passes // all_passes
        self._kept: dict[Shapes, list[_Chunk]] = {}  # texts have masks for each length
        self._lock = threading.Lock()

    @property
    def differ(self) -> bool:
        return self._host.differ

    def chunks(self, plan: Plan, most: int) -> Iterator[_Chunk]:
        if any(map(merges_batch, plan.places)):  # such a mask is repeated for each item, so it is large
            most = 1
        for masks, count in self._stored(plan) or self._uploaded(plan):
            for start in range(0, count, most):
                yield [mask[start : start + most] for mask in masks], min(most, count - start)

    def _stored(self, plan: Plan) -> list[_Chunk] | None:
        shapes = tuple(place.shape for place in input_places(plan))
        size = 4 * self._passes * sum(map(math.prod, shapes))
        with self._lock:
            if shapes not in self._kept and size <= self._room:
                try:
                    self._kept[shapes] = [called(self._in_one_chunk, plan)]
                    self._room -= size
                except MemoryError:  # the device needs its memory for the items
                    self._kept, self._room = {}, 0
            return self._kept.get(shapes)

    def _in_one_chunk(self, plan: Plan) -> _Chunk:
        """Upload all passes, so that one call of the head can run them without waiting in between."""
        by_site = zip(*(masks for masks, _ in self._uploaded(plan)), strict=True)
        return [joined(parts) for parts in by_site], self._passes

    def _uploaded(self, plan: Plan) -> Iterator[_Chunk]:
        for masks, count in self._host.chunks(plan, self._passes):
            yield [called(self._program.upload, mask) for mask in masks], count
