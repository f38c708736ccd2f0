"""The types that layers hand each other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    Array: TypeAlias = np.ndarray[Any, Any]
else:
    Array = Any  # so that settings load without NumPy

Shape: TypeAlias = tuple[int, ...]

# What `--threshold` takes, in column order. Regression has the first four.
MEASURES = (
    "std",
    "epistemic",
    "aleatoric",
    "total",
    "entropy",
    "mutual_information",
    "variation_ratio",
    "least_confidence",
)


@dataclass(frozen=True)
class InputSpec:
    """What a model file says about one item, without the batch axis."""

    shape: tuple[int | None, ...] | None  # None: even the rank is unknown; a None inside: that size is free
    dtype: str = "float32"  # a NumPy name
    width: int | None = None  # with no shape: how many values the first layer takes, if it is a linear one


@dataclass(frozen=True)
class Fault:
    """Why an item could not be handed to the model."""

    reason: Literal["unreadable", "invalid"]
    detail: str
    transient: bool = False  # the same bytes may read next time: an I/O error, a permission, a missing extra


@dataclass(frozen=True)
class Items:
    """B consecutive items, of which G could be read. Dictionary keys are positions among the B."""

    ids: pa.Array  # (B,) strings
    x: Array  # (G, *item_shape), as the model takes it
    faults: dict[int, Fault] = field(default_factory=dict)
    notes: dict[int, str] = field(default_factory=dict)  # for `detail`, such as "first of 31 frames"
    kept: dict[str, pa.Array] = field(default_factory=dict)  # input columns asked for, (B,) strings
    paths: list[str] | None = None  # (B,) image files

    def __len__(self) -> int:
        return len(self.ids)

    def load(self) -> Items:
        """Items that are already read serve as their own shard."""
        return self


class Shard(Protocol):
    """A picklable run of consecutive items. `load` does the costly reading, on any thread or worker."""

    def __len__(self) -> int: ...

    def load(self) -> Items: ...


class Source(Protocol):
    """A run's inputs, opened and checked against the model."""

    kind: Literal["images", "table"]
    item_shape: Shape
    kept_columns: tuple[str, ...]  # the keys of every `Items.kept`
    resolved: dict[str, Any]  # settings that opening settled: feature names, a scaler's figures

    def shards(self, size: int) -> Iterator[Shard]:
        """Every item once, in order, at most `size` to a shard."""

    def progress(self) -> float | None:
        """The share of the input that `shards` has handed out, if that can be known."""

    def remarks(self) -> list[str]:
        """Lines for the closing summary, such as the count of skipped files."""


@dataclass(frozen=True)
class Readout:
    """What a model's outputs mean, settled once per run."""

    task: str  # binary, multiclass, regression, multilabel or segmentation
    names: tuple[str, ...]  # the model's own classes (two for a binary model), labels or regression outputs
    positive: tuple[int, ...] = ()  # the classes that `--positive` sums; the task is then binary
    has_variance: bool = False  # regression passes carry K variances after the K values

    @property
    def predictions(self) -> tuple[str, ...]:
        """What the column `prediction` can hold."""
        return ("negative", "positive") if self.positive else self.names
