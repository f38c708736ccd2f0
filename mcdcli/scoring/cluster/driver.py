"""Send the model once, then keep a bounded window of shards in flight."""

import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mcdcli.errors import McdcliError
from mcdcli.scoring.cluster.connection import Connection, started
from mcdcli.scoring.cluster.model_bundle import ModelBundle
from mcdcli.scoring.cluster.worker import PLUGIN, Reply, readable_size, run_task, send_model
from mcdcli.scoring.cluster.worker_health import WorkerHealth
from mcdcli.scoring.pipeline import Job, Result
from mcdcli.scoring.request import Request
from mcdcli.types import Shapes, Shard

_SHARDS_PER_THREAD = 3
_WAIT_SECONDS = 0.5


@contextmanager
def open_cluster(request: Request, shapes: Shapes) -> Iterator["Cluster"]:
    bundle = pickle.dumps(ModelBundle.pack(request.model, request.settings, shapes))
    connection = Connection(str(request.options.scheduler))
    plugin = PLUGIN + connection.client.id
    try:
        health = WorkerHealth(connection, len(bundle))
        cluster = Cluster(connection, plugin, health)
        send_model(bundle, plugin, connection, health)
        del bundle
        yield cluster
    finally:
        connection.close(plugin)


@dataclass
class _Task:
    """A shard under way. However often it is sent, one answer counts."""

    number: int
    shard: Shard
    payload: bytes
    attempts: list[tuple[Any, list[str] | None]] = field(default_factory=list)  # a future, and who may run it


class Cluster:
    def __init__(self, connection: Connection, plugin: str, health: WorkerHealth) -> None:
        self._connection, self._plugin, self._health = connection, plugin, health
        self._began = time.time()
        self._window: deque[_Task] = deque()
        # Attempts that lost, but still run. Dask would forget them, and a hanging worker would look idle.
        self._superseded: list[Any] = []

    @property
    def threads(self) -> int:
        """The usable workers' threads. Workers come and go, and the window follows them."""
        return self._health.threads

    def map(self, job: Job[Result], shards: Iterable[Shard]) -> Generator[Result, None, None]:
        window = self._window = deque()
        for number, shard in enumerate(shards):
            payload = pickle.dumps((job, _with_absolute_paths(shard)), pickle.HIGHEST_PROTOCOL)
            window.append(_Task(number, shard, payload))
            self._send(window[-1])
            while window and (
                len(window) > _SHARDS_PER_THREAD * self.threads or window[0].attempts[-1][0].done()
            ):
                yield self._collect()
        while window:
            yield self._collect()

    def _send(self, task: _Task) -> None:
        workers = self._health.restriction
        with self._connection.explained():
            # Earlier shards go first, also when a lost worker's are run again.
            future = self._connection.client.submit(
                run_task, self._plugin, task.payload, pure=False, priority=-task.number, workers=workers
            )
        task.attempts.append((future, workers))

    def _collect(self) -> Any:
        """Return the result of the window's first shard."""
        task = self._window[0]
        reply = self._first_reply(task)
        self._window.popleft()
        if len(task.attempts) > 1:
            running = self._health.running()
            self._superseded += [future for future, _ in task.attempts if future.key in running]
        self._health.note_reply(reply.worker, reply.seconds)
        self._check_files(task.shard, reply)
        return reply.done.delivered()

    def _first_reply(self, task: _Task) -> Reply:
        fetches: list[Future[Reply]] = []
        over = threading.Event()
        try:
            while True:
                if self._health.due:
                    self._resend_stuck()
                fetches += [started(partial(_fetch, each, over)) for each, _ in task.attempts[len(fetches) :]]
                if done := wait(fetches, _WAIT_SECONDS, FIRST_COMPLETED).done:
                    with self._connection.explained():
                        return done.pop().result()
        finally:
            over.set()

    def _resend_stuck(self) -> None:
        """Send again each shard that no usable worker has, or can get."""
        self._superseded = [future for future in self._superseded if not future.done()]
        futures = [*self._superseded, *(future for task in self._window for future, _ in task.attempts)]
        self._health.poll([future.key for future in futures])
        usable, held_up = set(self._health.usable), self._health.held_up()
        if not usable:
            return
        for task in self._window:
            if all(
                future.key in held_up or (workers and usable.isdisjoint(workers))
                for future, workers in task.attempts
            ):
                self._send(task)

    def _check_files(self, shard: Shard, reply: Reply) -> None:
        """Stop if the worker sees other files: a missing mount must not make a good file `unreadable`."""
        for at, (file, theirs) in enumerate(zip(shard.files, reply.sizes, strict=True)):
            # Of the files that the worker could read, only the first is compared.
            if file.fault or (at > 0 and theirs is not None):
                continue
            if (ours := readable_size(file.path)) in (None, theirs):
                continue
            with suppress(OSError):
                if theirs is not None and os.stat(file.path).st_ctime >= self._began:
                    continue  # it may still be growing
                fault = "cannot read" if theirs is None else f"sees {theirs:,} bytes, not {ours:,}, in"
                raise McdcliError(
                    f"The worker {reply.worker} {fault} {os.path.abspath(file.path)}. Workers open the "
                    "images themselves: mount the folder at the same path on every machine."
                )


def _fetch(future: Any, over: threading.Event) -> Any:
    """Fetch a result in bounded waits: a client has few connections, and a stopped worker would keep one."""
    patience = 2.0
    while not over.is_set():
        with suppress(TimeoutError):
            return future.result(timeout=patience)
        if future.status == "finished":  # then fetching it is what takes long
            patience *= 2
    return None


def _with_absolute_paths(shard: Any) -> Any:
    """Make a shard's paths absolute, since workers have working folders of their own."""
    if not shard.files:
        return shard
    here = os.getcwd()
    return replace(shard, files=[file._replace(path=os.path.join(here, file.path)) for file in shard.files])
