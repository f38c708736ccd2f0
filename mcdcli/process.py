"""Whether the process is the command's own, and whether it has been told to stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

owned = False  # by the command, which may then change settings of the whole process
interrupted = False


def interrupt(*_: object) -> NoReturn:
    """Handle a signal as Ctrl-C, and remember it: native code may turn the exception into an error of its own."""
    global interrupted
    interrupted = True
    raise KeyboardInterrupt


def stop_if_interrupted() -> None:
    if interrupted:
        raise KeyboardInterrupt


@contextmanager
def errors_as_interruption() -> Iterator[None]:
    """Raise KeyboardInterrupt in place of any error that follows a signal."""
    try:
        yield
    except Exception:
        stop_if_interrupted()
        raise
