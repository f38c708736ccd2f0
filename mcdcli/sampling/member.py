"""The passes of every member over one batch."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mcdcli.errors import warn
from mcdcli.models.calls import Batch
from mcdcli.models.description import UNREACHED
from mcdcli.models.network import Network
from mcdcli.models.survey import trial_items
from mcdcli.records import Array, Shape
from mcdcli.sampling.mask_store import MaskStore
from mcdcli.sampling.task import meaning_of
from mcdcli.settings import Settings

CHUNK_VALUES = 1 << 17  # outputs that are turned into statistics at a time


class Member:
    """One network of a run, ready for items of one shape."""

    def __init__(self, network: Network, number: int, item_shape: Shape, settings: Settings) -> None:
        self.network, self._item_shape = network, item_shape
        self.plan, self.program = network.compile(item_shape)
        self.meaning = meaning_of(network.description, self.plan, item_shape, settings)
        self.masks = MaskStore(self.plan, settings.seed, settings.passes, number)
        for site, layout in zip(self.plan.sites, self.plan.layouts, strict=True):
            if layout.shape == UNREACHED:
                warn(
                    f"Dropout stays off at {site.name}: it lies in a branch that the trial items did not take."
                )

    def trial(self, count: int = 1) -> Batch:
        """Up to three items that the model is known to take."""
        return self.start(trial_items(self._item_shape, self.network.description.spec.dtype)[:count])

    def start(self, x: Array, per_call: int = 1) -> Batch:
        return Batch(
            self.program, self.plan, np.ascontiguousarray(x, self.network.description.spec.dtype), per_call
        )


class Run:
    """The trunks have run on B items. A member without dropout stands for `repeats` passes."""

    def __init__(
        self, members: Sequence[Member], repeats: int, settings: Settings, x: Array, per_call: int
    ) -> None:
        self._members, self._repeats, self._settings = members, repeats, settings
        self._batches = [member.start(x, per_call) for member in members]
        self._most = max(CHUNK_VALUES // (len(x) * math.prod(members[0].meaning.shape)), 1)

    def chunks(self) -> Iterator[Array]:
        """(C, B, ...) probabilities or values at a time, until every member's passes are done."""
        for member, batch in zip(self._members, self._batches, strict=True):
            if member.plan.sites:
                for masks, count in member.masks.chunks(self._most):
                    yield member.meaning.read(batch.run(masks, count), self._settings)
            else:
                only = member.meaning.read(batch.plain(), self._settings)
                for start in range(0, self._repeats, self._most):
                    yield np.repeat(only, min(self._most, self._repeats - start), axis=0)

    def plain(self) -> Array:
        """(1, B, ...): the first member with dropout off."""
        return self._members[0].meaning.read(self._batches[0].plain(), self._settings)

    def features(self) -> Array:
        """(B, D)"""
        return self._batches[0].features()


class BlankRun(Run):
    """NaN in the shapes of a real run, for `count` items that have none."""

    def __init__(self, first: Member, passes: int, count: int) -> None:
        self._first, self._shape = first, (passes, count, *first.meaning.shape)

    def chunks(self) -> Iterator[Array]:
        yield np.broadcast_to(np.nan, self._shape)

    def plain(self) -> Array:
        return np.full((1, *self._shape[1:]), np.nan)

    def features(self) -> Array:
        return np.full((self._shape[1], self._first.trial().features().shape[1]), np.nan)
