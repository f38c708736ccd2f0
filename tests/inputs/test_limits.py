"""Absurd inputs and failing disks, through the command itself."""

import os
import resource
import signal
import struct
import subprocess
import sys
import time
import zlib

import numpy as np
import pytest

from mcdcli.inputs.file_types import MAX_COLUMNS, MAX_ROW_BYTES
from tests.inputs.reading import read_text

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")


def capped(limit, size):
    return lambda: resource.setrlimit(limit, (size, size))


@pytest.fixture
def score(shell, samples):
    def run(model, *arguments, limit=(resource.RLIMIT_DATA, 2 << 30)):
        path = samples / model / f"{model}.onnx"
        return shell("score", path, *arguments, "--threads", 2, preexec_fn=capped(*limit))

    return run


def blank_png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    packer, row = zlib.compressobj(1), bytes(1 + -(-width // 8))
    data = b"".join(packer.compress(row) for _ in range(height)) + packer.flush()
    header = struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def test_too_many_pixels_is_a_row_and_a_large_picture_is_scored(score, tmp_path):
    for name, side in {"a": 10_000, "b": 12_500, "c": 30_000}.items():
        (tmp_path / f"{name}.png").write_bytes(blank_png(side, side))
    result = score("digits", tmp_path)
    assert result.returncode == 3 and "Warning" not in result.stderr
    assert ["limit of 150,000,000 pixels" in line for line in result.stdout.splitlines()[1:]] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"a,b\n" + b"1" * 3 * MAX_ROW_BYTES, "limit of 8 MiB"),
        (b"a," * 2_000_000 + b"\n", "limit of 200,000 columns"),
    ],
    ids=["row", "columns"],
)
def test_past_a_limit_a_table_is_refused(score, tmp_path, data, words):
    (tmp_path / "t.csv").write_bytes(data)
    result = score("diabetes", tmp_path / "t.csv")
    assert result.returncode == 1 and words in result.stderr and not result.stdout


def test_the_most_passes_are_all_written(score, samples):
    result = score("cancer", samples / "cancer" / "patients.csv", "-T", 100_000, "--per-pass")
    header, *rows = (line.split(",") for line in result.stdout.splitlines())
    assert (result.returncode, len(rows), header[-2]) == (0, 20, "pass_100000")
    for row in rows:
        passes = np.array(row[-100_001:-1], float)
        assert passes.mean() == pytest.approx(float(row[header.index("mean")]), abs=1e-6)


def test_the_widest_table_is_read(tmp_path):
    header = ",".join(f"p{at}" for at in range(MAX_COLUMNS))
    found = read_text(tmp_path, f"{header}\n{','.join(['7'] * MAX_COLUMNS)}\n1,2\n", MAX_COLUMNS)
    np.testing.assert_array_equal(found.x, np.full((1, MAX_COLUMNS), 7))
    assert list(found.faults) == [1]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_full_disk_leaves_the_previous_output(score, samples, tmp_path, suffix):
    (output := tmp_path / f"r.{suffix}").write_text("old")
    result = score(
        "cancer", samples / "cancer" / "patients.csv", "-o", output, limit=(resource.RLIMIT_FSIZE, 1000)
    )
    assert result.returncode == 1 and f"Cannot write {output}" in result.stderr
    assert "Traceback" not in result.stderr and "Exception" not in result.stderr
    assert output.read_text() == "old" and os.listdir(tmp_path) == [output.name]


def test_an_interrupt_leaves_the_previous_output(samples, tmp_path):
    (output := tmp_path / "r.csv").write_text("old")
    header, *rows = (samples / "diabetes" / "patients.csv").read_bytes().splitlines(keepends=True)
    command = [
        sys.executable,
        "-m",
        "mcdcli",
        "score",
        samples / "diabetes" / "diabetes.onnx",
        "-",
        "-o",
        output,
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        process.stdin.write(header)
        deadline = time.monotonic() + 120
        while len(os.listdir(tmp_path)) < 2 and time.monotonic() < deadline:
            process.stdin.write(b"".join(rows) * 100)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
    assert process.returncode == 130
    assert output.read_text() == "old" and os.listdir(tmp_path) == ["r.csv"]


def test_an_output_that_is_the_redirected_input_is_refused(shell, samples, tmp_path):
    data = (samples / "diabetes" / "patients.csv").read_bytes()
    (table := tmp_path / "t.csv").write_bytes(data)
    with table.open() as file:
        result = shell("score", samples / "diabetes" / "diabetes.onnx", "-", "-o", table, stdin=file)
    assert result.returncode == 2 and table.read_bytes() == data
