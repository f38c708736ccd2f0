"""Send the model once, then keep a bounded window of shards in flight."""

import importlib
import os
import pickle
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from mcdcli.errors import McdcliError
from mcdcli.records import Shapes, Shard
from mcdcli.scoring.cluster.connection import Connection
from mcdcli.scoring.cluster.parcel import Parcel
from mcdcli.scoring.cluster.worker import ModelPlugin, Reply, other_version, readable_size, run_task
from mcdcli.scoring.pipeline import Job, Result
from mcdcli.scoring.request import Request
from mcdcli.version import __version__

WORKER_SECONDS = 30.0  # how long a cluster may be without a worker
_SHARDS_PER_THREAD = 3
_LOOK_SECONDS = 1.0  # between counts of the workers
_SLOWEST_LINK = 1e6  # bytes a second, for the deadline on sending the model
_PLUGIN = "mcdcli-"


@contextmanager
def open_cluster(request: Request, shapes: Shapes) -> Iterator["Cluster"]:
    parcel = pickle.dumps(Parcel.pack(request.model, request.settings, shapes))
    connection = Connection(str(request.options.scheduler))
    plugin = _PLUGIN + connection.client.id
    try:
        cluster = Cluster(connection, plugin)
        cluster.prepare(parcel)
        del parcel
        yield cluster
    finally:
        connection.close(plugin)


class Cluster:
    def __init__(self, connection: Connection, plugin: str) -> None:
        self._connection, self._client, self._plugin = connection, connection.client, plugin
        self._began = time.time()
        self._looked = self._staffed = time.monotonic()
        self.threads = 0

    def prepare(self, parcel: bytes) -> None:
        # Nested functions travel by value, so they also run where mcdcli is missing.
        def version() -> str | None:
            try:
                return str(importlib.import_module("mcdcli").__version__)
            except ImportError:
                return None

        def orphans(dask_scheduler: Any, prefix: str) -> list[str]:
            ours = [name for name in dask_scheduler.worker_plugins if name.startswith(prefix)]
            return [name for name in ours if name[len(prefix) :] not in dask_scheduler.clients]

        ask, client = self._connection.ask, self._client
        while not self._count_threads():
            time.sleep(0.2)
        for worker, theirs in ask(client.run, version, on_error="ignore").items():
            if theirs != __version__:
                raise other_version(worker, theirs, __version__)
        if ask(client.run_on_scheduler, version) is None:
            raise McdcliError(
                f"The scheduler at {self._connection.address} has no mcdcli; install {__version__} there too."
            )
        for name in ask(client.run_on_scheduler, orphans, prefix=_PLUGIN):  # of drivers that were killed
            with suppress(McdcliError):  # another driver was quicker
                ask(client.unregister_worker_plugin, name)
        sending = len(parcel) * (1 + self.threads) / _SLOWEST_LINK
        ask(client.register_plugin, ModelPlugin(parcel), name=self._plugin, extra_seconds=sending)

    def map(self, job: Job[Result], shards: Iterable[Shard]) -> Generator[Result, None, None]:
        window: deque[tuple[Shard, Any]] = deque()
        for number, shard in enumerate(shards):
            payload = pickle.dumps((job, _with_absolute_paths(shard)), pickle.HIGHEST_PROTOCOL)
            with self._connection.explained():
                # Earlier shards go first, also when a lost worker's are run again.
                future = self._client.submit(run_task, self._plugin, payload, pure=False, priority=-number)
            window.append((shard, future))
            while window and (len(window) > _SHARDS_PER_THREAD * self.threads or window[0][1].done()):
                yield self._collect(*window.popleft())
        while window:
            yield self._collect(*window.popleft())

    def _collect(self, shard: Shard, future: Any) -> Any:
        reply, patience = None, _LOOK_SECONDS
        while reply is None:
            if time.monotonic() - self._looked > _LOOK_SECONDS:
                self._count_threads()
            with self._connection.explained(), suppress(TimeoutError):
                reply = future.result(timeout=patience)
            if future.status == "finished":  # then fetching it is what takes long
                patience *= 2
        self._check_view(shard, reply)
        return reply.done.delivered()

    def _count_threads(self) -> int:
        """Workers come and go; the window follows them."""
        threads, address = sum(self._connection.ask(self._client.nthreads).values()), self._connection.address
        self._looked = time.monotonic()
        if threads:
            self.threads, self._staffed = threads, self._looked
        elif self._looked - self._staffed > WORKER_SECONDS:
            raise McdcliError(
                f"The Dask scheduler at {address} has had no worker for {WORKER_SECONDS:g} s. Start some "
                f"with `dask worker {address}`."
            )
        return int(threads)

    def _check_view(self, shard: Shard, reply: Reply) -> None:
        """A good file must not become an `unreadable` row because a worker lacks a mount."""
        for at, (file, theirs) in enumerate(zip(shard.files, reply.sizes, strict=True)):
            if (
                (at and theirs is not None)
                or file.fault
                or (ours := readable_size(file.path)) in (None, theirs)
            ):
                continue
            with suppress(OSError):
                if (
                    theirs is None or os.stat(file.path).st_ctime < self._began
                ):  # else it may still be growing
                    fault = "cannot read" if theirs is None else f"sees {theirs:,} bytes, not {ours:,}, in"
                    raise McdcliError(
                        f"The worker {reply.worker} {fault} {os.path.abspath(file.path)}. Workers open the "
                        "images themselves: mount the folder at the same path on every machine."
                    )


def _with_absolute_paths(shard: Any) -> Any:
    """Workers have working folders of their own."""
    if not shard.files:
        return shard
    here = os.getcwd()
    return replace(shard, files=[file._replace(path=os.path.join(here, file.path)) for file in shard.files])
