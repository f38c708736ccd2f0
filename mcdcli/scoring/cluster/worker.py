"""What runs on a worker. The scheduler hands the plugin to every worker, also to one that joins later."""

import logging
import os
import pickle
import shutil
import tempfile
import threading
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import WorkerPlugin, get_worker

from mcdcli.errors import McdcliError, McdcliWarning, unexpected
from mcdcli.scoring.pipeline import Pipeline
from mcdcli.version import __version__

_log = logging.getLogger("distributed.worker.mcdcli")


def other_version(worker: str, theirs: str | None, ours: str) -> McdcliError:
    has = f"runs mcdcli {theirs}" if theirs else "has no mcdcli"
    return McdcliError(
        f"The worker {worker} {has}, and this is {ours}; install the same version on every machine."
    )


class ModelPlugin(WorkerPlugin):  # type: ignore[misc]
    """Holds the parcel as bytes, so that another version can be told before any of it is read."""

    def __init__(self, parcel: bytes) -> None:
        self.parcel, self.version = parcel, __version__

    def setup(self, worker: Any) -> None:
        self._lock = threading.Lock()
        self._pipeline: Pipeline | None = None
        self._folder: Path | None = None

    def teardown(self, worker: Any) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def pipeline(self, worker: Any) -> Pipeline:
        """Loaded by the first task, since loading in `setup` would stall the worker's heartbeat."""
        if self.version != __version__:
            raise other_version(worker.address, __version__, self.version)
        with self._lock:
            if self._pipeline is None:
                self._pipeline = self._load(worker)
            return self._pipeline

    def _load(self, worker: Any) -> Pipeline:
        parcel = pickle.loads(self.parcel)
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="mcdcli-", dir=worker.local_directory))
        warnings.simplefilter("ignore", McdcliWarning)  # the driver has shown them
        try:
            pipeline = Pipeline(*parcel.unpack(self._folder))
            pipeline.nothing(parcel.shapes)
        except McdcliError as error:
            raise McdcliError(f"On the worker {worker.address}: {error}") from error
        self.parcel = b""
        _log.info("mcdcli loaded %s", Path(parcel.members[0]).name)
        return pipeline


@dataclass(frozen=True)
class Reply:
    done: Any
    worker: str
    sizes: list[int | None]  # of the shard's image files, as the worker finds them
    seconds: float  # without loading the model


def run_task(plugin: str, payload: bytes) -> Reply:
    """`payload` is a pickled job and shard: Dask would otherwise search both for tasks and futures."""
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
