"""A Dask client whose every call has a deadline.

Dask itself waits for ever on a peer that accepts a connection and then says nothing. Under cron that run
would hold the lock, and no later one could start.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, KilledWorker
from distributed.comm import CommClosedError
from distributed.comm.addressing import parse_address, parse_host_port

from mcdcli.errors import McdcliError, UsageError

CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 120.0
_FAREWELL_SECONDS = 3.0


class Connection:
    def __init__(self, address: str) -> None:
        self.address = address
        _check_address(address)
        try:
            self.client = _within(
                CONNECT_SECONDS + 1,  # Dask's own timeout, where it works, tells the cause
                lambda: Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="mcdcli"),
            )
        except Exception as error:  # which one depends on how far the handshake got
            cause = str(error.__cause__ or error).rpartition(">: ")[2].rstrip(".") or "timed out"
            raise McdcliError(
                f"The Dask scheduler at {address} does not answer ({cause}). Check that it runs, and the "
                "address and any TLS settings."
            ) from error

    def ask(self, call: Callable[..., Any], *arguments: Any, extra_seconds: float = 0, **options: Any) -> Any:
        with self.explained():
            return _within(ANSWER_SECONDS + extra_seconds, lambda: call(*arguments, **options))

    def remove_plugin(self, plugin: str) -> None:
        """Remove a plugin without waiting for every worker. If it stays behind, the next driver clears it away."""
        with suppress(Exception):
            if self.client.status == "running":
                _within(_FAREWELL_SECONDS, lambda: self.client.unregister_worker_plugin(plugin))

    def close(self, plugin: str) -> None:
        self.remove_plugin(plugin)
        with suppress(Exception):
            _within(_FAREWELL_SECONDS, lambda: self.client.close(timeout=1))

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (McdcliError, MemoryError):
            raise
        except KilledWorker as error:
            raise McdcliError(
                "One shard ended every worker that took it, probably for lack of memory. Give the workers "
                "more, or lower --batch-size."
            ) from error
        except Exception as error:
            if self.client.status != "running" or isinstance(
                error, CommClosedError | CancelledError | TimeoutError
            ):
                raise McdcliError(
                    f"Lost the Dask scheduler at {self.address}, or it no longer answers. Check the "
                    "cluster, and run again."
                ) from error
            raise McdcliError(
                f"The cluster failed with {type(error).__name__}: {error}. Check that every machine has the "
                "same versions of Python, Dask and mcdcli; --debug shows more."
            ) from error


def _check_address(address: str) -> None:
    """Refuse a malformed address. Given none, Dask would start a cluster of its own."""
    try:
        scheme, place = parse_address(address)
        host, port = parse_host_port(place)
    except ValueError:
        scheme, host, port = "", "", 0
    if scheme not in ("tcp", "tls", "ws", "wss") or not host or not 0 < port < 65536:
        raise UsageError(f"--scheduler takes an address such as tls://host:8786, not {address!r}.")


def _within(seconds: float, call: Callable[[], Any]) -> Any:
    return started(call).result(seconds)


def started(call: Callable[[], Any]) -> Future[Any]:
    """Start a call on a daemon thread, which may be left hanging without keeping the process alive."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome
