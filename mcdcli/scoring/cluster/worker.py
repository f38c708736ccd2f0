"""How the model reaches each worker, also one that joins later, and what runs there."""

import importlib
import logging
import os
import pickle
import shutil
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin, get_worker

from mcdcli.errors import McdcliError, McdcliWarning, unexpected
from mcdcli.scoring.cluster.connection import Connection, started
from mcdcli.scoring.cluster.worker_health import WorkerHealth
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.version import __version__

PLUGIN = "mcdcli-"  # and then the driver's id
_SLOWEST_LINK = 1e6  # bytes a second, for the deadline on sending the model
_NAP_SECONDS = 0.2

_log = logging.getLogger("distributed.worker.mcdcli")


def send_model(bundle: bytes, plugin: str, connection: Connection, health: WorkerHealth) -> None:
    """Check the cluster's versions, and give each worker the model.

    Dask's own calls for this wait for every worker, so one that is stopped would hold up the run. The nested
    functions travel by value, so they also run where mcdcli is missing.
    """

    def version() -> str | None:
        try:
            return str(importlib.import_module("mcdcli").__version__)
        except ImportError:
            return None

    def orphans(dask_scheduler: Any, prefix: str) -> list[str]:
        ours = [name for name in dask_scheduler.worker_plugins if name.startswith(prefix)]
        return [name for name in ours if name[len(prefix) :] not in dask_scheduler.clients]

    def store(dask_scheduler: Any, name: str, pickled: bytes) -> None:
        dask_scheduler.worker_plugins[name] = pickled  # for workers that join later, too

    async def send(dask_scheduler: Any, name: str, workers: list[str]) -> Any:
        message = {"op": "plugin-add", "plugin": dask_scheduler.worker_plugins[name], "name": name}
        answers = await dask_scheduler.broadcast(msg=message, workers=workers, on_error="ignore")
        return {address: answer.get("exception_text") for address, answer in answers.items()}

    ask, client = connection.ask, connection.client
    versions = _from_workers(partial(client.run, version, on_error="ignore"), connection, health)
    for worker, theirs in versions.items():
        if theirs != __version__:
            raise _other_version(worker, theirs, __version__)
    if ask(client.run_on_scheduler, version) is None:
        raise McdcliError(
            f"The scheduler at {connection.address} has no mcdcli; install {__version__} there too."
        )
    for name in ask(client.run_on_scheduler, orphans, prefix=PLUGIN):  # of drivers that were killed
        connection.remove_plugin(name)
    pickled, sending = pickle.dumps(ModelPlugin(bundle)), len(bundle) / _SLOWEST_LINK
    ask(client.run_on_scheduler, store, name=plugin, pickled=pickled, extra_seconds=sending)
    sent = partial(client.run_on_scheduler, send, name=plugin)
    for worker, fault in _from_workers(sent, connection, health, sending).items():
        if fault:
            raise McdcliError(
                f"The worker {worker} did not take the model ({fault}). Check that every machine has the same "
                "versions of Python, Dask and mcdcli."
            )


def _from_workers(
    call: Callable[..., dict[str, Any]], connection: Connection, health: WorkerHealth, seconds_each: float = 0
) -> dict[str, Any]:
    """Return the answers of the usable workers. The others are left out of the run."""
    while True:
        health.poll()
        if not (asked := health.usable):
            time.sleep(_NAP_SECONDS)
            continue
        pending = started(
            partial(connection.ask, call, workers=asked, extra_seconds=seconds_each * len(asked))
        )
        while set(asked) <= set(health.usable) and not wait([pending], _NAP_SECONDS).done:
            if health.due:
                health.poll()
        if pending.done() and (answers := pending.result()):
            if missing := {*asked, *health.in_trouble} - answers.keys():
                health.leave_out(missing)
                health.poll()
            return dict(answers)


def _other_version(worker: str, theirs: str | None, ours: str) -> McdcliError:
    has = f"runs mcdcli {theirs}" if theirs else "has no mcdcli"
    return McdcliError(
        f"The worker {worker} {has}, and this is {ours}; install the same version on every machine."
    )


class ModelPlugin(WorkerPlugin):  # type: ignore[misc]
    """Holds the bundle as bytes, so that another version can be told before any of it is read."""

    def __init__(self, bundle: bytes) -> None:
        self.bundle, self.version = bundle, __version__

    def setup(self, worker: Any) -> None:
        self._lock = threading.Lock()
        self._pipeline: Pipeline | None = None
        self._folder: Path | None = None

    def teardown(self, worker: Any) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def pipeline(self, worker: Any) -> Pipeline:
        """Return the pipeline. The first task loads it, since loading in `setup` would stall the worker's heartbeat."""
        if self.version != __version__:
            raise _other_version(worker.address, __version__, self.version)
        with self._lock:
            if self._pipeline is None:
                self._pipeline = self._load(worker)
            return self._pipeline

    def _load(self, worker: Any) -> Pipeline:
        bundle = pickle.loads(self.bundle)
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="mcdcli-", dir=worker.local_directory))
        warnings.simplefilter("ignore", McdcliWarning)  # the driver has shown them
        try:
            pipeline = Pipeline(*bundle.unpack(self._folder))
            pipeline.nothing(bundle.shapes)
        except McdcliError as error:
            raise McdcliError(f"On the worker {worker.address}: {error}") from error
        self.bundle = b""
        _log.info("mcdcli loaded %s", Path(bundle.members[0]).name)
        return pipeline


@dataclass(frozen=True)
class Reply:
    done: Any
    worker: str
    sizes: list[int | None]  # of the shard's image files, as the worker finds them
    seconds: float  # without loading the model


def run_task(plugin: str, payload: bytes) -> Reply:
    """Run a job on a shard. Both come pickled, or Dask would search them for tasks and futures."""
    worker = get_worker()
    pipeline = worker.plugins[plugin].pipeline(worker)
    began = time.monotonic()
    job, shard = pickle.loads(payload)
    sizes = [readable_size(file.path) for file in shard.files]
    try:
        return Reply(pipeline.work(job, shard), worker.address, sizes, time.monotonic() - began)
    except (McdcliError, MemoryError):
        raise
    except Exception as error:  # or the driver would blame the cluster
        raise McdcliError(f"On the worker {worker.address}: {unexpected(error)}") from error


def readable_size(path: str) -> int | None:
    try:
        return os.stat(path).st_size if os.access(path, os.R_OK) else None
    except (OSError, ValueError):
        return None
