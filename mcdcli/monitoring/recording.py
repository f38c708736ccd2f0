"""`--metrics-file`: record how a run went, however it ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from mcdcli.errors import (
    EXIT_INTERRUPTED,
    EXIT_PIPE_CLOSED,
    EXIT_SOME_FAILED,
    LockedError,
    McdcliError,
    UsageError,
)
from mcdcli.monitoring.gauges import earlier_value, write_metrics
from mcdcli.process import errors_as_interruption
from mcdcli.scoring.destinations import check_distinct
from mcdcli.scoring.request import RunOptions
from mcdcli.scoring.tally import Tally


@contextmanager
def monitored(options: RunOptions, tally: Tally) -> Iterator[None]:
    """`tally` is read when the block ends."""
    if (path := options.metrics_file) is None:
        yield
        return
    check_distinct(options.destinations)
    _check_is_ours(path)
    began = time.monotonic()
    try:
        with errors_as_interruption():
            yield
    except LockedError:
        raise  # the run that holds the lock will write the file
    except BaseException as error:
        with suppress(OSError, McdcliError):  # the first error is the one to tell
            _record(path, tally, began, _status_of(error))
        raise
    _record(path, tally, began, EXIT_SOME_FAILED if tally.failed else 0)


def _check_is_ours(path: Path) -> None:
    """A failed run writes the file too, perhaps before it has learnt which files it must spare."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(64)
        if start.strip() and not start.lstrip().startswith(
            (b"# HELP mcdcli_", b"# TYPE mcdcli_", b"mcdcli_")
        ):
            raise UsageError(
                f"--metrics-file would overwrite {path}, which holds something else; choose another name."
            )


def _status_of(error: BaseException) -> int:
    if isinstance(error, McdcliError):
        return error.exit_status
    if isinstance(error, BrokenPipeError):
        return EXIT_PIPE_CLOSED
    return EXIT_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def _record(path: Path, tally: Tally, began: float, status: int) -> None:
    now, earlier = time.time(), partial(earlier_value, path)
    success = now if status in (0, EXIT_SOME_FAILED) else earlier("last_success_timestamp_seconds")
    values = {
        "last_run_timestamp_seconds": now,
        "last_success_timestamp_seconds": success,
        "duration_seconds": time.monotonic() - began,
        "exit_status": status,
        "items_scored": tally.scored,
        "items_referred": tally.referred,
        "items_failed": tally.failed,
        "files_waiting": tally.waiting,
        "places_missing": tally.missing,
        "drift": earlier("drift") if tally.drift is None else int(tally.drift),
    }
    write_metrics(path, values)
