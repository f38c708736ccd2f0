"""Check the cluster's versions, and give each worker the model.

Dask's own calls for this wait for every worker, so one that is stopped would hold up the run. The nested
functions travel by value, so they also run where mcdcli is missing.
"""

import importlib
import pickle
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any

from mcdcli.errors import McdcliError
from mcdcli.scoring.cluster.connection import Connection, started
from mcdcli.scoring.cluster.roster import Roster
from mcdcli.scoring.cluster.worker import ModelPlugin, other_version
from mcdcli.version import __version__

PLUGIN = "mcdcli-"  # and then the driver's id
_SLOWEST_LINK = 1e6  # bytes a second, for the deadline on sending the model
_NAP_SECONDS = 0.2


def hand_out(parcel: bytes, plugin: str, connection: Connection, roster: Roster) -> None:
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
    versions = _from_workers(partial(client.run, version, on_error="ignore"), connection, roster)
    for worker, theirs in versions.items():
        if theirs != __version__:
            raise other_version(worker, theirs, __version__)
    if ask(client.run_on_scheduler, version) is None:
        raise McdcliError(
            f"The scheduler at {connection.address} has no mcdcli; install {__version__} there too."
        )
    for name in ask(client.run_on_scheduler, orphans, prefix=PLUGIN):  # of drivers that were killed
        connection.remove_plugin(name)
    pickled, sending = pickle.dumps(ModelPlugin(parcel)), len(parcel) / _SLOWEST_LINK
    ask(client.run_on_scheduler, store, name=plugin, pickled=pickled, extra_seconds=sending)
    sent = partial(client.run_on_scheduler, send, name=plugin)
    for worker, fault in _from_workers(sent, connection, roster, sending).items():
        if fault:
            raise McdcliError(
                f"The worker {worker} did not take the model ({fault}). Check that every machine has the same "
                "versions of Python, Dask and mcdcli."
            )


def _from_workers(
    call: Callable[..., dict[str, Any]], connection: Connection, roster: Roster, seconds_each: float = 0
) -> dict[str, Any]:
    """The answers of the usable workers. The others are left out of the run."""
    while True:
        roster.call()
        if not (asked := roster.usable):
            time.sleep(_NAP_SECONDS)
            continue
        pending = started(
            partial(connection.ask, call, workers=asked, extra_seconds=seconds_each * len(asked))
        )
        while set(asked) <= set(roster.usable) and not wait([pending], _NAP_SECONDS).done:
            if roster.due:
                roster.call()
        if pending.done() and (answers := pending.result()):
            if missing := {*asked, *roster.in_trouble} - answers.keys():
                roster.leave_out(missing)
                roster.call()
            return dict(answers)
