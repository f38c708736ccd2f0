"""The `mcdcli` command: its subcommands, and how errors become exit statuses."""

import atexit
import errno
import gc
import glob
import logging
import os
import shlex
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import chain
from typing import Annotated, Any

import typer

from mcdcli import errors, process
from mcdcli.cli.commands import COMMANDS
from mcdcli.cli.help import Command
from mcdcli.cli.messages import say
from mcdcli.cli.options import with_flags
from mcdcli.errors import McdcliError, McdcliWarning, MissingFlagError
from mcdcli.version import __version__


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"mcdcli {__version__}", flush=True)
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Monte Carlo dropout: each item's uncertainty, and the items that a human should look at."""


def build_app(first_argument: str | None = None) -> typer.Typer:
    """Build the application. If the first argument names a command, the others' flags need not slow the start."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # importing Rich would slow --help by a quarter
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        epilog="`mcdcli COMMAND --help` shows a command's usual options, and --help-all shows every one.",
    )
    app.callback()(_top)
    for command in [each for each in COMMANDS if each.__name__ == first_argument] or COMMANDS:
        summary = str(command.__doc__).partition("\n")[0]
        app.command(cls=Command, short_help=summary)(with_flags(_guarded(command)))
    return app


def main() -> None:
    process.owned = True
    # NumPy's BLAS would start a spinning thread per core, beside the threads that do the work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own holds on to what it frees
    # Without a few spare blocks, Pillow faults in fresh pages for every large photograph.
    os.environ.setdefault("PILLOW_BLOCKS_MAX", "8")
    # Or Python searches every module for cycles as it ends, which takes a tenth of a short run.
    atexit.register(gc.freeze)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, so the next file to be opened would get its number
            # Writing fails on a stream that is open for reading; messages have nowhere to go anyway.
            mode = os.O_RDONLY if name == "stdout" else os.O_WRONLY
            setattr(sys, name, open(os.open(os.devnull, mode), "w"))  # noqa: SIM115
    try:
        # Typer would expand globs on Windows, those of --include too.
        build_app(*sys.argv[1:2])(prog_name="mcdcli", windows_expand_args=False)
    except OSError as error:  # --help and --version print before any command is guarded
        _drop_output()
        say(_message_of(error), label="error")
        sys.exit(1)


def _drop_output() -> None:
    """Discard standard output, which Python would flush again at exit, with a complaint."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def expanded(inputs: list[str]) -> list[str]:
    """Expand the globs among the inputs, as a shell would. A name that exists, or matches nothing, stays."""
    found = []
    for name in inputs:
        matches = [] if os.path.exists(name) else sorted(glob.glob(name))
        found += matches or [name]
    return found


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that its errors and interruptions become messages and exit statuses."""

    @wraps(command)
    def run(help_all: bool, **arguments: Any) -> None:  # the callback of --help-all has dealt with it
        debug = arguments.get("debug", False)
        with warnings.catch_warnings(), _signals_interrupt():
            _route_warnings(debug)
            try:
                if os.name == "nt" and "inputs" in arguments:  # no shell has done it
                    arguments["inputs"] = expanded(arguments["inputs"])
                with process.errors_as_interruption():
                    command(**arguments)
                sys.stdout.flush()
            except (typer.Exit, typer.Abort, typer.BadParameter):
                raise
            except (Exception, KeyboardInterrupt) as error:
                _report(error, debug)
                raise typer.Exit(errors.exit_status_of(error)) from None

    return run


def _report(error: BaseException, debug: bool) -> None:
    if isinstance(error, BrokenPipeError):
        _drop_output()
    elif isinstance(error, KeyboardInterrupt):
        say("Interrupted.")
    else:
        if debug:
            traceback.print_exc()
        if isinstance(error, OSError) and error.errno == errno.EBADF:
            _drop_output()
        say(_message_of(error), label="error")


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """Treat a shutdown or a closed terminal like Ctrl-C, so that no partial file stays behind."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Only the main thread may set handlers, and a signal that nohup ignores stays ignored.
    in_main = threading.current_thread() is threading.main_thread()
    usual = (signal.SIG_DFL, signal.default_int_handler)
    taken = {
        number: signal.signal(number, process.interrupt)
        for number in numbers
        if in_main and signal.getsignal(number) in usual
    }
    try:
        yield
    finally:
        process.interrupted = False
        for number, handler in taken.items():
            signal.signal(number, handler)


def _message_of(error: BaseException) -> str:
    if isinstance(error, MissingFlagError) and error.flags:
        command = shlex.join(["mcdcli", *sys.argv[1:], *chain.from_iterable(error.flags.items())])
        return str(error).rpartition("\n")[0] + f"\n    {command}"
    if isinstance(error, McdcliError):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Try a smaller --batch-size, fewer --threads or, with --per-pass, a lower -T."
    if isinstance(error, OSError) and error.errno == errno.EBADF and not error.filename:
        return "Standard output is closed. Redirect it to a file, or to /dev/null."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return errors.unexpected(error)


def _route_warnings(debug: bool) -> None:
    """Show our warnings once each, and libraries' warnings and logs only with --debug, since cron mails them."""
    if process.owned and not debug:
        logging.disable()
    seen: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if (debug or issubclass(category, McdcliWarning)) and str(message) not in seen:
            seen.add(str(message))
            say(str(message), label="warning")

    warnings.simplefilter("always", McdcliWarning)
    warnings.showwarning = show
