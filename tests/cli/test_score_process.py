"""What only a process of its own shows: signals, pipes, terminals and imports."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import sys
from functools import partial

import pytest

from mcdcli.cli import app
from tests.scenes import CANCER, DIGITS, DOUBTFUL, IMAGES, SURE, column, command, patients, put, wait_for


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_exits_130_and_leaves_no_partial_file(tmp_path, number):
    output = put(tmp_path / "r.csv", "earlier")
    with subprocess.Popen(
        command(CANCER, "-", "-o", output),
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit "ignore"
    ) as run:
        run.stdin.write(patients(40_000).encode())
        run.stdin.flush()
        wait_for(lambda: any(draft.stat().st_size for draft in tmp_path.glob(".*.tmp")))
        run.send_signal(number)
        run.stdin.close()  # the same Ctrl-C ends the rest of a pipeline
        assert run.wait(60) == 130
        assert run.stderr.read() == b"Interrupted.\n"
    assert os.listdir(tmp_path) == ["r.csv"]
    assert output.read_text() == "earlier"


@pytest.mark.parametrize("name", ["evaluate", "calibrate", "report", "inspect", "audit"])
def test_sigterm_exits_130_in_the_other_commands(tmp_path, name):
    def writer_once_read():
        with contextlib.suppress(OSError):
            return os.open(tmp_path / "slow.csv", os.O_WRONLY | os.O_NONBLOCK)

    os.mkfifo(tmp_path / "slow.csv")
    flags = {
        "evaluate": [CANCER, "slow.csv", "--labels", "label"],
        "calibrate": [CANCER, "slow.csv", "--labels", "label", "--max-error", "0.1", "-o", "p.toml"],
        "report": ["slow.csv", "-o", "page.html"],
        "inspect": [CANCER, "--config", "slow.csv"],
        "audit": ["results.csv", "--labels", "label", "--config", "slow.csv"],
    }[name]
    words = [sys.executable, "-m", "mcdcli", name, *flags]
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE) as run:
        writer = wait_for(writer_once_read)
        run.terminate()
        os.close(writer)
        assert (run.wait(60), run.stderr.read()) == (130, b"Interrupted.\n")


def test_closed_standard_output_is_named_and_a_file_needs_none(tmp_path):
    run = partial(subprocess.run, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: os.close(1))
    refused = run(command(DIGITS, IMAGES / "clear_0.png"))
    assert refused.returncode == 1
    assert refused.stderr.startswith("error: Standard output is closed.")
    for flag in ("--version", "--help"):
        printed = run([sys.executable, "-m", "mcdcli", flag])
        assert (printed.returncode, printed.stderr) == (1, refused.stderr)
    assert run(command(DIGITS, IMAGES / "clear_0.png", "-o", tmp_path / "r.csv")).returncode == 0
    assert column(tmp_path / "r.csv", "prediction") == ["0"]


def test_an_endless_settings_file_is_refused(shell):
    result = shell("score", DIGITS, IMAGES, "--config", "/dev/zero")
    assert result.returncode == 2
    assert "over the limit of 64 MiB" in result.stderr


def test_a_huge_cell_does_not_widen_the_terminal_table(tmp_path):
    table = put(tmp_path / "t.csv", patients(3).replace("R0", "<" + "x" * 50_000 + ">"))
    screen = on_terminal([CANCER, table, "-q"])
    assert "<" + "x" * 149 + "..." + "x" * 146 + ">" in screen
    assert len(screen) < 2000


def test_on_windows_inputs_are_expanded_and_other_globs_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("b.png", "a.png", "[a].png"):
        put(name, SURE)
    assert app.expanded(["?.png", "[a].png", "*.jpg"]) == ["a.png", "b.png", "[a].png", "*.jpg"]
    given = {}
    monkeypatch.setattr(app, "build_app", lambda *_: given.update)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    app.main()
    assert given["windows_expand_args"] is False


def test_a_reader_that_closes_the_pipe_gets_141_and_silence(tmp_path):
    table = put(tmp_path / "t.csv", patients(20_000))
    with subprocess.Popen(command(CANCER, table), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert run.stdout.readline().startswith(b"id,")
        run.stdout.close()
        assert run.stderr.read() == b""
        assert run.wait(60) == 141


def on_terminal(arguments, **options):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {
        "TERM": "xterm"
    }
    screen = b""
    with subprocess.Popen(
        command(*arguments), stdout=theirs, stderr=theirs, env=environment, **options
    ) as run:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 1 << 16):
                screen += data
                if run.stdin and not run.stdin.closed and b"Scoring" in screen:
                    run.stdin.write(patients(3).encode())
                    run.stdin.close()
    os.close(ours)
    return screen.decode()


def test_a_terminal_gets_a_table_that_no_name_can_disturb(tmp_path):
    put(tmp_path / "a\x1b]0;title\x07.png", SURE)
    put(tmp_path / "b[red]\n.png", DOUBTFUL)
    put(tmp_path / "c\x1b[5m\r.png", b"")
    screen = on_terminal([DIGITS, tmp_path, "-q"])
    assert re.search(r"\x1b\[33mb\[red\]\\n.png .* true +std 0\.\d+ > 0\.1\x1b\[0m", screen)
    plain = re.sub(r"\x1b\[(0|1|33|1;33)m", "", screen).replace("\r\n", "\n")
    header, first, *_ = plain.splitlines()
    assert header.split() == ["id", "prediction", "mean", "std", "refer", "detail"]
    assert first.startswith(r"a\x1b]0;title\x07.png")
    assert first.index("false") == header.index("refer")
    assert plain.count(r"c\x1b[5m\r.png") == 2  # its row, and the warning
    assert plain.replace("\n", "").isprintable()


def test_a_long_run_on_a_terminal_shows_a_bar_and_gives_the_cursor_back():
    screen = on_terminal([CANCER, "-"], stdin=subprocess.PIPE)  # the rows come once the bar is seen
    assert screen.index("Scoring") < screen.index("R0") < screen.index("3 items: 3 scored")
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")


def test_one_image_imports_nothing_heavy(shell):
    result = shell("score", DIGITS, IMAGES / "clear_0.png")  # fills the cache
    assert result.returncode == 0
    result = shell("score", DIGITS, IMAGES / "clear_0.png", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "onnxruntime" in imported
    assert not imported & {
        "torch",
        "onnx",
        "scipy",
        "pandas",
        "matplotlib",
        "jinja2",
        "dask",
        "rich",
        "sqlite3",
    }
