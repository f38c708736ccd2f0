"""A progress bar on standard error, for terminals only."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

_DELAY = 0.4  # seconds; a shorter run shows no bar, and does not pay for importing rich


class Progress:
    """`with Progress("Scoring", quiet) as progress`, then call `progress(items_done, share_done)`.

    The share may be None where it is unknown. The bar leaves nothing behind.
    """

    def __init__(self, label: str, quiet: bool = False) -> None:
        self._label = label
        self.shown = not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bar: rich.progress.Progress | None = None
        self._lock = threading.RLock()
        self._timer = threading.Timer(_DELAY, self._appear)
        self._began = time.monotonic()
        self._latest: tuple[int, float | None] = (0, None)

    def __enter__(self) -> Self:
        if self.shown:
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        with self._lock:
            self.shown = False
            if self._bar:
                self._bar.stop()

    def __call__(self, items: int, share: float | None = None) -> None:
        self._latest = items, share
        if self._bar:
            rate = items / (time.monotonic() - self._began)
            self._bar.update(
                self._bar.task_ids[0],
                completed=share or 0,
                total=None if share is None else 1,
                count=f"{items:,} items, {per_second(rate)}" if items else "",
            )

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Take the bar off the screen while results are written to the same terminal."""
        with self._lock:
            if self._bar:
                self._bar.stop()
            yield
            if self._bar:
                self._bar.start()

    def _appear(self) -> None:
        from rich import console, progress

        with self._lock:
            if not self.shown:
                return
            bar = progress.Progress(
                progress.TextColumn(self._label, markup=False),
                progress.BarColumn(bar_width=30),
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.fields[count]}"),
                progress.TimeRemainingColumn(compact=True),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=5,
            )
            bar.add_task("", total=None, count="")
            self._bar = bar
            self(*self._latest)
            bar.start()


def per_second(rate: float) -> str:
    return f"{rate:,.0f} items/s" if rate >= 10 else f"{rate:.2g} items/s"
