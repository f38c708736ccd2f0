"""calibrate --int8 on the retinopathy model. Part of `make bench`.

The trunk is made from photographs of the training split, and judged on the test split.
"""

import csv
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import mcdcli
from benchmarks.spending import plain_passes, retinopathy_model, seconds_each
from benchmarks.targets import Result

REFERABLE = ("moderate", "severe", "proliferative")
WORK = "Retinopathy, --int8:"
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def int8(folder: Path, data: Path, rounds: int) -> Iterator[Result]:
    model = retinopathy_model(folder, data)
    work, policy = model.parent, model.with_name("int8.toml")
    command = [sys.executable, "-m", "mcdcli", "calibrate", model, work / "graded", "--threads", "1"]
    command += ["--labels", work / "graded.csv", "--refer-rate", "0.3", "--int8", "-o", policy]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", MEASURED, *command], env=one_thread)
    seconds, peak = map(float, printed.split())
    yield Result(f"{WORK} CPU seconds of the whole calibration", [seconds], most=120)
    yield Result(f"{WORK} its peak memory, GB", [peak / 1e9], most=2)

    with (work / "test.csv").open() as file:
        grades = {row["id"]: row["label"] for row in csv.DictReader(file)}
    rows = [mcdcli.score(model, work / "test", config=each) for each in (None, policy)]
    exact, rough = (each["mean"].to_numpy() for each in rows)
    truth = [grades[name] in REFERABLE for name in rows[0]["id"].to_pylist()]
    gaps, lost = np.abs(rough - exact), roc_auc_score(truth, exact) - roc_auc_score(truth, rough)
    yield Result(f"{WORK} average change of mean, in hundredths", [100 * gaps.mean()], most=2.5)
    yield Result(f"{WORK} largest change of mean, in hundredths", [100 * gaps.max()])
    yield Result(f"{WORK} change of AUC, in hundredths", [100 * abs(lost)], most=1)
    yield Result(f"{WORK} changed predictions, of {len(gaps)}", [((exact >= 0.5) != (rough >= 0.5)).sum()])

    # Real pictures, since noise would lie beyond the grids and take the float32 trunk.
    scorer = mcdcli.Scorer(model, config=policy, threads=1)
    x = next(scorer._pipeline.open([str(work / "test")]).shards(48)).load().x.arrays[0]
    ours, *theirs = seconds_each([partial(scorer.score, x), *plain_passes(model, x)], rounds)
    # Only VNNI multiplies and adds bytes in one step, so the target is for processors that have it.
    vnni = any(torch.cpu.get_capabilities().get(each) for each in ("avx512_vnni", "avx_vnni"))
    work_done = f"{WORK} 20 passes {'with' if vnni else 'without'} VNNI, in plain float32 passes"
    yield Result(work_done, [ours / min(theirs)], most=0.5 if vnni else None)
