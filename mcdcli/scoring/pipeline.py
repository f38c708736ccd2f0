"""Where shards are scored: on this machine's threads, or on a Dask cluster."""

import importlib.util
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np

from mcdcli.errors import UsageError
from mcdcli.records import Items, Shard
from mcdcli.sampling import Predictor, Sampler, available_threads
from mcdcli.scoring.request import Request
from mcdcli.scoring.scores import ScoreTable
from mcdcli.scoring.threads import map_in_order

_MOST_IMAGES = 64  # to a shard: decoding dominates, so longer ones only delay results
_ROWS = 4096  # to a shard, unless the model is heavy: each costs about a millisecond in fixed calls
_REMOTE_VALUES = 16 << 20  # 64 MB of decoded images
_USUAL_PASSES = 20

Result = TypeVar("Result")
AnyShard = TypeVar("AnyShard", bound=Shard)


@dataclass(frozen=True)
class Done(Generic[Result]):
    result: Result
    write_maps: Callable[[], None] | None  # put off, since a cluster's workers write nothing


Job: TypeAlias = Callable[[Sampler, Any], Done[Result]]  # a module's own function, so that it pickles


class Workers(Protocol):
    threads: int

    def map(
        self, job: Job[Result], shards: Iterable[AnyShard]
    ) -> Generator[tuple[AnyShard, Result], None, None]:
        """Each shard with its result, in input order. Only a bounded window of shards is under way."""


class Threads:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self.threads = available_threads(sampler.settings)

    def map(
        self, job: Job[Result], shards: Iterable[AnyShard]
    ) -> Generator[tuple[AnyShard, Result], None, None]:
        def work(shard: AnyShard) -> tuple[AnyShard, Result]:
            done = job(self._sampler, shard)
            if done.write_maps:
                done.write_maps()
            return shard, done.result

        return map_in_order(work, shards, self.threads)


def load_predictor(request: Request) -> Predictor:
    """A cluster's driver loads the model only to check it and learn its shapes, so it needs no GPU."""
    settings = request.settings
    return Predictor(request.model, replace(settings, device="cpu") if request.scheduler else settings)


@contextmanager
def open_workers(request: Request, sampler: Sampler) -> Iterator[Workers]:
    if request.scheduler is None:
        yield Threads(sampler)
        return
    if importlib.util.find_spec("distributed") is None:
        raise UsageError("--scheduler needs Dask; install it with: pip install 'mcdcli[cluster]'")
    from mcdcli.scoring.cluster.driver import open_cluster

    with open_cluster(request, sampler.item_shape) as cluster:
        yield cluster


def shard_size(sampler: Sampler, kind: str, remote: bool) -> int:
    """Many passes make for short shards, which keep progress, Ctrl-C and commits prompt."""
    if kind == "images":
        size = sampler.shard_size
        if remote:  # each shard costs the scheduler milliseconds
            size = max(size, _REMOTE_VALUES // math.prod(sampler.item_shape))
        size = min(size, _MOST_IMAGES)
    else:
        size = max(sampler.shard_size, min(_ROWS, 16 * sampler.shard_size))
    return max(min(size, size * _USUAL_PASSES // sampler.passes), sampler.settings.batch_size or 1)


def empty_table(sampler: Sampler) -> ScoreTable:
    """The scores of no items, which have every column."""
    return sampler.table(np.zeros((0, *sampler.item_shape), np.float32))


def finished(result: Result, sampler: Sampler, shard: Any, items: Items, table: ScoreTable) -> Done[Result]:
    if sampler.settings.maps is None:
        return Done(result, None)
    from mcdcli.outputs.maps import write_maps

    pictures = shard.recipe.pictures(items.x) if items.paths is not None else None
    return Done(result, partial(write_maps, sampler.settings.maps, items, table, pictures))
