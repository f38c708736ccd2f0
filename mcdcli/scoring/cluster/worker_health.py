"""Which workers can be given shards.

A stopped worker is told by its missing heartbeat, which goes on however long a shard takes. One that hangs in
a shard, as on a dead mount, is told by the time that other shards took. Neither is removed from the cluster,
which others may be using, and both get shards again once they recover.
"""

import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from mcdcli.errors import McdcliError, warn
from mcdcli.scoring.cluster.connection import Connection

POLL_SECONDS = 3.0  # between polls
WORKER_SECONDS = 30.0  # how long a cluster may be without a worker that answers
SILENT_SECONDS = 30.0
_GRACE_SECONDS = 1.5  # after a pause of the scheduler's own, every worker looks silent until its next beat
SHARD_SECONDS = 60.0  # the shortest deadline for a shard;
_SLOWDOWN = 20  # it is at least this many times the longest one so far
# A step of loading may hold Python's lock, and so the heartbeat, for this long; all of it, ten times as long.
LOADING_SECONDS = 30.0
_LOADING_RATE = 5e6  # and for a second more for so many bytes of model


class _Worker(NamedTuple):
    name: str
    threads: int
    silence: float
    # Of the shards that were asked about:
    assigned: list[str]
    running: dict[str, float]  # for how many seconds
    finished: list[str]


class WorkerHealth:
    """The state of the cluster's workers. They go by their addresses, and shards by their keys."""

    def __init__(self, connection: Connection, model_bytes: int) -> None:
        self._connection = connection
        self._loading = LOADING_SECONDS + model_bytes / _LOADING_RATE
        self._workers: dict[str, _Worker] = {}
        self._troubles: dict[str, str] = {}
        self._silent_since: dict[str, float] = {}
        self._loaded: set[str] = set()
        self._left_out: set[str] = set()
        self._warned_of: set[str] = set()
        self._longest: float | None = None
        self._first_done: float | None = None  # seconds until any shard was seen finished
        self._began = self._polled = self._last_usable = time.monotonic()
        self.usable: list[str] = []
        self.threads = 0  # of the usable workers, when there last were some

    @property
    def due(self) -> bool:
        return time.monotonic() - self._polled >= POLL_SECONDS

    @property
    def restriction(self) -> list[str] | None:
        """The workers that a new shard may go to, unless any will do."""
        return self.usable if self._troubles and self.usable else None

    @property
    def in_trouble(self) -> list[str]:
        return list(self._troubles)

    def held_up(self) -> set[str]:
        """Return the shards that lie with a worker in trouble."""
        workers = (self._workers[each] for each in self._troubles if each not in self.usable)
        return {key for worker in workers for key in (*worker.assigned, *worker.finished)}

    def running(self) -> set[str]:
        return {key for worker in self._workers.values() for key in worker.running}

    def note_reply(self, address: str, seconds: float) -> None:
        """Note that a worker delivered a shard, which took so long."""
        self._loaded.add(address)
        self._longest = max(self._longest or 0, seconds)

    def leave_out(self, addresses: Collection[str]) -> None:
        """Leave workers out for the whole run, as they did not get the model."""
        self._left_out.update(addresses)

    def poll(self, keys: Collection[str] = ()) -> None:
        """Ask the scheduler about the workers and these shards. Raise once no worker has answered for long."""
        self._workers = self._fetch_workers(list(keys))
        self._polled = time.monotonic()
        self._loaded.update(address for address, worker in self._workers.items() if worker.finished)
        if self._loaded and self._first_done is None:
            self._first_done = self._polled - self._began
        self._silent_since = {
            each: self._silent_since.get(each, self._polled)
            for each in self._workers
            if self._is_silent(each)
        }
        silent = [
            each for each, since in self._silent_since.items() if self._polled - since >= _GRACE_SECONDS
        ]
        lost = {each: "did not answer when the run began" for each in self._workers if each in self._left_out}
        lost |= {each: f"has been silent for {self._workers[each].silence:.0f} s" for each in silent}
        self._troubles = self._overdue() | lost
        healthy = [each for each in self._workers if each not in self._troubles]
        # Where all are late, the shards may just be heavy.
        self.usable = healthy or [each for each in self._workers if each not in lost]
        if self.usable:
            self.threads = sum(self._workers[each].threads for each in self.usable)
            self._last_usable = self._polled
        elif self._polled - self._last_usable > WORKER_SECONDS:
            raise self._no_workers_error()
        if not healthy:
            return
        for address in [each for each in self._troubles if each not in self._warned_of]:
            self._warned_of.add(address)
            warn(f"{self._trouble(address)}, so other workers take its shards. Check that machine.")

    def _fetch_workers(self, keys: list[str]) -> dict[str, _Worker]:
        def workers_of(dask_scheduler: Any, keys: list[str]) -> dict[str, tuple[Any, ...]]:
            from distributed.metrics import time  # the clock of `last_seen`

            ours = set(keys)
            return {
                address: (
                    str(worker.name),
                    worker.nthreads,
                    time() - worker.last_seen,
                    [task.key for task in worker.processing if task.key in ours],
                    {task.key: seconds for task, seconds in worker.executing.items() if task.key in ours},
                    [task.key for task in worker.has_what if task.key in ours],
                )
                for address, worker in dask_scheduler.workers.items()
            }

        found = self._connection.ask(self._connection.client.run_on_scheduler, workers_of, keys=keys)
        return {address: _Worker(*facts) for address, facts in found.items()}

    def _allowance(self, address: str) -> float:
        """Return the extra seconds for a worker that may be importing mcdcli, or loading the model."""
        return 0 if address in self._loaded else self._loading

    def _is_silent(self, address: str) -> bool:
        silence = self._workers[address].silence
        before_the_run = silence > self._polled - self._began + POLL_SECONDS + 1
        return silence > SILENT_SECONDS + (0 if before_the_run else self._allowance(address))

    def _overdue(self) -> dict[str, str]:
        # Shards are delivered in order, so none is while the first one hangs.
        longest = self._first_done if self._longest is None else self._longest
        if longest is None:
            return {}
        deadline = max(SHARD_SECONDS, _SLOWDOWN * longest)
        spent = {each: max(worker.running.values(), default=0) for each, worker in self._workers.items()}
        return {
            each: f"has spent {seconds:.0f} s on one shard, where others took under {math.ceil(longest)} s"
            for each, seconds in spent.items()
            if seconds > deadline + 10 * self._allowance(each)
        }

    def _trouble(self, address: str) -> str:
        name = self._workers[address].name
        return f"The worker {address if name == address else f'{name} ({address})'} {self._troubles[address]}"

    def _no_workers_error(self) -> McdcliError:
        scheduler = self._connection.address
        if not self._troubles:
            return McdcliError(
                f"The Dask scheduler at {scheduler} has had no worker for {WORKER_SECONDS:g} s. Start some "
                f"with `dask worker {scheduler}`."
            )
        first, *others = self._troubles
        rest = "and there is no other"
        if others:
            rest = f"nor do the other {len(others)} answer" if others[1:] else f"nor does {others[0]} answer"
        return McdcliError(
            f"{self._trouble(first)}, {rest}. Resume or restart the workers, or start more with "
            f"`dask worker {scheduler}`; then run again."
        )
