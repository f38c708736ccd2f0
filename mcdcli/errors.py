"""Errors and warnings meant for users. Each message gives the cause and the remedy."""

import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import Self

EXIT_SOME_FAILED = 3
EXIT_BROKEN_PROMISE = 4
_EXIT_INTERRUPTED = 130
_EXIT_PIPE_CLOSED = 141


class McdcliError(Exception):
    """The work could not be done."""

    exit_status = 1


class UsageError(McdcliError, ValueError):
    """A flag, setting or argument is wrong or missing."""

    exit_status = 2


class MissingFlagError(McdcliError):
    """The run lacks flags. The last line spells any `flags` for Python, and the command line respells it."""

    flags: Mapping[str, str] = {}

    def restate(self, words: str, flags: Mapping[str, str]) -> Self:
        values = (each if each.replace(".", "").isdigit() else repr(each) for each in flags.values())
        keywords = (f"{flag[2:].replace('-', '_')}={each}" for flag, each in zip(flags, values, strict=True))
        self.args, self.flags = (f"{words}\n    mcdcli.Scorer(model, {', '.join(keywords)})",), flags
        return self


class NoDropoutError(MissingFlagError):
    RATE = 0.2


class PictureFlagError(MissingFlagError, UsageError):
    pass


class LockedError(McdcliError):
    """Another run holds the output's lock."""

    exit_status = 75


class UnreadableError(McdcliError):
    """One item's file; the message becomes its row's detail."""

    def __init__(self, detail: str, transient: bool = False) -> None:
        super().__init__(detail)
        self.transient = transient


class McdcliWarning(UserWarning):
    """The work goes on, but its results need care."""


def exit_status_of(error: BaseException) -> int:
    if isinstance(error, McdcliError):
        return error.exit_status
    if isinstance(error, BrokenPipeError):
        return _EXIT_PIPE_CLOSED
    return _EXIT_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def unexpected(error: BaseException) -> str:
    return (
        f"Unexpected {type(error).__name__}: {error}. This is a bug in mcdcli, and no fault of the model or "
        "the inputs. Run again with --debug, and report the traceback."
    )


def is_our_bug(error: BaseException) -> bool:
    """Tell a slip in our own code from a library's error, for code that must catch whatever that raises."""
    slips = (AssertionError, AttributeError, LookupError, NameError, TypeError, ZeroDivisionError)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, slips) and frames[-1].f_globals.get("__name__", "").startswith("mcdcli.")


_NOTING: list[list[str]] = []


@contextmanager
def noted_warnings() -> Iterator[list[str]]:
    """Collect the warnings of the block, which are still shown as they come."""
    _NOTING.append(noted := list[str]())
    try:
        yield noted
    finally:
        _NOTING[:] = [each for each in _NOTING if each is not noted]


def warn(message: str) -> None:
    """Give a warning that points at the first line outside mcdcli."""
    for noted in _NOTING:
        noted.append(message)
    ours = (
        frame.f_globals.get("__name__", "").startswith("mcdcli.")
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
    warnings.warn(message, McdcliWarning, stacklevel=1 + len(list(takewhile(bool, ours))))
