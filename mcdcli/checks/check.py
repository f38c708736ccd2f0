"""What every check provides. A new check is a file with a `Check`, and its lines in registry.py."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from mcdcli.records import Array, Items
from mcdcli.sampling.referral import Cause, exceeds
from mcdcli.sampling.sampler import Sampled
from mcdcli.settings.policy import StoredCheck


class Check(ABC):
    """Something that `calibrate` fits, a policy stores, and `score` measures each item by."""

    name: ClassVar[str]  # of its flag, its column and its table in a policy
    reason: ClassVar[str]
    advice: ClassVar[tuple[str, str]]  # for a reviewer: what it means, and what to do
    needs_features: ClassVar[bool] = False
    tells_foreign: ClassVar[str] = ""  # if `evaluate --ood` should try it: what it measures, in words

    limit: float

    @classmethod
    @abstractmethod
    def items_wanted(cls, count: int, flags: Any) -> int:
        """How many of the items to fit it on."""

    @staticmethod
    @abstractmethod
    def clues(items: Items, sampled: Sampled) -> Array:
        """(G, ...): all that it needs of the items that were read. `Sampled.clues` then holds these."""

    @classmethod
    @abstractmethod
    def fit(cls, sampled: Sampled, flags: Any) -> tuple["Check", Array]:
        """Also what these N items measure under a fit that did not see them. No flags: a trial."""

    @abstractmethod
    def save(self) -> dict[str, Array]:
        """For a file beside the policy."""

    @classmethod
    @abstractmethod
    def load(cls, stored: StoredCheck, arrays: Mapping[str, Array]) -> Self: ...

    @abstractmethod
    def measure(self, sampled: Sampled) -> Array:
        """(N,)."""

    @classmethod
    def causes(cls, stored: StoredCheck, values: Array) -> list[Cause]:
        """Needs no file, so that stored results can be judged anew."""
        beyond = exceeds(values, stored.limit) | np.isnan(values)
        return [Cause(cls.reason, beyond, cls.name, values, stored.limit)]
