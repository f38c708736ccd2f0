"""The heart of clinic.sh in Python, partly on pictures in memory. It writes python_*.* into the folder."""

import argparse
import csv
from pathlib import Path

from PIL import Image

import mcdcli

GRADES = ["none", "mild", "moderate", "severe", "proliferative"]


def adapt(work, output, set_aside=0.3):
    """The model's own centre crop would cut off the sides of the retina."""
    flags = {"classes": GRADES, "positive": GRADES[2:], "resize": "stretch", "set_aside": set_aside}
    return mcdcli.adapt(work / "resnet18", work / "graded", work / "graded.csv", output=output, **flags)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="the folder that prepare.py filled")
    parser.add_argument("refer_rate", type=float, nargs="?", default=0.3)
    parser.add_argument("set_aside", type=float, nargs="?", default=0.3)
    options = parser.parse_args(arguments)
    work = options.work
    model, policy = work / "python_model.onnx", work / "python_policy.toml"

    def labelled(name):
        with (work / f"{name}.csv").open(newline="") as file:
            grades = {row["id"]: row["label"] for row in csv.DictReader(file)}
        return [Image.open(work / name / each) for each in sorted(grades)], [
            grades[n] for n in sorted(grades)
        ]

    print(adapt(work, model, options.set_aside)["verdict"])

    # The model knows the photographs that it learnt from, and calibrate leaves them out.
    flags = {"passes": "auto", "refer_rate": options.refer_rate, "novelty": 0.05}
    found = mcdcli.calibrate(model, *labelled("graded"), output=policy, **flags)
    print(found["promise"], found["rule"], sep="\n")

    print(mcdcli.evaluate(model, *labelled("test"), passes="auto")["verdict"])

    uploads = [
        file.read_bytes() for name in ("test", "not_retina") for file in sorted((work / name).iterdir())
    ]
    rows = mcdcli.score(model, uploads, config=policy, per_pass=True, output=work / "python_results.csv")
    print(f"{sum(rows['refer'].to_pylist())} of {len(rows)} pictures are referred.")


if __name__ == "__main__":
    main()
