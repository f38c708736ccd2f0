"""Keep torch's ONNX exporter at arm's length: on some graphs it crashes, and on others prints pages from C++."""

import os
import signal
import sys
from collections.abc import Callable

import torch

_PATIENCE_SECONDS = 600
_DONE, _FAILED = b"+", b"-"


def isolated(export: Callable[[], bytes]) -> bytes:
    """Run `export` silently, and on Linux in a child process. Any failure raises."""
    return _in_child(export) if sys.platform == "linux" else _silently(export)


def _in_child(export: Callable[[], bytes]) -> bytes:
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.close(reading)
            _serve(export, writing)
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            answer = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        os.waitpid(child, 0)
    if not answer.endswith(_DONE):
        raise RuntimeError(answer[:-1].decode() if answer.endswith(_FAILED) else "the exporter crashed")
    return answer[:-1]


def _serve(export: Callable[[], bytes], writing: int) -> None:
    # The parent's files are closed, or a child that outlived a killed run would hold on to its lock.
    os.closerange(3, writing)
    os.closerange(writing + 1, 1 << 16)
    _discard_output()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_PATIENCE_SECONDS)
    torch.set_num_threads(1)  # the parent's thread pool did not come along
    try:
        answer = export() + _DONE
    except Exception as error:
        answer = str(error).encode(errors="replace") + _FAILED
    with open(writing, "wb") as pipe:
        pipe.write(answer)


def _silently(export: Callable[[], bytes]) -> bytes:
    sys.stdout.flush()
    saved = [os.dup(stream) for stream in (1, 2)]
    try:
        _discard_output()
        return export()
    finally:
        for stream, copy in zip((1, 2), saved, strict=True):
            os.dup2(copy, stream)
            os.close(copy)


def _discard_output() -> None:
    with open(os.devnull, "wb") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)
