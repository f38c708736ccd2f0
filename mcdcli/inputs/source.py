"""What every kind of input provides. A new kind is a folder with a `Kind`, and a line in kinds.py."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from mcdcli.records import InputFile, InputSpec, Shapes, Shard
from mcdcli.settings import Settings


@dataclass(frozen=True, eq=False)
class InMemory:
    """An input that Python hands over, in place of a path."""

    kind: str
    content: Any  # a list of pictures, or an Arrow table
    name: str
    index: Any = None  # of a pandas frame, to hold labels against

    def __str__(self) -> str:
        return self.name


Input: TypeAlias = str | InMemory


@dataclass(frozen=True)
class Opening:
    """Some inputs, and what is wanted of them."""

    inputs: Sequence[Input]
    specs: Sequence[InputSpec]
    settings: Settings
    extra_columns: tuple[str, ...] = ()  # join those of --keep in `Items.kept`
    not_features: tuple[str, ...] = ()  # are never features by default
    skip_paths: Sequence[Path] = ()  # the run's outputs, which are never read back from a folder
    allow_empty: bool = False
    greys: bool = False  # see `Items.greys`

    @property
    def kept_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.settings.carried, *self.extra_columns)))

    def wanted_by(self, kept: str) -> str:
        """Say what names one of the `kept_columns`, for the refusal of inputs that lack it."""
        settings = self.settings
        if settings.policy and kept == settings.policy.group:
            return "the policy, whose promise is for each such group,"
        if kept in settings.keep:
            return "--keep"
        return "--case" if kept == settings.case_column else "--labels or --group"

    @property
    def left_out(self) -> tuple[str, ...]:
        """The columns that are features only if they are named."""
        settings = self.settings
        return (*settings.ignore_columns, *self.not_features, *filter(None, [settings.case_column]))


class Kind(ABC):
    """Light at import, since a run with nothing new asks only this. Its items are rows, unless a `FileKind`."""

    name: str  # state files hold it

    @abstractmethod
    def claims(self, path: str) -> bool: ...

    @abstractmethod
    def open(self, opening: Opening) -> "Source": ...

    @abstractmethod
    def shard_size(self, by_model: int, shapes: Shapes, remote: bool) -> int:
        """Items to a shard, given how many would suit the model."""

    def has_columns(self, settings: Settings) -> bool:
        return True


class FileKind(Kind):
    """One whose items are files of their own, which --incremental tells apart without reading them."""

    @abstractmethod
    def listing(self, opening: Opening, quiet: bool = False) -> "Listing": ...

    @abstractmethod
    def shard(self, files: Sequence[InputFile], opening: Opening) -> Shard: ...


class Listing(Iterable[InputFile], Protocol):
    def remarks(self) -> list[str]: ...


class Source(ABC):
    """Inputs that are opened and checked against the model: what a pipeline takes."""

    kind: Kind
    shapes: Shapes = ()
    count: int | None = None  # of items, where that is known beforehand
    resolved: Mapping[str, Any] = {}  # settings that opening settled: feature names, a scaler's figures
    has_ids = True  # false where items go by their place

    @abstractmethod
    def shards(self, size: int) -> Iterator[Shard]:
        """Every item once, in order, at most `size` to a shard."""

    @abstractmethod
    def remarks(self) -> list[str]:
        """Lines for the closing summary, such as the count of skipped files."""

    def progress(self) -> float | None:
        """The share of the input that `shards` has handed out, if that can be known."""
        return None
