"""From figures of N items to figures of their C cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mcdcli.records import Array


@dataclass(frozen=True)
class Cases:
    """Where no cases were named, each item is one, and every method gives back what it was given."""

    of_item: Array  # (N,) from 0 to C - 1, in order of first appearance

    @classmethod
    def alone(cls, count: int) -> Self:
        return cls(np.arange(count))

    @classmethod
    def named(cls, names: Sequence[str]) -> Self:
        """An item with an empty name is a case of its own."""
        numbers: dict[str | int, int] = {}
        found = (numbers.setdefault(name or at, len(numbers)) for at, name in enumerate(names))
        return cls(np.fromiter(found, np.intp, len(names)))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.of_item)

    @cached_property
    def firsts(self) -> Array:
        """(C,) the first item of each."""
        return np.unique(self.of_item, return_index=True)[1]

    def among(self, which: Array) -> Self:
        """Of some of the items, numbered anew."""
        _, firsts, numbers = np.unique(self.of_item[which], return_index=True, return_inverse=True)
        return type(self)(np.argsort(np.argsort(firsts))[numbers])

    def items_of(self, cases: Array) -> Array:
        """The items of these cases, in the order of the cases."""
        rank = np.full(len(self), len(cases))
        rank[cases] = np.arange(len(cases))
        return np.argsort(rank[self.of_item], kind="stable")[: self.sizes[cases].sum()]

    def one_of_each(self, seed: int = 0) -> Array:
        """(C,) items, drawn at random: the first would always be a left eye."""
        draws = np.random.PCG64(seed).random_raw(len(self.of_item))
        return np.asarray(np.lexsort((draws, self.of_item))[np.cumsum(self.sizes) - self.sizes])

    def highest(self, values: Array) -> Array:
        """(N, ...) -> (C, ...). NaN is the highest of all; of booleans, this says whether any is true."""
        if len(self) == len(values):
            return values
        order = np.argsort(self.of_item, kind="stable")
        return np.maximum.reduceat(values[order], np.cumsum(self.sizes) - self.sizes)

    def mean(self, values: Array) -> Array:
        return values if len(self) == len(values) else np.bincount(self.of_item, values) / self.sizes
