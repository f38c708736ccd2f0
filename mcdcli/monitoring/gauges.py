"""`--metrics-file`: a run's gauges in Prometheus's text format, for node_exporter's textfile collector."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from mcdcli.errors import EXIT_SOME_FAILED, LockedError, McdcliError, UsageError, exit_status_of
from mcdcli.outputs.atomic import replacing
from mcdcli.process import errors_as_interruption
from mcdcli.scoring.destinations import check_distinct
from mcdcli.scoring.request import RunOptions
from mcdcli.scoring.tally import Tally

GAUGES = {
    "last_run_timestamp_seconds": "When the last run ended, well or badly.",
    "last_success_timestamp_seconds": "When a run last wrote all its results; 0 if none has.",
    "duration_seconds": "How long the last run took.",
    "exit_status": "The last run's exit status.",
    "items_scored": "Items that the last run gave figures.",
    "items_referred": "Items of the last run that went to review, failed ones included.",
    "items_failed": "Items that the last run could not score.",
    "files_waiting": "Files that were still being written, and wait for the next run.",
    "places_missing": "Folders that were emptied at once, and links that lead nowhere: a share may be unmounted.",
    "drift": "1 while the inputs are judged to have changed since calibration.",
}


@contextmanager
def monitored(options: RunOptions, tally: Tally) -> Iterator[None]:
    """Write the gauges when the block ends, however it ends."""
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
            _write_gauges(path, tally, began, exit_status_of(error))
        raise
    _write_gauges(path, tally, began, EXIT_SOME_FAILED if tally.failed else 0)


def _check_is_ours(path: Path) -> None:
    """Refuse to overwrite other content. A failed run writes the file before it knows what it must spare."""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(64)
        if start.strip() and not start.lstrip().startswith(
            (b"# HELP mcdcli_", b"# TYPE mcdcli_", b"mcdcli_")
        ):
            raise UsageError(
                f"--metrics-file would overwrite {path}, which holds something else; choose another name."
            )


def _write_gauges(path: Path, tally: Tally, began: float, status: int) -> None:
    now, earlier = time.time(), partial(_earlier_value, path)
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
    # The label keeps apart the files of several jobs in one collector.
    name = path.stem.encode(errors="replace").decode()
    label = name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    with replacing(path, public=True) as file:
        for gauge, meaning in GAUGES.items():
            lines = f"# HELP mcdcli_{gauge} {meaning}\n# TYPE mcdcli_{gauge} gauge\n"
            file.write(f'{lines}mcdcli_{gauge}{{name="{label}"}} {round(values[gauge], 3)}\n'.encode())


def _earlier_value(path: Path, gauge: str) -> float:
    """Return what an earlier run wrote, which a failed run carries over."""
    try:
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
    except OSError:
        return 0
    found = re.search(rf"^mcdcli_{gauge}\S.* (\d+(\.\d+)?)$", text, re.MULTILINE)
    return float(found[1]) if found else 0
