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
from mcdcli.records import Shapes, Shard
from mcdcli.scoring.cluster.connection import Connection, started
from mcdcli.scoring.cluster.handout import PLUGIN, hand_out
from mcdcli.scoring.cluster.parcel import Parcel
from mcdcli.scoring.cluster.roster import Roster
from mcdcli.scoring.cluster.worker import Reply, readable_size, run_task
from mcdcli.scoring.pipeline import Job, Result
from mcdcli.scoring.request import Request

_SHARDS_PER_THREAD = 3
_WAIT_SECONDS = 0.5


@contextmanager
def open_cluster(request: Request, shapes: Shapes) -> Iterator["Cluster"]:
    parcel = pickle.dumps(Parcel.pack(request.model, request.settings, shapes))
    connection = Connection(str(request.options.scheduler))
    plugin = PLUGIN + connection.client.id
    try:
        roster = Roster(connection, len(parcel))
        cluster = Cluster(connection, plugin, roster)
        hand_out(parcel, plugin, connection, roster)
        del parcel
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
    def __init__(self, connection: Connection, plugin: str, roster: Roster) -> None:
        self._connection, self._plugin, self._roster = connection, plugin, roster
        self._began = time.time()
        self._window: deque[_Task] = deque()
        # Attempts that lost, but still run. Dask would forget them, and a hanging worker would look idle.
        self._outrun: list[Any] = []

    @property
    def threads(self) -> int:
        """Workers come and go; the window follows them."""
        return self._roster.threads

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
        workers = self._roster.restriction
        with self._connection.explained():
            # Earlier shards go first, also when a lost worker's are run again.
            future = self._connection.client.submit(
                run_task, self._plugin, task.payload, pure=False, priority=-task.number, workers=workers
            )
        task.attempts.append((future, workers))

    def _collect(self) -> Any:
        """The result of the window's first shard."""
        task = self._window[0]
        reply = self._first_reply(task)
        self._window.popleft()
        if len(task.attempts) > 1:
            running = self._roster.running()
            self._outrun += [future for future, _ in task.attempts if future.key in running]
        self._roster.heard(reply.worker, reply.seconds)
        self._check_view(task.shard, reply)
        return reply.done.delivered()

    def _first_reply(self, task: _Task) -> Reply:
        fetches: list[Future[Reply]] = []
        over = threading.Event()
        try:
            while True:
                if self._roster.due:
                    self._look()
                fetches += [started(partial(_fetch, each, over)) for each, _ in task.attempts[len(fetches) :]]
                if done := wait(fetches, _WAIT_SECONDS, FIRST_COMPLETED).done:
                    with self._connection.explained():
                        return done.pop().result()
        finally:
            over.set()

    def _look(self) -> None:
        """Send again each shard that no usable worker has, or can get."""
        self._outrun = [future for future in self._outrun if not future.done()]
        futures = [*self._outrun, *(future for task in self._window for future, _ in task.attempts)]
        self._roster.call([future.key for future in futures])
        usable, held_up = set(self._roster.usable), self._roster.held_up()
        for task in self._window if usable else ():
            if all(
                future.key in held_up or (workers and usable.isdisjoint(workers))
                for future, workers in task.attempts
            ):
                self._send(task)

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


def _fetch(future: Any, over: threading.Event) -> Any:
    """In bounded waits: a client has few lines for fetching, and a stopped worker would keep one for good."""
    patience = 2.0
    while not over.is_set():
        with suppress(TimeoutError):
            return future.result(timeout=patience)
        if future.status == "finished":  # then fetching it is what takes long
            patience *= 2
    return None


def _with_absolute_paths(shard: Any) -> Any:
    """Workers have working folders of their own."""
    if not shard.files:
        return shard
    here = os.getcwd()
    return replace(shard, files=[file._replace(path=os.path.join(here, file.path)) for file in shard.files])
