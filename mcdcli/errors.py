"""Errors and warnings meant for users. Each message gives the cause and the remedy."""

import warnings

EXIT_SOME_FAILED = 3
EXIT_INTERRUPTED = 130
EXIT_PIPE_CLOSED = 141


class McdcliError(Exception):
    """The work could not be done."""

    exit_status = 1


class UsageError(McdcliError, ValueError):
    """A flag, setting or argument is wrong or missing."""

    exit_status = 2


class NoDropoutError(McdcliError):
    """The message ends with KEYWORD, which the command line turns into a command to paste."""

    RATE = 0.2
    KEYWORD = f"mcdcli.Scorer(model, dropout={RATE})"


class LockedError(McdcliError):
    """Another run holds the output's lock."""

    exit_status = 75


class McdcliWarning(UserWarning):
    """The work goes on, but its results need care."""


def warn(message: str) -> None:
    warnings.warn(message, McdcliWarning, stacklevel=2)
