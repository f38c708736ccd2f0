"""What the input checks and the second opinion add to a run of `score`, in time and in peak memory.

    python -m benchmarks.checking --retinopathy DIR [--data DIR]

DIR is the folder that examples/retinopathy/prepare.py and clinic.sh filled. The three policies of each run take turns.
"""

import argparse
import shutil
import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mcdcli
from benchmarks.commands import Commands
from benchmarks.networks import write_files

POLICIES = {
    "no checks": {"input_checks": 0},
    "input checks": {},
    "second opinion": {"input_checks": 0, "second_opinion": True},
}


def compare(title, commands, model, inputs, fewer, rounds, calibrate_on, **calibration):
    policies = [commands.folder / f"{at}.policy" for at in range(len(POLICIES))]
    for policy, flags in zip(policies, POLICIES.values(), strict=True):
        mcdcli.calibrate(model, calibrate_on, refer_rate=0.3, output=policy, **calibration, **flags)
        assert ("[policy.checks." in policy.read_text()) == (flags != POLICIES["no checks"])
        commands.score(model, fewer, "--config", policy)  # fills the cache
    costs = [[commands.score(model, inputs, "--config", each) for each in policies] for _ in range(rounds)]
    for at, name in enumerate(POLICIES):
        seconds = statistics.median(each[at].seconds for each in costs)
        ratio = statistics.median(each[at].seconds / each[0].seconds for each in costs)
        memory = statistics.median(each[at].peak_memory for each in costs)
        small = commands.score(model, fewer, "--config", policies[at]).peak_memory
        print(
            f"| {title} | {name} | {seconds:.1f} | {ratio:.2f} | {memory / 1024:.0f} | {memory / small:.2f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--retinopathy", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds idrid/")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| Run | Policy | Seconds | Against no checks | Peak MiB | Against a fifth of the items |"
        "\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder, idrid = Path(scratch), options.data / "idrid"
        commands = Commands(folder, options.data, 2)
        for split in ("train", "test"):
            shutil.copytree(idrid / split, folder / "photos" / split)
        grades = pd.read_csv(idrid / "labels.csv")
        labels = dict(
            zip(
                grades.path,
                grades.grade.map(("none", "mild", "moderate", "severe", "proliferative").__getitem__),
                strict=True,
            )
        )
        model = options.retinopathy.resolve() / "retinopathy.onnx"
        compare(
            "IDRiD",
            commands,
            model,
            folder / "photos",
            idrid / "test",
            options.rounds,
            calibrate_on=folder / "photos",
            labels=labels,
        )

        write_files("mlp", folder)
        for rows in (4000, 200_000, 1_000_000):
            commands.write_table(rows)
        known = pd.read_csv(folder / "4000.csv")
        known["label"] = np.int8(known.x0 > 0)
        compare(
            "a million rows",
            commands,
            folder / "mlp.onnx",
            folder / "1000000.csv",
            folder / "200000.csv",
            options.rounds,
            calibrate_on=known,
            labels="label",
            task="binary",
        )


if __name__ == "__main__":
    main()
