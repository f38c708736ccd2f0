"""The GPU benchmark, in its small mode on the CPU."""

import os
import subprocess
import sys

from benchmarks.gpu import Race, rows
from tests.conftest import ROOT


def test_every_row_is_measured():
    # Kernels are compiled in test_precision.py, and would take a minute here.
    env = os.environ | {"TORCH_COMPILE_DISABLE": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", "--small"], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    table = [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()[2:-2]]
    assert len(table) == 13 and all(float(row[4]) >= 0 for row in table)
    assert all(float(row[7]) < 1e-4 for row in table[:-2] if row[1] == "float32")


def test_what_runs_out_of_time_is_reported_as_not_measured(tmp_path):
    race = Race(tmp_path, "cpu", True, seconds=0)
    race.contest(sys.executable, ["mlp"])
    assert ["not measured" in line for line in rows(race.found, ["mlp"])] == [True, True]
