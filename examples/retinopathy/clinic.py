"""The heart of clinic.sh in Python, on pictures in memory. It writes python_*.* into the folder."""

import argparse
import csv
from pathlib import Path

from PIL import Image

import mcdcli


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="the folder that train.py filled")
    parser.add_argument("max_miss", type=float, nargs="?", default=0.15)
    options = parser.parse_args(arguments)
    work, model = options.work, options.work / "retinopathy.onnx"

    def labelled(name):
        with (work / f"{name}.csv").open(newline="") as file:
            grades = {row["id"]: row["label"] for row in csv.DictReader(file)}
        return [Image.open(work / name / each) for each in sorted(grades)], [
            grades[n] for n in sorted(grades)
        ]

    print(mcdcli.evaluate(model, *labelled("test"), passes="auto")["verdict"])

    policy = work / "python_policy.toml"
    found = mcdcli.calibrate(
        model, *labelled("calibration"), passes="auto", max_miss=options.max_miss, novelty=0.05, output=policy
    )
    print(found["promise"], found["rule"], sep="\n")

    uploads = [
        file.read_bytes() for name in ("test", "not_retina") for file in sorted((work / name).iterdir())
    ]
    rows = mcdcli.score(model, uploads, config=policy, per_pass=True, output=work / "python_results.csv")
    print(f"{sum(rows['refer'].to_pylist())} of {len(rows)} pictures are referred.")


if __name__ == "__main__":
    main()
